"""Reductions."""

from ..builder import require
from ..kinds import OF_NOTHING, reduction_of_nothing
from .ops import BOOL, INT32, Node, Ops, definition
from .tensor import Tensor, product

_SUMS = ("ReduceMean", "ReduceSumSquare", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp")


def _axes(node: Node) -> list[int]:
    rank, given = node.input(0).rank, node.optional(1)
    axes = node.get("axes") if given is None or given.dims == [0] else node.integers(1)
    if not axes and not node.get("noop_with_empty_axes"):
        return list(range(rank))
    return sorted({axis % rank for axis in axes or []})


def _finish(node: Node, result: Tensor) -> Tensor:
    """Give a result that has kept its dims the node's shape and dtype."""
    if not node.get("keepdims", 1):
        result = result.squeeze(*_axes(node))
    return result.cast(node.input(0).dtype)


@definition(*OF_NOTHING)
def empty_reduction_as_constant(op: Ops, node: Node) -> Tensor:
    """Write a reduction of a tensor without elements as its neutral value."""
    data, axes = node.input(0), _axes(node)
    require(0 in data.dims, "its operand is not known to be empty")
    shape = [1 if axis in axes else size for axis, size in enumerate(data.shape)]
    return _finish(node, op.full(shape, reduction_of_nothing(node.kind, data.dtype), data.dtype))


@definition("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin")
def reduction_over_no_axes_as_identity(op: Ops, node: Node) -> Tensor:
    """Drop a reduction that has no axes to reduce."""
    require(not _axes(node), "it has axes to reduce")
    return node.input(0)


@definition("ReduceMax", "ReduceMin")
def boolean_reduction_as_count(op: Ops, node: Node) -> Tensor:
    """Write ReduceMax or ReduceMin of booleans as a count."""
    data = node.input(0)
    require(data.dtype == BOOL, "its operand is not boolean")
    if node.kind == "ReduceMax":
        return _finish(node, data.cast(INT32).sum(*_axes(node), keepdims=1) > 0)
    return _finish(node, (~data).cast(INT32).sum(*_axes(node), keepdims=1) < 1)


@definition(*_SUMS)
def reduction_as_sum(op: Ops, node: Node) -> Tensor:
    """Write a reduction as a ReduceSum between elementwise ops."""
    require(node.input(0).dtype.is_floating_point(), "its operand is not a float")
    data, axes = node.input(0).widened(), _axes(node)

    def total(terms: Tensor) -> Tensor:
        return terms.sum(*axes, keepdims=1)

    if node.kind == "ReduceMean":
        result = total(data) / op.tensor(product([data.size(axis) for axis in axes]), data.dtype)
    elif node.kind == "ReduceL1":
        result = total(op.Abs(data))
    elif node.kind == "ReduceSumSquare":
        result = total(data * data)
    elif node.kind == "ReduceL2":
        result = op.Sqrt(total(data * data))
    elif node.kind == "ReduceLogSum":
        result = op.Log(total(data))
    else:
        # Taking the largest off keeps Exp from overflowing. It has to be finite, or the difference is NaN.
        largest = data.reduce("ReduceMax", *axes, keepdims=1).clip(data.dtype.min, data.dtype.max)
        result = op.Log(total(op.Exp(data - largest))) + largest
    return _finish(node, result)


@definition("ReduceProd")
def product_by_halving(op: Ops, node: Node) -> Tensor:
    """Write ReduceProd as repeated products of two halves."""
    data = node.input(0)
    for axis in _axes(node):
        size = data.static_size(axis)
        require(size > 0, "it reduces an empty axis")
        while size > 1:
            half = size // 2
            pieces = [data.slice(axis, 0, half) * data.slice(axis, half, half)]
            if size % 2:
                pieces.append(data.slice(axis, size - 1, 1))
            data, size = op.concat(pieces, axis), size - half
    return _finish(node, data)
