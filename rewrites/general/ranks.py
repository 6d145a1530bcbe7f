"""Compute at a plain rank: fewer dims where there are many, and one or two where there are none."""

import itertools
from collections.abc import Sequence

import onnx_ir as ir

from ..builder import Builder, attribute, dims_of, integers_of, operand, require, required
from ..kinds import BROADCASTING, REDUCTIONS, UNARY
from ..rule import node_rule
from ..sizes import Size, as_list, may_broadcast, named_dims, product, reshape, sizes_of


@node_rule(*UNARY, *BROADCASTING, domain="")
def flatten_elementwise(op: Builder, node: ir.Node) -> ir.Value:
    """Compute an elementwise op with as few dims as its broadcasting allows, and at least one."""
    operands = [required(node, position) for position in range(len(node.inputs))]
    rank = max(len(dims_of(value)) for value in operands)
    if rank == 0:
        return reshape(op, op.again(node, [reshape(op, value, [1]) for value in operands])[0], [])
    columns = list(zip(*(named_dims(value, rank) for value in operands), strict=True))
    require(not any(map(may_broadcast, columns)), "its dynamic dims may have to be broadcast")
    # Neighbouring dims can be joined where the same operands are broadcast along them.
    broadcast = [[dim == 1 for dim in column] for column in columns]
    axes = [axis for axis in range(rank) if not all(broadcast[axis])]
    groups = [list(group) for _, group in itertools.groupby(axes, broadcast.__getitem__)] or [[]]
    require(len(groups) < rank, "it has no dims that can be joined")
    sizes = [sizes_of(op, value, rank) for value in operands]
    flat = [_joined(op, value, own, groups) for value, own in zip(operands, sizes, strict=True)]
    widest = [broadcast[axis].index(False) if axis in axes else 0 for axis in range(rank)]
    return reshape(op, op.again(node, flat)[0], [sizes[widest[axis]][axis] for axis in range(rank)])


def _joined(op: Builder, value: ir.Value, sizes: Sequence[Size], groups: Sequence[Sequence[int]]) -> ir.Value:
    return reshape(op, value, [product(op, (sizes[axis] for axis in group)) for group in groups])


def _as_rows(op: Builder, value: ir.Value, sizes: Sequence[Size], axes: Sequence[int]) -> ir.Value:
    """Return a matrix in which each row runs along these axes."""
    others = [axis for axis in range(len(sizes)) if axis not in axes]
    return _joined(op, _transposed(op, value, [*others, *axes]), sizes, [others, axes])


def _transposed(op: Builder, value: ir.Value, order: Sequence[int]) -> ir.Value:
    return value if list(order) == sorted(order) else op.Transpose(value, perm=list(order))


@node_rule(*REDUCTIONS, "ArgMax", "ArgMin", domain="")
def flatten_reduction(op: Builder, node: ir.Node) -> ir.Value:
    """Reduce along the rows of a matrix."""
    data, keeps_dims = required(node, 0), attribute(node, "keepdims", 1)
    sizes = sizes_of(op, data)
    axes = _reduced_axes(node, len(sizes))
    require(len(sizes) != 2 or axes != [1] or keeps_dims, "it reduces the rows of a matrix already")
    rows = _as_rows(op, data, sizes, axes)
    if node.op_type in REDUCTIONS:
        reduced = op.reduce(node.op_type, rows, [1])
    else:
        reduced = op.again(node, [rows], axis=1, keepdims=0)[0]
    if keeps_dims:
        return reshape(op, reduced, [1 if axis in axes else size for axis, size in enumerate(sizes)])
    return reshape(op, reduced, [size for axis, size in enumerate(sizes) if axis not in axes])


