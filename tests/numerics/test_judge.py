"""The judge, with outputs that are written down or planted in the place of a compiler's."""

import numpy as np
import pytest
from helpers import CASES, program
from hypothesis import given
from hypothesis import strategies as st

from reducer.core import Case
from reducer.core.reference import ExpectedOutputs
from reducer.formats.onnx.load import load_onnx
from reducer.formats.onnx.reference import Evaluator, PlainRuntime
from reducer.inputs.guessing import with_generated
from reducer.numerics.honest_runs import Evidence, Pair
from reducer.numerics.judge import Judge
from reducer.numerics.noise import Noise
from reducer.numerics.spoiling import Agreement, blind_outputs
from reducer.numerics.tolerance import Tolerance
from reducer.numerics.weighing import Weighing
from reducer.system.process import Cancel, Limits

GUARDED = """g (float[4] x) => (float[4] y) <float zero = {0}> {
  c = Greater (x, zero) r = Sqrt (x) y = Where (c, r, zero) }"""
SWALLOWED = """g (float[2] x) => (float[2] y) <float one = {1}> {
  r = Sqrt (x) c = Greater (r, one) y = Where (c, r, one) }"""
SCATTERED = """g (float[2] x) => (float[2] y) <float[2] data = {0, 0}, int64[2] i = {0, 0}> {
  y = ScatterElements (data, i, x) }"""
STEPS = "g (float[n] x) => (float[n] y) { t = Exp (x) u = Log (t) y = Floor (u) }"
MASKED = """g (float[2] x, float[2] mask) => (float[2] y) <float one = {1}, float low = {-3.4e38}> {
  hidden = Sub (one, mask) bias = Mul (hidden, low) s = Add (x, bias) y = Softmax (s) }"""
HALF = "g (float16[n] x) => (float16[n] y) { square = Mul (x, x) y = Sqrt (square) }"
THIRDS = """g (float[n] x) => (float[?] y) <float three = {3}, int64[1] zero = {0}> {
  s = Shape (x) f = Cast <to = 1> (s) t = Div (f, three) u = Mul (t, three) end = Cast <to = 7> (u)
  y = Slice (x, zero, end) }"""
IN_A_BRANCH = """g (float[2] x) => (float[2] y) <bool c = {1}> { y = If (c) <
  then_branch = a () => (float[2] p) { t = Exp (x) u = Log (t) p = Floor (u) },
  else_branch = b () => (float[2] q) { q = Neg (x) }> }"""


def fed(graph, *inputs, **more):
    found = program(graph, **more)
    pairs = zip(found.graph.inputs, inputs, strict=True)
    return Case(found, (), {value.name: np.array(one, value.type.dtype) for value, one in pairs}, True)


def judge(**more):
    return Judge(interpreters=[PlainRuntime(Limits()), Evaluator(Limits())], **more)


def judged(case, *actual, **more):
    """Each of `actual` is an array, or a function of the right one."""
    own = judge(**more)
    expected = own.interpreters[0].outputs(case, Cancel())
    pairs = zip(actual, expected, strict=True)
    return own.compare(case, expected, [got(want) if callable(got) else got for got, want in pairs], Cancel())


def changed(index, amount):
    def change(want):
        got = want.copy()
        got.flat[index] += amount
        return got

    return change


