"""Tensors with numpy's operators, so that a definition reads like its formula.

What depends only on constants and static sizes is worked out at once, and the rest becomes nodes. One piece
of code therefore gives constant indices for a static shape, and shape arithmetic for a dynamic one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ..builder import Builder, dims_of, dtype_of, known, numbers_of, require_opset
from .evaluation import evaluate

Size: TypeAlias = "int | Tensor"  # a dynamic size is an int64 scalar
Number: TypeAlias = "float | np.floating[Any] | NDArray[Any] | Tensor"
Operand: TypeAlias = "Tensor | NDArray[Any] | Sequence[Size] | int | None"


def _operator(kind: str, is_reflected: bool = False) -> Callable[[Tensor, Number], Tensor]:
    def method(self: Tensor, other: Number) -> Tensor:
        operands = [self.like(other), self] if is_reflected else [self, self.like(other)]
        return emit(self.builder, kind, operands)[0]

    return method


class Tensor:
    """A value of the graph, or numbers that become a constant once a node reads them."""

    __array_ufunc__ = None  # makes numpy leave `array * tensor` to this class

    def __init__(self, builder: Builder, source: ir.Value | NDArray[Any]) -> None:
        self.builder, self.source = builder, source
        self._sizes: dict[int, Tensor] = {}

    @cached_property
    def value(self) -> ir.Value:
        return self.source if isinstance(self.source, ir.Value) else self.builder.constant(self.source)

    @property
    def numbers(self) -> NDArray[Any] | None:
        return numbers_of(self.source) if isinstance(self.source, ir.Value) else self.source

    @property
    def dtype(self) -> ir.DataType:
        if isinstance(self.source, ir.Value):
            return dtype_of(self.source)
        return ir.DataType.from_numpy(self.source.dtype)

    @property
    def dims(self) -> list[int | None]:
        """The static sizes, with None for the others."""
        return dims_of(self.source) if isinstance(self.source, ir.Value) else list(self.source.shape)

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def shape(self) -> list[Size]:
        return [self.size(axis) for axis in range(self.rank)]

    def static_size(self, axis: int) -> int:
        return known(self.dims[axis], "a size that the rule needs is dynamic")

    def size(self, axis: int) -> Size:
        dim, axis = self.dims[axis], axis % self.rank
        if dim is not None:
            return dim
        if axis not in self._sizes:
            self._sizes[axis] = self._apply("Shape").take(axis)
        return self._sizes[axis]

    def with_shape(self, shape: Sequence[Size | None]) -> Tensor:
        """Note the shape of a new node's output, where shape inference cannot tell."""
        if isinstance(self.source, ir.Value):
            self.source.shape = ir.Shape([size if isinstance(size, int) else None for size in shape])
            self._sizes = {axis: size for axis, size in enumerate(shape) if isinstance(size, Tensor)}
        return self

    def as_size(self) -> Size:
        """Return the only element of an integer tensor."""
        numbers = self.numbers
        return self.reshape().cast(ir.DataType.INT64) if numbers is None else int(numbers.item())

    def like(self, number: Number) -> Tensor:
        """Give plain numbers this tensor's dtype."""
        if isinstance(number, Tensor):
            return number
        return Tensor(self.builder, np.asarray(number, self.dtype.numpy()))

    __add__, __radd__ = _operator("Add"), _operator("Add", is_reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", is_reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", is_reflected=True)
    # Unlike Python's, this rounds towards zero. The two agree unless an operand is negative.
    __floordiv__, __rfloordiv__ = __truediv__, __rtruediv__
    __mod__, __matmul__ = _operator("Mod"), _operator("MatMul")
    __lt__, __gt__, equals = _operator("Less"), _operator("Greater"), _operator("Equal")
    __and__, __or__ = _operator("And"), _operator("Or")
    at_least, at_most = _operator("Max"), _operator("Min")

    def __neg__(self) -> Tensor:
        return self._apply("Neg")

    def __invert__(self) -> Tensor:
        return self._apply("Not")

    def __bool__(self) -> bool:
        raise TypeError("a tensor's value is not known until the model runs")

    def clip(self, lowest: Number, highest: Number) -> Tensor:
        return self.at_least(lowest).at_most(highest)

    def cast(self, dtype: ir.DataType) -> Tensor:
        return self if dtype == self.dtype else self._apply("Cast", to=int(dtype))

    def widened(self) -> Tensor:
        """Return this as float32, unless it is float64."""
        return self if self.dtype == ir.DataType.DOUBLE else self.cast(ir.DataType.FLOAT)

    def reshape(self, *shape: Size) -> Tensor:
        if list(shape) == self.dims:
            return self
        may_be_zero = [axis for axis, size in enumerate(shape) if isinstance(size, Tensor) or size == 0]
        if any(shape[axis] is not self._sizes.get(axis) for axis in may_be_zero):
            require_opset(self.builder.opset, 14)  # until then, a 0 stands for the operand's own size there
        allowzero = 1 if may_be_zero and self.builder.opset >= 14 else None
        return self._apply("Reshape", shape, allowzero=allowzero).with_shape(shape)

    def flatten(self) -> Tensor:
        return self if self.rank == 1 else self.reshape(product(self.shape))

    def expand(self, *shape: Size) -> Tensor:
        return self if list(shape) == self.dims else self._apply("Expand", shape).with_shape(shape)

    def unsqueeze(self, *axes: int) -> Tensor:
        return self._apply("Unsqueeze", axes) if axes else self

    def squeeze(self, *axes: int) -> Tensor:
        return self._apply("Squeeze", axes) if axes else self

    def along(self, axis: int, rank: int) -> Tensor:
        """Add unit dims at the end, so that this lines up with a tensor of that rank from `axis` on."""
        return self.unsqueeze(*range(self.rank, rank - axis % rank))

    def transpose(self, *order: int) -> Tensor:
        if list(order) == sorted(order):
            return self
        result = self._apply("Transpose", perm=list(order))
        result._sizes = {new: self._sizes[old] for new, old in enumerate(order) if old in self._sizes}
        return result

    def move(self, axis: int, place: int) -> Tensor:
        order = list(range(self.rank))
        order.insert(place % self.rank, order.pop(axis))
        return self.transpose(*order)

    def take(self, indices: Tensor | NDArray[Any] | int, axis: int = 0) -> Tensor:
        return self._apply("Gather", indices, axis=axis % self.rank)

    def slice(self, axis: int, start: Size, length: Size) -> Tensor:
        if start == 0 and length == self.dims[axis]:
            return self
        shape: list[Size | None] = list(self.dims)
        shape[axis] = length
        return self._apply("Slice", [start], [start + length], [axis % self.rank]).with_shape(shape)

    def reduce(self, kind: str, *axes: int, keepdims: int = 0) -> Tensor:
        if not axes:
            return self
        positive = [axis % self.rank for axis in axes]
        if kind == "ReduceSum" or self.builder.opset >= 18:
            return self._apply(kind, positive, keepdims=keepdims)
        return self._apply(kind, axes=positive, keepdims=keepdims)

    def sum(self, *axes: int, keepdims: int = 0) -> Tensor:
        return self.reduce("ReduceSum", *axes, keepdims=keepdims)

    def _apply(self, kind: str, *operands: Operand, **attributes: Any) -> Tensor:
        return emit(self.builder, kind, [self, *operands], attributes)[0]


