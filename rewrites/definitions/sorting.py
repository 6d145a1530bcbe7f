"""Sort, search and total along an axis of any length n, in loops of log(n) or log(n) squared turns."""

from collections.abc import Callable, Sequence

import numpy as np

from .limits import is_affordable
from .loops import repeat
from .ops import INT64, Ops, larger
from .tensor import Size, Tensor, product

_MOST_BITS = 32  # of a length
# The steps of a bitonic network whose comparisons all point one way, so that it needs no padding. Each has
# the size of its blocks, and whether it pairs their elements as in a mirror or else half a block apart.
_STEPS = np.array(
    [(2**bits, bits == merged) for merged in range(1, _MOST_BITS + 1) for bits in range(merged, 0, -1)],
    np.int64,
)

ComesBefore = Callable[[Tensor, Tensor], Tensor]  # of the elements at two lists of positions


def sorted_positions(op: Ops, shape: Sequence[Size], comes_before: ComesBefore) -> Tensor:
    """Return the positions in a flattened tensor, with each row's in the order of their elements.

    No two elements of a row may be equal.
    """
    rows, length = product(shape[:-1]), shape[-1]
    position = op.arange(rows * length)
    column = position % larger(length, 1)
    if is_affordable([length, length], [rows if isinstance(rows, int) else None]):
        return _by_counting(op, position - column, column, length, comes_before)

    def step(turn: Tensor, states: list[Tensor]) -> list[Tensor]:
        own, block = states[0], op.tensor(_STEPS[:, 0]).take(turn)
        offset, is_mirrored = column % block, op.tensor(_STEPS[:, 1]).take(turn) > 0
        distance = op.where(is_mirrored, block - 1 - offset, (offset + block // 2) % block) - offset
        distance = op.where(column + distance < length, distance, 0)
        other = own.take(position + distance)
        is_before, is_first = comes_before(own, other), distance > 0
        return [op.where((is_before & is_first) | ~(is_before | is_first), own, other)]

    bits = bits_of(op, length)
    return repeat(op, bits * (bits + 1) // 2, [position], step)[0]


def _by_counting(
    op: Ops, row_start: Tensor, column: Tensor, length: Size, comes_before: ComesBefore
) -> Tensor:
    """For short rows, which then need no Loop: an element's rank is the number of those before it."""
    row = row_start.unsqueeze(1) + op.arange(length)
    own = (row_start + column).unsqueeze(1).expand(*row.shape)
    ranks = comes_before(row.flatten(), own.flatten()).reshape(*row.shape).cast(INT64).sum(1)
    return op.where(ranks.take(row).equals(column.unsqueeze(1)), row, 0).sum(1)


def bits_of(op: Ops, length: Size) -> Size:
    """Return how many doublings of 1 reach a length."""
    return (op.tensor(2 ** np.arange(_MOST_BITS)) < length).cast(INT64).sum(0).as_size()


def count_up_to(op: Ops, ordered: Tensor, wanted: Tensor) -> Tensor:
    """Return for each wanted number how many of an ascending list do not exceed it."""
    length = ordered.size(0)
    bits = bits_of(op, length + 1)

    def step(turn: Tensor, states: list[Tensor]) -> list[Tensor]:
        further = states[0] + power_of_two(op, bits - 1 - turn)
        is_too_far = (further > length) | (ordered.take(further.at_most(length) - 1) > wanted)
        return [op.where(is_too_far, states[0], further)]

    return repeat(op, bits, [op.full(wanted.shape, 0, INT64)], step)[0]


def running_totals(
    op: Ops,
    data: Tensor,
    axis: int,
    combine: Callable[[Tensor, Tensor], Tensor],
    groups: Tensor | None = None,
) -> Tensor:
    """Combine each element with all before it, or with those of them that have its number in `groups`."""
    position = op.arange(data.size(axis))

    def step(turn: Tensor, states: list[Tensor]) -> list[Tensor]:
        source = position - power_of_two(op, turn)
        counts, source = source > -1, source.at_least(0)
        if groups is not None:
            counts &= groups.take(source).equals(groups)
        combined = combine(states[0].take(source, axis), states[0])
        return [op.where(counts.along(axis, data.rank), combined, states[0])]

    return repeat(op, bits_of(op, data.size(axis)), [data], step)[0]


def power_of_two(op: Ops, exponent: Tensor) -> Tensor:
    return op.tensor(2 ** np.arange(_MOST_BITS)).take(exponent)
