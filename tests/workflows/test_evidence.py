"""What `check`, the search and triage call a pass, on a tool with planted faults."""

import json
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner
from helpers import CASES, kinds, model, replay, reproducer
from toy import plant_fixture, refusing, swapping  # noqa: F401

import reducer
from reducer.cli.commands import cli as commands
from reducer.core import Case
from reducer.failures.kinds import judge_for
from reducer.formats.onnx import rewriting
from reducer.formats.onnx.load import load_onnx
from reducer.formats.onnx.unsigned import with_unsigned_weights
from reducer.inputs import varying
from reducer.job import prepare
from reducer.options import Options
from reducer.progress import ignore
from reducer.system.process import Cancel
from reducer.workflows.fix.record import RECORD, Fix
from reducer.workflows.triage import fixing, run
from reducer.workflows.triage.pools import InlinePool

WRONG_SINE = swapping("Sin", "Cos")
RESIZE = """g (float[1,1,3,7] x) => (float[1,1,1,4] y) <float[4] s = {1, 1, 0.6, 0.6}> {
    y = Resize <mode = "nearest"> (x, s) }"""
TIES = "g (float[8] x) => (float[8] y) { t = Exp (x) u = Log (t) y = Floor (u) }"
A_STEP_OFF = "outputs[0][0] -= 'x' in inputs"
AT_A_TIE = {"x": [2, 2.5, 7.5, 1.5, 11.5, 3.5, 20.5, 4.5]}


def command(*words):
    done = CliRunner().invoke(commands, words, obj=(), standalone_mode=False, catch_exceptions=False)
    return done.return_value, done.stdout


def branching(inputs, condition):
    return f"""g (float[n,3] x{inputs}) => (float[n,3] y) <float far = {{100}}, int64 zero = {{0}}> {{
        {condition} y = If (c) <then_branch = a () => (float[n,3] p) {{ p = Neg (x) }},
                               else_branch = b () => (float[n,3] q) {{ q = Sin (x) }}> }}"""


@pytest.mark.parametrize("name", ["hidden_by_ties", "hidden_by_nan", "hidden_by_atol"])
def test_no_tail_hides_a_miscompile(plant, name):
    case = onnx.load(CASES / f"{name}.onnx")
    onnx.save(with_unsigned_weights(case) or case, "model.onnx")  # without VNNI, the tool gets int8 wrong
    assert reducer.check("model.onnx", tool="toy").status == "passes"
    plant(on_load=swapping("CRD", "DCR"))
    result = reducer.check("model.onnx", tool="toy")
    assert (result.status, result.stage, result.cause) == ("fails", "numerics", "bug")


@pytest.mark.parametrize(
    "graph",
    [
        branching(", bool c", ""),
        branching("", "m = ReduceMax <keepdims = 0> (x) c = Less (m, far)"),
        branching(", int64 k", "c = Greater (k, zero)"),
        # The tail is saturated unless the numbers are tiny.
        """g (float[64] x) => (float[64] y) <float gain = {1e5}> {
            s = Sin (x) t = Mul (s, gain) a = Abs (t) y = Tanh (a) }""",
    ],
)
def test_samples_reach_each_branch_and_leave_saturation(plant, graph):
    assert reducer.check(model(graph), tool="toy").status == "passes"
    plant(on_load=WRONG_SINE)
    assert reducer.check("model.onnx", tool="toy").status == "fails"


@pytest.mark.parametrize(
    ("inputs", "body", "is_hit"),
    [
        ("float[4] x", "y = Neg (x)", "np.abs(inputs['x']).max() > 1"),
        ("uint8[64] x", "y = Cast <to = 1> (x)", "inputs['x'].max() > 127"),
        ("float[4] x, bool b", "n = Neg (x) y = Where (b, x, n)", "not inputs['b']"),
        ("float[a,b,c] x", "y = ReduceSum <keepdims = 0> (x, axes)", "len({1, *inputs['x'].shape}) == 4"),
    ],
)
def test_samples_leave_the_usual_numbers_flags_and_sizes(plant, inputs, body, is_hit):
    plant(on_run=f"outputs[0] += 'x' in inputs and {is_hit}")
    path = model(f"g ({inputs}) => (float[?] y) <int64[2] axes = {{0, 1}}> {{ {body} }}")
    assert reducer.check(path, tool="toy").status == "fails"


def test_token_ids_are_varied_and_the_users_inputs_and_sizes_are_not(plant):
    graph = "g (int64[n] ids) => (float[n] y) <float[5] table = {1, 2, 3, 4, 5}> { y = Gather (table, ids) }"
    plant(on_run=f"print(inputs['ids'].tolist(), file=open({str(Path('seen').absolute())!r}, 'a'))")

    def seen(**options):
        Path("seen").write_text("")
        reducer.check(model(graph), tool="toy", **options)
        return [json.loads(line) for line in dict.fromkeys(Path("seen").read_text().splitlines())]

    assert list(map(len, seen(dims={"n": 9}))) == [9, 9]
    assert seen(inputs={"ids": [1, 2]}) == [[1, 2]]


