"""Ops that read, write or search by index."""

import math

import numpy as np
from defining import constant, property_of

REDUCTIONS = ("none", "add", "mul", "max", "min")


def element_indices(t, shape, axis):
    sizes = [t.integer(1, size) for size in shape]
    return t.between(-shape[axis], shape[axis] - 1, sizes, t.choose(np.int64, np.int32))


def row_indices(t, indexed, leading):
    return np.stack([t.between(-size, size - 1, leading) for size in indexed], -1)


@property_of("scatter_flattened", "scatter_by_comparison")
def test_scatter_elements(t):
    shape = t.shape()
    axis = t.axis(shape)
    indices = element_indices(t, shape, axis)
    operands = t.sized(t.numbers(shape)), t.sized(indices), t.sized(t.numbers(indices.shape))
    t.check("ScatterElements", *operands, axis=axis, reduction=t.choose(*REDUCTIONS))


@property_of("scatter_flattened", "scatter_by_comparison")
def test_scatter_nd(t):
    shape, leading = t.shape(3, 4), t.shape(0, 2)
    depth = t.integer(1, len(shape))
    indices, updates = t.either(row_indices(t, shape[:depth], leading)), t.numbers([*leading, *shape[depth:]])
    stays = t.rule.name == "scatter-flattened"
    t.check(
        "ScatterND", t.sized(t.numbers(shape)), indices, updates, reduction=t.choose(*REDUCTIONS), stays=stays
    )


@property_of("tensor_scatter_as_gather")
def test_tensor_scatter(t):
    mode, length = t.choose("linear", "circular"), t.integer(1, 3)
    starts = t.maybe(t.between(0, 5 - length if mode == "linear" else 9, [2]))
    cache, update = t.numbers([2, 2, 5, 3]), t.numbers([2, 2, length, 3])
    t.check("TensorScatter", t.sized(cache), t.sized(update), starts, mode=mode, opset=24)


@property_of("gather_elements_as_gather")
def test_gather_elements(t):
    shape = t.shape()
    axis = t.axis(shape)
    t.check("GatherElements", t.sized(t.numbers(shape)), t.sized(element_indices(t, shape, axis)), axis=axis)


@property_of("gather_nd_as_gather")
def test_gather_nd(t):
    shape = t.shape(2, 4)
    batch_dims = t.integer(0, len(shape) - 1)
    indexed = shape[batch_dims : t.integer(batch_dims + 1, len(shape))]
    indices = row_indices(t, indexed, [*shape[:batch_dims], *t.shape(0, 2)])
    t.check("GatherND", t.sized(t.numbers(shape)), t.either(indices), batch_dims=batch_dims)


@property_of("reverse_sequence_as_gather")
def test_reverse_sequence(t):
    shape, time = t.shape(2, 3), t.flag()
    lengths = t.between(0, shape[time], [shape[1 - time]])
    t.check("ReverseSequence", t.sized(t.numbers(shape)), lengths, time_axis=time, batch_axis=1 - time)


@property_of("slice_as_gather")
def test_slice(t):
    shape, step = t.shape(), t.choose(-2, -1, 1, 3)
    start, end = t.integer(-4, 5), t.choose(t.integer(-6, 6), -(2**63) if step < 0 else 2**63 - 1)
    operands = t.either([start]), t.either([end]), constant([t.axis(shape)]), constant([step])
    t.check("Slice", t.sized(t.numbers(shape)), *operands)


@property_of("split_as_slices")
def test_split(t):
    sizes = t.integers(3, 0, 3)
    if t.flag():
        t.check("Split", t.sized(t.numbers([2, sum(sizes)])), t.either(sizes), axis=-1, outputs=3)
    else:
        t.check("Split", t.sized(t.numbers([t.integer(5, 9), 2])), num_outputs=3, outputs=3)


@property_of("tile_as_gather")
def test_tile(t):
    shape = t.shape()
    t.check("Tile", t.sized(t.numbers(shape)), t.either(t.integers(len(shape), 0, 3)))


