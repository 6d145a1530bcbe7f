"""Compute in a wider dtype, and cast the result back."""

from collections.abc import Mapping

import onnx_ir as ir
from onnx_ir import DataType

from ..builder import Builder, attribute, dtype_of, is_used, known, require, required
from ..graphs import bodies_of, schema_of
from ..kinds import FLOAT8
from ..rule import Selection, model_rule, node_rule, replace_each, selected

_WIDE = "wide"  # in the `meta` of a value that has been cast back
_HALVES = dict.fromkeys([DataType.FLOAT16, DataType.BFLOAT16], DataType.FLOAT)
_FLOAT16 = {DataType.FLOAT16: DataType.FLOAT}
_SHORT = [DataType.BOOL, DataType.INT8, DataType.UINT8, DataType.INT16, DataType.UINT16]

# What these compute depends on the dtype of their operands, or they compute nothing.
_BOUND_TO_DTYPES = (
    "Bernoulli BitCast Cast CastLike Identity Pack QuantizeLinear RandomNormalLike RandomUniformLike Range "
    "Shape Size Unpack"
).split()
# To these, float8 is a code with a scale. Only their scales are widened.
_QUANTISED = ("DequantizeLinear", "DequantizePacked", "QLinearMatMul")

# The low bits of their results depend only on the low bits of their operands, whatever the sign.
_ON_BITS = (
    "Add BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Compress Concat CumProd CumSum DepthToSpace Einsum Equal "
    "Expand Flatten Gather GatherElements GatherND MatMul Mul Neg NonZero Pad Reshape ReverseSequence "
    "ScatterElements ScatterND Slice SpaceToDepth Split Squeeze Sub Tile Transpose Trilu Unsqueeze Where"
).split()
# These need a wider dtype that holds every value.
_ON_VALUES = (
    "Abs ArgMax ArgMin Clip Div Greater GreaterOrEqual Less LessOrEqual Max Min Mod ReduceMax ReduceMin Relu "
    "Sign TopK Unique"
).split()


@node_rule(domain="")
def wider_floats(op: Builder, node: ir.Node) -> list[ir.Value | None]:
    """Compute in float32, in the place of a shorter float."""
    require(node.op_type not in _BOUND_TO_DTYPES and not bodies_of(node), "its dtypes cannot be changed")
    if node.op_type in _QUANTISED:
        return _computed_in(op, node, _HALVES)
    return _computed_in(op, node, _HALVES | dict.fromkeys(FLOAT8, DataType.FLOAT))


@model_rule("no node there computes in float16", is_local=True)
def float32_region(model: ir.Model, selection: Selection) -> list[str]:
    """Keep the numbers that overflow float16 in float32."""
    return replace_each(model, selected(model, selection), _in_region)


def _in_region(op: Builder, node: ir.Node) -> list[ir.Value | None]:
    """Unlike `wider_floats`, this takes casts along too, since a large number must not pass through one."""
    require(not bodies_of(node), "it has a body")
    if node.op_type not in ("Cast", "CastLike"):
        is_standard = schema_of(node, op.opset) is not None
        return _computed_in(op, node, _FLOAT16) if is_standard else _without_schema(op, node)
    data, target = required(node, 0), dtype_of(node.outputs[0])
    require(DataType.FLOAT16 in (dtype_of(data), target), "it casts neither from float16 nor to it")
    data, wide = _before_cast_back(data, DataType.FLOAT) or data, _FLOAT16.get(target, target)
    others = {name: given for name, given in node.attributes.items() if name != "to"}
    return [_cast_back(op, data if dtype_of(data) == wide else op.Cast(data, to=wide, **others), target)]


def _without_schema(op: Builder, node: ir.Node) -> list[ir.Value | None]:
    """ONNX Runtime's own ops take float32 where they take float16, and then give it too."""
    narrow = {value for value in node.inputs if value and dtype_of(value) == DataType.FLOAT16}
    require(narrow, "it has no operand in float16")
    wide = {
        one: _before_cast_back(one, DataType.FLOAT) or op.Cast(one, to=DataType.FLOAT)
        for one in node.inputs
        if one in narrow
    }
    results = op.again(node, [wide.get(value, value) if value else None for value in node.inputs])
    for old, new in zip(node.outputs, results, strict=True):
        if is_used(old):
            new.dtype, new.shape = _FLOAT16.get(dtype_of(old), dtype_of(old)), old.shape
    pairs = zip(node.outputs, results, strict=True)
    return [_cast_back(op, new, dtype_of(old)) if is_used(old) else None for old, new in pairs]


@node_rule(*_ON_BITS, *_ON_VALUES, "MaxPool", domain="")
def wider_integers(op: Builder, node: ir.Node) -> list[ir.Value | None]:
    """Compute in a wide signed integer, in the place of a short or unsigned one, or a bool."""
    if node.op_type == "MaxPool":  # it takes no wider integer, and float32 holds every byte
        return _computed_in(op, node, dict.fromkeys([DataType.INT8, DataType.UINT8], DataType.FLOAT))
    if node.op_type in ("ReduceMax", "ReduceMin"):  # of no elements, the result is the dtype's own limit
        shape = required(node, 0).shape
        require(shape is not None and shape.is_static() and 0 not in shape.numpy(), "it may be empty")
    require(attribute(node, "reduction") != "mean", "a mean would divide a sum that may have wrapped around")
    wider = dict.fromkeys(_SHORT, DataType.INT32) | {DataType.UINT32: DataType.INT64}
    if node.op_type in _ON_BITS and attribute(node, "reduction") not in ("max", "min"):
        wider[DataType.UINT64] = DataType.INT64
    return _computed_in(op, node, wider)


def _computed_in(op: Builder, node: ir.Node, wider: Mapping[DataType, DataType]) -> list[ir.Value | None]:
    schema = known(schema_of(node, op.opset), "it is not a standard op")
    operands = list(node.inputs)
    for position, value in enumerate(node.inputs):
        if value is None or dtype_of(value) not in wider:
            continue
        formal, wide = schema.inputs[min(position, len(schema.inputs) - 1)], wider[dtype_of(value)]
        if f"tensor({wide.name.lower()})" in formal.types:  # not a condition, say, which has to be a bool
            require(isinstance(value.type, ir.TensorType), "an operand is not a tensor")
            operands[position] = _before_cast_back(value, wide) or op.Cast(value, to=wide)
    require(operands != list(node.inputs), "it has no operand of a dtype that can be widened")
    results = zip(node.outputs, op.again(node, operands), strict=True)
    return [_cast_back(op, new, dtype_of(old)) if is_used(old) else None for old, new in results]


def _cast_back(op: Builder, value: ir.Value, dtype: DataType) -> ir.Value:
    """A cast between integers drops the high bits, which is just how the narrow op wraps around."""
    require(isinstance(value.type, ir.TensorType), "a result is not a tensor")
    if dtype_of(value) == dtype:
        return value
    narrow = op.Cast(value, to=dtype, saturate=0 if dtype in FLOAT8 else None)
    narrow.meta[_WIDE] = value
    return narrow


def _before_cast_back(value: ir.Value, wide: DataType) -> ir.Value | None:
    """Between two ops that are both widened, a half stays in float32, as it does in ONNX Runtime."""
    before: ir.Value | None = value.meta.get(_WIDE)
    return before if before is not None and before.dtype == wide and dtype_of(value) in _HALVES else None