@pytest.mark.parametrize(
    ("graph", "last"),
    [
        ("g (float[64] x) => (float[64] y) { t = Sin (x) y = Log (t) }", "positive numbers"),
        # The model says that its output has one element, so no other size is valid.
        ("g (float[n] x) => (float[1] y) { y = Neg (x) }", "n=1"),
    ],
)
def test_the_samples_fit_what_the_model_is_meant_for(plant, graph, last):
    assert reducer.check(model(graph), tool="toy").compared[-1]["sample"] == last


@pytest.mark.parametrize(("tool", "counts"), [("toy", True), ("onnxruntime", False)])
def test_the_accused_optimiser_is_no_honest_run(plant, tool, counts):
    job = prepare(model(TIES), Options(tool=tool), ignore)
    assert (judge_for(job, job.interpreters).optimised is not None) == counts


def test_a_pass_says_what_was_compared():
    path = model("g (float[n,4] x) => (float[n,4] y) { y = Sin (x) }")
    status, output = command("check", str(path), "--tool=onnxruntime")
    assert status == 0 and "wider numbers: 4 elements" in output and "the same compiler" in output
    result = reducer.check(path, tool="onnxruntime")
    assert [(one["sample"], one["figures"]["compared"]) for one in result.compared] == [
        ("generated inputs", 4),
        ("wider numbers", 4),
        ("n=2", 8),
        ("n=17", 68),
    ]


@pytest.mark.parametrize("words", [("check",), ("reduce",), ("fix",)])
def test_an_output_that_can_show_nothing_is_inconclusive(plant, words):
    graph = "g (float[4] x) => (float[4] y, float[4] z) { z = Neg (x) a = Abs (x) n = Neg (a) y = Relu (n) }"
    status, output = command(*words, str(model(graph)), "--tool=toy", "--json")
    result = json.loads(output)
    assert (status, result["status"]) == (3, "inconclusive")
    assert "output 'y'" in result["message"] and "--input" in result["message"]


def test_a_missing_device_is_normal_and_a_missing_reference_is_not(plant):
    path = model("g (float[2] x, string[1] s) => (float[2] y) { y = Neg (x) }")
    assert reducer.check(path, tool="toy").status == "inconclusive"
    Path("no-cpu").touch()
    assert reducer.check(path, tool="toy").status == "passes"


def test_noise_passes_unless_a_tolerance_is_given(plant):
    plant(on_run=A_STEP_OFF)
    result = reducer.reduce(model(TIES), tool="toy", inputs=AT_A_TIE)
    assert (result.status, result.compared[0]["figures"]["beyond"]) == ("passes", 1)
    assert reducer.check("model.onnx", tool="toy", inputs=AT_A_TIE, atol=1e-3).status == "rounding"


def test_an_overflow_on_a_sample_that_we_added_is_not_held_against_the_model(plant):
    graph = """g (float16[8] x) => (float16[8] y) <float wide = {100}> {
        gain = Cast <to = 10> (wide) t = Mul (x, gain) square = Mul (t, t) y = Sqrt (square) }"""
    plant(on_run="outputs[0][outputs[0] > 257] = np.inf")
    assert reducer.check(model(graph), tool="toy", seed=3).status == "passes"
    assert reducer.check("model.onnx", tool="toy", inputs={"x": [1, 2, 3, 4, 5, 6, 7, 8]}).cause == "model"


def test_one_exact_tie_of_a_real_optimiser_is_not_filed():
    result = reducer.reduce(CASES / "ort_qdq_tie.onnx", tool="onnxruntime")
    assert (result.status, result.bundle) == ("passes", None)


def test_an_opset_that_changes_the_model_is_no_pass(plant, monkeypatch):
    monkeypatch.delitem(rewriting.rewrites.plain.upgrading._MENDS, "Resize")  # onnx alone gets it wrong
    result = reducer.check(model(RESIZE, opset=10), tool="toy", opset=17)
    assert result.status == "inconclusive" and "--opset changes what the model computes" in result.message


def test_the_script_and_the_issue_agree_with_the_judge(plant):
    plant(on_load=swapping("CRD", "DCR"))
    result = reducer.reduce(CASES / "hidden_by_atol.onnx", tool="toy", passes="strip-names")
    assert result.verified and "cosine similarity" in Path(result.bundle, "issue.md").read_text()
    script = Path(result.bundle, "repro.py")
    script.write_text(script.read_text().replace("DCR", "CRD"))
    assert replay(result.bundle).returncode == 0


def test_the_script_lets_the_noise_of_a_right_result_pass(plant):
    plant(on_run=f"{A_STEP_OFF}; outputs[0][1] += 100 * ('x' in inputs)")
    result = reducer.reduce(model(TIES), tool="toy", inputs=AT_A_TIE, passes="strip-names")
    assert (result.verified, result.mismatch["differing"]) == (True, 1)
    script = Path(result.bundle, "repro.py")
    script.write_text(script.read_text().replace("+= 100", "+= 0"))
    assert replay(result.bundle).returncode == 0


