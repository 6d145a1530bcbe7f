"""A rule that changes nothing says why."""

import pytest
from helpers import program

from reducer.core.repairs import NotApplicable

PADS = """g (float[2] x, float[n] v, int64[1] axes) => (float[?] a, float[?] b, float[?] c)
  <int64[2] pads = {1, 1}> {
  a = Pad (x, pads, , axes)
  b = Pad <mode = "edge"> (x, pads)
  c = Pad <mode = "edge"> (v, pads) }"""
SQUEEZE = "g (float[1,n] x) => (float[n] y) <int64[1] axes = {0}> { y = Squeeze (x, axes) }"
SOFTMAX = "g (float[2] x) => (float[2] y) { y = Softmax <axis = -1> (x) }"
RANKLESS = """g (float[4] x, int64[n] shape) => (int64 y) {
  t = Reshape (x, shape) u = Softmax <axis = -1> (t) y = Size (u) }"""


def reason(rule, graph, ops=None, opset=19):
    with pytest.raises(NotApplicable) as refusal:
        program(graph, opset=opset).rewritten(rule, ops)
    return str(refusal.value)


@pytest.mark.parametrize(
    ("rule", "graph", "opset", "expected"),
    [
        ("inline-functions", SOFTMAX, 19, "there are no functions to inline"),
        ("pad-as-concat", SOFTMAX, 19, "it is for other kinds of op"),
        ("positive-axes", SOFTMAX, 11, "it needs opset 13, and the model has 11"),
        ("positive-axes", RANKLESS, 19, "the rank of an operand is not known"),
        ("squeeze-as-reshape", SQUEEZE, 13, "it needs opset 14, and the model has 13"),
    ],
)
def test_a_refusal_has_a_reason(rule, graph, opset, expected):
    assert reason(rule, graph, opset=opset) == expected


def test_each_reason_is_given_once_and_the_commonest_first():
    assert (
        reason("pad-as-concat", PADS)
        == "it does not pad with a constant; its operand 'axes' is not a constant"
    )


def test_only_the_selected_ops_give_reasons():
    assert reason("pad-as-concat", PADS, {"a"}) == "its operand 'axes' is not a constant"
