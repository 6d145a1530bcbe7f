"""What a reference's own behaviour excuses, and what it rules out."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import program

from reducer.core import Case, edits
from reducer.formats.onnx.reference import PlainRuntime
from reducer.formats.onnx.unsigned import with_unsigned_weights
from reducer.inputs.provider import InputProvider
from reducer.numerics.judge import Judge
from reducer.oracle.oracle import Oracle
from reducer.system.process import Cancel, Limits

WEIGHTS = ", ".join(map(str, np.random.default_rng(0).normal(size=64).round(3)))
PRODUCT = f"g (float[4,8] x) => (float[4,8] y) <float[8,8] w = {{{WEIGHTS}}}> {{ y = MatMul (x, w) }}"


def product():
    data = np.random.default_rng(1).standard_normal((4, 8), np.float32)
    return Case(program(PRODUCT), inputs={"x": data}, needs_execution=True)


@pytest.mark.parametrize("moves", [False, True])
def test_a_weight_may_become_an_input_only_if_the_reference_keeps_its_answer(moves):
    class Moody(PlainRuntime):
        def outputs(self, case, cancel):
            return [array + (moves and "w" in case.inputs) for array in super().outputs(case, cancel)]

    parent, reference = product(), Moody(Limits())
    runner = SimpleNamespace(reference=reference, judge=Judge())
    failure = SimpleNamespace(depends_on_reference=True, is_measured=False)
    oracle = Oracle(
        SimpleNamespace(runner=runner, failure=failure), InputProvider([reference], parent, 0, {})
    )
    lifted = parent.apply([edits.Lift("w")])
    assert (oracle.legal(lifted, parent, Cancel()) is None) == moves


def test_a_convolution_whose_weights_do_not_fit_is_flawed():
    graph = "g (float[1,C,5] x, float[2,3,2] w) => (float[?,?,?] y) { y = Conv (x, w) }"
    assert not program(graph.replace("C,", "3,")).flaws
    assert program(graph.replace("C,", "1,")).flaws


@pytest.mark.parametrize(
    ("edit", "is_legal"),
    [
        (edits.Delete("t"), True),
        (edits.DropAttribute("y", "num_heads"), False),
        (edits.Resize(((37, 1),)), False),
    ],
)
def test_a_candidate_is_not_legal_just_because_its_parent_cannot_be_run(edit, is_legal):
    graph = """g (float[1,2,37] x) => (float[1,2,37] y) <float[1,2,37] t> {
        t = Neg (x) y = com.microsoft.MultiHeadAttention <num_heads = 5> (t, x, x) }"""
    parent = Case(program(graph, domains=', "com.microsoft" : 1'))
    provider = InputProvider([PlainRuntime(Limits())], parent, 0, {})
    assert (provider.validate(parent.apply([edit]), parent, Cancel()) is not None) == is_legal


def test_a_candidate_that_cannot_be_fed_still_has_to_load():
    graph = """g (float[1,2,4] x, string[1] s) => (float[1,2,4] y, string[1] t) {
        t = Identity (s) y = com.microsoft.MultiHeadAttention <num_heads = 2> (x, x, x) }"""
    parent = Case(program(graph, domains=', "com.microsoft" : 1'))
    provider = InputProvider([PlainRuntime(Limits())], parent, 0, {})
    assert provider.validate(parent, parent, Cancel())
    assert not provider.validate(parent.apply([edits.DropAttribute("y", "num_heads")]), parent, Cancel())


LARGE = ", ".join(["127"] * 64)
SCALES = "float one = {1}, uint8 zero = {0}, int8 none = {0}, float step = {16129}"
SUM = 64 * 255 * 127


@pytest.mark.parametrize(
    ("result", "shape", "nodes", "expected"),
    [
        ("int32", "1,64", "y = MatMulInteger (x, w)", SUM),
        (
            "int32",
            "1,64",
            "z = Constant <value = int8 {-1}> () y = MatMulInteger (x, w, zero, z)",
            64 * 255 * 128,
        ),
        ("int32", "1,64", "y = local.Dense (x, w)", SUM),
        ("int32", "1,64,1,1", "y = ConvInteger (x, k)", SUM),
        ("uint8", "1,64", "y = QLinearMatMul (x, one, zero, w, one, none, step, zero)", 129),
        ("uint8", "1,64,1,1", "y = QLinearConv (x, one, zero, k, one, none, step, zero)", 129),
        ("float", "1,64", "y = com.microsoft.MatMulIntegerToFloat (x, w, one, one)", SUM),
        ("float", "1,64", "y = com.microsoft.QGemm (x, one, zero, w, one, none)", SUM),
        ("float", "1,64", "f = Cast <to = 1> (x) y = com.microsoft.DynamicQuantizeMatMul (f, w, one)", SUM),
    ],
)
def test_large_products_of_uint8_and_int8_are_exact_on_any_cpu(result, shape, nodes, expected):
    """ONNX Runtime's own kernels for these saturate on an x86 CPU without VNNI."""
    loaded = program(
        f"""g (uint8[{shape}] x) => ({result}[{shape.replace("64", "1")}] y)
        <int8[64,1] w = {{{LARGE}}}, int8[1,64,1,1] k = {{{LARGE}}}, {SCALES}> {{ {nodes} }}
        <domain: "local", opset_import: ["" : 19]> Dense (a, b) => (c) {{ c = MatMulInteger (a, b) }}""",
        domains=', "com.microsoft" : 1, "local" : 1',
    )
    case = Case(loaded, inputs={"x": np.full(tuple(map(int, shape.split(","))), 255, np.uint8)})
    for reference in (PlainRuntime(Limits()), PlainRuntime(Limits()).optimised()):
        assert reference.outputs(case, Cancel())[0].item() == expected
    exact = with_unsigned_weights(loaded.model)
    assert not {"w", "k"} & set(exact.graph.node[-1].input)
