"""Ops that write at indices."""

from ..builder import require
from .indices import element_positions, grid, is_inside, row_positions
from .limits import is_affordable
from .ops import INT64, Node, Ops, definition
from .sorting import count_up_to, running_totals, sorted_positions
from .tensor import Tensor, product

# How each reduction combines two tensors, and the op that does so along an axis.
_REDUCTIONS = {
    "add": (Tensor.__add__, "ReduceSum"),
    "mul": (Tensor.__mul__, "ReduceProd"),
    "max": (Tensor.at_least, "ReduceMax"),
    "min": (Tensor.at_most, "ReduceMin"),
}


def _as_rows(op: Ops, node: Node) -> tuple[Tensor, Tensor, Tensor]:
    """Return the data and the updates as lists of rows, and between them the row that each update is for."""
    data, indices, updates = node.inputs(3)
    if node.kind == "ScatterElements":
        depth, targets = data.rank, element_positions(op, data, indices, node.get("axis", 0))
    else:
        depth = indices.static_size(-1)
        require(depth > 0, "its indices name no axis")
        targets = row_positions(op, data, indices, 0, depth)
    targets, width = targets.flatten(), product(data.shape[depth:])
    row = [] if width == 1 else [width]
    return data.reshape(product(data.shape[:depth]), *row), targets, updates.reshape(targets.size(0), *row)


@definition("ScatterND", "ScatterElements")
def scatter_flattened(op: Ops, node: Node) -> Tensor:
    """Flatten the dims that a scatter indexes, use ScatterND on the rows, and reshape back."""
    data, indices = node.inputs(2)
    if node.kind == "ScatterND" and data.rank <= 2 and indices.rank == 2:
        require(indices.dims[1] != 1, "it is flat already")
    rows, targets, updates = _as_rows(op, node)
    written = op.ScatterND(rows, targets.unsqueeze(1), updates, reduction=node.get("reduction"))
    return written.reshape(*data.shape)


@definition("ScatterND", "ScatterElements")
def scatter_by_comparison(op: Ops, node: Node) -> Tensor:
    """Write a scatter as a search, by comparisons, for the updates of each position."""
    rows, targets, updates = _as_rows(op, node)
    require(targets.dims != [0], "it has no updates")
    if targets.dims == [None]:  # there may be no update, so one is added that goes nowhere
        targets, updates = op.pad(targets + 1, 0, 0, 1) - 1, op.pad(updates, 0, 0, 1)
    reduction = node.get("reduction", "none")
    require(reduction == "none" or reduction in _REDUCTIONS, "its reduction is not known")
    is_small = is_affordable([rows.dims[0], targets.dims[0]], rows.dims[1:])
    written = (_by_pairs if is_small else _by_search)(op, rows, targets, updates, reduction)
    return written.reshape(*node.input(0).shape)


def _by_pairs(op: Ops, rows: Tensor, targets: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """Compare every index with every position, which needs no Loop."""
    hits = op.arange(rows.size(0)).unsqueeze(1).equals(targets)
    if reduction == "none":
        last = op.where(hits, op.arange(targets.size(0)), -1).reduce("ReduceMax", 1)
        return op.where((last < 0).along(0, rows.rank), rows, updates.take(last.at_least(0)))
    combine, kind = _REDUCTIONS[reduction]
    neutral = {"add": rows.like(0), "mul": rows.like(1)}.get(reduction)
    chosen = op.where(
        hits.along(0, rows.rank + 1), updates, rows.unsqueeze(1) if neutral is None else neutral
    )
    return combine(rows, chosen.reduce(kind, 1))


def _by_search(op: Ops, rows: Tensor, targets: Tensor, updates: Tensor, reduction: str) -> Tensor:
    def comes_before(one: Tensor, other: Tensor) -> Tensor:
        first, second = targets.take(one), targets.take(other)
        return (first < second) | (first.equals(second) & (one < other))

    order, row = sorted_positions(op, targets.shape, comes_before), op.arange(rows.size(0))
    ordered, updates = targets.take(order), updates.take(order)
    last = (count_up_to(op, ordered, row) - 1).at_least(0)
    if reduction == "none":
        written = updates.take(last)
    else:
        combine, _ = _REDUCTIONS[reduction]
        written = combine(rows, running_totals(op, updates, 0, combine, ordered).take(last))
    return op.where(ordered.take(last).equals(row).along(0, rows.rank), written, rows)


@definition("TensorScatter")
def tensor_scatter_as_gather(op: Ops, node: Node) -> Tensor:
    """Write TensorScatter as a choice between the cache and the gathered update."""
    (cache, update), starts = node.inputs(2), node.optional(2)
    axis = node.get("axis", -2)
    source = grid(op, cache.shape)[axis]
    if starts is not None:
        source -= starts.cast(INT64).along(0, cache.rank)
    if node.get("mode", "linear") == "circular":
        source %= cache.size(axis)
    is_written = is_inside(source, update.size(axis))
    if not update.dims[axis]:  # nothing can be gathered from an empty update
        update = op.pad(update, axis, 0, 1)
    written = op.GatherElements(update, source.clip(0, update.size(axis) - 1).expand(*cache.shape), axis=axis)
    return op.where(is_written, written, cache)
