"""Apply the rules of the `rewrites` package to a model whose weights are held outside it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cache
from typing import TYPE_CHECKING

import onnx_ir as ir
from onnx import ModelProto, TensorProto

from reducer.core.edits import Inline, Upgrade
from reducer.core.repairs import NotApplicable, RuleInfo
from reducer.errors import first_line
from reducer.formats.onnx import names
from reducer.formats.onnx.draft import Impossible
from reducer.formats.onnx.weights import Extent, Weights
from reducer.system import folders

if TYPE_CHECKING:
    import rewrites
else:
    rewrites = folders.import_beside("rewrites")


@cache
def rules() -> tuple[RuleInfo, ...]:
    return tuple(
        RuleInfo(
            rule.name,
            rule.description,
            rule.kinds,
            rule.is_local,
            rule.tier is rewrites.Tier.PLAIN,
            rule in rewrites.MORE_PRECISE,
            rewrites.OTHER_FORMS.get(rule.name, ""),
        )
        for rule in rewrites.RULES
    )


def rewrite(
    skeleton: ModelProto, weights: Weights, name: str, ops: Collection[str] | None
) -> tuple[ModelProto, Weights, list[str]]:
    """Return the new model with its weights and the places that changed, or raise NotApplicable."""
    [rule] = [rule for rule in rewrites.RULES if rule.name == name]
    model = _as_ir(skeleton)
    stubs = _fill_in(model, weights)
    try:
        places = rule.apply(model, ops)
    except rewrites.DoesNotApply as refusal:
        raise NotApplicable(str(refusal)) from None
    rewrites.tidy(model)
    _take_out(model, stubs)
    rewritten = _as_proto(model)
    return rewritten, weights.with_those_of(rewritten), places


def converted(skeleton: ModelProto, edit: Inline | Upgrade) -> ModelProto:
    """Make an edit that reads no weight, or raise Impossible. Nothing is tidied, as that may hide a bug."""
    try:
        model = _as_ir(skeleton)
        if isinstance(edit, Upgrade):
            rewrites.upgrade(model, edit.opset)
        else:
            rewrites.inline_functions.apply(model, None)
        return _as_proto(model)
    except (rewrites.DoesNotApply, RuntimeError, ValueError) as error:  # onnx_ir's, on a malformed model
        # onnx puts a line of its own source before the reason.
        causes = [first_line(str(one).rpartition("` failed: ")[2]) for one in (error, error.__cause__) if one]
        raise Impossible(": ".join(causes)) from None


def _as_ir(skeleton: ModelProto) -> ir.Model:
    model = ir.serde.deserialize_model(skeleton)
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    return model


def _as_proto(model: ir.Model) -> ModelProto:
    proto = ir.serde.serialize_model(model)
    names.make_unique(proto)
    return proto


class _Slot:
    """Where a model holds a constant: in an initializer, or in an attribute."""

    def __init__(self, holder: ir.Value | ir.Node, attribute: str = "") -> None:
        self._holder, self._attribute = holder, attribute

    def get(self) -> ir.TensorProtocol | None:
        if isinstance(self._holder, ir.Value):
            return self._holder.const_value
        return self._holder.attributes[self._attribute].as_tensor()

    def set(self, tensor: ir.TensorProtocol) -> None:
        if isinstance(self._holder, ir.Value):
            self._holder.const_value = tensor
        else:
            self._holder.attributes[self._attribute] = ir.AttrTensor(self._attribute, tensor)


def _slots(model: ir.Model) -> Iterator[_Slot]:
    for root in (model.graph, *(function.graph for function in model.functions.values())):
        for graph in (root, *root.subgraphs()):
            yield from map(_Slot, graph.initializers.values())
        for node in root.all_nodes():
            for attribute in node.attributes.values():
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    yield _Slot(node, attribute.name)


Stubs = dict[int, tuple[ir.TensorProtocol, ir.ExternalTensor]]  # each weight and its stub, by the weight's id


def _fill_in(model: ir.Model, weights: Weights) -> Stubs:
    """Put the weights in the place of their stubs. Those in a file stay there until a rule reads them."""
    stubs: Stubs = {}
    for slot in _slots(model):
        stub = slot.get()
        if not isinstance(stub, ir.ExternalTensor):
            continue
        content = weights.at(str(stub.location))
        weight: ir.TensorProtocol
        if isinstance(content, Extent):
            place = content.path.name, content.offset, content.length
            weight = ir.ExternalTensor(
                *place, stub.dtype, shape=stub.shape, name=stub.name or "", base_dir=content.path.parent
            )
        else:
            weight = ir.serde.TensorProtoTensor(TensorProto.FromString(content))
        stubs[id(weight)] = weight, stub
        slot.set(weight)
    return stubs


def _take_out(model: ir.Model, stubs: Stubs) -> None:
    """Put the stubs back, for the weights that are still there as they were."""
    for slot in _slots(model):
        if id(slot.get()) in stubs:
            slot.set(stubs[id(slot.get())][1])
