"""Blocks, padding, pooling and convolution."""

import math

import numpy as np
from defining import constant, property_of
from hypothesis import assume
from rewriting import evaluate


@property_of("depth_to_space_as_transpose")
def test_depth_to_space(t):
    block, (batch, depth, height, width) = t.integer(1, 3), t.shape(4, 4)
    data = t.sized(t.numbers([batch, depth * block**2, height, width]))
    t.check("DepthToSpace", data, blocksize=block, mode=t.choose(None, "DCR", "CRD"), opset=t.choose(13, 21))


@property_of("space_to_depth_as_transpose")
def test_space_to_depth(t):
    block, (batch, depth, height, width) = t.integer(1, 3), t.shape(4, 4)
    data = t.sized(t.numbers([batch, depth, height * block, width * block]))
    if t.flag():
        t.check("SpaceToDepth", data, blocksize=block)
    else:
        t.check("SpaceToDepth", data, blocksize=block, mode="CRD", opset=28, reference=evaluate)


@property_of("pad_as_gather", "pad_as_concat")
def test_pad(t):
    shape = t.integers(t.integer(1, 3), 5, 6)
    axes = t.maybe([t.axis(shape)])
    pads = t.either(t.integers(2 * len(axes or shape), -1, 2))
    data, fill = t.sized(t.numbers(shape, t.choose(np.float32, np.int32))), None
    mode = t.choose("reflect", "edge", "wrap")
    if t.rule.name == "pad-as-concat" or t.flag():
        mode, fill = "constant", t.maybe(t.numbers([], data.array.dtype))
    t.check("Pad", data, pads, fill, axes and constant(axes), mode=mode)


