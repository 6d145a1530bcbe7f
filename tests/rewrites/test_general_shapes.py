"""The general rules about ranks, broadcasting and sizes."""

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx import helper
from rewriting import check, check_declines, model_of, numbers, one_node, run, shapes

from rewrites.general import axes, broadcasting, ranks, reshaping, windows

SOME_AXES = st.sets(st.integers(0, 4))


def check_once(rule, model, feeds):
    result = check(rule, model, feeds)
    check_declines(rule, result)
    return result


def broadcast_from(data, shape):
    """Draw a shape that broadcasts to this one."""
    kept = shape[data.draw(st.integers(0, len(shape))) :]
    return tuple(data.draw(st.sampled_from([size, 1])) for size in kept)


def some_axes(data, rank, least=1):
    chosen = data.draw(st.lists(st.integers(0, rank - 1), min_size=least, unique=True))
    return np.array([axis - data.draw(st.sampled_from([0, rank])) for axis in chosen], np.int64)


@given(st.data(), shapes(0, 3), st.sampled_from(["Sub", "Less", "Max", "Exp"]), st.booleans())
def test_flatten_elementwise(data, shape, kind, is_dynamic):
    feeds = {"x": numbers((2, 3, *shape) if shape else ())}
    if kind != "Exp":
        feeds["z"] = numbers(broadcast_from(data, shape), seed=1)
    model = one_node(kind, feeds, dynamic={"x": [0] if is_dynamic else []})
    check_once(ranks.flatten_elementwise, model, feeds)


@given(st.data(), shapes(1, 5), st.booleans(), SOME_AXES, st.sampled_from([14, 18]))
def test_flatten_reduction(data, shape, keepdims, dynamic, opset):
    assume(len(shape) != 2 or keepdims)
    kind = data.draw(st.sampled_from(["ReduceSum", "ReduceMean", "ReduceL2", "ReduceMax", "ArgMin"]))
    chosen, constants, given = some_axes(data, len(shape), least=kind == "ArgMin"), {}, {}
    if kind == "ArgMin":
        given = {"axis": int(chosen[0]), "select_last_index": 1}
    elif kind == "ReduceSum" or opset == 18:
        constants, given = {"axes": chosen}, {"noop_with_empty_axes": data.draw(st.integers(0, 1))}
    elif len(chosen):
        given = {"axes": chosen.tolist()}
    feeds = {"x": numbers(shape)}
    model = one_node(kind, feeds, constants, opset=opset, dynamic={"x": dynamic}, keepdims=keepdims, **given)
    check_once(ranks.flatten_reduction, model, feeds)


@given(
    st.data(), shapes(1, 5), st.sampled_from(["Softmax", "Hardmax", "CumSum", "LpNormalization"]), SOME_AXES
)
def test_flatten_along_axis(data, shape, kind, dynamic):
    axis, feeds = int(some_axes(data, len(shape))[0]), {"x": numbers(shape)}
    assume((len(shape), axis % 2) != (2, 1))
    if kind == "CumSum":
        model = one_node(kind, feeds, {"axis": axis}, dynamic={"x": dynamic}, reverse=1)
    else:
        model = one_node(kind, feeds, dynamic={"x": dynamic}, axis=axis)
    check_once(ranks.flatten_along_axis, model, feeds)


@given(st.data(), shapes(0, 3), st.sampled_from(["", "left", "right"]), st.booleans())
def test_flatten_matmul(data, batch, vector, is_dynamic):
    left = (3,) if vector == "left" else (*broadcast_from(data, batch), 2, 3)
    right = (3,) if vector == "right" else (*broadcast_from(data, batch), 3, 4)
    assume((len(left), len(right)) not in ((2, 2), (3, 3)))
    feeds = {"a": numbers(left), "b": numbers(right, seed=1)}
    model = one_node(
        "MatMul", feeds, dynamic={"a": [len(left) - 2], "b": [len(right) - 1]} if is_dynamic else {}
    )
    check_once(ranks.flatten_matmul, model, feeds)


@given(st.data(), shapes(1, 4), SOME_AXES)
def test_flatten_transpose(data, shape, dynamic):
    order = data.draw(st.permutations(range(len(shape))))
    last = order.index(len(shape) - 1)
    feeds, order = {"x": numbers((*shape, 2))}, [*order[: last + 1], len(shape), *order[last + 1 :]]
    check_once(
        ranks.flatten_transpose, one_node("Transpose", feeds, dynamic={"x": dynamic}, perm=order), feeds
    )


@given(
    st.sampled_from(["Conv", "ConvTranspose", "MaxPool", "AveragePool"]),
    shapes(2, 2, 0, 2),
    shapes(2, 2, 1, 2),
)
def test_windows_in_two_dims(kind, pads, steps):
    feeds = {"x": numbers((2, 2, 9))}
    weights = {"w": numbers((2, 2, 3)), "b": numbers(2)} if "Conv" in kind else {}
    given = {"kernel_shape": [3], "pads": pads, "strides": steps[:1], "dilations": steps[1:]}
    check_once(
        windows.windows_in_two_dims, one_node(kind, feeds, weights, dynamic={"x": [2]}, **given), feeds
    )


