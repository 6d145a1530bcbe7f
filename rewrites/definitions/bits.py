"""BitCast."""

import numpy as np
import onnx_ir as ir

from ..builder import require
from .ops import FLOAT, INT64, Node, Ops, definition
from .tensor import Tensor


@definition("BitCast")
def bit_cast_as_cast(op: Ops, node: Node) -> Tensor:
    """Write a BitCast between integers as a Cast, which keeps their bits."""
    data, target = node.input(0), ir.DataType(node.get("to"))
    require(data.dtype.is_integer() and target.is_integer(), "it is not between integers")
    return data.cast(target)


@definition("BitCast")
def bit_cast_as_arithmetic(op: Ops, node: Node) -> Tensor:
    """Write a BitCast between floats and integers as arithmetic. Every NaN counts as the usual quiet one."""
    data, target = node.input(0), ir.DataType(node.get("to"))
    if target.is_integer():
        return _FloatFormat(op, data.dtype).bits_of(data).cast(target)
    require(data.dtype.is_integer(), "it is not between a float and an integer")
    return _FloatFormat(op, target).number_of(data.cast(ir.DataType[f"INT{target.bitwidth}"]).cast(INT64))


class _FloatFormat:
    """An IEEE 754 format. Its bits are held as int64, negative where the sign bit is set."""

    def __init__(self, op: Ops, dtype: ir.DataType) -> None:
        require(dtype.is_floating_point() and dtype.bitwidth >= 16, "its float has fewer than 16 bits")
        self._op, self._dtype = op, dtype
        self._wide = dtype if dtype == ir.DataType.DOUBLE else FLOAT
        self._sign = -(1 << (dtype.bitwidth - 1))
        self._unit = 1 << dtype.mantissa_bitwidth  # the lowest bit of the exponent
        self._infinity = ((1 << dtype.exponent_bitwidth) - 1) * self._unit
        bias = (1 << (dtype.exponent_bitwidth - 1)) - 1
        self._powers = op.tensor(2.0 ** np.arange(1 - bias, bias + 1), self._wide)
        self._last = 2 * bias - 1  # the index of the largest power

    def bits_of(self, number: Tensor) -> Tensor:
        op, number = self._op, number.cast(self._wide)
        is_finite = op.Abs(number) < np.inf
        size, exponent = op.where(is_finite, op.Abs(number), 0), op.tensor(0)
        for bit in reversed(range(self._last.bit_length())):  # a binary search among the powers
            larger = (exponent + (1 << bit)).at_most(self._last)
            exponent = op.where(size < self._powers.take(larger), exponent, larger)
        steps = (size / self._powers.take(exponent) * self._unit).cast(INT64)
        bits = op.where(is_finite, exponent * self._unit + steps, self._infinity)
        is_negative = (number < 0) | (1 / number < 0)  # the second finds -0
        bits = op.where(is_negative, bits + self._sign, bits)
        return op.where(number.equals(number), bits, self._infinity + self._unit // 2)

    def number_of(self, signed: Tensor) -> Tensor:
        op = self._op
        bits = op.where(signed < 0, signed - self._sign, signed)
        exponent = (bits // self._unit - 1).clip(0, self._last)
        size = (bits - exponent * self._unit).cast(self._wide) / self._unit * self._powers.take(exponent)
        size = op.where(bits < self._infinity, size, np.inf)
        size = op.where(bits > self._infinity, size.like(np.nan), size)
        return (size * op.where(signed < 0, size.like(-1), 1)).cast(self._dtype)