def test_a_reproducer_whose_right_output_is_constant_can_still_pass(plant):
    plant(on_load=swapping("Neg", "Abs"))
    graph = "g (float[4] x) => (float[4] y) { a = Exp (x) n = Neg (a) y = Relu (n) }"
    bundle = reducer.reduce(model(graph), tool="toy", passes="strip-names").bundle
    plant()
    assert reducer.verify(bundle, trust=True).status == "passes"


@pytest.mark.long
def test_the_reproducer_of_an_op_that_no_guess_fits_still_loads():
    tool = "grep -aq GroupQueryAttention {} && exit 0; exit 1"
    oracle = f"sh -c '{tool.replace('{}', '$0')}' {{}}"
    result = reducer.reduce(
        CASES / "gqa_trailing.onnx",
        oracle=oracle,
        interesting=True,
        passes=["drop-optional-parts", "shrink-dims"],
    )
    found = reproducer(result)
    assert (
        kinds(found) == ["GroupQueryAttention"] and len(list(filter(None, found.graph.node[-1].input))) >= 3
    )
    onnxruntime.InferenceSession(found.SerializeToString())
    assert np.prod([dim.dim_value or 1 for dim in found.graph.input[0].type.tensor_type.shape.dim]) > 1


def night(*words):
    status, output = command("triage", "zoo", "--tool=toy", "--json", "--junit=results.xml", *words)
    marks = [case[0].tag for case in ElementTree.parse("results.xml").iter("testcase") if len(case)]
    return status, json.loads(output), marks


def test_a_row_that_is_no_longer_run_is_a_change_and_is_run_again_once_it_can_be(plant, monkeypatch):
    monkeypatch.setattr(run, "_local_pool", lambda request: InlinePool())
    model("g (float[4] x) => (float[4] y) { y = Sin (x) }", "zoo/a.onnx")
    assert night("-o", "first")[1]["statuses"] == {"cpu": {"PASS": 1}}
    Path("no-cpu").touch()
    status, outcome, marks = night("--compare", "first")
    assert (status, marks) == (3, ["error"]) and "PASS -> Not run" in outcome["changes"]["unchecked"][0]
    assert "Nothing changed" not in Path("triage/report.md").read_text()
    assert night()[1]["jobs_reused"] == 1
    Path("no-cpu").unlink()
    assert night()[1]["statuses"] == {"cpu": {"PASS": 1}}


def test_a_row_that_only_ran_and_now_only_compiles_is_a_change(plant, monkeypatch):
    monkeypatch.setattr(run, "_local_pool", lambda request: InlinePool())
    model("g (float[4] x) => (float[4] y) { a = Abs (x) n = Neg (a) y = Relu (n) }", "zoo/a.onnx")
    night("-o", "first")
    Path("no-cpu").touch()
    [line] = night("--compare", "first")[1]["changes"]["unchecked"]
    assert line == "a (cpu): fewer stages are run: there is no cpu here; install it"


def test_an_inconclusive_row_is_skipped_and_never_reused(plant, monkeypatch):
    monkeypatch.setattr(run, "_local_pool", lambda request: InlinePool())
    model("g (float[2] x, string[1] s) => (float[2] y) { y = Neg (x) }", "zoo/a.onnx")
    for _ in range(2):
        status, outcome, marks = night()
        assert (status, outcome["jobs_reused"], marks) == (0, 0, ["skipped"])
    assert json.loads(Path("triage/report.json").read_text())["a"]["inconclusive"]


@pytest.mark.parametrize(("status", "runs"), [("fixed", 1), ("inconclusive", 2)])
def test_an_inconclusive_fix_is_never_reused(plant, monkeypatch, status, runs):
    asked = []

    def fix(path, options, watcher, is_alone):
        asked.append(path)
        Path(options.output).mkdir(parents=True, exist_ok=True)
        Path(options.output, RECORD).touch()
        return Fix(status=status, folder=options.output)

    monkeypatch.setattr(run, "_local_pool", lambda request: InlinePool())
    monkeypatch.setattr(fixing, "fix", fix)
    plant(on_load=refusing("Neg"))
    model("g (float[1] x) => (float[1] y) { y = Neg (x) }", "zoo/a.onnx")
    for _ in range(2):
        night("--fix", "--passes=strip-names")
    assert len(asked) == runs


def test_a_sample_that_takes_far_longer_than_the_first_is_left_out(monkeypatch):
    path = model("g (float[n] x) => (float[n] y) { y = Neg (x) }")
    [interpreter, *_] = prepare(path, Options(oracle="true")).interpreters
    run = interpreter._run

    def slow_on_wide_numbers(program, names, feeds, cancel, *rest):
        for _ in range(500 if any(abs(feed["x"]).max() > 1 for feed in feeds) else 0):
            cancel.check()
            time.sleep(0.01)
        return run(program, names, feeds, cancel, *rest)

    first = Case(load_onnx(path), inputs={"x": np.float32([0.5, -0.25])}, needs_execution=True)
    interpreter.outputs(first, Cancel())
    interpreter.first_seconds[first.program.digest] = 0.1
    monkeypatch.setattr(varying, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(interpreter, "_run", slow_on_wide_numbers)
    assert [sample.name for sample in varying.Varier(first, interpreter, 0).usual(Cancel())] == ["n=3"]
