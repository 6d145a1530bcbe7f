"""Conv, ConvTranspose and Col2Im."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ..builder import require
from .indices import grid, is_inside
from .ops import Node, Ops, definition, larger
from .tensor import Size, Tensor, product
from .windows import Window, padded, taps_of, windows_of


def kernel_of(weights: Tensor) -> list[int]:
    return [weights.static_size(axis) for axis in range(2, weights.rank)]


def with_bias(result: Tensor, bias: Tensor | None) -> Tensor:
    return result if bias is None else result + bias.along(1, result.rank)


def apply_filters(patches: Tensor, weights: Tensor, groups: int) -> Tensor:
    """Multiply patches of [batch, channels, taps..., image...] by a Conv's weights."""
    batch, filters, image = patches.size(0), weights.size(0), patches.shape[weights.rank :]
    depth = product(weights.shape[1:])
    columns = patches.reshape(batch, groups, depth, product(image))
    return (weights.reshape(groups, filters // groups, depth) @ columns).reshape(batch, filters, *image)


def convolve(op: Ops, node: Node, data: Tensor, weights: Tensor) -> Tensor:
    """Convolve by the node's attributes with Gather and MatMul, which also take integers."""
    for window in reversed(windows_of(node, data.shape[2:], kernel_of(weights))):
        data = taps_of(op, data, window)
    patches = data.transpose(0, 1, *range(3, data.rank, 2), *range(2, data.rank, 2))
    return apply_filters(patches, weights, node.get("group", 1))


@definition("Conv")
def conv_with_separate_pad(op: Ops, node: Node) -> Tensor:
    """Move a Conv's padding into a Pad before it."""
    data, weights = node.inputs(2)
    require(node.get("auto_pad", "NOTSET") != "NOTSET" or any(node.get("pads", [])), "it has no padding")
    data = padded(op, data, windows_of(node, data.shape[2:], kernel_of(weights)))
    return op.Conv(data, weights, node.optional(2), **node.attributes | {"auto_pad": None, "pads": None})


@definition("Conv")
def conv_by_group(op: Ops, node: Node) -> Tensor:
    """Write a grouped Conv as one Conv for each group."""
    data, weights = node.inputs(2)
    groups = node.get("group", 1)
    # More would swell the graph, and the form with MatMul takes any number.
    require(1 < groups <= 8, "it has one group, or more than 8")
    channels, filters = weights.size(1), weights.size(0) // groups
    results = []
    for group in range(groups):
        operands = data.slice(1, group * channels, channels), weights.slice(0, group * filters, filters)
        results.append(op.Conv(*operands, **node.attributes | {"group": 1}))
    return with_bias(op.concat(results, 1), node.optional(2))


@definition("Conv")
def conv_as_matmul(op: Ops, node: Node) -> Tensor:
    """Write Conv as a MatMul of its gathered windows."""
    return with_bias(convolve(op, node, *node.inputs(2)), node.optional(2))


def _spread(op: Ops, data: Tensor, window: Window) -> Tensor:
    """Put zeros between and around the elements, so that a Conv of stride 1 can do the rest."""
    axis, shape = window.axis, data.shape
    shape[axis] = window.size * window.stride
    if window.stride > 1:
        data = op.pad(data.unsqueeze(axis + 1), axis + 1, 0, window.stride - 1).reshape(*shape)
    return op.pad_or_cut(
        data, axis, window.span - 1 - window.before, window.span - window.stride - window.after
    )


def _transposed_windows(node: Node, sizes: Sequence[Size], kernel: Sequence[int]) -> list[Window]:
    """Return a ConvTranspose's windows, with what is cut from the full result as their padding."""
    rank, mode = len(kernel), node.get("auto_pad", "NOTSET")
    extras, wanted = node.get("output_padding", [0] * rank), node.get("output_shape")
    windows = []
    for axis, window in enumerate(windows_of(node, sizes, kernel)):
        before, after = window.before, window.after
        if wanted or mode.startswith("SAME"):
            total: Size = window.span + extras[axis] - window.stride
            if wanted:
                total += window.size * window.stride - wanted[axis - rank]
            else:
                require(larger(total, 0) == total, "runtimes differ on its negative padding")
            cut = larger(total, 0)
            before = cut // 2 if mode == "SAME_UPPER" else cut - cut // 2
            after = total - before
        windows.append(replace(window, before=before, after=after - extras[axis]))
    return windows


@definition("ConvTranspose")
def conv_transpose_as_conv(op: Ops, node: Node) -> Tensor:
    """Write ConvTranspose as a Conv over the input with zeros between its elements."""
    data, weights = node.inputs(2)
    groups, kernel = node.get("group", 1), kernel_of(weights)
    channels, filters = weights.size(0) // groups, weights.size(1)
    weights = weights.reshape(groups, channels, filters, math.prod(kernel)).move(2, 1)
    weights = weights.reshape(groups * filters, channels, *kernel)
    for window in _transposed_windows(node, data.shape[2:], kernel):
        data, weights = _spread(op, data, window), op.flip(weights, window.axis)
    return op.Conv(data, weights, node.optional(2), group=groups, dilations=node.get("dilations"))


@definition("Col2Im")
def col2im_as_matmul(op: Ops, node: Node) -> Tensor:
    """Write Col2Im as a sum along each axis, of the taps that fall on each pixel."""
    data, image, kernel = node.input(0), node.required_integers(1), node.required_integers(2)
    windows = windows_of(node, image, kernel)
    rank, counts = len(image), [window.count for window in windows]
    data = data.reshape(data.size(0), data.size(1) // math.prod(kernel), *kernel, *counts)
    for done, window in enumerate(windows):
        # The axes are now: batch, channels, the remaining taps, the remaining windows, the finished pixels.
        data = data.move(2 + rank - done, -1).move(2, -1)
        pixel, tap = grid(op, [window.size, window.kernel])
        start = pixel + window.before - tap * window.dilation
        falls = (start % window.stride).equals(0) & is_inside(start, window.count * window.stride)
        taps = (start // window.stride).clip(0, window.count - 1) * window.kernel + tap
        data = data.reshape(*data.shape[:-2], window.count * window.kernel)
        data = op.where(falls, data.take(taps, -1), 0).sum(-1)  # a product with 0 would spread an infinity
    return data