@pytest.mark.parametrize(
    ("graph", "given", "actual", "kind"),
    [
        ("g (float[3] x) => (int64[1] y) { y = ArgMax (x) }", [2.5, 2.5, 1], np.array([1]), "values"),
        ("g (float[3] x) => (int64[1] y) { t = Exp (x) y = ArgMax (t) }", [2, 2, 1], np.array([1]), None),
        (GUARDED, [-1, 4, 9, 16], np.float32([777, 2, 3, 4]), "values"),
        (SWALLOWED, [-1, 4], np.float32([7, 2]), None),
        (SWALLOWED, [-1, 4], np.float32([7, 7]), "values"),
        ("g (float[2] x) => (float[2] y) { y = Log (x) }", [0, 1], np.float32([0, 0]), "values"),
        ("g (float[2] x) => (int32[2] y) { y = Cast <to = 6> (x) }", [1e20, 3], np.int32([7, 7]), "values"),
        (SCATTERED, [1, 2], np.float32([1, 0]), None),
        (SCATTERED, [1, 2], np.float32([1, 5]), "values"),
        ("g (float[2] x) => (float[2] y) { y = Add (x, x) }", [np.nan, 1], np.float32([7, 2]), "values"),
        ("g (float[2] x) => (float[2] y) { y = Log (x) }", [-1, 1], np.float32([5, 0]), None),
        ("g (float[2] x) => (float[2] y) { y = Log (x) }", [-1, 1], np.float32([5, np.nan]), "nan"),
        ("g (float[1] x) => (bool[1] y) { t = Sqrt (x) y = Less (x, t) }", [-1], np.array([True]), None),
        ("g (float[1] x) => (int32[1] y) { y = Cast <to = 6> (x) }", [1e20], np.int32([7]), None),
        ("g (float[2] x) => (float[2] y) { y = Neg (x) }", [1, 1], np.float32([[-1, -1]]), "shape"),
        ("g (float[2] x) => (float[2] y) { y = Neg (x) }", [1, 1], np.float16([-1, -1]), "dtype"),
        ("g (int64[1] x) => (int64[1] y) { y = Neg (x) }", [2**60 + 1], np.int64([-(2**60)]), "values"),
        # The reference overflows, and a wider run does not.
        (HALF.replace("16", ""), [1e30, 3], np.float32([1e30, 3]), None),
        (HALF.replace("16", ""), [1e30, 3], np.float32([5, 3]), "values"),
        (THIRDS, [1, 2, 3, 4], np.float32([1, 2, 3]), "shape"),
        # A tie excuses its own step, in its own element.
        (STEPS, [2, 2.5, 7.5], np.float32([1, 2, 7]), None),
        (STEPS, [2, 2.5, 7.5], np.float32([-8, 2, 7]), "values"),
        (STEPS, [2, 2.5, 7.5], np.float32([2, 1, 7]), "values"),
        (IN_A_BRANCH, [2, 2.5], np.float32([1, 2]), None),
        # An approximation is precise beside 1, and a product beside itself.
        ("g (float[2] x) => (float[2] y) { y = Softplus (x) }", [-20, -21], np.float32([0, 0]), None),
        ("g (float[2] x) => (float[2] y) { y = Mul (x, x) }", [1e-5, 2e-5], np.float32([0, 0]), "values"),
        ("g (float[2] x) => (float[2] y) { y = Mul (x, x) }", [1e-20, 2e-20], np.float32([0, 0]), None),
    ],
)
def test_what_is_excused_and_what_is_not(graph, given, actual, kind):
    difference = judged(fed(graph, given), actual).difference
    assert (difference and difference.kind) == kind


def test_an_interpreter_that_misses_the_expected_value_excuses_no_tie():
    found = judge().compare(fed(STEPS, [2] * 3), [np.float32([50] * 3)], [np.float32([2] * 3)], Cancel())
    assert found.difference.differing == 3


def test_neither_a_huge_element_nor_an_unrelated_narrow_value_excuses_an_error():
    huge = "g (float[3] x) => (float[3] y) <float[3] m = {0, -1e9, -1e9}> { y = Add (x, m) }"
    assert judged(fed(huge, [30, 1, 1]), np.float32([-30, -1e9, -1e9])).is_wrong
    narrow = """g (float[1] x) => (float[1] y, float[1] w) {
        y = Neg (x) t = Cast <to = 10> (x) w = Cast <to = 1> (t) }"""
    assert judged(fed(narrow, [1]), np.float32([-1.005]), np.float32([1])).is_wrong


def test_the_arithmetic_of_a_mask_is_exact_and_makes_no_noise():
    assert judged(fed(MASKED, [0.3, 0.4], [1, 1]), changed(0, 0.1)).is_wrong


def test_the_default_tolerance_fits_small_numbers_and_the_users_is_taken_as_given():
    case = fed("g (float[4096] x) => (float[4096] y) { y = Softmax (x) }", np.linspace(-1, 1, 4096))
    assert judged(case, np.flip).is_wrong
    assert judged(case, np.flip, tolerance=Tolerance(1e-3, 1e-3)).difference is None


