"""Edits that change how a value is given: as a constant or an input, with a type or without."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from onnx import AttributeProto, ModelProto, TensorProto, helper, numpy_helper

from reducer.core.edits import Declare, Edit, HideRank, Seed, StoreAsTensor, ToConstant, ToInput
from reducer.formats.onnx import protos, view
from reducer.formats.onnx.draft import Draft, Impossible

_LONG_LIST = 16


def undeclared(model: ModelProto) -> Iterator[Edit]:
    """Yield each value without a type or a rank, unless its producer reads such a value itself."""
    types = view.infer_types(model, {})
    read = {name for node in protos.nodes(model.graph) for name in node.input if name}
    vague = {name for name in read if not protos.is_complete(types.get(name))}
    for node in model.graph.node:
        if vague.isdisjoint(node.input) or not protos.is_standard(node):
            yield from (Declare(name) for name in node.output if name in vague)


def rankless(model: ModelProto) -> Iterator[Edit]:
    """Yield each value of the main graph for which inference finds a dtype and no rank."""
    types = view.infer_types(model, {})
    for name in (name for node in model.graph.node for name in node.output if name in types):
        if types[name].tensor_type.elem_type and not protos.is_complete(types[name]):
            yield HideRank(name)


def declare(draft: Draft, edits: Sequence[Declare]) -> None:
    graph = draft.model.graph
    seen = draft.observe([edit.value for edit in edits], True)
    if not seen:
        raise Impossible
    is_static = all(
        dim.HasField("dim_value") for entry in graph.input for dim in entry.type.tensor_type.shape.dim
    )
    protos.remove(seen, graph.value_info)
    for name, array in seen.items():
        shape = array.shape if is_static else [None] * array.ndim
        graph.value_info.append(
            helper.make_tensor_value_info(name, protos.dtype_code(array.dtype.name), shape)
        )


def hide_ranks(draft: Draft, edits: Sequence[HideRank]) -> None:
    """A Reshape has no rank if its shape has a dynamic length."""
    graph, fed = draft.model.graph, protos.parameters(draft.model.graph)
    for name in (edit.value for edit in edits if edit.value in fed):
        shape, hidden = f"{name}/shape", f"{name}/hidden"
        for node in protos.nodes(graph):
            node.input[:] = [hidden if read == name else read for read in node.input]
        graph.input.append(helper.make_tensor_value_info(shape, TensorProto.INT64, [f"{name}/rank"]))
        graph.node.insert(0, helper.make_node("Reshape", [name, shape], [hidden]))


def seed(draft: Draft, edits: Sequence[Seed]) -> None:
    for node in filter(protos.is_random, protos.nodes(draft.model)):
        if all(attribute.name != "seed" for attribute in node.attribute):
            node.attribute.append(helper.make_attribute("seed", 1 if node.op_type == "Dropout" else 1.0))


def to_inputs(draft: Draft, edits: Sequence[ToInput]) -> None:
    graph = draft.model.graph
    wanted = {edit.value for edit in edits}.intersection(protos.defined(graph))
    protos.remove(wanted, graph.initializer, graph.input)
    protos.refill(graph.node, (node for node in graph.node if protos.node_id(node) not in wanted))
    graph.input.extend(helper.make_value_info(name, draft.types[name]) for name in sorted(wanted))


def to_constants(draft: Draft, edits: Sequence[ToConstant]) -> None:
    graph, by_name = draft.model.graph, {edit.value: edit for edit in edits}
    for entry in (entry for entry in graph.input if entry.name in by_name):
        edit, dtype = by_name[entry.name], protos.dtype_name(entry.type.tensor_type.elem_type)
        graph.initializer.append(
            numpy_helper.from_array(np.frombuffer(edit.data, dtype).reshape(edit.shape), entry.name)
        )
    protos.remove(by_name, graph.input)
    protos.allow_plain_initializers(draft.model)


def long_lists(model: ModelProto) -> Iterator[tuple[str, AttributeProto]]:
    for node in filter(protos.is_constant, protos.nodes(model)):
        yield from (
            (node.output[0], one) for one in node.attribute if len(one.floats or one.ints) > _LONG_LIST
        )


def store_as_tensors(draft: Draft, edits: Sequence[StoreAsTensor]) -> None:
    wanted = {edit.value for edit in edits}
    for name, attribute in long_lists(draft.model):
        if name in wanted:
            array = (
                np.array(attribute.floats, np.float32)
                if attribute.floats
                else np.array(attribute.ints, np.int64)
            )
            attribute.CopyFrom(helper.make_attribute("value", numpy_helper.from_array(array)))
