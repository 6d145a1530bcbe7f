"""Ops that find the largest elements, or those that meet a condition."""

from __future__ import annotations

import math

from ..builder import require
from .indices import grid, unravel
from .limits import require_affordable
from .ops import BOOL, INT64, Node, Ops, Results, definition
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


@definition("TopK")
def top_k_by_comparison(op: Ops, node: Node) -> Results:
    """Write TopK by counting, for each element, those that come before it."""
    axis = node.get("axis", -1)
    data, count = node.input(0).move(axis, -1), node.declared_size(axis) or node.input(1).as_size()
    require_affordable(*data.dims, data.dims[-1])
    # A NaN is neither before nor after any number, so it would share a rank.
    keys = op.where(data.equals(data), data, math.inf) if data.dtype.is_floating_point() else data
    own, other = keys.unsqueeze(-1), keys.unsqueeze(-2)
    own_place, other_place = grid(op, [data.size(-1)] * 2)
    is_better = other > own if node.get("largest", 1) else other < own
    ranks = (is_better | (other.equals(own) & (other_place < own_place))).cast(INT64).sum(-1)
    places = op.where(ranks.unsqueeze(-2).equals(op.arange(count).unsqueeze(1)), other_place, 0).sum(-1)
    return [op.GatherElements(data, places, axis=data.rank - 1).move(-1, axis), places.move(-1, axis)]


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
    """Write Unique by comparing every element, or slice, with every other."""
    data, axis = node.input(0), node.get("axis")
    if axis is None:
        data, axis = data.flatten(), 0
    moved = data.move(axis, 0)
    rows = moved.reshape(moved.size(0), product(moved.shape[1:]))
    require_affordable(*rows.dims, rows.dims[0])
    own, other, width = rows.unsqueeze(1), rows.unsqueeze(0), rows.size(1)
    column, place = op.arange(width), op.arange(rows.size(0))
    first_difference = op.where(~own.equals(other), column, width).reduce("ReduceMin", 2)
    first_equal = op.where(first_difference.equals(width), place, rows.size(0)).reduce("ReduceMin", 1)
    is_first = first_equal.equals(place)
    if node.get("sorted", 1):
        first_smaller = op.where(other < own, column, width + 1).reduce("ReduceMin", 2)
        comes_before = first_smaller.equals(first_difference)
    else:
        comes_before = first_equal < first_equal.unsqueeze(1)
    inverse = (comes_before & is_first).cast(INT64).sum(1)
    count = node.declared_size(axis) or is_first.cast(INT64).sum(0).as_size()
    members = inverse.equals(op.arange(count).unsqueeze(1))
    places = op.where(members & is_first, place, 0).sum(1)
    return [data.take(places, axis), places, inverse, members.cast(INT64).sum(1)]
