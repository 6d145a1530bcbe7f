"""GridSample, RoiAlign and DeformConv."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import onnx_ir as ir

from ..builder import require
from .convolution import apply_filters, kernel_of, with_bias
from .indices import grid, mirror, reflect
from .interpolation import Tap, sample, taps_around, zero_outside
from .loops import repeat
from .ops import INT32, INT64, Node, Ops, definition
from .tensor import Size, Tensor
from .windows import windows_of

_MOST_WRITTEN_OUT = 4  # samples in a bin of RoiAlign, which is what detectors take


@definition("GridSample")
def grid_sample_as_gather(op: Ops, node: Node) -> Tensor:
    """Write GridSample as a weighted sum of gathered pixels."""
    return _grid_sample(op, node, INT64)


@definition("GridSample")
def grid_sample_in_int32(op: Ops, node: Node) -> Tensor:
    """Write GridSample as a weighted sum of gathered pixels, with their positions in int32."""
    images = node.input(0)
    require(math.prod(map(images.static_size, range(images.rank))) < INT32.max // 2, "it has too many pixels")
    require(node.get("padding_mode") != "reflection", "a reflected position may lie beyond int32")
    return _grid_sample(op, node, INT32)


def _grid_sample(op: Ops, node: Node, dtype: ir.DataType) -> Tensor:
    images, points = node.input(0).widened(), node.input(1).widened()
    taps = []
    for axis, size in enumerate(images.shape[2:]):
        coordinate = points.take(images.rank - 3 - axis, -1).cast(images.dtype)  # x comes first
        taps.append(_grid_taps(op, node, coordinate, size, dtype))
    which = op.arange(images.size(0)).cast(dtype).along(0, points.rank - 1)
    return sample(images, which, taps).move(-1, 1).cast(node.input(0).dtype)


def _grid_taps(op: Ops, node: Node, coordinate: Tensor, size: Size, dtype: ir.DataType) -> list[Tap]:
    mode, padding = node.get("mode", "linear"), node.get("padding_mode", "zeros")
    is_aligned, extent = node.get("align_corners"), op.tensor(size, coordinate.dtype)
    position = (coordinate + 1) / 2 * (extent - 1) if is_aligned else ((coordinate + 1) * extent - 1) / 2
    if dtype != INT64:  # from here on, every tap is outside the image
        position = position.clip(-3, extent + 2)
    if mode == "nearest":
        taps = [(op.Round(position).cast(dtype), position.like(1))]
    else:
        taps = taps_around(op, position, mode.endswith("cubic"), dtype)
    if padding == "zeros":
        return zero_outside(op, taps, size)
    if padding == "border":
        return [(index.clip(0, size - 1), weight) for index, weight in taps]
    if is_aligned:
        return [(reflect(op, index, size), weight) for index, weight in taps]
    return [(mirror(index, size), weight) for index, weight in taps]


@definition("RoiAlign")
def roi_align_as_gather(op: Ops, node: Node) -> Tensor:
    """Write a RoiAlign that averages as a mean of interpolated pixels."""
    require(node.get("mode", "avg") == "avg", "runtimes differ on what the mode max means")
    images = node.input(0).widened()
    boxes = node.input(1).widened() * node.get("spatial_scale", 1.0)
    rows = _Bins.of(op, node, boxes.take(1, 1), boxes.take(3, 1), node.get("output_height", 1))
    columns = _Bins.of(op, node, boxes.take(0, 1), boxes.take(2, 1), node.get("output_width", 1))

    def with_sample(total: Tensor, number: Tensor) -> Tensor:
        """Add one sample of each bin, so that no tensor is larger than the result."""
        across = op.tensor(columns.most)
        row_taps = [
            (at.unsqueeze(2), weight.unsqueeze(2))
            for at, weight in rows.taps(op, number // across, images.size(2))
        ]
        column_taps = [
            (at.unsqueeze(1), weight.unsqueeze(1))
            for at, weight in columns.taps(op, number % across, images.size(3))
        ]
        return total + sample(images, node.input(2).along(0, 3), [row_taps, column_taps])

    total = op.full([boxes.size(0), rows.bins, columns.bins, images.size(1)], 0, images.dtype)
    count = rows.most * columns.most
    if isinstance(count, int) and count <= _MOST_WRITTEN_OUT:
        total = functools.reduce(with_sample, map(op.tensor, range(count)), total)
    else:
        [total] = repeat(op, count, [total], lambda turn, states: [with_sample(states[0], turn)])
    return total.move(-1, 1).cast(node.input(0).dtype)


@dataclass(frozen=True)
class _Bins:
    """The bins of each box along one axis. The tensors are [boxes, 1]."""

    bins: int
    start: Tensor
    width: Tensor
    count: Tensor  # of the samples in a bin
    most: Size  # in a bin of any box

    @classmethod
    def of(cls, op: Ops, node: Node, start: Tensor, end: Tensor, bins: int) -> _Bins:
        default = "half_pixel" if op.opset >= 16 else "output_half_pixel"
        if node.get("coordinate_transformation_mode", default) == "half_pixel":
            start, extent = start - 0.5, (end - 0.5) - (start - 0.5)
        else:
            extent = (end - start).at_least(1)
        start, width, most = start.unsqueeze(1), (extent / bins).unsqueeze(1), node.get("sampling_ratio", 0)
        if most > 0:
            return cls(bins, start, width, width.like(most), most)
        count = op.Ceil(width)
        return cls(bins, start, width, count, count.reduce("ReduceMax", 0, 1).at_least(1).cast(INT64))

    def taps(self, op: Ops, number: Tensor, size: Size) -> list[Tap]:
        """Return the taps of one sample, as [boxes, bins]. It has no weight in a box that has fewer."""
        dtype, count = self.start.dtype, self.count.at_least(1)
        index, last = number.cast(dtype), op.tensor(size - 1, dtype)
        position = (
            self.start + op.arange(self.bins).cast(dtype) * self.width + (index + 0.5) * self.width / count
        )
        counts = (index < self.count) & ~((position < -1) | (position > last + 1))
        taps = taps_around(op, position.clip(0, last))
        return [(at.at_most(size - 1), weight * (counts.cast(dtype) / count)) for at, weight in taps]


@definition("DeformConv")
def deform_conv_as_matmul(op: Ops, node: Node) -> Tensor:
    """Write DeformConv as a MatMul of interpolated pixels."""
    images, weights, offsets = (operand.widened() for operand in node.inputs(3))
    kernel, groups = kernel_of(weights), node.get("offset_group", 1)
    batch, channels, *image = images.shape
    rank, counts = len(kernel), offsets.shape[2:]
    # Each group of channels has its own offsets, so it is sampled as an image of its own.
    images = images.reshape(batch * groups, channels // groups, *image)
    offsets = offsets.reshape(batch * groups, *kernel, rank, *counts)
    coordinates, taps = grid(op, [*kernel, *counts]), []
    for axis, window in enumerate(windows_of(node, image, kernel)):
        regular = (
            coordinates[axis] * window.dilation + coordinates[rank + axis] * window.stride - window.before
        )
        position = regular.cast(offsets.dtype) + offsets.take(axis, rank + 1)
        taps.append(zero_outside(op, taps_around(op, position), window.size))
    patches = sample(images, op.arange(batch * groups).along(0, 1 + 2 * rank), taps).move(-1, 1)
    mask = node.optional(4)
    if mask is not None:
        patches *= mask.widened().reshape(batch * groups, 1, *kernel, *counts)
    result = apply_filters(patches.reshape(batch, channels, *kernel, *counts), weights, node.get("group", 1))
    return with_bias(result.cast(node.input(0).dtype), node.optional(3))
