"""Build shapes in the graph, with a constant for each size that is static."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

import onnx_ir as ir

from .builder import Builder, dims_of, known, require_opset, shape_of

Size = int | ir.Value  # a value is a list of one int64


def static_dims(value: ir.Value) -> list[int]:
    return [known(size, "an operand or a result has a dynamic size") for size in dims_of(value)]


def named_dims(value: ir.Value, rank: int = 0) -> list[int | str | None]:
    """Return a value's sizes, or their names, with ones in front up to this rank."""
    dims = [dim if isinstance(dim, int) else dim.value or None for dim in shape_of(value)]
    return [*[1] * (rank - len(dims)), *dims]


def may_broadcast(dims: Sequence[int | str | None]) -> bool:
    others = [dim for dim in dims if dim != 1]
    return len(others) > 1 and (None in others or len(set(others)) > 1)


def sizes_of(op: Builder, value: ir.Value, rank: int = 0) -> list[Size]:
    """Return a value's sizes, with ones in front up to this rank."""
    dims = dims_of(value)
    sizes: list[Size] = [1] * (rank - len(dims))
    shape = op.Shape(value) if None in dims else None
    return sizes + [op.Gather(shape, [axis]) if size is None else size for axis, size in enumerate(dims)]


def product(op: Builder, sizes: Iterable[Size]) -> Size:
    sizes = list(sizes)
    static = math.prod(size for size in sizes if isinstance(size, int))
    dynamic = [size for size in sizes if not isinstance(size, int)]
    if not dynamic:
        return static
    result = functools.reduce(op.Mul, dynamic)
    return result if static == 1 else op.Mul(result, [static])


def as_list(op: Builder, sizes: Sequence[Size]) -> ir.Value:
    if all(isinstance(size, int) for size in sizes):
        return op.constant(sizes, ir.DataType.INT64)
    return op.Concat(*([size] if isinstance(size, int) else size for size in sizes), axis=0)


def reshape(op: Builder, value: ir.Value, sizes: Sequence[Size]) -> ir.Value:
    """Reshape to exactly these sizes. Until opset 14, Reshape could not be told that 0 means 0."""
    is_never_empty = all(isinstance(size, int) and size > 0 for size in sizes)
    if not is_never_empty:
        require_opset(op.opset, 14)
    result = op.Reshape(value, as_list(op, sizes), allowzero=None if is_never_empty else 1)
    result.shape = ir.Shape([size if isinstance(size, int) else None for size in sizes])
    return result