def window(t, has_dilations=True):
    """Return an image's size and the attributes of windows on it."""
    rank = t.integer(1, 3)
    kernel = t.integers(rank, 1, 3)
    attributes = {"kernel_shape": kernel, "strides": t.integers(rank, 1, 3)}
    mode = t.choose("NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
    if mode.startswith("SAME"):
        # ONNX Runtime leaves dilations out of this padding, and lets it go below zero.
        attributes["strides"] = [min(pair) for pair in zip(kernel, attributes["strides"], strict=True)]
    elif has_dilations:
        attributes["dilations"] = t.integers(rank, 1, 2)
    if mode == "NOTSET":
        attributes["pads"] = [t.integer(0, size - 1) for size in kernel * 2]
    else:
        attributes["auto_pad"] = mode
    return t.integers(rank, 5, 8), attributes


def pool(t):
    image, attributes = window(t)
    if "pads" in attributes:
        attributes["ceil_mode"] = t.flag()
    return [2, 3, *image], attributes | {"opset": 22}


@property_of("average_pool_as_conv", "average_pool_as_gather")
def test_average_pool(t):
    shape, attributes = pool(t)
    data = t.sized(t.numbers(shape), 0, *range(2, len(shape)))
    t.check("AveragePool", data, count_include_pad=t.flag(), **attributes)


@property_of("lp_pool_as_gather")
def test_lp_pool(t):
    shape, attributes = pool(t)
    t.check("LpPool", t.sized(t.numbers(shape)), p=t.integer(1, 3), **attributes)


@property_of("max_pool_as_gather")
def test_max_pool_with_ties(t):
    shape, attributes = pool(t)
    data = t.sized(t.between(-4, 1, shape, t.choose(np.float32, np.int8)))
    t.check("MaxPool", data, outputs=t.integer(1, 2), storage_order=t.flag(), **attributes)


@property_of("global_pool_as_reduction")
def test_global_pool(t):
    kind = t.choose("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
    power = t.integer(1, 3) if kind == "GlobalLpPool" else None
    t.check(kind, t.sized(t.numbers(t.shape(3, 5))), p=power, opset=t.choose(13, 21))


@property_of("max_unpool_as_scatter")
def test_max_unpool(t):
    shape = t.shape(3, 4)
    kernel = t.integers(len(shape) - 2, 2, 3)
    indices = t.random.permutation(math.prod(shape) * math.prod(kernel))[: math.prod(shape)].reshape(shape)
    t.check("MaxUnpool", t.sized(t.numbers(shape)), indices, kernel_shape=kernel, strides=kernel)


def convolution(t, least_groups=1, dtype=np.float32):
    image, attributes = window(t)
    groups, channels, filters = t.integer(least_groups, 3), t.integer(1, 2), t.integer(1, 2)
    data = t.sized(t.numbers([2, groups * channels, *image], dtype), 0, *range(2, len(image) + 2))
    weights = t.either(t.numbers([groups * filters, channels, *attributes["kernel_shape"]], dtype))
    return data, weights, attributes | {"group": groups}


@property_of("conv_with_separate_pad", "conv_by_group", "conv_as_matmul")
def test_conv(t):
    data, weights, attributes = convolution(t, 2 if t.rule.name == "conv-by-group" else 1)
    assume(t.rule.name != "conv-with-separate-pad" or any(attributes.get("pads", [1])))
    bias = t.maybe(t.numbers(weights.array.shape[:1]))
    t.check("Conv", data, weights, bias, stays=t.rule.name != "conv-as-matmul", **attributes)


@property_of("conv_integer_as_matmul")
def test_conv_integer(t):
    data, weights, attributes = convolution(t, dtype=np.uint8)
    zero_points = t.maybe(t.numbers([], np.uint8)), t.maybe(t.numbers([], np.uint8))
    t.check("ConvInteger", data, weights, *zero_points, **attributes)


@property_of("qlinear_conv_as_matmul")
def test_qlinear_conv(t):
    data, weights, attributes = convolution(t, dtype=np.uint8)
    filters = weights.array.shape[:1]
    scales = t.between(1, 4, t.choose([], filters), np.float32) / 64
    operands = [data, np.float32(0.25), np.uint8(120), weights, scales, np.full(scales.shape, 130, np.uint8)]
    bias = t.maybe(t.between(-999, 999, filters, np.int32))
    t.check("QLinearConv", *operands, np.float32(4), np.uint8(100), bias, **attributes)


@property_of("conv_transpose_as_conv")
def test_conv_transpose(t):
    image, attributes = window(t)
    groups, channels, filters = t.integers(3, 1, 2)
    strides = attributes["strides"]
    if "pads" in attributes and t.flag():
        del attributes["pads"]
        attributes["output_shape"] = [(n - 1) * step + 1 for n, step in zip(image, strides, strict=True)]
    elif "pads" in attributes:
        attributes["output_padding"] = [t.integer(0, step - 1) for step in strides]
    data = t.sized(t.numbers([2, groups * channels, *image]), 0, *range(2, len(image) + 2))
    weights = t.either(t.numbers([groups * channels, filters, *attributes["kernel_shape"]]))
    bias = t.maybe(t.numbers([groups * filters]))
    t.check("ConvTranspose", data, weights, bias, group=groups, **attributes)


@property_of("col2im_as_matmul")
def test_col2im(t):
    rank = t.integer(2, 3)
    image, kernel, strides, dilations = (np.array(t.integers(rank, *r)) for r in [(4, 5), *[(1, 2)] * 3])
    pads = np.array(t.integers(2 * rank, 0, 1))
    counts = (image + pads[:rank] + pads[rank:] - (kernel - 1) * dilations - 1) // strides + 1
    data = t.sized(t.numbers([2, 2 * kernel.prod(), counts.prod()]), 0)
    attributes = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist()}
    t.check("Col2Im", data, constant(image), constant(kernel), reference=evaluate, **attributes)


@property_of("deform_conv_as_matmul")
def test_deform_conv(t):
    kernel, strides, dilations = (t.integers(2, 1, 2) for _ in range(3))
    groups, offset_groups, pads = t.integer(1, 2), t.integer(1, 2), t.integers(4, 0, 1)
    counts = [(4 + pads[i] + pads[i + 2] - (kernel[i] - 1) * dilations[i]) // strides[i] + 1 for i in (0, 1)]
    taps = offset_groups * math.prod(kernel)
    operands = [t.sized(t.numbers([2, 4, 5, 5]), 0), t.numbers([2, 4 // groups, *kernel])]
    operands += [t.numbers([2, 2 * taps, *counts]), t.maybe(t.numbers([2]))]
    operands.append(t.maybe(t.numbers([2, taps, *counts])))
    attributes = {"strides": strides, "dilations": dilations, "pads": pads}
    t.check("DeformConv", *operands, group=groups, offset_group=offset_groups, **attributes)
