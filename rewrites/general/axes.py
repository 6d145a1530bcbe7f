"""Axes that are known only at run time."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from ..builder import Builder, attribute, dims_of, dtype_of, numbers_of, require, required
from ..rule import node_rule
from ..sizes import Size, as_list, reshape, static_dims

# Reducing along one axis after another gives what reducing along all of them at once does.
_STEPWISE = ("ReduceL1", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum")
# So it does for these, except for integers, which each step would round.
_ROUNDING = ("ReduceL2", "ReduceLogSumExp", "ReduceMean")


def marks_of(op: Builder, axes: ir.Value, rank: int) -> list[ir.Value]:
    """Return, for each axis up to the rank, a list of one int64: 1 if it is among `axes`, else 0."""
    listed = op.Reshape(op.Cast(axes, to=ir.DataType.INT64), [math.prod(static_dims(axes))])
    positive = op.Where(op.Less(listed, [0]), op.Add(listed, [rank]), listed)
    hits = [op.Cast(op.Equal(positive, [axis]), to=ir.DataType.INT64) for axis in range(rank)]
    return [op.reduce("ReduceMax", hit, [0], keepdims=1) for hit in hits]


def with_ones(op: Builder, sizes: Sequence[Size], marks: Sequence[ir.Value]) -> list[Size]:
    """Return the sizes with a 1 at each marked position."""
    listed, taken = as_list(op, [*sizes, 1]), as_list(op, [0])
    result: list[Size] = []
    for mark in marks:
        result.append(op.Where(op.Equal(mark, [1]), [1], op.Gather(listed, taken)))
        taken = op.Add(taken, op.Sub([1], mark))
    return result


def without_marked(op: Builder, sizes: Sequence[Size], marks: Sequence[ir.Value], left: int) -> list[Size]:
    """Return the sizes that are not marked, of which there are `left`."""
    result, position = [as_list(op, [1])] * left, as_list(op, [0])
    for size, mark in zip(sizes, marks, strict=True):
        # A marked size is written too, and the next one is then written over it.
        listed = as_list(op, [size])
        result = [op.Where(op.Equal(position, [place]), listed, old) for place, old in enumerate(result)]
        position = op.Add(position, op.Sub([1], mark))
    return list(result)


@node_rule(*_STEPWISE, *_ROUNDING, "CumSum", "CumProd", domain="")
def choose_axes_in_graph(op: Builder, node: ir.Node) -> ir.Value:
    """Compute along each axis in turn, and choose with Where, since the axes are known only at run time."""
    data, axes = required(node, 0), required(node, 1)
    rank, count = len(dims_of(data)), math.prod(static_dims(axes))
    require(numbers_of(axes) is None, "its axes are constants already")
    require(rank > 0 and count > 0, "it has no axis to choose")
    marks = marks_of(op, axes, rank)
    chosen = [op.Equal(mark, [1]) for mark in marks]
    if node.op_type in ("CumSum", "CumProd"):
        result = data
        for axis in range(rank):
            result = op.Where(chosen[axis], op.again(node, [data, axis])[0], result)
        return result
    sizes = static_dims(data)
    require(0 not in sizes, "its operand is empty")
    require(dtype_of(data).is_floating_point() or node.op_type not in _ROUNDING, "each step would round")
    for axis in range(rank):
        data = op.Where(chosen[axis], op.reduce(node.op_type, data, [axis], keepdims=1), data)
    # Along the chosen axes, all elements are now the same.
    kept: list[Size] = [
        op.Where(is_chosen, [1], [size]) for is_chosen, size in zip(chosen, sizes, strict=True)
    ]
    result = op.Slice(data, [0] * rank, as_list(op, kept), list(range(rank)), [1] * rank)
    if attribute(node, "keepdims", 1):
        return result
    return reshape(op, result, without_marked(op, sizes, marks, rank - count))