@given(st.data(), shapes(1, 3, least_size=0), SOME_AXES, SOME_AXES)
def test_broadcast_by_tile(data, shape, dynamic, more):
    mask, other = broadcast_from(data, shape), broadcast_from(data, shape)
    feeds = {
        "mask": numbers((*mask, 1), np.bool_),
        "x": numbers((*shape, 3)),
        "z": numbers((*other, 1), seed=1),
    }
    model = one_node("Where", feeds, dynamic={"mask": {len(mask), *dynamic}, "x": more, "z": more})
    check_once(broadcasting.broadcast_by_tile, model, feeds)


@given(st.data(), shapes(1), SOME_AXES, st.booleans())
def test_expand_as_tile(data, shape, dynamic, is_constant):
    target = {"shape": np.array(broadcast_from(data, shape) or [1], np.int64)}
    feeds = {"x": numbers(broadcast_from(data, shape))} | ({} if is_constant else target)
    model = one_node("Expand", feeds, target if is_constant else {}, dynamic={"x": dynamic})
    check_once(broadcasting.expand_as_tile, model, feeds)


@given(st.data(), shapes(0, 3), st.sampled_from(["Sub", "Greater", "Mean"]))
def test_broadcast_by_expand(data, shape, kind):
    feeds = {"x": numbers((2, *broadcast_from(data, shape))), "z": numbers((), seed=1)}
    check_once(broadcasting.broadcast_by_expand, one_node(kind, feeds), feeds)


@given(st.data(), shapes(1), SOME_AXES, st.sampled_from(["constant", "input", "joined"]), st.booleans())
def test_work_out_reshape(data, shape, dynamic, source, copies_first):
    wanted = [shape[0], *data.draw(st.permutations([*shape[1:], 1]))]
    wanted[data.draw(st.integers(0, len(shape)))] = -1
    if copies_first:
        wanted[0] = 0
    feeds, constants, nodes = {"x": numbers(shape)}, {}, [helper.make_node("Reshape", ["x", "s"], ["y"])]
    if source == "joined":
        feeds["head"], constants["tail"] = np.array(wanted[:1]), np.array(wanted[1:])
        nodes.insert(0, helper.make_node("Concat", ["head", "tail"], ["s"], axis=0))
    else:
        (feeds if source == "input" else constants)["s"] = np.array(wanted)
    check_once(
        reshaping.work_out_reshape, model_of(nodes, feeds, ["y"], constants, dynamic={"x": dynamic}), feeds
    )


def test_a_worked_out_reshape_takes_other_shapes_and_empty_tensors():
    feeds = {"x": numbers((2, 6)), "s": np.array([3, -1])}
    result = check(reshaping.work_out_reshape, one_node("Reshape", feeds, dynamic={"x": [0]}), feeds)
    for rows, wanted, expected in [(2, [0, 6], (2, 6)), (4, [-1, 8], (3, 8)), (0, [-1, 3], (0, 3))]:
        assert run(result, {"x": numbers((rows, 6)), "s": np.array(wanted)})[0].shape == expected


@given(st.data(), shapes(1), st.sampled_from(["Squeeze", "Unsqueeze", "Flatten"]), st.booleans(), SOME_AXES)
def test_squeeze_as_reshape(data, shape, kind, is_constant, dynamic):
    chosen, x = some_axes(data, len(shape)), numbers(shape)
    if kind == "Flatten":
        feeds, model = {"x": x}, one_node(kind, {"x": x}, dynamic={"x": dynamic}, axis=int(chosen[0]))
    else:
        smaller = np.asarray(x.max(tuple(chosen), keepdims=kind == "Squeeze"))
        feeds = {"x": smaller} | ({} if is_constant else {"axes": chosen})
        model = one_node(kind, feeds, {"axes": chosen} if is_constant else {}, dynamic={"x": dynamic})
    check_once(reshaping.squeeze_as_reshape, model, feeds)


@given(st.data(), shapes(1, 3), st.booleans())
def test_choose_axes_in_graph(data, shape, keepdims):
    kinds = ["ReduceSum", "ReduceMean", "ReduceMin", "ReduceL1", "ReduceL2", "ReduceLogSumExp", "CumSum"]
    kind, chosen = data.draw(st.sampled_from(kinds)), some_axes(data, len(shape))
    feeds = {"x": numbers(shape), "axes": np.array(chosen[0]) if kind == "CumSum" else chosen}
    model = one_node(kind, feeds, keepdims=None if kind == "CumSum" else keepdims)
    check_once(axes.choose_axes_in_graph, model, feeds)
