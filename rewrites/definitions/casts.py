"""Rounding to a float of 8 bits."""

import numpy as np
import onnx_ir as ir

from .ops import Ops, highest
from .tensor import Tensor


def to_float8(op: Ops, data: Tensor, dtype: ir.DataType, saturates: bool) -> Tensor:
    """Round float32 to a float of 8 bits, with a cast that only has to round."""
    if saturates:
        is_beyond = op.Abs(data) > highest(dtype)
        if dtype.name.endswith("UZ") and op.opset < 24:  # until then, an infinity became NaN in these types
            is_beyond &= op.Abs(data) < np.inf
        data = op.where(is_beyond, data.clip(-highest(dtype), highest(dtype)), data)
    return op.CastLike(data, op.tensor(0, dtype), saturate=0)
