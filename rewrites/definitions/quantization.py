"""Quantised ops of the standard."""

import functools
import itertools
import math
import operator
from typing import overload

import onnx_ir as ir

from ..builder import require
from ..kinds import FLOAT8
from .convolution import convolve, with_bias
from .ops import FLOAT, INT32, MICROSOFT, Node, Ops, definition
from .tensor import Tensor

_EXACT_TERMS = 2**24 // 255**2  # float32 holds any sum of this many products of two centred bytes
_MOST_PIECES = 64


def centred(data: Tensor, zero_point: Tensor | None, dtype: ir.DataType = INT32) -> Tensor:
    return data.cast(dtype) if zero_point is None else data.cast(dtype) - zero_point.cast(dtype)


def dequantize(data: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    """Return float32. The scale and the zero point broadcast against the data."""
    exact = FLOAT if data.dtype.is_floating_point() else INT32
    return centred(data, zero_point, exact).cast(FLOAT) * scale.cast(FLOAT)


def quantize(op: Ops, data: Tensor, scale: Tensor, zero_point: Tensor | None, dtype: ir.DataType) -> Tensor:
    steps = op.Round(data.cast(FLOAT) / scale.cast(FLOAT))
    if zero_point is not None:
        steps += zero_point.cast(FLOAT)
    return saturate(steps, dtype)


def saturate(steps: Tensor, dtype: ir.DataType) -> Tensor:
    # float32 holds their limits exactly.
    require(dtype.is_integer() and dtype.bitwidth <= 16, "its result is no integer of up to 16 bits")
    # Through int32, as casts from floats to narrow or unsigned integers are the least well supported.
    return steps.clip(dtype.min, dtype.max).cast(INT32).cast(dtype)


@overload
def lined_up(parameter: Tensor, axis: int, rank: int) -> Tensor: ...
@overload
def lined_up(parameter: None, axis: int, rank: int) -> None: ...
def lined_up(parameter: Tensor | None, axis: int, rank: int) -> Tensor | None:
    """Shape a scale or a zero point, which may have one value for each index of an axis, to broadcast."""
    if parameter is None or parameter.rank != 1:
        return parameter
    return parameter.reshape() if parameter.dims == [1] else parameter.along(axis, rank)


def _parameters(op: Ops, node: Node) -> tuple[Tensor, Tensor | None]:
    """Return the scale and the zero point of QuantizeLinear or DequantizeLinear, shaped to broadcast."""
    (data, scale), zero_point = node.inputs(2), node.optional(2)
    axis, block = node.get("axis", 1), node.get("block_size", 0)
    if not block:
        return lined_up(scale, axis, data.rank), lined_up(zero_point, axis, data.rank)
    blocks = op.arange(data.size(axis)) // block
    return scale.take(blocks, axis), None if zero_point is None else zero_point.cast(FLOAT).take(blocks, axis)


def _quantize_linear(op: Ops, node: Node) -> Tensor:
    dtype = ir.DataType(node.get("output_dtype") or ir.DataType.UINT8)
    if not node.lacks(2):
        dtype = node.input(2).dtype
    require(node.get("precision", 0) in (0, FLOAT), "its precision is not float32")
    data, (scale, zero_point) = node.input(0), _parameters(op, node)
    if dtype not in FLOAT8:
        return quantize(op, data, scale, zero_point, dtype)
    steps = data.cast(FLOAT) / scale.cast(FLOAT)
    if zero_point is not None:
        steps += zero_point.cast(FLOAT)
    if node.get("saturate", 1):  # this comes first, so that the cast only has to round
        is_beyond = op.Abs(steps) > dtype.max
        if dtype.name.endswith("UZ") and op.opset < 24:  # until then, an infinity became NaN in these types
            is_beyond &= op.Abs(steps) < math.inf
        steps = op.where(is_beyond, steps.clip(-dtype.max, dtype.max), steps)
    return op.CastLike(steps, op.tensor(0, dtype), saturate=0)


@definition("QuantizeLinear", "DequantizeLinear", domains=("", MICROSOFT))
def quantization_as_arithmetic(op: Ops, node: Node) -> Tensor:
    """Write QuantizeLinear or DequantizeLinear as arithmetic and casts."""
    if node.kind == "QuantizeLinear":
        return _quantize_linear(op, node)
    dtype = ir.DataType(node.get("output_dtype") or node.input(1).dtype)
    return dequantize(node.input(0), *_parameters(op, node)).cast(dtype)


def integer_matmul(
    left: Tensor, left_zero: Tensor | None, right: Tensor, right_zero: Tensor | None
) -> Tensor:
    return centred(left, lined_up(left_zero, 0, 2)) @ centred(right, lined_up(right_zero, 1, 2))


@definition("MatMulInteger")
def matmul_integer_as_matmul(op: Ops, node: Node) -> Tensor:
    """Write MatMulInteger as a MatMul of int32."""
    return integer_matmul(node.input(0), node.optional(2), node.input(1), node.optional(3))


@definition("MatMulInteger")
def matmul_integer_in_floats(op: Ops, node: Node) -> Tensor:
    """Write MatMulInteger as MatMuls of float32, in pieces that are short enough to be exact."""
    left, right = node.inputs(2)
    require(min(left.rank, right.rank) >= 2, "an operand is a vector")
    depth = right.static_size(-2)
    count = max(math.ceil(depth / _EXACT_TERMS), 1)
    require(count <= _MOST_PIECES, "its sums are too long")
    left = centred(left, lined_up(node.optional(2), 0, 2), FLOAT)
    right = centred(right, lined_up(node.optional(3), 1, 2), FLOAT)
    ends = [depth * piece // count for piece in range(count + 1)]
    sums = [
        (left.slice(-1, start, end - start) @ right.slice(-2, start, end - start)).cast(INT32)
        for start, end in itertools.pairwise(ends)
    ]
    return functools.reduce(operator.add, sums)


def _requantize(op: Ops, node: Node, sums: Tensor, scale: Tensor) -> Tensor:
    """Finish a QLinearMatMul or a QLinearConv, given the product of its operands' scales."""
    zero_point = node.input(7).reshape()
    steps = op.Round(sums.cast(FLOAT) * (scale / node.input(6).reshape().cast(FLOAT)))
    return saturate(steps + zero_point.cast(FLOAT), zero_point.dtype)


@definition("QLinearMatMul")
def qlinear_matmul_as_matmul(op: Ops, node: Node) -> Tensor:
    """Write QLinearMatMul as a MatMul of int32, scaled and rounded."""
    left, left_scale, left_zero, right, right_scale, right_zero = node.inputs(6)
    require(left.dtype.is_integer() and right.dtype.is_integer(), "its operands are not integers")
    scale = lined_up(left_scale, 0, 2).cast(FLOAT) * lined_up(right_scale, 1, 2).cast(FLOAT)
    return _requantize(op, node, integer_matmul(left, left_zero, right, right_zero), scale)


@definition("ConvInteger")
def conv_integer_as_matmul(op: Ops, node: Node) -> Tensor:
    """Write ConvInteger as an int32 MatMul of its gathered windows."""
    data, weights = node.inputs(2)
    weights = centred(weights, lined_up(node.optional(3), 0, weights.rank))
    return convolve(op, node, centred(data, node.optional(2)), weights)


@definition("QLinearConv")
def qlinear_conv_as_matmul(op: Ops, node: Node) -> Tensor:
    """Write QLinearConv as an int32 MatMul of its gathered windows, scaled and rounded."""
    data, data_scale, data_zero, weights, weight_scale, weight_zero = node.inputs(6)
    weights = centred(weights, lined_up(weight_zero, 0, weights.rank))
    sums = with_bias(convolve(op, node, centred(data, data_zero), weights), node.optional(8))
    return _requantize(op, node, sums, data_scale * lined_up(weight_scale, 1, sums.rank))
