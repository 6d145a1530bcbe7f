"""Types for values that declare none."""

import contextlib
import logging

import onnx
import onnx_ir as ir

from ..builder import is_used
from ..inference import infer_shapes, proto_for_inference
from ..rule import Selection, model_rule

# Ops whose first output has the dtype of one operand, and the shape of others broadcast together.
_LIKE_OPERANDS = {
    "QLinearAdd": (0, [0, 3]),
    "QLinearMul": (0, [0, 3]),
    "QLinearLeakyRelu": (0, [0]),
    "QLinearSigmoid": (0, [0]),
    "QLinearSoftmax": (0, [0]),
    "QLinearWhere": (1, [0, 1, 4]),
}


@model_rule("no missing type can be inferred")
def declare_types(model: ir.Model, selection: Selection) -> list[str]:
    """Declare the type and shape of values that have none."""
    untyped = {value: _what_is_known(value) for value in _untyped(model)}
    if not untyped:
        return []
    infer_shapes(model)
    # Each type that is found for another domain's op lets inference get on to the next such op.
    while _declare_like_operands(model) or _declare_as_onnxruntime_does(model):
        infer_shapes(model)
    return [value.name or "" for value, before in untyped.items() if _what_is_known(value) != before]


def _what_is_known(value: ir.Value) -> tuple[bool, bool]:
    return value.type is not None, value.shape is not None


def _untyped(model: ir.Model, only_foreign: bool = False) -> list[ir.Value]:
    nodes = [node for node in model.graph.all_nodes() if node.domain or not only_foreign]
    outputs = [value for node in nodes for value in node.outputs if value.name or is_used(value)]
    return [value for value in outputs if not all(_what_is_known(value))]


def _declare_like_operands(model: ir.Model) -> bool:
    has_declared = False
    for value in _untyped(model, only_foreign=True):
        node = value.producer()
        if node is None or node.domain != "com.microsoft" or node.op_type not in _LIKE_OPERANDS:
            continue
        typed_like, shaped_like = _LIKE_OPERANDS[node.op_type]
        types = [operand.type if operand else None for operand in node.inputs]
        shapes = [
            operand.shape for n in shaped_like if (operand := node.inputs[n]) and operand.shape is not None
        ]
        if types[typed_like] and len(shapes) == len(shaped_like):
            value.type, value.shape = types[typed_like], _broadcast(shapes)
            has_declared = True
    return has_declared


def _broadcast(shapes: list[ir.Shape]) -> ir.Shape:
    dims: list[int | None] = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        dims.append(next((size for size in sizes if isinstance(size, int)), None) if sizes else 1)
    return ir.Shape(dims)


def _declare_as_onnxruntime_does(model: ir.Model) -> bool:
    """Take only dtypes, ranks and static sizes, since its symbolic sizes rest on guesses."""
    untyped = _untyped(model, only_foreign=True)
    if not untyped:
        return False
    types, has_declared = _symbolic_types(proto_for_inference(model)), False
    for value in (value for value in untyped if value.name in types):
        before, found = _what_is_known(value), types[value.name or ""]
        if not found.tensor_type.elem_type:
            continue
        value.type = value.type or ir.serde.deserialize_type_proto_for_type(found)
        shape = ir.serde.deserialize_type_proto_for_shape(found)
        if value.shape is None and shape is not None:
            value.shape = ir.Shape([dim if isinstance(dim, int) else None for dim in shape])
        has_declared = has_declared or _what_is_known(value) != before
    return has_declared


def _symbolic_types(proto: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    from onnxruntime.tools import symbolic_shape_infer  # it imports sympy, which takes a second

    symbolic_shape_infer.logger.setLevel(logging.ERROR)
    inference = symbolic_shape_infer.SymbolicShapeInference(2**31 - 1, True, False, 0)
    # Its public function gives nothing unless it knows every op, and fails in many ways where it does not.
    with contextlib.suppress(Exception):
        inference._preprocess(proto)
        while inference.run_:
            inference._infer_impl()
    return {name: entry.type for name, entry in getattr(inference, "known_vi_", {}).items()}
