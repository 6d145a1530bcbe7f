"""Ops by the function bodies that the ONNX standard gives them."""

import contextlib
import functools
from typing import Any

import onnx
import onnx_ir as ir

from ..bodies import call
from ..builder import Builder, DoesNotApply, require, require_opset
from ..graphs import defaults_of
from ..rule import Selection, model_rule, replace_each, selected
from .folding import fold

# These have bodies, but are more basic than what their bodies use.
_TOO_BASIC = {"Range", "CastLike"}
# The bodies of these cancel or overflow on ordinary numbers. Each has a stable form among the definitions.
_UNSTABLE = {
    "GroupNormalization",
    "LayerNormalization",
    "MeanVarianceNormalization",
    "Mish",
    "ReduceLogSumExp",
    "Softplus",
}
# Compilers have good code for these, so they are expanded only where they are selected themselves.
_KEPT_IN_BODIES = {"Clip", "Gemm", "GreaterOrEqual", "LessOrEqual", "LogSoftmax", "Relu", "Softmax"}


@model_rule("the standard has no usable body for it", is_local=True)
def expand_function(model: ir.Model, selection: Selection) -> list[str]:
    """Write an op as its function body from the ONNX standard, and fold the constants."""
    require_opset(model.opset_imports.get(""))
    expanded = functools.partial(_expanded, model)
    waiting = [node for node in selected(model, selection) if _has_body(model, node)]
    if not waiting:
        return []
    known = set(model.graph.all_nodes())
    places = replace_each(model, waiting, expanded)
    while added := [node for node in model.graph.all_nodes() if node not in known]:
        known.update(added)
        inner = [node for node in added if _has_body(model, node) and node.op_type not in _KEPT_IN_BODIES]
        with contextlib.suppress(DoesNotApply):
            replace_each(model, inner, expanded)
    fold(model)
    return places


def _has_body(model: ir.Model, node: ir.Node) -> bool:
    opset = model.opset_imports.get(node.domain, 0)
    if node.op_type in _TOO_BASIC | _UNSTABLE or not onnx.defs.has(node.op_type, opset, node.domain):
        return False
    return is_function(onnx.defs.get_schema(node.op_type, opset, node.domain))


def is_function(schema: Any) -> bool:
    """The type stubs of a schema lack its bodies."""
    return bool(schema.function_opset_versions or schema.context_dependent_function_opset_versions)


def _expanded(model: ir.Model, op: Builder, node: ir.Node) -> list[ir.Value | None]:
    opset = model.opset_imports[node.domain]
    schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
    proto = _body(schema, node, opset)
    require(
        proto.node and all(_is_legal(inner, op.opset) for inner in proto.node),
        "the standard has no body for it at this opset",
    )
    # A body that depends on the node lists the outputs that the node skips, but does not compute them.
    listed, computed = list(proto.output), {name for inner in proto.node for name in inner.output}
    proto.output[:] = [name for name in listed if name in computed]
    body = ir.serde.deserialize_function(proto).graph
    values = call(op, body, node.inputs, {**defaults_of(schema), **node.attributes})
    results = dict(zip(proto.output, values, strict=True))
    return [results.get(name) for name in listed]


def _body(schema: Any, node: ir.Node, opset: int) -> onnx.FunctionProto:
    """Where each body was written for a later opset than the model's, the earliest may still be legal."""
    fixed = schema.function_opset_versions
    versions = fixed or schema.context_dependent_function_opset_versions
    version = max((version for version in versions if version <= opset), default=min(versions))
    body = onnx.FunctionProto()
    if fixed:
        body.ParseFromString(schema.get_function_with_opset_version(version))
        return body
    require(
        all(value.type is not None for value in node.inputs if value is not None),
        "the type of an operand is not known",
    )
    types = [ir.serde.serialize_value(value).type if value else onnx.TypeProto() for value in node.inputs]
    try:
        text = schema.get_context_dependent_function_with_opset_version(
            version,
            ir.serde.serialize_node(node).SerializeToString(),
            [type_.SerializeToString() for type_ in types],
        )
    except (ValueError, RuntimeError, onnx.shape_inference.InferenceError):
        raise DoesNotApply("the standard has no body for these operands and attributes") from None
    body.ParseFromString(text)
    return body


def _is_legal(node: onnx.NodeProto, opset: int) -> bool:
    if node.domain or not onnx.defs.has(node.op_type, opset):
        return False
    schema = onnx.defs.get_schema(node.op_type, opset)
    are_known = all(attribute.name in schema.attributes for attribute in node.attribute)
    return are_known and schema.min_input <= len(node.input) <= schema.max_input
