"""Maps between positions, which several kinds of op share."""

from collections.abc import Sequence

from .ops import INT64, Ops, larger
from .tensor import Size, Tensor, product


def is_inside(index: Tensor, size: Size) -> Tensor:
    return (index > -1) & (index < size)


def from_start(op: Ops, index: Tensor, size: Size) -> Tensor:
    """Turn indices that count from the end into those that count from the start."""
    index = index.cast(INT64)
    return op.where(index < 0, index + size, index)


def reflect(op: Ops, index: Tensor, size: Size) -> Tensor:
    """Mirror indices about the first and the last element: 2 1 | 0 1 2 | 1 0."""
    period = larger(2 * size - 2, 1)
    phase = op.Abs(index) % period
    return phase.at_most(period - phase)


def mirror(index: Tensor, size: Size) -> Tensor:
    """Mirror indices about the edges: 1 0 | 0 1 2 | 2 1."""
    phase = index % (2 * size)
    return phase.at_most(2 * size - 1 - phase)


def ravel(coordinates: Sequence[Tensor], shape: Sequence[Size]) -> Tensor:
    """Return the positions in a flattened tensor. The coordinates broadcast."""
    index = coordinates[0]
    for coordinate, size in zip(coordinates[1:], shape[1:], strict=True):
        index = index * size + coordinate
    return index


def unravel(index: Tensor, shape: Sequence[Size]) -> list[Tensor]:
    sizes = [larger(size, 1) for size in shape]  # an empty tensor has no index, but would divide by zero
    return [index // product(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]


def grid(op: Ops, shape: Sequence[Size]) -> list[Tensor]:
    """Return each axis's coordinates, shaped to broadcast against the others."""
    return [op.arange(size).along(axis, len(shape)) for axis, size in enumerate(shape)]


def element_positions(op: Ops, data: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Return where the indices of GatherElements or ScatterElements point in the flattened data."""
    coordinates = grid(op, indices.shape)
    coordinates[axis] = from_start(op, indices, data.size(axis))
    return ravel(coordinates, data.shape)


def row_positions(op: Ops, data: Tensor, indices: Tensor, batch_dims: int, depth: int) -> Tensor:
    """Return where the indices of GatherND or ScatterND point, once the indexed dims are flattened."""
    coordinates = grid(op, indices.shape[:-1])[:batch_dims]
    for axis in range(depth):
        coordinates.append(from_start(op, indices.take(axis, -1), data.size(batch_dims + axis)))
    return ravel(coordinates, data.shape[: batch_dims + depth])
