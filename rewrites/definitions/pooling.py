"""Pooling."""

from collections.abc import Sequence

from ..builder import require
from .indices import is_inside
from .ops import Node, Ops, Results, definition
from .tensor import Tensor, product
from .windows import Window, padded, taps_of, windows_of


def _windows(node: Node) -> list[Window]:
    return windows_of(node, node.input(0).shape[2:], node.get("kernel_shape"))


def _averages(op: Ops, node: Node, sums: Tensor, windows: Sequence[Window]) -> Tensor:
    counts = op.tensor(1)
    for window in windows:
        positions = window.positions(op)
        if node.get("count_include_pad"):
            counted = positions < window.size + window.after
        else:
            counted = is_inside(positions, window.size)
        counts = counts * counted.cast(counts.dtype).sum(1).along(window.axis, sums.rank)
    return sums / counts.cast(sums.dtype)


def _sums(op: Ops, data: Tensor, windows: Sequence[Window]) -> Tensor:
    for window in windows:
        data = taps_of(op, data, window).sum(window.axis + 1)
    return data


@definition("AveragePool")
def average_pool_as_conv(op: Ops, node: Node) -> Tensor:
    """Write AveragePool as a depthwise Conv of ones, divided by each window's count."""
    data, windows = node.input(0).widened(), _windows(node)
    channels = data.static_size(1)
    sums = op.Conv(
        padded(op, data, windows),
        op.full([channels, 1, *node.get("kernel_shape")], 1, data.dtype),
        group=channels,
        strides=node.get("strides"),
        dilations=node.get("dilations"),
    )
    return _averages(op, node, sums, windows).cast(node.input(0).dtype)


@definition("AveragePool")
def average_pool_as_gather(op: Ops, node: Node) -> Tensor:
    """Write AveragePool as Gather and ReduceSum, divided by each window's count."""
    data, windows = node.input(0), _windows(node)
    return _averages(op, node, _sums(op, data.widened(), windows), windows).cast(data.dtype)


@definition("LpPool")
def lp_pool_as_gather(op: Ops, node: Node) -> Tensor:
    """Write LpPool as the root of each window's sum of powers."""
    data, power = node.input(0).widened(), node.get("p", 2)
    sums = _sums(op, op.Pow(op.Abs(data), data.like(power)), _windows(node))
    return op.Pow(sums, data.like(1 / power)).cast(node.input(0).dtype)


@definition("MaxPool")
def max_pool_as_gather(op: Ops, node: Node) -> Results:
    """Write MaxPool as Gather and ReduceMax along each axis."""
    data = node.input(0)
    shape, total = data.shape, product(data.shape)
    places = op.arange(total).reshape(*shape) if node.is_used(1) else None
    for window in _windows(node):
        taps = _taps_inside(op, window)
        candidates = data.take(taps, window.axis)
        data = candidates.reduce("ReduceMax", window.axis + 1)
        if places is not None:
            is_largest = ~(candidates < data.unsqueeze(window.axis + 1))
            places = op.where(is_largest, places.take(taps, window.axis), total)
            places = places.reduce("ReduceMin", window.axis + 1)
    if places is not None and node.get("storage_order"):
        by_column = op.arange(total).reshape(*shape[:2], *reversed(shape[2:]))
        places = by_column.transpose(0, 1, *reversed(range(2, data.rank))).flatten().take(places)
    return [data, places]


def _taps_inside(op: Ops, window: Window) -> Tensor:
    """Move each tap in the padding to the nearest of its window's other taps, which keeps the maximum."""
    if isinstance(window.size, int):
        require(window.size >= window.dilation, "a window may hold only padding")
    positions, last = window.positions(op), window.size - 1
    if window.dilation == 1:
        return positions.clip(0, last)
    return positions.clip(positions % window.dilation, last - (last - positions) % window.dilation)


@definition("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool_as_reduction(op: Ops, node: Node) -> Tensor:
    """Write a global pool as a reduction over the image."""
    data = node.input(0)
    axes = range(2, data.rank)
    if node.kind == "GlobalLpPool":
        power = node.get("p", 2)
        sums = op.Pow(op.Abs(data), data.like(power)).sum(*axes, keepdims=1)
        return op.Pow(sums, data.like(1 / power))
    return data.reduce("ReduceMax" if node.kind == "GlobalMaxPool" else "ReduceMean", *axes, keepdims=1)


@definition("MaxUnpool")
def max_unpool_as_scatter(op: Ops, node: Node) -> Tensor:
    """Write MaxUnpool as a ScatterND into zeros."""
    data, indices = node.inputs(2)
    shape = data.shape
    for window in _windows(node):
        shape[window.axis] = (window.size - 1) * window.stride + window.kernel - window.before - window.after
    # With another output shape, the specification and the runtimes read the indices differently.
    require(node.integers(2) in (None, shape), "its output_shape is not the one that its windows give")
    zeros = op.full([product(shape)], 0, data.dtype)
    return op.ScatterND(zeros, indices.flatten().unsqueeze(1), data.flatten()).reshape(*shape)
