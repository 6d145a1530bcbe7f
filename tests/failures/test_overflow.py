"""Numbers that are too large for float16, on onnx's evaluator, which keeps to that dtype as a GPU does."""

from pathlib import Path

import onnx
import pytest
from helpers import kinds, model, replay, reproducer
from toy import plant_fixture, refusing  # noqa: F401

import reducer

STRICT = """from onnx.reference import ReferenceEvaluator
    outputs = ReferenceEvaluator(content).run(None, inputs)"""
LARGE = {"tool": "toy", "inputs": {"x": [300, 1, 2, 3]}}
GRAPHS = {
    "an infinity": ("a = Mul (n, n) b = Sqrt (a) y = Abs (b)", [["a", "b"]]),
    "a finite number": ("a = Mul (n, n) b = Div (n, a) y = Abs (b)", [["a", "b"]]),
    "two places": (
        "a = Mul (n, n) b = Sqrt (a) c = Neg (b) d = Mul (c, c) e = Div (d, c) y = Abs (e)",
        [["a", "b"], ["d", "e"]],
    ),
    "the reference too": (
        "a = Mul (n, n) t = Transpose (a) u = Tile (t, once) b = Sqrt (u) y = Abs (b)",
        [["a", "t", "u", "b"]],
    ),
    "a cast": (
        "w = Cast <to = 1> (n) s = Mul (w, w) a = Cast <to = 10> (s) b = Sqrt (a) y = Abs (b)",
        [["a", "b"]],
    ),
    "a harmless mask": (
        """low = Cast <to = 10> (m) masked = Add (n, low) p = Exp (masked) q = Add (p, n)
        a = Mul (q, q) y = Sqrt (a)""",
        [["a", "y"]],
    ),
    "a branch": (
        """y = If (yes) <then_branch = t () => (float16[4] b) { a = Mul (n, n) b = Sqrt (a) },
            else_branch = e () => (float16[4] c) { c = Abs (n) }>""",
        [["a", "b"]],
    ),
}


def half(nodes, opset=19):
    constants = "<float m = {-65504}, float power = {2}, bool yes = {1}, int64[1] once = {1}>"
    return model(f"g (float16[4] x) => (float16[4] y) {constants} {{ n = Neg (x) {nodes} }}", opset=opset)


@pytest.mark.parametrize("name", GRAPHS)
def test_the_first_node_is_named_and_just_the_regions_are_widened(plant, name):
    plant(on_run=STRICT)
    nodes, regions = GRAPHS[name]
    result = reducer.check(half(nodes), **LARGE)
    assert (result.status, result.cause, "'a' overflows float16" in result.error) == ("fails", "model", True)
    fix = reducer.fix("model.onnx", **LARGE)
    assert (fix.status, [step["places"] for step in fix.steps]) == ("fixed", regions)


@pytest.mark.parametrize("anonymous", [False, True])
def test_the_issue_names_the_first_node_when_the_reproducer_shows_another(plant, anonymous):
    is_whole = 'all(kind in content for kind in (b"Neg", b"Cast", b"Pow", b"Log", b"Max"))'
    plant(on_load=refusing("Mul", unless=is_whole), on_run=STRICT)
    path = half("""first = Mul (n, n) b = Sqrt (first) two = Cast <to = 10> (power)
        c = Pow (n, two) d = Log (c) y = Max (b, d)""")
    result = reducer.reduce(path, anonymous=anonymous, **LARGE)
    assert "Mul" not in kinds(reproducer(result))
    assert ("overflows is `first`" in Path(result.bundle, "issue.md").read_text()) != anonymous


def test_the_issue_knows_the_first_node_by_the_users_line_too(plant):
    plant(on_run=STRICT)
    path = half(GRAPHS["an infinity"][0])
    exported = onnx.load(path)
    notes = {"pkg.torch.onnx.stack_trace": 'File "/src/net.py", line 7'}
    onnx.helper.set_metadata_props(exported.graph.node[1], notes)
    onnx.save(exported, path)
    result = reducer.reduce(path, passes=["keep-suspects"], **LARGE)
    issue = Path(result.bundle, "issue.md").read_text()
    assert ("`net.py:7`" in issue, "This program shows another" in issue) == (True, False)
    assert "| Index | In float32 | Actual |\n| --- | --- | --- |\n| [0] | 300.0 | inf |\n\nA runtime" in issue


