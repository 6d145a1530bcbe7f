"""Numbers for a shape, an axis or a bound that is an input, from the shapes that its op declares."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

from reducer.core.graph import Graph, Op
from reducer.core.sizes import shape_of

Shape = Sequence[int]


def numbers_for(
    graph: Graph, op: Op, position: int, count: int, sizes: Mapping[str, int]
) -> list[float] | None:
    """Return `count` numbers for an operand, such that the op gives the shape that it declares."""
    data, result = _shape(graph, op.inputs[0], sizes), _result(graph, op, sizes)
    numbers: Sequence[float] | None
    match op.kind, position:
        case ("Reshape", 1):
            numbers = _reshaped(graph, op, data, result, count)
        case ("Expand" | "AffineGrid" | "MaxUnpool" | "CenterCropPad", _) | ("Resize", 3) if position:
            numbers = _target(op.kind, data, result, count)
        case ("ConstantOfShape" | "HannWindow" | "HammingWindow" | "BlackmanWindow", 0):
            numbers = result
        case ("Range", _):
            numbers = [(0, result[0] if result else 4, 1)[position]]
        case ("OneHot", 1) | ("TopK", 1):
            numbers = [next((new for new, old in itertools.zip_longest(result, data) if new != old), 0) or 1]
        case ("Tile", 1) | ("Upsample", 1) | ("Resize", 2):
            numbers = [new / max(old, 1) for new, old in zip(result or data, data, strict=False)][-count:]
        case ("Split", 1):
            numbers = _split_sizes(graph, op, data, sizes)
        case ("Pad", 1):
            grown = [new - old for new, old in zip(result or data, data, strict=False)][-(count // 2) :]
            numbers = [size // 2 for size in grown] + [size - size // 2 for size in grown]
        case _:
            numbers = _places(op.kind, position, data, result, count)
    return list(numbers) if numbers is not None and len(numbers) == count else None


def _places(kind: str, position: int, data: Shape, result: Shape, count: int) -> Shape | None:
    """Return the numbers of an operand that says where an op works: its axes, or the bounds of a slice."""
    if kind == "Slice" and position:
        axes = _changed_axes(data, result, count)
        ends = [(result or data)[axis] for axis in axes]
        return ([0] * count, ends, axes, [1] * count)[position - 1]
    if position != 1:
        return None
    if kind == "Unsqueeze":
        return _added_axes(data, result, count)
    if kind == "Squeeze" or kind.startswith("Reduce"):
        same_rank = len(data) == len(result)
        return _changed_axes(data, result, count) if same_rank else _added_axes(result, data, count)
    return [0] if kind == "CumSum" else None


def _shape(graph: Graph, name: str, sizes: Mapping[str, int]) -> Shape:
    return shape_of(graph.values[name], sizes) if name in graph.values else ()


def _result(graph: Graph, op: Op, sizes: Mapping[str, int]) -> Shape:
    """Return the declared shape. A dim that nothing settles gets the data's size, where the ranks agree."""
    dims, data = graph.dims_of(op.outputs[0]), _shape(graph, op.inputs[0], sizes)
    usual = data if len(data) == len(dims) and op.kind != "ConstantOfShape" else [1] * len(dims)
    return [
        dim if isinstance(dim, int) else sizes.get(dim, size) for dim, size in zip(dims, usual, strict=True)
    ]


def _target(kind: str, data: Shape, result: Shape, count: int) -> Shape:
    if kind == "AffineGrid":  # the result has the channels last, and the operand second
        return [*result[:1], 1, *result[1:-1]]
    padded = [1] * (len(result) - len(data)) + list(data)
    if kind == "Expand":  # a size that the data has cannot change
        result = [new if old == 1 else old for new, old in zip(result, padded, strict=False)]
    return [*[1] * count, *(result or data)][-count:]


def _reshaped(graph: Graph, op: Op, data: Shape, result: Shape, rank: int) -> Shape:
    dims = graph.dims_of(op.outputs[0])
    if len(dims) == rank and any(isinstance(dim, int) for dim in dims):
        spare = next((axis for axis, dim in enumerate(dims) if isinstance(dim, str)), None)
        target = [dim if isinstance(dim, int) else 1 for dim in dims]
        if spare is not None and math.prod(result) != math.prod(data):
            target[spare] = math.prod(data) // max(math.prod(target), 1)
            return target
        return result
    if len(data) > rank:
        return [math.prod(data[: len(data) - rank + 1]), *data[len(data) - rank + 1 :]]
    return [1] * (rank - len(data)) + list(data)


def _split_sizes(graph: Graph, op: Op, data: Shape, sizes: Mapping[str, int]) -> Shape | None:
    parts = [_shape(graph, name, sizes) for name in op.outputs]
    if any(len(part) != len(data) for part in parts):
        return None
    columns = ([part[axis] for part in parts] for axis in range(len(data)))
    return next((column for column, size in zip(columns, data, strict=True) if sum(column) == size), None)


def _changed_axes(data: Shape, result: Shape, count: int) -> list[int]:
    """Return the axes whose size changes, and as many others as are needed to make `count`."""
    changed = [axis for axis, (old, new) in enumerate(zip(data, result, strict=False)) if old != new]
    others = sorted(set(range(len(data))).difference(changed), key=data.__getitem__)
    return sorted([*changed, *others][:count])


def _added_axes(short: Shape, long: Shape, count: int) -> list[int]:
    """Return the axes of `long` that `short` lacks."""
    for axes in itertools.combinations(range(len(long)), count):
        if [size for axis, size in enumerate(long) if axis not in axes] == list(short):
            return list(axes)
    return list(range(count))
