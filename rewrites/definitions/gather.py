"""Ops that read at indices, or pick by position."""

import onnx_ir as ir

from ..builder import require
from .indices import element_positions, from_start, grid, row_positions
from .ops import BOOL, INT64, Node, Ops, Results, definition, larger
from .tensor import Size, Tensor, product

_MOST_PIECES = 16  # of a Concat; each costs as much as the whole result


@definition("GatherElements")
def gather_elements_as_gather(op: Ops, node: Node) -> Tensor:
    """Write GatherElements as a Gather from the flattened data."""
    data, indices = node.inputs(2)
    return data.flatten().take(element_positions(op, data, indices, node.get("axis", 0)))


@definition("GatherND")
def gather_nd_as_gather(op: Ops, node: Node) -> Tensor:
    """Write GatherND as a Gather, with the indexed dims flattened."""
    data, indices = node.inputs(2)
    batch_dims, depth = node.get("batch_dims", 0), indices.static_size(-1)
    require(depth > 0, "its indices name no axis")
    rows = data.reshape(product(data.shape[: batch_dims + depth]), *data.shape[batch_dims + depth :])
    return rows.take(row_positions(op, data, indices, batch_dims, depth))


@definition("ReverseSequence")
def reverse_sequence_as_gather(op: Ops, node: Node) -> Tensor:
    """Write ReverseSequence as a Gather."""
    data, time_axis = node.input(0), node.get("time_axis", 0)
    coordinates = grid(op, data.shape[:2])
    time, lengths = coordinates[time_axis], node.input(1).along(1 - time_axis, 2)
    coordinates[time_axis] = op.where(time < lengths, lengths - 1 - time, time)
    rows = data.reshape(product(data.shape[:2]), *data.shape[2:])
    return rows.take(coordinates[0] * data.size(1) + coordinates[1])


@definition("Slice")
def slice_as_gather(op: Ops, node: Node) -> Tensor:
    """Write Slice as a Gather along each axis."""
    data, starts, ends = node.inputs(3)
    axes = node.integers(3) or range(starts.static_size(0))
    for place, (axis, step) in enumerate(zip(axes, node.integers(4) or [1] * len(axes), strict=True)):
        size = data.size(axis)
        start, end = (from_start(op, bounds.take(place), size) for bounds in (starts, ends))
        if step > 0:
            start = start.clip(0, size)
            distance = end.clip(0, size) - start
        else:
            start = start.clip(0, size - 1)
            distance = start - end.clip(-1, size - 1)
        stride = min(abs(step), 2**32)  # a step may be the largest int64, and the sum below must not overflow
        count = ((distance.at_least(0) + (stride - 1)) // stride).as_size()
        data = data.take(start + op.arange(count) * step, axis)
    return data


@definition("Split")
def split_as_slices(op: Ops, node: Node) -> Results:
    """Write Split as one Slice for each output."""
    data, sizes, axis = node.input(0), node.optional(1), node.get("axis", 0)
    count = node.output_count
    lengths: list[Size]
    if sizes is None:
        each = (data.size(axis) + count - 1) // count
        lengths = [*[each] * (count - 1), larger(data.size(axis) - each * (count - 1), 0)]
    else:
        lengths = [sizes.take(place).as_size() for place in range(count)]
    pieces = []
    start: Size = 0
    for length in lengths:
        pieces.append(data.slice(axis, start, length))
        start += length
    return pieces


@definition("Concat")
def concat_as_gather(op: Ops, node: Node) -> Tensor:
    """Write Concat as a choice among its operands, each gathered to the full length."""
    pieces, axis = node.inputs(len(node.operands)), node.get("axis")
    require(1 < len(pieces) <= _MOST_PIECES, "it has one operand, or very many")
    position, result = op.arange(sum(piece.size(axis) for piece in pieces)), None
    for piece in pieces:
        length = piece.size(axis)
        filled = (
            piece if piece.dims[axis] else op.pad(piece, axis, 0, 1)
        )  # an empty one has nothing to gather
        spread = filled.take(position.clip(0, filled.size(axis) - 1), axis)
        result = (
            spread if result is None else op.where((position < 0).along(axis, piece.rank), result, spread)
        )
        position -= length
    assert result is not None
    return result


@definition("Tile")
def tile_as_gather(op: Ops, node: Node) -> Tensor:
    """Write Tile as a Gather along each axis."""
    data, repeats = node.inputs(2)
    for axis, size in enumerate(data.shape):
        count = repeats.take(axis).as_size()
        if count != 1 and size != 0:
            data = data.take(op.arange(size * count) % larger(size, 1), axis)
    return data


@definition("Trilu")
def trilu_as_where(op: Ops, node: Node) -> Tensor:
    """Write Trilu as a Where on the row and the column."""
    data, offset = node.input(0), node.optional(1)
    row, column = grid(op, data.shape[-2:])
    if offset is not None:
        row += offset.reshape()
    is_dropped = column < row if node.get("upper", 1) else column > row
    return data & ~is_dropped if data.dtype == BOOL else op.where(~is_dropped, data, 0)


@definition("EyeLike")
def eye_like_as_comparison(op: Ops, node: Node) -> Tensor:
    """Write EyeLike as a comparison of the row and the column."""
    row, column = grid(op, node.input(0).shape)
    return column.equals(row + node.get("k", 0)).cast(ir.DataType(node.get("dtype", node.input(0).dtype)))


@definition("OneHot")
def one_hot_as_comparison(op: Ops, node: Node) -> Tensor:
    """Write OneHot as a comparison of the indices with each class."""
    indices, depth, values = node.inputs(3)
    axis = node.get("axis", -1) % (indices.rank + 1)
    classes = node.declared_size(axis) or depth.cast(INT64).as_size()
    wanted = from_start(op, indices, classes).unsqueeze(axis)
    is_hot = wanted.equals(op.arange(classes).along(axis, wanted.rank))
    return values.take(is_hot.cast(INT64))
