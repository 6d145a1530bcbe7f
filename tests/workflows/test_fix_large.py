"""`reduce fix` on models of many nodes: what it runs before the model is written, and what follows."""

import json
from pathlib import Path

import onnx
import pytest
from helpers import chain, cli, fake_compiler, kinds, model
from toy import plant_fixture, refusing, swapping  # noqa: F401

import reducer
from reducer.core import Case
from reducer.formats.onnx.load import load_onnx
from reducer.formats.onnx.reference import PlainRuntime
from reducer.inputs.guessing import with_generated
from reducer.inputs.samples import Sample
from reducer.repairs.parts import Cutting
from reducer.system.process import Cancel, Limits

LENGTH = 330
SMALL = "g (float[n,4] x) => (float[n,4] y) { t = Neg (x) y = HardSwish (t) }"


class Compiler:
    """Fails as `objection` says, and keeps the number of nodes of each program until the model is written."""

    def __init__(self, objection):
        self.objection, self.sizes, self.is_written = objection, [], False

    def __call__(self, proto):
        self.sizes += [] if self.is_written else [len(kinds(proto))]
        return self.objection(proto)

    def watch(self, progress):
        self.is_written |= "the verified model is in" in (progress.note or "")

    def fix(self, path):
        result = reducer.fix(path, oracle=self, progress=self.watch, no_bundles=True)
        return result.status, [step["rule"] for step in result.steps]


def first_of(*refused):
    return lambda proto: next((f"no {kind}" for kind in refused if kind in kinds(proto)), None)


def test_a_stack_of_bugs_is_found_in_the_parts_and_the_whole_is_compiled_as_it_was_and_as_it_ends():
    compiler = Compiler(first_of("Softplus", "HardSwish", "Softsign"))
    status, rules = compiler.fix(chain(LENGTH, {30: "Softplus", 159: "HardSwish", 300: "Softsign"}))
    assert (status, rules) == ("fixed", ["softplus-without-overflow", "expand-function", "expand-function"])
    assert len({size for size in compiler.sizes if size > 100}) == 2


def test_a_bug_that_only_a_cut_causes_leaves_no_step():
    def objection(proto):
        is_a_part = len(kinds(proto)) < 100
        return first_of("Softplus", *["HardSwish"] * is_a_part)(proto)

    path = chain(LENGTH, {30: "Softplus", 159: "HardSwish"})
    assert Compiler(objection).fix(path) == ("fixed", ["softplus-without-overflow"])


def test_a_bug_that_the_cuts_hide_is_found_in_the_whole():
    def objection(proto):
        return "not both" if {"Softplus", "Sin"} <= set(kinds(proto)) else None

    path = chain(LENGTH, {30: "Softplus", 300: "Sin"})
    assert Compiler(objection).fix(path) == ("fixed", ["softplus-without-overflow"])


@pytest.mark.long
def test_wrong_numbers_that_the_cuts_hide_are_repaired_at_the_first_value_that_differs(plant):
    plant(on_load=f'if b"Sin" in content: {swapping("Softplus", "Softsign")}')
    path = chain(LENGTH, dict.fromkeys(range(LENGTH), "Neg") | {30: "Sin", 300: "Softplus"})
    shown = []
    result = reducer.fix(path, tool="toy", no_bundles=True, progress=shown.append)
    assert [step["rule"] for step in result.steps] == ["softplus-without-overflow"]
    assert result.status == "fixed" and not any(progress.probes for progress in shown)


def test_an_old_opset_is_converted_with_no_search():
    proto = onnx.load(chain(LENGTH, {30: "Sin"}))
    proto.opset_import[0].version = 13
    onnx.save(proto, "old.onnx")
    compiler = Compiler(lambda one: "Sin" in kinds(one) and one.opset_import[0].version < 17 and "too old")
    assert compiler.fix("old.onnx") == ("fixed", ["opset-17"])
    assert not any(1 < size < LENGTH for size in compiler.sizes)


