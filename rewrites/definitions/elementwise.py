"""Ops on single elements."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from ..builder import known, require
from .ops import BOOL, INT32, INT64, Node, Ops, Results, definition
from .tensor import Tensor


@definition("GreaterOrEqual", "LessOrEqual")
def comparison_as_or(op: Ops, node: Node) -> Tensor:
    """Write GreaterOrEqual or LessOrEqual as the strict comparison, or Equal."""
    left, right = node.inputs(2)
    return (left > right if node.kind == "GreaterOrEqual" else left < right) | left.equals(right)


@definition("Where")
def where_as_logic(op: Ops, node: Node) -> Tensor:
    """Write a Where of booleans as And and Or, and one of integers as arithmetic."""
    condition, chosen, otherwise = node.inputs(3)
    if chosen.dtype == BOOL:
        return (condition & chosen) | (~condition & otherwise)
    # Zero times an infinity is not zero.
    require(chosen.dtype.is_integer(), "it chooses neither booleans nor integers")
    return condition.cast(chosen.dtype) * chosen + (~condition).cast(chosen.dtype) * otherwise


@definition("And", "Or", "Xor", "Not")
def logic_as_counting(op: Ops, node: Node) -> Tensor:
    """Write And, Or, Xor or Not as a comparison of how many operands are true."""
    first, *others = (operand.cast(INT32) for operand in node.inputs(len(node.operands)))
    count = sum(others, first)
    return count > 0 if node.kind == "Or" else count.equals({"And": 2, "Xor": 1, "Not": 0}[node.kind])


@definition("Sum", "Mean")
def sum_as_additions(op: Ops, node: Node) -> Tensor:
    """Write Sum or Mean of several tensors with Add."""
    first, *others = (operand.widened() for operand in node.inputs(len(node.operands)))
    total = sum(others, first)
    return (total / len(node.operands) if node.kind == "Mean" else total).cast(node.input(0).dtype)


@definition("Sign")
def sign_as_comparisons(op: Ops, node: Node) -> Tensor:
    """Write Sign as comparisons with zero."""
    data = node.input(0)
    require(data.dtype.is_signed(), "its operand has no sign")
    return op.where(data > 0, data.like(1), op.where(data < 0, data.like(-1), data))


def _signed(number: Tensor) -> Tensor:
    """Return integers in a signed type of 32 or 64 bits that holds them."""
    require(number.dtype.is_integer() and number.dtype != ir.DataType.UINT64, "it is on floats or uint64")
    return number.cast(INT32 if number.dtype.max <= INT32.max else INT64)


@definition("Mod")
def mod_as_division(op: Ops, node: Node) -> Tensor:
    """Write a Mod of integers as what is left after Div."""
    dividend, divisor = map(_signed, node.inputs(2))
    rest = dividend - dividend // divisor * divisor
    if not node.get("fmod"):
        has_other_sign = ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))
        rest = op.where(has_other_sign, rest + divisor, rest)
    return rest.cast(node.input(0).dtype)


@definition("BitShift")
def bit_shift_as_arithmetic(op: Ops, node: Node) -> Tensor:
    """Write BitShift as a product or a quotient with a power of two."""
    data, distance = node.inputs(2)
    bits = data.dtype.bitwidth
    require(bits <= 32, "its operands have more than 32 bits")
    wide, distance = data.cast(INT64), distance.cast(INT64)
    # A shift by the width or more, or by a negative distance, moves every bit out.
    distance = op.where(distance > -1, distance.at_most(bits), bits)
    power = op.tensor([2**exponent for exponent in range(bits + 1)]).take(distance)
    if node.get("direction") == "RIGHT":
        return ((wide - wide % power) // power).cast(data.dtype)
    return (wide % ((1 << bits) // power) * power).cast(data.dtype)


@definition("Pow")
def pow_of_one_type(op: Ops, node: Node) -> Tensor:
    """Cast the exponent of Pow to the floating-point type of its base."""
    base, exponent = node.inputs(2)
    require(
        base.dtype.is_floating_point() and exponent.dtype != base.dtype,
        "it does not raise a float to a power of another dtype",
    )
    wide = base.widened()
    if not exponent.dtype.is_integer():
        return op.Pow(wide, exponent.cast(wide.dtype)).cast(base.dtype)
    # The sign comes from the integer itself, as a float may be too coarse to tell odd from even.
    size = op.Pow(op.Abs(wide), exponent.cast(wide.dtype))
    is_odd = (exponent.cast(INT64) % 2).equals(1)
    return op.where(is_odd & (wide < 0), -size, size).cast(base.dtype)


@definition("Pow")
def pow_as_products(op: Ops, node: Node) -> Tensor:
    """Write a Pow with a small whole exponent as repeated Mul."""
    base, exponent = node.inputs(2)
    numbers = known(exponent.numbers, "its exponent is not a constant")
    require(
        numbers.size == 1 and exponent.rank <= base.rank and numbers.item() in range(1, 9),
        "its exponent is not one whole number from 1 to 8",
    )
    result = base
    for _ in range(int(numbers.item()) - 1):
        result *= base
    return result


@definition("Pow")
def integer_pow_by_squaring(op: Ops, node: Node) -> Tensor:
    """Write a Pow of integers as a product of repeated squares."""
    base, exponent = node.inputs(2)
    require(base.dtype.is_integer() and exponent.dtype.is_integer(), "its operands are not integers")
    exponent = exponent.cast(INT64)
    result, square = base.like(1), base
    for bit in range(6):  # an exponent of 64 overflows unless the base is -1, 0 or 1, which the rest covers
        result *= op.where((exponent // 2**bit % 2).equals(1), square, 1)
        square *= square
    is_unit = op.Abs(base).equals(1)
    return op.where(is_unit | ((exponent > -1) & (exponent < 64)), result, 0)


@definition("IsInf", "IsNaN")
def special_value_as_comparison(op: Ops, node: Node) -> Tensor:
    """Write IsInf or IsNaN as comparisons."""
    data = node.input(0).widened()
    if node.kind == "IsNaN":
        return ~data.equals(data)
    above = data.dtype.max if node.get("detect_positive", 1) else math.inf
    below = data.dtype.min if node.get("detect_negative", 1) else -math.inf
    return (data > above) | (data < below)


@definition("Dropout")
def dropout_as_identity(op: Ops, node: Node) -> Results:
    """Drop a Dropout that is not in training mode."""
    require(node.integers(2) in (None, [0]), "it is in training mode")
    data = node.input(0)
    return [data, op.full(data.shape, True, BOOL) if node.is_used(1) else None]


@definition("Round")
def round_as_floor(op: Ops, node: Node) -> Tensor:
    """Write Round with Floor, taking halves to the even neighbour."""
    data = node.input(0).widened()
    size = op.Abs(data)
    below = op.Floor(size)
    fraction, is_odd = size - below, op.Floor(below / 2) * 2 < below
    rounded = op.where((fraction > 0.5) | (fraction.equals(0.5) & is_odd), below + 1, below)
    return op.where(data < 0, -rounded, rounded).cast(node.input(0).dtype)


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


@definition("Expm1", "Log1p")
def expm1_or_log1p_as_series(op: Ops, node: Node) -> Tensor:
    """Write Expm1 or Log1p as Exp or Log, and as a series near zero, where those lose their digits."""
    x = node.input(0).widened()
    terms = range(x.dtype.bitwidth // 4)  # enough for the dtype's precision, up to a half
    if node.kind == "Expm1":
        far, near = op.Exp(x) - 1, x * _polynomial(x, [1 / math.factorial(n + 1) for n in terms])
    else:
        ratio = x / (2 + x)  # the logarithm is twice its inverse hyperbolic tangent
        far = op.Log(1 + x)
        near = x * (2 / (2 + x)) * _polynomial(ratio * ratio, [1 / (2 * n + 1) for n in terms])
    return op.where(op.Abs(x) < 0.5, near, far).cast(node.input(0).dtype)


@definition("Softplus", "Mish")
def softplus_without_overflow(op: Ops, node: Node) -> Tensor:
    """Write Softplus or Mish with an Exp of minus the size, which cannot overflow."""
    x = node.input(0).widened()
    softplus = x.at_least(0) + op.Log(1 + op.Exp(-op.Abs(x)))
    return (x * op.Tanh(softplus) if node.kind == "Mish" else softplus).cast(node.input(0).dtype)