def test_noise_passes_with_its_figures_unless_a_tolerance_was_given():
    case = fed(STEPS, [2, 2.5, 7.5])
    found = judged(case, np.float32([1, 2, 7]))
    [figures] = found.figures
    assert (found.difference, figures.compared, figures.beyond, figures.largest_error) == (None, 3, 1, 1)
    assert 0.2 < figures.noise < 0.6 and figures.cosine == pytest.approx(55 / np.sqrt(57 * 54))
    for strict in ({"tolerance": Tolerance(atol=0.1)}, {"reports_noise": True}):
        found = judged(case, np.float32([1, 2, 7]), **strict)
        assert not found.is_wrong and "within the noise" in found.difference.rounding


def test_a_close_result_costs_no_run():
    class Unused(PlainRuntime):
        def _ask(self, *_):
            raise AssertionError

    case, right = fed(STEPS, [2.5]), [np.float32([2])]
    assert Judge(interpreters=[Unused(Limits())]).compare(case, right, right, Cancel()).difference is None


def test_a_quantised_model_of_token_ids_may_be_a_step_off_but_not_ten():
    case = Case(load_onnx(CASES / "dynq_ids.onnx"), (), dict(np.load(CASES / "dynq_ids.npz")), True)
    optimised = PlainRuntime(Limits()).optimised().outputs(case, Cancel())[0]
    assert not judged(case, optimised).is_wrong
    assert not judged(case, lambda want: want + 0.02 * (np.arange(512) == 7)[:, None].astype("f")).is_wrong
    assert judged(case, changed(5, 0.6)).is_wrong


def test_ties_everywhere_do_not_excuse_everything():
    case = with_generated(Case(load_onnx(CASES / "hidden_by_ties.onnx"), needs_execution=True), 0)
    assert not judged(case, lambda want: want + np.float32(0.02)).is_wrong
    assert judged(case, lambda want: want + np.float32(0.5)).is_wrong


def test_an_overflow_of_the_models_own_dtype_reaches_only_its_own_elements():
    found = Judge(interpreters=[PlainRuntime(Limits())]).overflows(fed(HALF, [300, 3]), Cancel())
    assert found.reached(found.regions, Cancel())[0].tolist() == [True, False]
    assert judged(fed(HALF, [300, 3]), np.float16([300, np.inf])).is_wrong


@pytest.mark.parametrize(("code", "overflows"), [(1, False), (10, True)])
def test_only_a_function_with_float16_is_run_to_look_for_overflows(code, overflows):
    graph = f"""g (float[2] x) => (float[2] y) {{ y = my.F (x) }}
        <domain: "my", opset_import: ["" : 19]>
        F (v) => (b) {{ h = Cast <to = {code}> (v) a = Mul (h, h) b = Cast <to = 1> (a) }}"""
    interpreter = PlainRuntime(Limits())
    found = Judge(interpreters=[interpreter]).overflows(fed(graph, [300, 3], domains=', "my" : 1'), Cancel())
    assert (found is not None, bool(interpreter.first_seconds)) == (overflows, overflows)


def test_a_hidden_overflow_does_not_spoil_the_honest_runs():
    graph = """g (float16[2] x) => (float16[2] y) {
        a = Mul (x, x) t = Transpose (a) u = Neg (t) v = Transpose (u) w = Div (v, x) y = Sin (w) }"""
    assert not judged(fed(graph, [300.25, 3]), lambda want: want + np.float16([0.05, 0])).is_wrong


def test_sums_in_float16_are_noise_only_for_a_tool_that_makes_them():
    a, b = (np.random.default_rng(seed).standard_normal((16, 2048)).astype(np.float16) for seed in (1, 2))
    product = program(
        "g (float16[16,2048] a, float16[2048,16] b) => (float16[16,16] y) { y = MatMul (a, b) }"
    )
    case, reference = Case(product, (), {"a": a, "b": b.T.copy()}, True), PlainRuntime(Limits())
    summed = np.cumsum(a[:, None] * b, axis=-1, dtype=np.float16)[..., -1]

    def is_wrong(actual, sums_in_float16):
        judge = Judge(interpreters=[reference], sums_in_float16=sums_in_float16)
        return judge.compare(case, reference.outputs(case, Cancel()), [actual], Cancel()).is_wrong

    assert (is_wrong(summed, False), is_wrong(summed, True), is_wrong(summed + 5, True)) == (
        True,
        False,
        True,
    )


