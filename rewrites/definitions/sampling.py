"""GridSample, RoiAlign and DeformConv."""

from ..builder import require
from .convolution import apply_filters, kernel_of, with_bias
from .indices import grid, mirror, reflect
from .interpolation import Tap, sample, taps_around, zero_outside
from .ops import INT64, Node, Ops, definition
from .tensor import Size, Tensor
from .windows import windows_of


@definition("GridSample")
def grid_sample_as_gather(op: Ops, node: Node) -> Tensor:
    """Write GridSample as a weighted sum of gathered pixels."""
    images, points = node.input(0).widened(), node.input(1).widened()
    taps = []
    for axis, size in enumerate(images.shape[2:]):
        coordinate = points.take(images.rank - 3 - axis, -1).cast(images.dtype)  # x comes first
        taps.append(_grid_taps(op, node, coordinate, size))
    which = op.arange(images.size(0)).along(0, points.rank - 1)
    return sample(images, which, taps).move(-1, 1).cast(node.input(0).dtype)


def _grid_taps(op: Ops, node: Node, coordinate: Tensor, size: Size) -> list[Tap]:
    mode, padding = node.get("mode", "linear"), node.get("padding_mode", "zeros")
    is_aligned, extent = node.get("align_corners"), op.tensor(size, coordinate.dtype)
    position = (coordinate + 1) / 2 * (extent - 1) if is_aligned else ((coordinate + 1) * extent - 1) / 2
    if mode == "nearest":
        taps = [(op.Round(position).cast(INT64), position.like(1))]
    else:
        taps = taps_around(op, position, is_cubic=mode.endswith("cubic"))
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
    rows = _box_taps(
        op, node, boxes.take(1, 1), boxes.take(3, 1), node.get("output_height", 1), images.size(2)
    )
    columns = _box_taps(
        op, node, boxes.take(0, 1), boxes.take(2, 1), node.get("output_width", 1), images.size(3)
    )
    rows = [(index.unsqueeze(3, 4), weight.unsqueeze(3, 4)) for index, weight in rows]
    columns = [(index.unsqueeze(1, 2), weight.unsqueeze(1, 2)) for index, weight in columns]
    samples = sample(images, node.input(2).along(0, 5), [rows, columns])
    return samples.sum(2, 4).move(-1, 1).cast(node.input(0).dtype)


def _box_taps(op: Ops, node: Node, start: Tensor, end: Tensor, bins: int, size: Size) -> list[Tap]:
    """Return the taps along one axis, as [boxes, bins, samples], weighted so that they add up to the mean."""
    default = "half_pixel" if op.opset >= 16 else "output_half_pixel"
    if node.get("coordinate_transformation_mode", default) == "half_pixel":
        start, extent = start - 0.5, (end - 0.5) - (start - 0.5)
    else:
        extent = (end - start).at_least(1)
    width = (extent / bins).along(0, 3)
    most = node.get("sampling_ratio", 0)
    count = width.like(most)
    if most <= 0:
        # Each box has its own number of samples. All get the largest, with no weight on the spare ones.
        count = op.Ceil(width)
        most = count.reduce("ReduceMax", 0, 1, 2).at_least(1).cast(INT64)
    bin_index, sample_index = (index.cast(start.dtype) for index in grid(op, [bins, most]))
    position = start.along(0, 3) + bin_index * width + (sample_index + 0.5) * width / count.at_least(1)
    last = op.tensor(size - 1, start.dtype)
    counts = (sample_index < count) & ~((position < -1) | (position > last + 1))
    share = counts.cast(start.dtype) / count.at_least(1)
    taps = taps_around(op, position.clip(0, last))
    return [(index.at_most(size - 1), weight * share) for index, weight in taps]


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
