"""Running totals, and Range."""

from ..builder import require
from .indices import grid, is_inside
from .limits import require_affordable
from .ops import INT64, Node, Ops, definition
from .sorting import running_totals
from .tensor import Size, Tensor


@definition("CumSum", "CumProd")
def running_total_by_doubling(op: Ops, node: Node) -> Tensor:
    """Write CumSum or CumProd as steps that each combine with elements twice as far back."""
    data, axis = node.input(0), node.required_integers(1)[0]
    position, length = op.arange(data.size(axis)), data.size(axis)
    direction, neutral = 1 if node.get("reverse") else -1, 0 if node.kind == "CumSum" else 1

    def shifted(totals: Tensor, distance: int) -> Tensor:
        source = position + direction * distance
        moved = totals.take(source.clip(0, length - 1), axis)
        return op.where(is_inside(source, length).along(axis, totals.rank), moved, neutral)

    if node.get("exclusive"):
        data = shifted(data, 1)
    if not isinstance(length, int):
        combine = Tensor.__add__ if node.kind == "CumSum" else Tensor.__mul__
        totals = running_totals(op, op.flip(data, axis) if node.get("reverse") else data, axis, combine)
        return op.flip(totals, axis) if node.get("reverse") else totals
    for doubling in range(max(length - 1, 0).bit_length()):
        earlier = shifted(data, 2**doubling)
        data = data + earlier if node.kind == "CumSum" else data * earlier
    return data


@definition("CumSum")
def running_sum_as_masked_sum(op: Ops, node: Node) -> Tensor:
    """Write CumSum as a ReduceSum over the elements before each position."""
    data, axis = node.input(0), node.required_integers(1)[0] % node.input(0).rank
    require_affordable([data.dims[axis]] * 2, data.dims[:axis] + data.dims[axis + 1 :])
    target, source = grid(op, [data.size(axis)] * 2)
    if node.get("reverse"):
        target, source = source, target
    counts = source < target if node.get("exclusive") else ~(source > target)
    return op.where(counts.along(axis, data.rank + 1), data.unsqueeze(axis), 0).sum(axis + 1)


@definition("Range")
def range_as_arithmetic(op: Ops, node: Node) -> Tensor:
    """Write Range as multiples of its step, counted from zero in int64."""
    start, limit, step = (operand.reshape() for operand in node.inputs(3))
    count: Size | None = node.declared_size(0)
    if count is None:
        require(
            not (start.dtype == INT64 and start.numbers == 0 and step.numbers == 1),
            "it counts from zero in int64 already",
        )
        if start.dtype.is_integer():
            span, stride = limit.cast(INT64) - start.cast(INT64), step.cast(INT64)
            count = ((span + stride - op.Sign(stride)) // stride).at_least(0).as_size()
        else:
            count = (
                op.Ceil((limit.widened() - start.widened()) / step.widened())
                .cast(INT64)
                .at_least(0)
                .as_size()
            )
    dtype = INT64 if start.dtype.is_integer() else start.widened().dtype
    return (start.cast(dtype) + op.arange(count).cast(dtype) * step.cast(dtype)).cast(start.dtype)