def test_a_bug_of_the_optimised_reference_is_not_noise():
    class Wrong(PlainRuntime):
        def outputs(self, case, cancel):
            return [array + 1 for array in super().outputs(case, cancel)]

    case = fed("g (float[2] x) => (float[2] y) { y = Exp (x) }", [1, 2])
    assert judged(case, lambda want: want + 1, optimised=Wrong(Limits())).is_wrong


def test_an_ops_leave_to_use_fewer_bits_is_noise():
    random = np.random.default_rng(0)
    numbers, weights = random.normal(size=(4, 32)), ", ".join(map(str, random.integers(256, size=32)))

    def at_level(level):
        graph = f"""g (float[4,32] x) => (float[4,2] y)
            <uint8[2,1,16] w = {{{weights}}}, float[2] s = {{1, 1}}>
            {{ y = com.microsoft.MatMulNBits <K = 32, N = 2, block_size = 32, accuracy_level = {level}>
                (x, w, s) }}"""
        return fed(graph, numbers, name=f"{level}.onnx", domains=', "com.microsoft" : 1')

    rough, exact = at_level(4), at_level(0)
    found = judged(rough, PlainRuntime(Limits()).outputs(exact, Cancel())[0])
    if not found.figures[0].beyond:
        pytest.skip("on this processor ONNX Runtime ignores accuracy_level")
    assert not found.is_wrong


def test_a_shape_that_rests_on_a_tie_is_not_compared():
    graph = "g (float[2] x) => (int64[1,?] y) { t = Exp (x) u = Log (t) f = Floor (u) y = NonZero (f) }"
    found = judged(fed(graph, [1, 5.5]), lambda want: np.int64([[0, 1][want.size - 1 :]]))
    assert (found.difference, found.figures[0].compared) == (None, 0)
    assert judged(fed(graph, [1.5, 5.5]), np.int64([[1]])).difference.kind == "shape"


def test_a_repair_is_not_excused_by_its_own_noise():
    original = fed("g (float[2] x) => (float[2] y) { y = Identity (x) }", [0.3, 0.7], name="first.onnx")
    graph = "g (float[2] x) => (float[2] y) <float big = {1e7}> { t = Add (x, big) y = Sub (t, big) }"
    repaired, sides = fed(graph, [0.3, 0.7]), ([np.float32([0.3, 0.7])], [np.float32([0, 1])])
    assert not judge().compare(repaired, *sides, Cancel()).is_wrong
    assert (
        judge()
        .compare(ExpectedOutputs(source=original.program).source_of(repaired), *sides, Cancel())
        .is_wrong
    )


@given(st.integers(0, 10_000), st.sampled_from([2, 30, 1500, 20_000]))
def test_an_honest_run_is_noise_and_ten_times_as_much_or_a_bad_border_is_not(seed, size):
    random = np.random.default_rng(seed)
    spread = np.exp(random.normal(size=size) / 2) * (np.arange(size) > 0)  # the first element has no noise
    honest, *runs = np.abs(random.normal(size=(65, size))) * spread
    noise = Noise(np.array(runs), np.full(size, 1e-3), np.full(size, 100.0))
    assert not noise.unexplained(1.5 * honest).any()
    assert noise.unexplained(12 * spread).any()
    assert noise.unexplained(honest + (np.arange(size) == 0))[0]


@pytest.mark.parametrize(("size", "is_wrong"), [(10, True), (1000, False)])
def test_loud_noise_excuses_only_twice_as_much_over_the_whole_output(size, is_wrong):
    runs = np.random.default_rng(0).normal(size=(65, 2000))
    want, got = np.full(2000, float(size)), size + 2.4 * np.sign(runs[0])
    evidence = Evidence([Pair({"y": want}, {"y": want + run}) for run in runs[1:]])
    assert not Weighing("y", want, want + 1.8 * runs[0], Tolerance(), evidence).wrong.any()
    weighing = Weighing("y", want, got, Tolerance(), evidence)
    assert weighing.wrong.any() == is_wrong
    if is_wrong:  # a stock tool has to see it too
        difference = weighing.difference(weighing.wrong, True, [weighing])
        assert max(difference.threshold, difference.atol) < 2.4


