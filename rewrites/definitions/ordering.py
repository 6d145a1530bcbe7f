"""Ops that find the largest elements, or those that meet a condition."""

from __future__ import annotations

import math

import numpy as np

from ..builder import require
from .indices import unravel
from .ops import BOOL, INT64, Node, Ops, Results, definition, larger
from .sorting import count_up_to, sorted_positions
from .tensor import Size, Tensor, product


def place_of_extreme(op: Ops, kind: str, data: Tensor, axis: int, is_last: bool = False) -> Tensor:
    """Return where a ReduceMax or a ReduceMin finds its result, keeping the axis."""
    extreme = data.reduce(kind, axis, keepdims=1)
    is_extreme = ~(data < extreme if kind == "ReduceMax" else data > extreme)
    position = op.arange(data.size(axis)).along(axis, data.rank)
    if is_last:
        return op.where(is_extreme, position, 0).reduce("ReduceMax", axis, keepdims=1)
    return op.where(is_extreme, position, data.size(axis)).reduce("ReduceMin", axis, keepdims=1)


@definition("ArgMax", "ArgMin")
def arg_extreme_as_reductions(op: Ops, node: Node) -> Tensor:
    """Write ArgMax or ArgMin as a search for the first or last element that equals the extreme."""
    axis, kind = node.get("axis", 0), node.kind.replace("Arg", "Reduce")
    place = place_of_extreme(op, kind, node.input(0), axis, node.get("select_last_index"))
    return place if node.get("keepdims", 1) else place.squeeze(axis)


@definition("Hardmax")
def hardmax_as_reductions(op: Ops, node: Node) -> Tensor:
    """Write Hardmax as a comparison with the position of the first largest element."""
    data, axis = node.input(0), node.get("axis", -1)
    position = op.arange(data.size(axis)).along(axis, data.rank)
    return position.equals(place_of_extreme(op, "ReduceMax", data, axis)).cast(data.dtype)


@definition("Hardmax")
def hardmax_by_counting(op: Ops, node: Node) -> Tensor:
    """Write Hardmax as a running count of the largest elements."""
    data, axis = node.input(0).widened(), node.get("axis", -1)
    is_largest = 1 - (data < data.reduce("ReduceMax", axis, keepdims=1)).cast(data.dtype)
    is_first = op.CumSum(is_largest, np.array(axis, np.int32)) < 2
    return (is_largest * is_first.cast(data.dtype)).cast(node.input(0).dtype)


@definition("TopK")
def top_k_by_comparison(op: Ops, node: Node) -> Results:
    """Write TopK as a sorting of positions, by comparisons."""
    axis = node.get("axis", -1)
    data, count = node.input(0).move(axis, -1), node.declared_size(axis) or node.input(1).as_size()
    numbers = data.flatten()

    def key_at(places: Tensor) -> Tensor:
        """A NaN is neither before nor after any number, so it would share a rank."""
        key = numbers.take(places)
        return op.where(key.equals(key), key, math.inf) if key.dtype.is_floating_point() else key

    def comes_before(one: Tensor, other: Tensor) -> Tensor:
        first, second = key_at(one), key_at(other)
        return (first > second if node.get("largest", 1) else first < second) | (
            first.equals(second) & (one < other)
        )

    places = sorted_positions(op, data.shape, comes_before).reshape(*data.shape).slice(-1, 0, count)
    return [numbers.take(places).move(-1, axis), (places % larger(data.size(-1), 1)).move(-1, axis)]


def true_positions(op: Ops, mask: Tensor, count: Size | None) -> Tensor:
    """Return the positions at which a vector of booleans holds."""
    ones, position = mask.cast(INT64), op.arange(mask.size(0))
    running, total = op.CumSum(ones, 0), ones.sum(0)
    # The other positions go behind them, so that no two are written to the same place.
    targets = op.where(mask, running - 1, total + position - running)
    ordered = op.ScatterND(op.full(mask.shape, 0, INT64), targets.unsqueeze(1), position)
    return ordered.slice(0, 0, total.as_size() if count is None else count)


@definition("NonZero")
def non_zero_by_counting(op: Ops, node: Node) -> Tensor:
    """Write NonZero with a running count of the elements that are not zero."""
    data = node.input(0)
    require(data.rank > 0, "its operand is a scalar")
    mask = data if data.dtype == BOOL else ~data.equals(0)
    return op.stack(unravel(true_positions(op, mask.flatten(), node.declared_size(1)), data.shape), 0)


@definition("Compress")
def compress_as_gather(op: Ops, node: Node) -> Tensor:
    """Write Compress as a Gather at positions found with a running count."""
    (data, condition), axis = node.inputs(2), node.get("axis")
    if axis is None:
        data, axis = data.flatten(), 0
    return data.take(true_positions(op, condition, node.declared_size(axis)), axis)


@definition("Unique")
def unique_by_comparison(op: Ops, node: Node) -> Results:
    """Write Unique as a sorting of its elements, or slices, by comparisons."""
    data, axis = node.input(0), node.get("axis")
    if axis is None:
        data, axis = data.flatten(), 0
    moved = data.move(axis, 0)
    rows = moved.reshape(moved.size(0), product(moved.shape[1:]))
    width = rows.size(1)

    def compared(one: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
        """Return whether the rows at some positions are equal to those at others, and whether smaller."""
        first, second, column = rows.take(one), rows.take(other), op.arange(width)
        first_difference = op.where(~first.equals(second), column, width).reduce("ReduceMin", 1)
        first_smaller = op.where(first < second, column, width + 1).reduce("ReduceMin", 1)
        return first_difference.equals(width), first_smaller.equals(first_difference)

    def comes_before(one: Tensor, other: Tensor) -> Tensor:
        is_equal, is_smaller = compared(one, other)
        return is_smaller | (is_equal & (one < other))

    def scattered(values: Tensor, targets: Tensor) -> Tensor:
        return op.ScatterND(op.full(values.shape, 0, INT64), targets.unsqueeze(1), values)

    order, place = sorted_positions(op, rows.shape[:1], comes_before), op.arange(rows.size(0))
    is_first = (place.equals(0) | ~compared(order, order.take((place - 1).at_least(0)))[0]).cast(INT64)
    groups = op.CumSum(is_first, 0) - 1
    group = op.arange(node.declared_size(axis) or is_first.sum(0).as_size())
    ends = count_up_to(op, groups, group)
    starts = op.where(group > 0, ends.take((group - 1).at_least(0)), 0)
    places, counts = order.take(starts), ends - starts
    if not node.get("sorted", 1):  # the groups go in the order of their first members
        ranks = (op.CumSum(scattered(is_first, order), 0) - 1).take(places)
        groups, places, counts = ranks.take(groups), scattered(places, ranks), scattered(counts, ranks)
    return [data.take(places, axis), places, scattered(groups, order), counts]
