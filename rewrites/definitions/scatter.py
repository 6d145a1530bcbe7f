"""Ops that write at indices."""

from ..builder import require
from .indices import element_positions, grid, is_inside, row_positions
from .limits import require_affordable
from .ops import INT64, Node, Ops, definition
from .tensor import Tensor, product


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
    """Write a scatter by comparing every index with every position."""
    rows, targets, updates = _as_rows(op, node)
    require(targets.dims != [0], "it has no updates")
    require_affordable(*rows.dims, *targets.dims)
    if targets.dims == [None]:  # there may be no update, so one is added that goes nowhere
        targets, updates = op.pad(targets + 1, 0, 0, 1) - 1, op.pad(updates, 0, 0, 1)
    hits = op.arange(rows.size(0)).unsqueeze(1).equals(targets)
    reduction = node.get("reduction", "none")
    if reduction == "none":
        last = op.where(hits, op.arange(targets.size(0)), -1).reduce("ReduceMax", 1)
        rows = op.where((last < 0).along(0, rows.rank), rows, updates.take(last.at_least(0)))
        return rows.reshape(*node.input(0).shape)
    hits = hits.along(0, rows.rank + 1)
    if reduction == "add":
        rows += op.where(hits, updates, 0).sum(1)
    elif reduction == "mul":
        rows *= op.where(hits, updates, 1).reduce("ReduceProd", 1)
    elif reduction == "max":
        rows = rows.at_least(op.where(hits, updates, rows.unsqueeze(1)).reduce("ReduceMax", 1))
    else:
        require(reduction == "min", "its reduction is not known")
        rows = rows.at_most(op.where(hits, updates, rows.unsqueeze(1)).reduce("ReduceMin", 1))
    return rows.reshape(*node.input(0).shape)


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
