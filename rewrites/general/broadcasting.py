"""Broadcasting, written out. Compilers tend to assume that a dynamic dim is never 1."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ..builder import Builder, dims_of, require, required
from ..kinds import BROADCASTING
from ..rule import node_id, node_rule
from ..sizes import Size, as_list, may_broadcast, named_dims, sizes_of, static_dims


@node_rule(*BROADCASTING, domain="")
def broadcast_by_tile(op: Builder, node: ir.Node) -> Sequence[ir.Value]:
    """Repeat an operand with Tile along each dynamic dim that may be 1 and have to be broadcast."""
    operands = [required(node, position) for position in range(len(node.inputs))]
    rank = max(len(dims_of(value)) for value in operands)
    dims = [named_dims(value, rank) for value in operands]
    doubtful = [axis for axis in range(rank) if may_broadcast([own[axis] for own in dims])]
    require(doubtful, "no dynamic dim of it may have to be broadcast")
    sizes = [sizes_of(op, value, rank) for value in operands]
    targets = {axis: _broadcast_size(op, [own[axis] for own in sizes]) for axis in doubtful}
    tiled = []
    for value, own_dims, own_sizes in zip(operands, dims, sizes, strict=True):
        repeats: list[Size] = [1] * rank
        axes = [axis for axis in doubtful if not isinstance(own_dims[axis], int)]
        for axis in axes:
            target = targets[axis]
            repeats[axis] = _repeats(op, own_sizes[axis], target)
            # One name for all operands records that they now agree.
            own_dims[axis] = target if isinstance(target, int) else f"{node_id(node)}_dim_{axis}"
        result, added = value, rank - len(dims_of(value))
        if axes:
            result = op.Tile(value, as_list(op, repeats[added:]))
            result.shape = ir.Shape(own_dims[added:])
        tiled.append(result)
    return op.again(node, tiled)


def _broadcast_size(op: Builder, sizes: Sequence[Size]) -> Size:
    static = [size for size in sizes if isinstance(size, int) and size != 1]
    if static:
        return static[0]
    result, *others = [size for size in sizes if not isinstance(size, int)]
    for size in others:
        result = op.Where(op.Equal(result, [1]), size, result)  # not Max, since 1 against 0 is 0
    return result


def _repeats(op: Builder, size: Size, target: Size) -> Size:
    if isinstance(size, int):
        return target if size == 1 else 1
    return op.Where(op.Equal(size, [1]), as_list(op, [target]), [1])


@node_rule("Expand", domain="")
def expand_as_tile(op: Builder, node: ir.Node) -> ir.Value:
    """Write Expand as a Tile along the dims that are 1 at run time."""
    data, shape = required(node, 0), required(node, 1)
    (length,) = static_dims(shape)
    rank = max(length, len(dims_of(data)))
    require(rank > 0, "its result is a scalar")
    targets: list[Size] = [1] * (rank - length)
    targets += [op.Gather(shape, [position]) for position in range(length)]
    repeats = [_repeats(op, *pair) for pair in zip(sizes_of(op, data, rank), targets, strict=True)]
    if added := list(range(rank - len(dims_of(data)))):
        data = op.Unsqueeze(data, added)
    return op.Tile(data, as_list(op, repeats))


@node_rule(*BROADCASTING, domain="")
def broadcast_by_expand(op: Builder, node: ir.Node) -> Sequence[ir.Value]:
    """Expand each operand of a static shape to the shape of the result."""
    operands = [required(node, position) for position in range(len(node.inputs))]
    shape = list(np.broadcast_shapes(*map(static_dims, operands)))
    require(any(static_dims(value) != shape for value in operands), "it broadcasts no operand")
    return op.again(node, [v if static_dims(v) == shape else op.Expand(v, shape) for v in operands])
