"""Read an image between its pixels."""

import functools
import itertools
import operator
from collections.abc import Sequence

import onnx_ir as ir

from .indices import is_inside, ravel
from .ops import INT64, Ops
from .tensor import Size, Tensor, product

Tap = tuple[Tensor, Tensor]  # an index along one axis, and its weight


def linear_weight(op: Ops, distance: Tensor) -> Tensor:
    return (1 - op.Abs(distance)).at_least(0)


def cubic_weight(op: Ops, distance: Tensor, a: float = -0.75) -> Tensor:
    """Keys's cubic kernel."""
    d = op.Abs(distance).at_most(2)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = a * (d - 1) * (d - 2) * (d - 2)
    return op.where(d < 1, near, far)


def taps_around(op: Ops, position: Tensor, is_cubic: bool = False, dtype: ir.DataType = INT64) -> list[Tap]:
    """Return the two pixels on either side of each position, or the four of a cubic."""
    below = op.Floor(position)
    index, fraction = below.cast(dtype), position - below
    if is_cubic:
        return [(index + offset, cubic_weight(op, fraction - offset)) for offset in range(-1, 3)]
    return [(index, 1 - fraction), (index + 1, fraction)]


def zero_outside(op: Ops, taps: Sequence[Tap], size: Size) -> list[Tap]:
    return [(index.clip(0, size - 1), op.where(is_inside(index, size), weight, 0)) for index, weight in taps]


def sample(images: Tensor, which: Tensor, taps_by_axis: Sequence[Sequence[Tap]]) -> Tensor:
    """Return the weighted sums of pixels, with the channels last.

    `which` picks from the batch, and broadcasts with the taps. All indices must lie inside the image.
    """
    shape = [images.size(0), *images.shape[2:]]
    pixels = images.move(1, -1).reshape(product(shape), images.size(1))
    terms: list[Tensor] = []
    for corner in itertools.product(*taps_by_axis):
        indices, weights = zip(*corner, strict=True)
        weight = functools.reduce(operator.mul, weights)
        terms.append(pixels.take(ravel([which, *indices], shape)) * weight.unsqueeze(-1))
    return sum(terms[1:], terms[0])