def product(sizes: Sequence[Size]) -> Size:
    result: Size = math.prod(size for size in sizes if isinstance(size, int))
    for size in sizes:
        if isinstance(size, Tensor):
            result = size if result == 1 else size * result
    return result


def emit(
    builder: Builder,
    kind: str,
    operands: Sequence[Operand],
    attributes: dict[str, Any] | None = None,
    outputs: int = 1,
    domain: str = "",
) -> list[Tensor]:
    """Return an op's outputs: as numbers if they can be worked out, else from a new node."""
    tensors = [None if operand is None else _as_tensor(builder, operand) for operand in operands]
    while tensors and tensors[-1] is None:
        tensors.pop()
    sources = [None if tensor is None else tensor.source for tensor in tensors]
    numbers = evaluate(kind, sources, attributes or {}, builder.opset)
    if numbers is not None:
        return [Tensor(builder, numbers)]
    values = [None if tensor is None else tensor.value for tensor in tensors]
    return [Tensor(builder, value) for value in builder.add(kind, values, attributes, outputs, domain)]


def _as_tensor(builder: Builder, operand: Tensor | NDArray[Any] | Sequence[Size] | int) -> Tensor:
    if isinstance(operand, Tensor):
        return operand
    if isinstance(operand, np.ndarray):
        return Tensor(builder, operand)
    if isinstance(operand, int) or not any(isinstance(size, Tensor) for size in operand):
        return Tensor(builder, np.asarray(operand, np.int64))
    pieces = [_as_tensor(builder, size).unsqueeze(0) for size in operand]
    return pieces[0] if len(pieces) == 1 else emit(builder, "Concat", pieces, {"axis": 0})[0]