def _reduced_axes(node: ir.Node, rank: int) -> list[int]:
    if node.op_type not in REDUCTIONS:
        axes = [attribute(node, "axis", 0)]
    elif operand(node, 1) is None:
        axes = attribute(node, "axes", [])
    else:
        axes = integers_of(node, 1)
    if not axes:
        return [] if attribute(node, "noop_with_empty_axes") else list(range(rank))
    require(rank > 0, "its operand is a scalar")
    return sorted({axis % rank for axis in axes})


@node_rule("Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "CumSum", "CumProd", domain="")
def flatten_along_axis(op: Builder, node: ir.Node) -> ir.Value:
    """Compute an op that runs along one axis on the rows of a matrix."""
    data, is_cumulative = required(node, 0), node.op_type in ("CumSum", "CumProd")
    sizes = sizes_of(op, data)
    rank = len(sizes)
    require(rank > 0, "its operand is a scalar")
    axis = (integers_of(node, 1)[0] if is_cumulative else attribute(node, "axis", -1)) % rank
    require((rank, axis) != (2, 1), "it runs along the rows of a matrix already")
    rows = _as_rows(op, data, sizes, [axis])
    (result,) = op.again(node, [rows, 1]) if is_cumulative else op.again(node, [rows], axis=1)
    order = [*range(axis), *range(axis + 1, rank), axis]
    result = reshape(op, result, [sizes[source] for source in order])
    return _transposed(op, result, [order.index(target) for target in range(rank)])


@node_rule("MatMul", domain="")
def flatten_matmul(op: Builder, node: ir.Node) -> ir.Value:
    """Write MatMul as one product of matrices, or one batch of them."""
    left, right = required(node, 0), required(node, 1)
    left_sizes, right_sizes = sizes_of(op, left), sizes_of(op, right)
    rank = max(len(left_sizes), len(right_sizes))
    require(
        left_sizes and right_sizes and (len(left_sizes), len(right_sizes)) not in ((2, 2), (3, 3)),
        "its operands are matrices, or one batch of them, already",
    )
    if len(right_sizes) <= 2:
        *rows, depth = left_sizes
        columns = right_sizes[1:]
        matrix = right if columns else reshape(op, right, [depth, 1])
        return reshape(op, op.MatMul(reshape(op, left, [product(op, rows), depth]), matrix), rows + columns)
    pairs = list(zip(named_dims(left, rank)[:-2], named_dims(right, rank)[:-2], strict=True))
    require(not any(map(may_broadcast, pairs)), "its dynamic batch dims may have to be broadcast")
    rows = left_sizes[-2:-1]
    left_sizes, right_sizes = sizes_of(op, left, rank), sizes_of(op, right, rank)
    batch = [right_sizes[axis] if dims[0] == 1 else left_sizes[axis] for axis, dims in enumerate(pairs)]
    batches = []
    for side, (value, sizes) in enumerate(((left, left_sizes), (right, right_sizes))):
        is_broadcast = len(dims_of(value)) < 2 or any(dims[side] == 1 != dims[1 - side] for dims in pairs)
        full = op.Expand(value, as_list(op, [*batch, 1, 1])) if is_broadcast else value
        batches.append(reshape(op, full, [product(op, batch), *sizes[-2:]]))
    return reshape(op, op.MatMul(*batches), [*batch, *rows, right_sizes[-1]])


@node_rule("Transpose", domain="")
def flatten_transpose(op: Builder, node: ir.Node) -> ir.Value:
    """Transpose with fewer dims, by joining those that stay together."""
    data = required(node, 0)
    dims = dims_of(data)
    order = attribute(node, "perm", range(len(dims))[::-1])
    axes = [axis for axis, size in enumerate(dims) if size != 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in order if axis in axes):
        if runs and axes.index(axis) == axes.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    require(len(runs) < len(dims), "it has no dims that can be joined")
    sizes, groups = sizes_of(op, data), sorted(runs)
    moved = _transposed(op, _joined(op, data, sizes, groups), [groups.index(run) for run in runs])
    return reshape(op, moved, [sizes[axis] for axis in order])