@property_of("trilu_as_where")
def test_trilu(t):
    data = t.numbers(t.shape(2, 3), t.choose(np.float32, np.int64, bool))
    t.check("Trilu", t.sized(data), t.maybe(t.either(t.integer(-4, 4))), upper=t.flag())


@property_of("eye_like_as_comparison")
def test_eye_like(t):
    t.check("EyeLike", t.sized(t.numbers(t.shape(2, 2))), k=t.integer(-3, 3), dtype=t.choose(None, 7, 11))


@property_of("one_hot_as_comparison")
def test_one_hot(t):
    shape = t.shape()
    indices, depth = t.sized(t.between(-5, 5, shape)), t.either(t.integer(1, 4))
    t.check("OneHot", indices, depth, t.numbers([2]), axis=t.axis([*shape, 1]))


@property_of("arg_extreme_as_reductions")
def test_arg_extreme_with_ties(t):
    shape, kind = t.shape(), t.choose("ArgMax", "ArgMin")
    attributes = {"axis": t.axis(shape), "keepdims": t.flag(), "select_last_index": t.flag()}
    t.check(kind, t.sized(t.between(0, 2, shape, np.float32)), opset=t.choose(13, 21), **attributes)


@property_of("hardmax_as_reductions", "hardmax_by_counting")
def test_hardmax_with_ties(t):
    shape = t.shape()
    t.check("Hardmax", t.sized(t.between(0, 2, shape, np.float32)), axis=t.axis(shape))


@property_of("top_k_by_comparison")
def test_top_k_with_ties(t):
    shape = t.choose(t.shape(), [2, t.integer(5, 70)])
    axis, data = t.axis(shape), t.between(0, 3, shape, t.choose(np.float32, np.int64))
    count = t.either([t.integer(1, shape[axis])])
    t.check("TopK", t.sized(data), count, axis=axis, largest=t.flag(), outputs=2)


@property_of("non_zero_by_counting")
def test_non_zero(t):
    t.check("NonZero", t.sized(t.between(0, 1, t.shape(), t.choose(np.float32, bool))))


@property_of("compress_as_gather")
def test_compress(t):
    shape = t.shape()
    axis = t.maybe(t.axis(shape))
    length = t.integer(1, math.prod(shape) if axis is None else shape[axis])
    t.check("Compress", t.sized(t.numbers(shape)), t.sized(t.numbers([length], bool)), axis=axis)


@property_of("unique_by_comparison")
def test_unique(t):
    shape = t.choose(t.shape(), [t.integer(5, 70), 2])
    data = t.sized(t.between(0, 2, shape, np.float32))
    t.check("Unique", data, axis=t.maybe(t.axis(shape)), sorted=t.flag(), outputs=4)


@property_of("non_max_suppression_as_loop")
def test_non_max_suppression(t):
    batch, classes, count = t.integer(1, 2), t.integer(1, 3), t.integer(1, 9)
    boxes, scores = np.abs(t.numbers([batch, count, 4])), t.between(0, 5, [batch, classes, count], np.float32)
    most = constant([t.choose(0, 2, 300)]) if t.is_dynamic else t.either([t.choose(0, 2, 2**62)])
    limits = most, np.float32([0.2]), t.maybe(np.float32([2]))
    t.check("NonMaxSuppression", t.sized(boxes, 0, 1), t.sized(scores), *limits, center_point_box=t.flag())


@property_of("concat_as_gather")
def test_concat(t):
    shape, dtype = t.shape(), t.choose(np.float32, np.int64)
    axis = t.axis(shape)
    shapes = [
        np.where(np.arange(len(shape)) == axis % len(shape), length, shape) for length in t.integers(3, 0, 3)
    ]
    t.check("Concat", *(t.sized(t.numbers(list(one), dtype)) for one in shapes), axis=axis)
