"""Pad."""

from ..builder import require
from .indices import is_inside, reflect
from .ops import Node, Ops, definition, larger
from .tensor import Size, Tensor


def _amounts(node: Node) -> list[tuple[int, Size, Size]]:
    """Return each axis that may be padded, with the amounts before and after."""
    data, pads = node.inputs(2)
    axes = node.integers(3) or range(data.rank)
    amounts: list[Size]
    if pads.numbers is None:
        amounts = [pads.take(position) for position in range(2 * len(axes))]
    else:
        amounts = [*node.required_integers(1)]
    triples = zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True)
    return [(axis % data.rank, before, after) for axis, before, after in triples if (before, after) != (0, 0)]


def _fill(node: Node) -> Tensor:
    return node.input(0).like(0) if node.lacks(2) else node.input(2).reshape()


@definition("Pad")
def pad_as_concat(op: Ops, node: Node) -> Tensor:
    """Write a Pad with a constant as Slice and Concat."""
    data, fill = node.input(0), _fill(node)
    require(node.get("mode", "constant") == "constant", "it does not pad with a constant")
    for axis, before, after in _amounts(node):
        length, shape = data.size(axis) + before + after, data.shape
        pieces = [data]
        if larger(before, 0) != 0:
            pieces.insert(0, fill.expand(*shape[:axis], larger(before, 0), *shape[axis + 1 :]))
        if larger(after, 0) != 0:
            pieces.append(fill.expand(*shape[:axis], larger(after, 0), *shape[axis + 1 :]))
        data = op.concat(pieces, axis)
        if larger(-before, 0) != 0 or larger(-after, 0) != 0:
            data = data.slice(axis, larger(-before, 0), length)
    return data


@definition("Pad")
def pad_as_gather(op: Ops, node: Node) -> Tensor:
    """Write Pad as a Gather along each axis."""
    data, mode = node.input(0), node.get("mode", "constant")
    require(0 not in data.dims, "its operand is empty")
    for axis, before, after in _amounts(node):
        # Negative amounts cut first, and the padding repeats only what is left.
        cut = larger(-before, 0)
        kept = data.size(axis) - cut - larger(-after, 0)
        index = op.arange(data.size(axis) + before + after) - larger(before, 0)
        if mode == "reflect":
            source = reflect(op, index, kept)
        elif mode == "wrap":
            source = index % kept
        else:
            source = index.clip(0, kept - 1)
        if mode == "constant" and data.dims[axis] is None:  # nothing can be gathered from an empty axis
            shape = data.shape
            data = op.concat([data, _fill(node).expand(*shape[:axis], 1, *shape[axis + 1 :])], axis)
        data = data.take((source + cut).clip(0, data.size(axis) - 1), axis)
        if mode == "constant":
            data = op.where(is_inside(index, kept).along(axis, data.rank), data, _fill(node))
    return data