def test_rare_ties_excuse_a_few_strays_and_not_many():
    noise = Noise(np.eye(20, 200), np.full(200, 1e-3), np.ones(200))
    assert not noise.unexplained(1.0 * (np.arange(200) >= 198)).any()
    assert noise.unexplained(1.0 * (np.arange(200) >= 100)).any()


@pytest.mark.parametrize(("output", "blind"), [([1, 2], []), ([0, 0], ["y"]), ([np.nan, np.nan], ["y"])])
def test_with_no_interpreter_an_output_has_to_show_some_variety(output, blind):
    assert blind_outputs([Agreement(Judge(), fed(STEPS, [1, 2]), [np.float32(output)])], Cancel()) == [blind]


@pytest.mark.parametrize(
    ("body", "given", "blind"),
    [
        ("t = Neg (x) y = Exp (t)", [1, 2], []),
        ("t = Neg (x) y = Log (t)", [1, 2], ["y"]),
        ("t = Neg (x) y = Tanh (t)", [-100, -200], ["y"]),
        ("t = Neg (x) y = Tanh (t)", [-3.5, -3.6], ["y"]),
        ("t = Neg (x) u = Relu (t) y = Add (u, bias)", [1, 2], ["y"]),
        ("t = IsNaN (x) y = Cast <to = 1> (t)", [1, 2], []),
        ("s = Shape (x) t = Cast <to = 1> (s) y = Add (t, bias)", [1, 2], []),
    ],
)
def test_a_sample_counts_only_if_it_could_have_failed(body, given, blind):
    case, own = fed(f"g (float[2] x) => (float[2] y) <float[2] bias = {{3, 5}}> {{ {body} }}", given), judge()
    assert blind_outputs([Agreement(own, case, own.interpreters[0].outputs(case, Cancel()))], Cancel()) == [
        blind
    ]


def test_an_output_that_is_lost_in_its_noise_could_not_have_failed():
    graph = """g (float[2] x) => (float[2] y) <float big = {1e7}> {
        early = Abs (x) t = Add (early, big) y = Sub (t, big) }"""
    case, own = fed(graph, [0.3, 2.7]), judge()
    expected = own.interpreters[0].outputs(case, Cancel())
    figures = own.compare(case, expected, [case.inputs["x"]], Cancel()).figures
    assert blind_outputs([Agreement(own, case, expected, figures)], Cancel()) == [["y"]]


@pytest.mark.parametrize("opset", [19, 22])
def test_a_tie_is_noise_also_at_an_opset_whose_random_ops_the_reference_lacks(opset):
    case = fed(STEPS, [300.5 / 64] * 5 + [2], opset=opset)
    own = Judge(interpreters=[PlainRuntime(Limits())])
    [want] = own.interpreters[0].outputs(case, Cancel())
    tie, plain = (want - np.eye(6, dtype=np.float32)[at] for at in (5, 0))
    assert not own.compare(case, [want], [tie], Cancel()).is_wrong
    assert own.compare(case, [want], [plain], Cancel()).is_wrong


def test_the_sign_of_a_part_of_a_spectrum_that_cancels_is_noise():
    graph = """g (float[1,6,1] x) => (float[1,6] y) <int64 one = {1}> {
        s = DFT (x)  imaginary = Gather <axis = 2> (s, one)  y = Sign (imaginary) }"""
    case = fed(graph, np.arange(6).reshape(1, 6, 1))
    assert not judged(case, changed_first(lambda sign: -sign or 1)).is_wrong


def changed_first(change):
    return lambda want: np.array([[change(want.flat[0]), *want.flat[1:]]], want.dtype)


def test_another_length_does_not_show_that_an_output_stands_out_from_its_noise():
    graph = """g (float[n] x) => (float[n] y) <float gain = {1e7}> { t = Mul (x, gain)  y = Sin (t) }"""
    case, own = fed(graph, np.linspace(1.1, 2.1, 64)), judge()
    expected = own.interpreters[0].named_outputs(case, Cancel())
    assert own.notices(case, expected, {"y": expected["y"][1:]}) == {"y"}
    assert not own.compare(
        case, [expected["y"]], [-expected["y"]], Cancel()
    ).is_wrong  # which measures the noise
    assert own.notices(case, expected, {"y": expected["y"][1:]}) == set()