def test_a_region_that_the_tool_computes_in_float32_is_not_named(plant):
    """The tool takes the square root of a square for the number itself, which is positive."""
    plant(on_load='content = content.replace(b"Mul", b"Max").replace(b"Sqrt", b"Relu")', on_run=STRICT)
    path = half("""s = Abs (n) f = Mul (s, s) g = Sqrt (f) one = Div (s, s) two = Add (one, one)
        a = Pow (s, two) r = Div (s, a) p = Div (two, g) y = Add (p, r)""")
    assert "'a' overflows" in reducer.check(path, **LARGE).error


def test_a_miscompile_beside_an_overflow_is_still_a_bug(plant):
    plant(on_run=f'{STRICT}; outputs[0][2] += b"Mul" in content')
    result = reducer.check(half(GRAPHS["an infinity"][0]), **LARGE)
    assert (result.status, result.cause) == ("fails", "bug")


def test_an_overflow_that_the_tool_does_not_have_hides_no_miscompile(plant):
    plant(on_run='outputs[0][0] += 0.003 * (b"Mul" in content)')
    assert reducer.check(half(GRAPHS["a finite number"][0]), **LARGE).cause == "bug"


def test_a_device_may_saturate_in_the_place_of_an_infinity(plant):
    plant(on_run='outputs[0] = outputs[0].clip(0, 65504 if b"Mul" in content else None)')
    path = model("g (float16[4] x) => (int32[4] y) { a = Mul (x, x) y = Cast <to = 6> (a) }")
    assert reducer.check(path, **LARGE).cause == "model"


def test_an_overflow_in_a_function_is_the_models_and_its_repair_stays_in_a_recipe(plant):
    plant(on_run=STRICT)
    graph = """g (float16[4] x) => (float16[4] y) { y = my.F (x) }
        <domain: "my", opset_import: ["" : 19]> F (v) => (b) { a = Mul (v, v) b = Sqrt (a) }"""
    assert reducer.check(model(graph, domains=', "my" : 1'), **LARGE).cause == "model"
    fix = reducer.fix("model.onnx", **LARGE)
    again = reducer.fix("model.onnx", recipe=fix.folder, output="again")
    assert [step["rule"] for step in again.steps] == ["inline-functions", "float32-region"]


def test_an_overflow_that_the_reference_shares_and_no_rule_ends_is_not_fixed(plant):
    plant(on_run=STRICT)
    graph = """g (float16[4] x, bool k) => (float16[4] y) {
        z = If (k) <then_branch = t () => (float16[4] p) { p = Mul (x, x) },
            else_branch = e () => (float16[4] q) { q = Abs (x) }> y = Sqrt (z) }"""
    fix = reducer.fix(model(graph), tool="toy", inputs=LARGE["inputs"] | {"k": True})
    assert (fix.status in ("unfixed", "partial"), "overflows" in fix.blockers[0]["title"]) == (True, True)


def test_an_underflow_is_no_bug_either(plant):
    plant(on_run=STRICT)
    result = reducer.check(half(GRAPHS["a finite number"][0]), tool="toy", inputs={"x": [1e-4, 1, 2, 3]})
    assert result.status == "rounding"


def test_an_infinity_that_the_user_expects_is_right(plant):
    plant(on_run=STRICT)
    expected = {"y": [float("inf"), 1, 2, 3]}
    assert reducer.check(half(GRAPHS["an infinity"][0]), expected=expected, **LARGE).status == "passes"


def test_on_iree_an_overflow_is_reduced_and_fixed_at_an_old_opset():
    options = {"inputs": LARGE["inputs"]}
    path = half(GRAPHS["an infinity"][0], opset=11)
    result = reducer.reduce(path, passes=["keep-suspects"], **options)
    assert (result.verified, result.repository, kinds(reproducer(result))) == (True, None, ["Mul", "Sqrt"])
    assert replay(result.bundle).returncode == 1
    assert [step["places"] for step in reducer.fix(path, **options).steps] == [["a", "b"]]
