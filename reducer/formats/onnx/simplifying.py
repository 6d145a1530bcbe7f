"""Edits that leave an op in place and make it plainer, and the lists of those that a model allows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy

import numpy as np
from google.protobuf.message import Message
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper
from onnx.defs import OpSchema

from reducer.core import arrays
from reducer.core.edits import DropAttribute, DropOperand, Edit, Fill, Rename, Rewire, Splat, Tidy
from reducer.formats.onnx import names, protos, storage, weights
from reducer.formats.onnx.draft import Draft

_OPTION = OpSchema.FormalParameterOption
_NOTES = frozenset(
    "doc_string metadata_props producer_name producer_version model_version denotation training_info "
    "quantization_annotation configuration device_configurations".split()
)
_SPLAT_OPSET = 9  # the first with ConstantOfShape


def fill(draft: Draft, edits: Sequence[Fill]) -> None:
    patterns = {edit.value: edit.pattern for edit in edits}
    for name, tensor in protos.tensors(draft.model):
        array = draft.weights.array(tensor) if name in patterns and not weights.is_stub(tensor) else None
        if array is not None and arrays.is_numeric(array):
            weights.overwrite(tensor, arrays.filled(array, patterns[name]))


def splat(draft: Draft, edits: Sequence[Splat]) -> None:
    wanted = (
        {edit.value for edit in edits} if protos.opsets(draft.model).get("", 0) >= _SPLAT_OPSET else set()
    )
    found = {name: tensor for name, tensor in protos.tensors(draft.model) if name in wanted}
    for graph in list(protos.graphs(draft.model)):
        here = [name for name in protos.defined(graph) if name in found]
        nodes = []
        for name in here:
            one = np.ones(1, protos.dtype_name(found[name].data_type))
            graph.initializer.append(
                numpy_helper.from_array(np.array(found[name].dims, np.int64), f"{name}/shape")
            )
            nodes.append(
                helper.make_node(
                    "ConstantOfShape", [f"{name}/shape"], [name], value=numpy_helper.from_array(one)
                )
            )
        if here:
            protos.refill(
                graph.node, nodes + [node for node in graph.node if protos.node_id(node) not in found]
            )
            protos.remove(found, graph.initializer, graph.input)


def drop_attributes(draft: Draft, edits: Sequence[DropAttribute]) -> None:
    unwanted = {(edit.op, edit.name) for edit in edits}
    for node in protos.nodes(draft.model):
        op = protos.node_id(node)
        for index in reversed(range(len(node.attribute))):
            if (op, node.attribute[index].name) in unwanted:
                del node.attribute[index]
                draft.stale = True


def optional_attributes(model: ModelProto) -> Iterator[Edit]:
    versions = protos.opsets(model)
    for node in protos.nodes(model):
        if not node.attribute or protos.is_constant(node):
            continue
        schema = protos.schema_of(node, versions)
        for attribute in node.attribute:
            known = schema.attributes.get(attribute.name) if schema else None
            if not attribute.HasField("g") and not (known and known.required):
                yield DropAttribute(protos.node_id(node), attribute.name)


def duplicates(model: ModelProto) -> Iterator[Rewire]:
    """Rewires from each node of the main graph to an earlier one that computes the same."""
    same: dict[str, object] = {}  # equal for values that are equal
    for name, tensor in protos.tensors(model):
        same[name] = name if weights.is_stub(tensor) else _data(tensor)
    first: dict[object, list[str]] = {}
    for node in model.graph.node:
        if protos.is_constant(node) or protos.is_random(node) or protos.bodies_of(node):
            continue
        attributes = tuple(attribute.SerializeToString() for attribute in node.attribute)
        key = node.domain, node.op_type, tuple(same.get(name, name) for name in node.input), attributes
        for name, source in zip(node.output, first.setdefault(key, list(node.output)), strict=False):
            if name and source and name != source:
                same[name] = source
                yield Rewire(name, source)


def _data(tensor: TensorProto) -> bytes:
    unnamed = deepcopy(tensor)
    unnamed.ClearField("name")
    return bytes(unnamed.SerializeToString())


def drop_operands(draft: Draft, edits: Sequence[DropOperand]) -> None:
    unwanted = {(edit.op, edit.value) for edit in edits}
    versions = protos.opsets(draft.model)
    for node in protos.nodes(draft.model):
        op, schema = protos.node_id(node), protos.schema_of(node, versions)
        for field, formal in (
            (node.input, schema.inputs if schema else None),
            (node.output, schema.outputs if schema else None),
        ):
            for position in reversed(range(len(field))):
                if (op, field[position]) in unwanted and (
                    option := _option(formal, position)
                ) != _OPTION.Single:
                    draft.stale = True
                    if option == _OPTION.Optional:
                        field[position] = ""
                    elif len(field) > 1:
                        del field[position]
            while field and not field[-1]:
                del field[-1]
    _drop_unread(draft.model)


def optional_operands(model: ModelProto) -> Iterator[Edit]:
    versions, read = protos.opsets(model), protos.read(model) | {""}
    for node in protos.nodes(model):
        op, schema = protos.node_id(node), protos.schema_of(node, versions)
        if protos.bodies_of(node):
            continue
        for position, name in enumerate(node.input):
            option = _option(schema.inputs if schema else None, position)
            if name and (option == _OPTION.Optional or (option == _OPTION.Variadic and len(node.input) > 1)):
                yield DropOperand(op, name)
        for position, name in enumerate(node.output):
            if (
                name not in read
                and name != op
                and _option(schema.outputs if schema else None, position) == _OPTION.Optional
            ):
                yield DropOperand(op, name)


def _option(
    formal: Sequence[OpSchema.FormalParameter] | None, position: int
) -> OpSchema.FormalParameterOption:
    """Without a schema, any operand but the first may be optional."""
    if not formal:
        return _OPTION.Optional if position else _OPTION.Single
    return formal[min(position, len(formal) - 1)].option


def _drop_unread(model: ModelProto) -> None:
    read = protos.read(model)
    protos.refill(model.graph.input, (entry for entry in model.graph.input if entry.name in read))
    for graph in protos.graphs(model):
        protos.refill(graph.initializer, (tensor for tensor in graph.initializer if tensor.name in read))
    for scope in protos.scopes(model):
        for index in reversed(range(len(scope.node))):
            if protos.is_constant(scope.node[index]) and scope.node[index].output[0] not in read:
                del scope.node[index]


def _clear_notes(message: Message) -> None:
    for descriptor, value in message.ListFields():
        if descriptor.name in _NOTES:
            message.ClearField(descriptor.name)
        elif descriptor.type == descriptor.TYPE_MESSAGE:
            for inner in [value] if isinstance(value, Message) else value:
                _clear_notes(inner)


def _drop_metadata(model: ModelProto) -> None:
    _clear_notes(model)
    model.ClearField("domain")
    for part in (*protos.nodes(model), *model.opset_import):  # one spelling of the standard domain
        if part.domain in ("", "ai.onnx"):
            part.ClearField("domain")


def _drop_opsets(model: ModelProto) -> None:
    domains = {node.domain for node in protos.nodes(model)} | {"", "ai.onnx"}
    protos.refill(model.opset_import, (entry for entry in model.opset_import if entry.domain in domains))


def _drop_value_info(model: ModelProto) -> None:
    for graph in protos.graphs(model):
        del graph.value_info[:]


def _use_initializers(model: ModelProto) -> None:
    """One way of writing constants, the shortest: initializers that are not also inputs."""
    graph: GraphProto = model.graph
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if protos.is_constant(node) and node.attribute and node.attribute[0].HasField("t"):
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            del graph.node[index]
    protos.remove({tensor.name for tensor in graph.initializer}, graph.input)
    protos.allow_plain_initializers(model)


CLUTTER: dict[str, Callable[[ModelProto], None]] = {
    "unread": _drop_unread,
    "metadata": _drop_metadata,
    "opsets": _drop_opsets,
    "value_info": _drop_value_info,
    "constants": _use_initializers,
    "dims": names.forget_inner_dims,
    "order": names.put_in_order,
}


def tidy(draft: Draft, edits: Sequence[Tidy]) -> None:
    draft.storage = draft.storage.without([edit.what for edit in edits])
    for edit in (edit for edit in edits if all(edit.what != rule.name for rule in storage.RULES)):
        CLUTTER[edit.what](draft.model)


def rename(draft: Draft, edits: Sequence[Rename]) -> None:
    new = names.make_canonical(draft.model)
    draft.storage = draft.storage.within(draft.model, new)
    draft.labels = {new[name]: label for name, label in draft.labels.items() if name in new}
    draft.types = {new[name]: type_ for name, type_ in draft.types.items() if name in new}
