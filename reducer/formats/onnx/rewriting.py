"""Apply the rules of the `rewrites` package to a model whose weights are held outside it."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from typing import TYPE_CHECKING

import onnx_ir as ir
from onnx import ModelProto, TensorProto

from reducer.core.repairs import NotApplicable, RuleInfo
from reducer.errors import first_line
from reducer.formats.onnx import names
from reducer.formats.onnx.weights import Extent, Parked, Weights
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
            is_local=rule.is_local,
            is_plain=rule in rewrites.plain.RULES,
            widens=rule in rewrites.MORE_PRECISE,
            is_for_speed=rule in rewrites.FOR_SPEED,
            avoids=rewrites.OTHER_FORMS.get(rule.name, ""),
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
    rewrites.swap_tensors(model, lambda weight: stubs[id(weight)][1] if id(weight) in stubs else weight)
    rewritten = _as_proto(model)
    return rewritten, weights.with_those_of(rewritten), places


def upgraded(skeleton: ModelProto, opset: int) -> ModelProto:
    """Return the model at a later opset, or raise NotApplicable. It is not tidied, as that may hide a bug."""
    try:
        model = _as_ir(skeleton)
        rewrites.upgrade(model, opset)
        return _as_proto(model)
    except (rewrites.DoesNotApply, RuntimeError, ValueError) as error:  # onnx_ir's, on a malformed model
        # onnx puts a line of its own source before the reason.
        causes = [first_line(str(one).rpartition("` failed: ")[2]) for one in (error, error.__cause__) if one]
        raise NotApplicable(": ".join(causes)) from None


def _as_ir(skeleton: ModelProto) -> ir.Model:
    model = ir.serde.deserialize_model(skeleton)
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    return model


def _as_proto(model: ir.Model) -> ModelProto:
    proto = ir.serde.serialize_model(model)
    names.make_unique(proto)
    return proto


Stubs = dict[int, tuple[ir.TensorProtocol, ir.ExternalTensor]]  # each weight and its stub, by the weight's id


def _fill_in(model: ir.Model, weights: Weights) -> Stubs:
    """Put the weights in the place of their stubs. Raw ones stay in their file until a rule reads them."""
    stubs: Stubs = {}

    def weight_for(stub: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(stub, ir.ExternalTensor):
            return stub
        content = weights.at(str(stub.location))
        weight: ir.TensorProtocol
        if isinstance(content, Parked) and content.raw is not None:
            content = content.raw
        if isinstance(content, Extent):
            place = content.path.name, content.offset, content.length
            weight = ir.ExternalTensor(
                *place, stub.dtype, shape=stub.shape, name=stub.name or "", base_dir=content.path.parent
            )
        else:
            weight = ir.serde.TensorProtoTensor(content.read_into(TensorProto()))
        stubs[id(weight)] = weight, stub
        return weight

    rewrites.swap_tensors(model, weight_for)
    return stubs
