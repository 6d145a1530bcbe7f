"""Casts to and from floats of 8 bits."""

import numpy as np
import onnx_ir as ir

from ..builder import require
from .ops import FLOAT, Node, Ops, definition, highest
from .tensor import Tensor

FLOAT8 = (
    ir.DataType.FLOAT8E4M3FN,
    ir.DataType.FLOAT8E4M3FNUZ,
    ir.DataType.FLOAT8E5M2,
    ir.DataType.FLOAT8E5M2FNUZ,
)


def _target(node: Node) -> ir.DataType:
    return node.input(1).dtype if node.kind == "CastLike" else ir.DataType(node.get("to"))


def to_float8(op: Ops, data: Tensor, dtype: ir.DataType, saturates: bool) -> Tensor:
    """Round float32 to a float of 8 bits, with a cast that only has to round."""
    if saturates:
        is_beyond = op.Abs(data) > highest(dtype)
        if dtype.name.endswith("UZ") and op.opset < 24:  # until then, an infinity became NaN in these types
            is_beyond &= op.Abs(data) < np.inf
        data = op.where(is_beyond, data.clip(-highest(dtype), highest(dtype)), data)
    return op.CastLike(data, op.tensor(0, dtype), saturate=0)


@definition("Cast", "CastLike")
def cast_from_float8_through_float32(op: Ops, node: Node) -> Tensor:
    """Cast a float of 8 bits to float32 first, which is exact."""
    require(node.input(0).dtype in FLOAT8 and _target(node) not in (FLOAT, *FLOAT8))
    require(_target(node).is_floating_point() and _target(node).bitwidth > 8)
    return node.input(0).cast(FLOAT).cast(_target(node))


@definition("Cast", "CastLike")
def cast_to_float8_from_float32(op: Ops, node: Node) -> Tensor:
    """Write a cast to a float of 8 bits as clipping in float32, and a CastLike that only rounds."""
    data = node.input(0)
    require(_target(node) in FLOAT8 and data.dtype.is_floating_point() and data.dtype.bitwidth <= 32)
    require(node.kind == "Cast" or data.dtype != FLOAT or node.get("saturate", 1))
    return to_float8(op, data.cast(FLOAT), _target(node), node.get("saturate", 1))