@pytest.mark.parametrize("period", [7, 30, 100])
def test_repeated_layers_give_few_distinct_parts_which_hold_every_node(period):
    layer = {at: ("Sin", "Cos", "Tanh", "Neg", "Abs")[at * at % 11 % 5] for at in range(period)}
    whole = Case(load_onnx(chain(12 * max(period, 50), {at: layer[at % period] for at in range(1200)})))
    cutting = Cutting(whole, Sample(inputs=with_generated(whole, 0).inputs), PlainRuntime(Limits()), Cancel())
    parts = list(map(cutting.part, cutting.regions))
    assert sum(part.case.program.nodes for part in parts) == whole.program.nodes
    assert len(parts) >= 9 and len({part.key for part in parts}) <= 5


def test_the_model_is_written_and_announced_before_any_bundle():
    seen = []

    def watch(progress):
        if "the verified model is in out/model.onnx" in (progress.note or ""):
            record = json.loads(Path("out/fix.json").read_text())
            seen.append(
                (record["status"], record["stopped"], "HardSwish" in kinds(onnx.load("out/model.onnx")))
            )
        if progress.activity == "verifying":
            seen.append("a bundle")

    result = reducer.fix(model(SMALL), oracle=fake_compiler(HardSwish="no"), output="out", progress=watch)
    assert seen == [("fixed", True, False), "a bundle"]
    assert (result.stopped, result.bundles) == (False, ["bugs/1"])


def test_ctrl_c_during_the_bundles_leaves_the_fixed_model():
    def watch(progress):
        if progress.activity == "verifying":
            raise KeyboardInterrupt

    result = reducer.fix(model(SMALL), oracle=fake_compiler(HardSwish="no"), output="out", progress=watch)
    assert (result.status, result.interrupted, result.bundles) == ("fixed", True, [])
    assert "report is unfinished" in result.message and Path("out/model.onnx").is_file()


def test_no_bundles_on_the_command_line():
    oracle = fake_compiler(HardSwish="no swish")
    finished = cli("fix", model(SMALL), "--oracle", oracle, "--no-bundles", "-o", "out", "--json")
    [step] = json.loads(finished.stdout)["steps"]
    assert (finished.returncode, step["avoids"]["bundle"], Path("out/bugs").exists()) == (0, None, False)
    assert "no swish" in step["avoids"]["title"]


def test_a_run_with_no_bundles_keeps_those_of_the_run_before():
    options = {"oracle": fake_compiler(HardSwish="no swish"), "output": "out"}
    reducer.fix(model(SMALL), **options)
    issue = Path("out/bugs/1/issue.md").read_text()
    assert [reducer.fix(model(SMALL), no_bundles=True, **options).kept for _ in "12"] == ["earlier/1", None]
    assert Path("out/earlier/1/bugs/1/issue.md").read_text() == issue


def test_a_repair_is_kept_where_the_output_that_was_wrong_does_not_respond_to_the_inputs(plant):
    plant(on_run='outputs[0] += b"HardSwish" in content')
    graph = "g (float[4] x) => (float[4] y) { a = Abs (x) n = Neg (a) z = Relu (n) y = HardSwish (z) }"
    result = reducer.fix(model(graph), tool="toy", no_bundles=True)
    assert (result.status, len(result.steps), result.blockers) == ("inconclusive", 1, [])


def test_a_fault_that_sizes_of_one_and_two_hide_is_found(plant):
    plant(on_run='outputs[0][2:] += b"HardSwish" in content')
    result = reducer.fix(model(SMALL), tool="toy", no_bundles=True)
    assert (result.status, len(result.steps)) == ("fixed", 1)


def test_a_model_that_no_reference_runs_is_called_so_before_the_first_compile():
    events = []
    path = model("g (float[2] x) => (float[2] y) { y = custom.Odd (x) }", domains=', "custom" : 1')
    reducer.fix(path, oracle=lambda _: events.append("compile"), progress=lambda one: events.append(one.note))
    told = [note for note in events[: events.index("compile")] if note]
    assert "custom:Odd" in told[0] and told[-1].startswith("no numbers can be checked")


def test_the_report_has_time_and_memory_on_the_target_and_the_sizes(plant):
    plant(on_load=refusing("HardSwish"))
    result = reducer.fix(model(SMALL), tool="toy", no_bundles=True)
    assert result.milliseconds.keys() == result.memory.keys() == {"target", "before", "after"}
    assert result.measured_at == {"n": 17} and result.memory["target"] > 10e6
    report = Path(result.folder, "fix.md").read_text()
    assert (
        "at `n=17`" in report and "| This model, on the target |" in report and "not measured" not in report
    )
