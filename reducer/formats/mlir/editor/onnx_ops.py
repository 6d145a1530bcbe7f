"""Infer the result shapes of an imported ONNX op with onnx itself. The compiler may be unable to."""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from . import literals, ops, spelling

_PREFIX = "torch.onnx."
_CODES = {"i1": "BOOL", "f16": "FLOAT16", "bf16": "BFLOAT16", "f32": "FLOAT", "f64": "DOUBLE"}


def inferred_dims(op: Any) -> list[spelling.Dims | None]:
    """Return each result's sizes, or None where onnx cannot tell. Raise Refused if it rejects the op."""
    unknown: list[spelling.Dims | None] = [None] * len(op.results)
    operands = {f"x{at}": one for at, one in enumerate(op.operands) if str(one.type) != "!torch.none"}
    try:
        schema = onnx.defs.get_schema(ops.kind(op).removeprefix("onnx."), _opset(op))
        types = {name: _type(str(value.type)) for name, value in operands.items()}
        attributes = {
            name.removeprefix(_PREFIX): json.loads(re.sub(r" : \w+", "", str(op.attributes[name])))
            for name in ops.attribute_names(op)
            if name.startswith(_PREFIX)
        }
    except (onnx.defs.SchemaError, ValueError):
        return unknown
    if len(op.regions):
        return unknown
    inputs = [f"x{at}" if f"x{at}" in operands else "" for at in range(len(op.operands))]
    attributes = {name: value for name, value in attributes.items() if value != []}  # as if it were left out
    node = helper.make_node(schema.name, inputs, [f"y{at}" for at in range(len(op.results))], **attributes)
    data = {name: tensor for name, value in operands.items() if (tensor := _constant(value)) is not None}
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ops.Refused(str(error)) from None
    results = [_dims(found.get(name)) for name in node.output]
    if schema.name == "Reshape" and (first := spelling.dims_of(str(op.operands[0].type))) and results[0]:
        is_static = None not in (*first, *results[0])  # onnx takes a given shape on trust
        if is_static and spelling.static_product(first) != spelling.static_product(results[0]):
            raise ops.Refused("a Reshape would change the number of elements")
    return results


def _opset(op: Any) -> int:
    while op.parent is not None and "torch.onnx_meta.opset_version" not in op.attributes:
        op = op.parent
    found = re.match(r"\d+", str(ops.attributes_of(op).get("torch.onnx_meta.opset_version", "")))
    return int(found[0]) if found else onnx.defs.onnx_opset_version()


def _type(text: str) -> onnx.TypeProto:
    element = spelling.element_in(text)
    name = _CODES.get(element) or element.replace("si", "INT").replace("ui", "UINT")
    return helper.make_tensor_type_proto(onnx.TensorProto.DataType.Value(name), spelling.dims_of(text))


def _constant(value: Any) -> onnx.TensorProto | None:
    """Only a short constant can decide a shape, and a splat may stand for gigabytes."""
    op, text = ops.producer(value), str(value.type)
    if (spelling.static_elements(text) or 0) > literals.HEAVY_ELEMENTS:
        return None
    words = literals.tokens(op) if op is not None else None
    if not words or not all(re.fullmatch(r"-?[\d.]+([eE][-+]\d+)?", word) for word in words):
        return None
    numbers = np.resize(
        [json.loads(word) for word in words], [dim or 0 for dim in spelling.dims_of(text) or ()]
    )
    dtype = helper.tensor_dtype_to_np_dtype(_type(text).tensor_type.elem_type)
    return numpy_helper.from_array(numbers.astype(dtype))


def _dims(type_: onnx.TypeProto | None) -> spelling.Dims | None:
    if type_ is None or not type_.tensor_type.HasField("shape"):
        return None
    return [dim.dim_value if dim.HasField("dim_value") else None for dim in type_.tensor_type.shape.dim]
