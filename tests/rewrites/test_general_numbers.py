"""The general rules about function bodies, constants and dtypes."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import helper
from rewriting import check, check_declines, evaluate, kinds_in, model_of, numbers, one_node, parsed, shapes

from rewrites.general import casts, empties, expansion, folding, widening
from rewrites.kinds import REDUCTIONS

few = settings(max_examples=10)
INTEGERS = st.sampled_from([np.int8, np.uint8, np.int16, np.uint16, np.uint32, np.uint64, np.bool_])


@given(st.data(), shapes(2, 3), st.booleans())
def test_expand_function(data, shape, is_dynamic):
    axis = data.draw(st.integers(1, len(shape) - 1))
    x, scale, heads = numbers(shape), numbers(shape[axis:], seed=1), numbers((2, 2, 3, 4))
    labels = np.zeros((shape[0], *shape[2:]), np.int64)
    kind, feeds, given = data.draw(
        st.sampled_from([
            ("Elu", {"x": x}, {}),
            ("Selu", {"x": x}, {"alpha": 0.5, "opset": 18}),
            ("Gelu", {"x": x}, {"approximate": "tanh"}),
            ("LogSoftmax", {"x": x}, {"axis": axis, "opset": 13}),
            ("RMSNormalization", {"x": x, "scale": scale}, {"axis": axis, "opset": 23}),
            ("SoftmaxCrossEntropyLoss", {"x": x, "labels": labels}, {"reduction": "sum"}),
            ("Attention", {"x": heads, "k": heads + 1, "v": -heads}, {"is_causal": axis % 2, "opset": 23}),
        ])
    )  # fmt: skip
    model = one_node(kind, feeds, dynamic={"x": [0] if is_dynamic else []}, **given)
    assert kind not in kinds_in(check(expansion.expand_function, model, feeds))


@few
@given(st.sampled_from(["2", "N"]), st.integers(1, 3))
def test_fold_constants(rows, factor):
    model = parsed(f"""g (float[{rows},6] x) => (float[?,?] y, int64[1] width) <int64[1] k = {{{factor}}}> {{
        shape = Shape <start = 1> (x)  width = Div (shape, k)  rest = Constant <value_ints = [-1]> ()
        wanted = Concat <axis = 0> (rest, width)  y = Reshape (x, wanted) }}""")
    result = check(folding.fold_constants, model, {"x": numbers((2, 6))})
    assert "Div" not in kinds_in(result)
    check_declines(folding.fold_constants, result)


def test_a_split_of_constants_is_folded():
    model = parsed("""g (float[3] x) => (float[3] y) <float[4] w = {1, 2, 3, 4}, int64[2] parts = {1, 3}> {
        a, b = Split (w, parts)  c = Sub (a, b)  y = Add (x, c) }""")
    assert kinds_in(check(folding.fold_constants, model, {"x": numbers(3)})) == {"Add"}


def test_neither_a_default_nor_a_huge_result_is_folded():
    with_default = """g (float[1,2] x, int64[2] s) => (float[?,?] y) <int64[2] s = {1, 2}> {
        t = Expand (x, s)  y = Neg (t) }"""
    check_declines(folding.fold_constants, parsed(with_default))
    huge = "g () => (float[?,?] y) <int64[2] s = {100000, 100000}, float one = {1}> { y = Expand (one, s) }"
    check_declines(folding.fold_constants, parsed(huge))


@few
@given(shapes(), st.sampled_from([np.float16, np.int32, ml_dtypes.float8_e5m2]), st.integers(0, 1))
def test_cast_like_as_cast(shape, dtype, saturate):
    feeds = {"x": np.asarray(numbers(shape) * np.float32(6e4)), "like": numbers(1, dtype)}
    given = {"saturate": saturate} if np.dtype(dtype).itemsize == 1 else {}
    plain = check(casts.cast_like_as_cast, one_node("CastLike", feeds, **given), feeds)
    check(casts.cast_as_cast_like, plain, feeds)


FLOAT8 = [
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
]
EXTREMES = np.float32(
    [0, -0.0, 1e-3, 0.48, -7.3, 241, 449, 470, -500, 58000, -65000, np.inf, -np.inf, np.nan]
)


def cast_and_back(feeds, dtype, opset=24, **given):
    """Return a model that casts to this dtype, and then to one that ONNX Runtime can hand over."""
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [
        helper.make_node("Cast", ["x"], ["a"], to=to, **given),
        helper.make_node("Cast", ["a"], ["y"], to=1),
    ]
    return model_of(nodes, feeds, ["y"], opset=opset, dynamic={"x": [0]})


@given(st.sampled_from([np.float16, ml_dtypes.bfloat16, *FLOAT8]), st.sampled_from([np.float64, *FLOAT8]))
def test_cast_through_float32(source, target):
    assume(source != target)
    feeds = {"x": EXTREMES.astype(source)}
    check(casts.cast_through_float32, cast_and_back(feeds, target), feeds, tolerance=0)


@given(
    st.sampled_from([np.float32, np.float16]), st.sampled_from(FLOAT8), st.integers(0, 1), st.integers(23, 24)
)
def test_float8_in_steps(source, target, saturate, opset):
    feeds = {"x": EXTREMES.astype(source)}
    model = cast_and_back(feeds, target, opset, saturate=saturate)
    check_declines(casts.float8_in_steps, check(casts.float8_in_steps, model, feeds, tolerance=0))


@given(
    st.sampled_from(["Exp", *(kind for kind in REDUCTIONS if kind != "ReduceMean")]),
    shapes(1, 2),
    st.integers(0, 1),
)
def test_empty_as_constant(kind, shape, axis):
    feeds = {"x": numbers((0, *shape))}
    model = one_node(kind, feeds, {} if kind == "Exp" else {"axes": [axis]})
    assert kinds_in(check(empties.empty_as_constant, model, feeds)) == {"Constant"}


@given(
    shapes(2, 3),
    st.sampled_from(["Mul", "Less", "Softmax", "ArgMax", "ReduceMean", "Transpose"]),
    st.sampled_from([np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]),
)
def test_wider_floats(shape, kind, dtype):
    kind = "Transpose" if np.dtype(dtype).itemsize == 1 else kind
    feeds = {name: numbers(shape, dtype, ord(name)) for name in ("ab" if kind in ("Mul", "Less") else "a")}
    model = one_node(kind, feeds, dynamic={"a": [0]})
    check_declines(widening.wider_floats, check(widening.wider_floats, model, feeds))


@pytest.mark.parametrize("reader", ["Sqrt (h)", "com.microsoft.FastGelu (h)"])
def test_a_region_in_float32_has_no_cast_to_float16_inside(reader):
    model = parsed(f"g (float[2] x) => (float16[2] y) {{ h = Cast <to = 10> (x) y = {reader} }}")
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    result = check(widening.float32_region, model, {"x": np.float32([4, 9])})
    assert [node.op_type for node in result.graph.node][1:] == ["Cast"]


def test_a_sequence_is_not_widened():
    model = parsed("""g (float16[2] x) => (float16[2] y) {
        s = SequenceConstruct (x)  y = ConcatFromSequence <axis = 0> (s) }""")
    check_declines(widening.wider_floats, model)


def test_float64_is_never_narrowed():
    check_declines(widening.wider_floats, one_node("Exp", {"x": numbers(3, np.float64)}))


@settings(max_examples=50)
@given(st.data(), shapes(1, 3), INTEGERS)
def test_wider_integers(data, shape, dtype):
    kinds = ["Equal", "Where", "Transpose"]
    if dtype != np.bool_:
        kinds += ["Add", "Sub", "Mul", "BitwiseXor", "BitwiseNot"]
    if dtype not in (np.bool_, np.uint64):
        kinds += ["Max", "Less", "Div", "Mod", "Abs", "ArgMax"]
    kind = data.draw(st.sampled_from(kinds))
    feeds = {"c": numbers(shape, np.bool_, 2)} if kind == "Where" else {}
    feeds["a"] = numbers(shape, dtype)
    if kind not in ("Transpose", "BitwiseNot", "Abs", "ArgMax"):
        divisor = numbers(shape, dtype, 1)
        feeds["b"] = np.where(divisor, divisor, np.ones_like(divisor))
    model = one_node(kind, feeds, dynamic={"a": [0]})
    check_declines(widening.wider_integers, check(widening.wider_integers, model, feeds, reference=evaluate))
