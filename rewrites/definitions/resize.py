"""Resize."""

from dataclasses import dataclass

from ..builder import known, require
from .indices import is_inside
from .interpolation import cubic_weight, linear_weight
from .ops import FLOAT, INT64, Node, Ops, definition
from .tensor import Size, Tensor


@dataclass(frozen=True)
class _Axis:
    index: int
    old: Size
    new: Size
    scale: Tensor
    region: tuple[Tensor, Tensor] | None  # where a crop starts and ends, as shares of the axis


@definition("Resize")
def resize_as_gather(op: Ops, node: Node) -> Tensor:
    """Write Resize as a Gather along each axis, with weights where it interpolates."""
    data, is_nearest = node.input(0), node.get("mode", "nearest") == "nearest"
    require(is_nearest or data.dtype.is_floating_point(), "runtimes round interpolated integers differently")
    if not is_nearest:
        data = data.widened()
    for axis in _axes(op, node):
        if axis.region is None and axis.scale.numbers == 1:
            continue
        position = _positions(op, node, axis)
        if is_nearest:
            data = data.take(_nearest(op, node, position).clip(0, axis.old - 1), axis.index)
        else:
            taps, weights = _filter(op, node, axis, position)
            weights = weights.cast(data.dtype).along(axis.index, data.rank + 1)
            data = (data.take(taps.clip(0, axis.old - 1), axis.index) * weights).sum(axis.index + 1)
        if axis.region is not None:
            is_outside = (position < 0) | (position > op.tensor(axis.old - 1, FLOAT))
            data = op.where(
                ~is_outside.along(axis.index, data.rank), data, node.get("extrapolation_value", 0)
            )
    return data.cast(node.input(0).dtype)


def _axes(op: Ops, node: Node) -> list[_Axis]:
    data, sizes = node.input(0), node.optional(3)
    indices = [axis % data.rank for axis in node.get("axes", range(data.rank))]
    olds = [op.tensor(data.size(index), FLOAT) for index in indices]
    if sizes is None or sizes.dims == [0]:
        # Implementations of these modes differ unless the scaled sizes are whole, and an input gives no hint.
        if node.get("coordinate_transformation_mode") in ("align_corners", "tf_crop_and_resize"):
            require(node.input(2).numbers is not None, "its scales are not constants")
        scales = [node.input(2).take(place) for place in range(len(indices))]
        news = [op.Floor(old * scale) for old, scale in zip(olds, scales, strict=True)]
    else:
        news = [sizes.take(place) for place in range(len(indices))]
        scales = [new.cast(FLOAT) / old for old, new in zip(olds, news, strict=True)]
        policy = node.get("keep_aspect_ratio_policy", "stretch")
        if policy != "stretch":
            common = op.stack(scales, 0).reduce("ReduceMin" if policy == "not_larger" else "ReduceMax", 0)
            scales, news = [common] * len(indices), [op.Floor(old * common + 0.5) for old in olds]
    axes = []
    for place, (index, new, scale) in enumerate(zip(indices, news, scales, strict=True)):
        region = None
        if node.get("coordinate_transformation_mode") == "tf_crop_and_resize":
            corners = node.input(1).cast(FLOAT)
            region = corners.take(place), corners.take(place + len(indices))
        size = node.declared_size(index) or new.cast(INT64).as_size()
        axes.append(_Axis(index, data.size(index), size, scale, region))
    return axes


def _positions(op: Ops, node: Node, axis: _Axis) -> Tensor:
    """Return where each new pixel lies in the input. This is float32, as in the runtimes, so ties agree."""
    mode = node.get("coordinate_transformation_mode", "half_pixel")
    pixel, old, new = op.arange(axis.new).cast(FLOAT), op.tensor(axis.old, FLOAT), op.tensor(axis.new, FLOAT)
    if mode == "asymmetric":
        return pixel / axis.scale
    centred = (pixel + 0.5) / axis.scale - 0.5
    if mode == "half_pixel":
        return centred
    if mode == "half_pixel_symmetric":
        return old / 2 * (1 - new / (axis.scale * old)) + (pixel + 0.5) / axis.scale - 0.5
    if mode == "pytorch_half_pixel":
        return op.where(new > 1, centred, 0)
    if mode == "align_corners":
        return pixel * (old - 1) / (new - 1).at_least(1)
    start, end = known(axis.region, "it has no region to crop")
    spread = start * (old - 1) + pixel * (end - start) * (old - 1) / (new - 1).at_least(1)
    return op.where(new > 1, spread, (start + end) * (old - 1) / 2)


def _nearest(op: Ops, node: Node, position: Tensor) -> Tensor:
    mode = node.get("nearest_mode", "round_prefer_floor")
    if mode == "round_prefer_floor":
        return op.Ceil(position - 0.5).cast(INT64)
    if mode == "round_prefer_ceil":
        return op.Floor(position + 0.5).cast(INT64)
    return (op.Floor(position) if mode == "floor" else op.Ceil(position)).cast(INT64)


def _filter(op: Ops, node: Node, axis: _Axis, position: Tensor) -> tuple[Tensor, Tensor]:
    """Return the old pixels that make each new one, and their weights, as [new pixels, taps]."""
    is_cubic = node.get("mode") == "cubic"
    radius: Size = 2 if is_cubic else 1
    narrowing = position.like(1)
    if node.get("antialias"):
        require(axis.region is None, "runtimes differ on antialiasing with a crop")
        narrowing = axis.scale.at_most(1)
        radius = op.Ceil(radius / narrowing).cast(INT64).as_size()
    taps = op.Floor(position).unsqueeze(1) + (op.arange(2 * radius) + (1 - radius)).cast(FLOAT)
    distance = (taps - position.unsqueeze(1)) * narrowing
    if is_cubic:
        weights = cubic_weight(op, distance, node.get("cubic_coeff_a", -0.75))
    else:
        weights = linear_weight(op, distance)
    if node.get("exclude_outside"):
        weights = op.where(is_inside(taps.cast(INT64), axis.old), weights, 0)
    if node.get("exclude_outside") or node.get("antialias"):
        weights /= weights.sum(1, keepdims=1)
    return taps.cast(INT64), weights
