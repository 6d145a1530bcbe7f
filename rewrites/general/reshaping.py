"""Work out in the graph what an op would otherwise have to find out at run time."""

import math

import onnx_ir as ir

from ..builder import Builder, attribute, numbers_of, require, required
from ..rule import node_rule
from ..sizes import Size, as_list, product, reshape, sizes_of, static_dims
from .axes import marks_of, with_ones, without_marked

_DEEPEST = 20  # of the ops that compute a size; the search through them visits shared ones again
# The results of these ops are not negative, unless one of these operands is.
_SIGN_FROM = {
    **dict.fromkeys(["Abs", "Shape"], slice(0)),
    **dict.fromkeys(["Gather", "Slice", "Unsqueeze"], slice(1)),
    **dict.fromkeys(["Concat", "Div", "Max", "Mul"], slice(None)),
    "Where": slice(1, None),
}


@node_rule("Reshape", domain="")
def work_out_reshape(op: Builder, node: ir.Node) -> ir.Value:
    """Work out in the graph what -1 and 0 stand for in the shape of a Reshape."""
    data, shape = required(node, 0), required(node, 1)
    copies_zeros, numbers = not attribute(node, "allowzero"), numbers_of(shape)
    if numbers is None:
        require(copies_zeros or _may_be_negative(shape), "its shape has nothing to work out")
    else:
        require(-1 in numbers or (copies_zeros and 0 in numbers), "its shape has nothing to work out")
    sizes, wanted = sizes_of(op, data), _entries(op, shape)
    if copies_zeros:
        wanted[: len(sizes)] = [_unless_zero(op, *pair) for pair in zip(wanted, sizes, strict=False)]
    # At most one entry is -1, so the product of the magnitudes is that of the other entries.
    magnitudes = [_magnitude(op, size) for size in wanted]
    rest = _quotient(op, product(op, sizes), product(op, magnitudes))
    if -1 in wanted:
        magnitudes[wanted.index(-1)] = rest
        return reshape(op, data, magnitudes)
    for position, size in enumerate(wanted):
        if not isinstance(size, int) and _may_be_negative(size):
            magnitudes[position] = op.Where(op.Less(size, [0]), as_list(op, [rest]), magnitudes[position])
    return reshape(op, data, magnitudes)


def _magnitude(op: Builder, size: Size) -> Size:
    if isinstance(size, int):
        return abs(size)
    return op.Abs(size) if _may_be_negative(size) else size


def _entries(op: Builder, shape: ir.Value) -> list[Size]:
    """Take a list apart, keeping the constants that it was put together from."""
    numbers, producer = numbers_of(shape), shape.producer()
    if numbers is not None:
        return [int(number) for number in numbers]
    if producer is not None and producer.op_type == "Concat":
        return [size for part in producer.inputs if part is not None for size in _entries(op, part)]
    (length,) = static_dims(shape)
    if length == 1:
        return [shape]
    return [op.Gather(shape, [position]) for position in range(length)]


def _unless_zero(op: Builder, wanted: Size, size: Size) -> Size:
    if isinstance(wanted, int):
        return wanted or size
    return op.Where(op.Equal(wanted, [0]), as_list(op, [size]), wanted)


def _quotient(op: Builder, total: Size, known: Size) -> Size:
    if isinstance(known, int):
        return total // max(known, 1) if isinstance(total, int) else op.Div(total, [max(known, 1)])
    return op.Div(as_list(op, [total]), op.Max(known, [1]))


def _may_be_negative(value: ir.Value | None, depth: int = 0) -> bool:
    numbers, node = numbers_of(value), value.producer() if value else None
    if numbers is not None:
        return bool((numbers < 0).any())
    if node is None or node.op_type not in _SIGN_FROM or depth > _DEEPEST:
        return True
    return any(_may_be_negative(operand, depth + 1) for operand in node.inputs[_SIGN_FROM[node.op_type]])


@node_rule("Squeeze", "Unsqueeze", "Flatten", domain="")
def squeeze_as_reshape(op: Builder, node: ir.Node) -> ir.Value:
    """Write Squeeze, Unsqueeze or Flatten as a Reshape."""
    data = required(node, 0)
    sizes = sizes_of(op, data)
    if node.op_type == "Flatten":
        axis = attribute(node, "axis", 1)
        return reshape(op, data, [product(op, sizes[:axis]), product(op, sizes[axis:])])
    if len(node.inputs) == 1 or node.inputs[1] is None:
        return reshape(op, data, [size for size in static_dims(data) if size != 1])
    axes, is_adding = required(node, 1), node.op_type == "Unsqueeze"
    count = math.prod(static_dims(axes))
    require(count > 0, "its list of axes is empty")
    rank = len(sizes) + count if is_adding else len(sizes)
    numbers = numbers_of(axes)
    if numbers is None:
        marks = marks_of(op, axes, rank)
        if is_adding:
            return reshape(op, data, with_ones(op, sizes, marks))
        return reshape(op, data, without_marked(op, sizes, marks, rank - count))
    marked = sorted(int(axis) % rank for axis in numbers.flat)
    if not is_adding:
        return reshape(op, data, [size for axis, size in enumerate(sizes) if axis not in marked])
    for axis in marked:
        sizes.insert(axis, 1)
    return reshape(op, data, sizes)
