"""Storing weights as they are used."""

import numpy as np
import onnx
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper
from rewriting import check, check_declines, kinds_in, model_of, numbers, parsed

from rewrites.general import precomputing

precompute_weights = precomputing.precompute_weights


def unpacking(dtype=np.int8, seed=0):
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "scale"], ["floats"], axis=0),
        helper.make_node("Transpose", ["floats"], ["turned"]),
        helper.make_node("MatMul", ["x", "turned"], ["y"]),
    ]
    feeds = {"x": numbers([2, 40], seed=seed)}
    constants = {"w": numbers([30, 40], dtype, seed), "scale": numbers([30], seed=seed) / 100}
    return model_of(nodes, feeds, ["y"], constants), feeds


def with_weight(text, name="w"):
    model = parsed(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(numbers([40, 40]), name))
    return model


@settings(max_examples=5)
@given(st.sampled_from([np.int8, np.uint8]), st.integers(0, 99))
def test_only_the_op_that_uses_the_weights_is_left(dtype, seed):
    result = check(precompute_weights, *unpacking(dtype, seed))
    assert (kinds_in(result), [list(one.dims) for one in result.graph.initializer]) == (
        {"MatMul"},
        [[40, 30]],
    )


def test_two_branches_share_one_copy():
    model = with_weight(
        """g (float[2,40] x, bool c) => (float[2,40] y) { y = If (c) <
          then_branch = t () => (float[2,40] a) { u = Transpose (w) a = MatMul (x, u) },
          else_branch = e () => (float[2,40] b) { v = Transpose (w) n = Neg (x) b = MatMul (n, v) }> }"""
    )
    result = check(precompute_weights, model, {"x": numbers([2, 40]), "c": np.array(False)})
    assert ("Transpose" in kinds_in(result), len(result.graph.initializer)) == (False, 1)


def test_the_default_of_an_input_and_a_random_draw_are_no_weights():
    ending = "=> (float[2,40] y) { u = %s (w) y = MatMul (x, u) }"
    for start, kind in (
        ("g (float[2,40] x, float[40,40] w)", "Transpose"),
        ("g (float[2,40] x)", "Bernoulli"),
    ):
        assert "from weights alone" in check_declines(
            precompute_weights, with_weight(f"{start} {ending % kind}")
        )


def test_weights_that_would_grow_too_large_are_left(monkeypatch):
    monkeypatch.setattr(precomputing, "_MOST_BYTES", 4000)
    assert "too large" in check_declines(precompute_weights, unpacking()[0])
