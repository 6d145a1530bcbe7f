"""Casts, in steps that compilers are more likely to have."""

import onnx_ir as ir
from onnx_ir import DataType

from ..builder import Builder, attribute, dtype_of, require, required
from ..kinds import FLOAT8
from ..rule import node_rule

_HALVES = (DataType.FLOAT16, DataType.BFLOAT16)
_IN_FLOAT32 = (*_HALVES, *FLOAT8, DataType.INT8, DataType.UINT8, DataType.INT16, DataType.UINT16)  # exactly


def _target(node: ir.Node) -> DataType:
    return DataType(attribute(node, "to")) if node.op_type == "Cast" else dtype_of(required(node, 1))


@node_rule("CastLike", domain="")
def cast_like_as_cast(op: Builder, node: ir.Node) -> ir.Value:
    """Write CastLike as a Cast to the dtype that it stands for."""
    return op.Cast(required(node, 0), to=_target(node), **node.attributes)


@node_rule("Cast", domain="")
def cast_as_cast_like(op: Builder, node: ir.Node) -> ir.Value:
    """Write Cast as CastLike, with a constant of the dtype."""
    require(_target(node) not in (DataType.STRING, DataType.FLOAT8E8M0), "it casts to strings or float8e8m0")
    others = {name: given for name, given in node.attributes.items() if name != "to"}
    return op.CastLike(required(node, 0), op.constant([1], _target(node)), **others)


@node_rule("Cast", "CastLike", domain="")
def cast_through_float32(op: Builder, node: ir.Node) -> ir.Value:
    """Cast to or from a short float by way of float32, which holds each of the values."""
    data, target = required(node, 0), _target(node)
    source = dtype_of(data)
    require(
        source in _IN_FLOAT32 and target not in (source, DataType.FLOAT, DataType.STRING),
        "float32 is no exact step between its dtypes",
    )
    require(source.is_floating_point() or target in (*_HALVES, *FLOAT8), "neither dtype is a short float")
    return op.again(node, [op.Cast(data, to=DataType.FLOAT), *node.inputs[1:]])[0]


@node_rule("Cast", "CastLike", domain="")
def float8_in_steps(op: Builder, node: ir.Node) -> ir.Value:
    """Cast to float8 in steps: to float32, into the range if the cast saturates, and then with CastLike."""
    data, target, saturates = required(node, 0), _target(node), attribute(node, "saturate", 1)
    source = dtype_of(data)
    require(
        target in FLOAT8 and source in (*_IN_FLOAT32, DataType.FLOAT),
        "it does not cast to float8 from a dtype that float32 holds",
    )
    require(saturates or source != DataType.FLOAT or node.op_type == "Cast", "it is one plain step already")
    wide = data if source == DataType.FLOAT else op.Cast(data, to=DataType.FLOAT)
    result = wide
    if saturates:
        limit = float(target.max)
        highest, lowest = op.like(limit, wide), op.like(-limit, wide)
        # Comparisons let NaN through, which not every Clip does.
        result = op.Where(op.Greater(wide, highest), highest, op.Where(op.Less(wide, lowest), lowest, wide))
    like = required(node, 1) if node.op_type == "CastLike" else op.constant([0], target)
    return op.CastLike(result, like, saturate=0)
