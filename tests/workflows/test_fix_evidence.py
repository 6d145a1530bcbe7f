"""The safeguards of `reduce fix`, against rules that are wrong on purpose and devices that come and go."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import fake_compiler, kinds, model, program
from toy import Toy, plant_fixture, refusing, swapping  # noqa: F401

import reducer
from reducer.core import Case
from reducer.core.repairs import Switch
from reducer.formats.onnx import rewriting
from reducer.formats.onnx.program import OnnxProgram
from reducer.job import prepare
from reducer.options import Options
from reducer.progress import ignore
from reducer.repairs.meaning import Meaning
from reducer.system.process import Cancel

rewrites = rewriting.rewrites  # as the product has loaded it
definition = rewrites.definitions.ops.definition

SOFTPLUS = "g (float[n,4] x) => (float[n,4] y) { y = Softplus (x) }"
BLOCKS = (
    """g (float[1,8,1,2] x) => (float[1,2,2,4] y) { y = DepthToSpace <blocksize = 2, mode = "CRD"> (x) }"""
)
RESIZE = """g (float[1,1,3,7] x{more}) => (float[1,1,1,4] y) <float[4] s = {{1, 1, 0.6, 0.6}}> {{
    y = Resize <mode = "nearest"> (x, s) }}"""
STABLE, BLOCK_RULE = "softplus-without-overflow", "depth-to-space-as-transpose"


@definition("Softplus")
def naive(op, node):
    """Overflows at 90."""
    return op.Log(1 + op.Exp(node.input(0)))


@definition("Softplus")
def wrong_in_company(op, node):
    """Does not apply to a Softplus on its own."""
    rewrites.builder.require(node.input(0).value.producer(), "its operand is an input")
    return op.Relu(node.input(0))


@pytest.fixture
def only_rules(monkeypatch):
    def install(*wanted):
        by_name = {rule.name: rule for rule in rewrites.RULES}
        monkeypatch.setattr(rewrites, "RULES", tuple(by_name.get(one, one) for one in wanted))
        rewriting.rules.cache_clear()

    yield install
    rewriting.rules.cache_clear()


def recipe(*rules, stage="compilation", **more):
    avoids = {"title": "a bug", "stage": stage, **more}
    steps = [{"kind": "rewrite", "rule": rule, "description": rule, "avoids": avoids} for rule in rules]
    Path("recipe.json").write_text(json.dumps({"steps": steps}))
    return "recipe.json"


def steps(result):
    return [step["rule"] for step in result.steps]


def old_opset(proto):
    return "too old" if proto.opset_import[0].version < 17 and "Resize" in kinds(proto) else None


def no_softplus(proto):
    return "no softplus" if "Softplus" in kinds(proto) else None


def test_a_rule_that_fails_on_hard_numbers_gives_way_to_the_next(only_rules):
    only_rules(naive, STABLE)
    result = reducer.fix(model(SOFTPLUS), oracle=no_softplus)
    assert (result.status, steps(result)) == ("fixed", [STABLE])
    assert any(note.startswith("naive is not used") and "numbers near 100" in note for note in result.notes)
    assert "1 distinct node, on" in Path(result.folder, "fix.md").read_text()


def test_a_rule_is_checked_in_a_branch_that_no_sample_takes(only_rules):
    only_rules(naive)
    graph = """g (float[16] x) => (float[16] y) { m = ReduceMax <keepdims = 0> (x) c = IsNaN (m)
        y = If (c) <then_branch = a () => (float[16] p) { p = Softplus (x) },
                    else_branch = b () => (float[16] q) { q = Neg (x) }> }"""
    result = reducer.fix(model(graph), oracle=no_softplus)
    assert (result.status, result.steps) == ("unfixed", [])


def test_the_whole_model_is_compared_with_the_original(only_rules):
    only_rules(wrong_in_company)
    path = model("g (float[4] x) => (float[4] y) { t = Neg (x) y = Softplus (t) }")
    assert reducer.fix(path, oracle=no_softplus, recipe=recipe("wrong-in-company")).status == "unfixed"


@pytest.mark.parametrize("size", [1, 2])
def test_the_whole_model_is_compared_on_other_numbers_and_sizes(only_rules, size):
    @definition("Softplus")
    def nearly(op, node):
        """Is right for one row of small numbers."""
        data = node.input(0)
        rewrites.builder.require(data.value.producer(), "its operand is an input")
        is_usual = op.Abs(data) < 2 if size == 1 else op.tensor(data.size(0)) < 2
        return op.where(is_usual, op.Log(1 + op.Exp(data)), 0)

    only_rules(nearly)
    path = model("g (float[n,4] x) => (float[n,4] y) { t = Neg (x) y = Softplus (t) }")
    result = reducer.fix(path, oracle=no_softplus, recipe=recipe("nearly"), inputs={"x": [[0, 1, -1, 0.5]]})
    assert result.status == "unfixed"


@pytest.mark.parametrize(
    ("changed", "objection"),
    [
        ("(float[4] x) => (float[4] y, float[4] z) { y = Neg (x) z = Abs (x) }", "has other outputs"),
        ("(float[5] x) => (float[5] y) { y = Neg (x) }", "takes none of the samples"),
        ("(float[4] x) => (float[4] y) { y = com.microsoft.Unheard (x) }", "no reference runs"),
    ],
)
def test_a_changed_model_that_cannot_be_compared_is_refused(changed, objection):
    job = prepare(model("g (float[4] x) => (float[4] y) { y = Neg (x) }"), Options(oracle="true"), ignore)
    case = Case(program(f"g {changed}", name="changed.onnx", domains=', "com.microsoft" : 1'))
    assert objection in Meaning.of(job, Cancel()).of_whole(case, Cancel()).objection


def test_a_saturated_output_gets_the_samples_that_it_responds_to(only_rules):
    only_rules(STABLE)
    graph = """g (float[64] x) => (float[64] y) <float gain = {1e5}> {
        t = Mul (x, gain) a = Abs (t) s = Softplus (a) y = Tanh (s) }"""
    assert reducer.fix(model(graph), oracle=no_softplus, recipe=recipe(STABLE)).status == "fixed"


def test_a_repair_that_nothing_could_have_shown_wrong_is_inconclusive(only_rules):
    only_rules(STABLE)
    path = model("g (float[4] x) => (float[4] y) { t = Softplus (x) n = Neg (t) y = Relu (n) }")
    assert reducer.fix(path, oracle=no_softplus).status == "inconclusive"


def test_a_rewrite_that_the_checker_refuses_is_not_taken(only_rules, monkeypatch):
    only_rules(STABLE)
    monkeypatch.setattr(
        OnnxProgram, "problem", property(lambda one: ("Log" in kinds(one.model) and "bad") or None)
    )
    assert reducer.fix(model(SOFTPLUS), oracle=no_softplus).status == "unfixed"


def test_with_no_reference_an_opset_is_not_beyond_doubt(only_rules, monkeypatch):
    monkeypatch.delitem(rewrites.plain.upgrading._MENDS, "Resize")  # onnx alone converts it wrongly
    only_rules("opset-17")
    wrong = model(RESIZE.format(more=", string[1] words"), opset=10)
    result = reducer.fix(wrong, oracle=old_opset, recipe=recipe("opset-17"))
    assert (result.status, result.model) == ("unfixed", None)
    right = model(
        RESIZE.format(more=", string[1] words").replace("(x, s)", "(x, , s)"), "right.onnx", opset=13
    )
    result = reducer.fix(right, oracle=old_opset, recipe=recipe("opset-17"))
    assert (result.status, steps(result)) == ("inconclusive", ["opset-17"])
    assert not any("gives the original's outputs" in line for line in result.checks)


def test_with_no_reference_a_recipe_may_only_write_the_graph_plainly():
    path = model("g (float[4] x, string[1] words) => (float[4] y) { y = Softplus (x) }")
    assert reducer.fix(path, oracle=no_softplus, recipe=recipe(STABLE)).status == "unfixed"


@pytest.mark.parametrize("more", ["", ", string[1] words"])
def test_the_original_is_the_users_file_and_not_its_conversion(more, monkeypatch):
    monkeypatch.delitem(rewrites.plain.upgrading._MENDS, "Resize")  # onnx alone converts it wrongly
    result = reducer.fix(model(RESIZE.format(more=more), opset=10), oracle="true", opset=17)
    assert onnx.load(Path(result.folder, result.model)).opset_import[0].version == 10
    assert any(note.startswith("--opset 17 is not used") for note in result.notes)


def test_a_conversion_is_compared_as_a_whole_with_the_users_file(monkeypatch):
    def convert(part, opset):
        """Is right for each op alone."""
        if part.nodes == 1:
            return part
        return program(graph.replace("Sin", "Cos"), name="converted.onnx", opset=opset)

    graph = "g (float[4] x) => (float[4] y) { t = Neg (x) y = Sin (t) }"
    monkeypatch.setattr(OnnxProgram, "upgraded", convert)
    result = reducer.fix(model(graph, opset=13), oracle="true", opset=17)
    assert kinds(onnx.load(Path(result.folder, result.model))) == ["Neg", "Sin"]


def test_the_report_lists_only_the_checks_that_ran(plant):
    result = reducer.fix(model(SOFTPLUS), tool="toy")
    report = Path(result.folder, "fix.md").read_text()
    assert result.status == "passes" and "On wider numbers: 4 elements" in report
    assert "the new model" not in report and "alone" not in report
    assert [one["sample"] for one in result.compared] == ["generated inputs", "wider numbers", "n=2", "n=17"]


def test_within_its_noise_a_model_works_unless_a_tolerance_is_given(plant):
    path = model("g (float[4] x) => (float[4] y) { t = Exp (x) u = Log (t) y = Floor (u) }")
    plant(on_run="outputs[0][0] -= inputs['x'][0] == 2")
    inputs = {"x": [2, 2.5, 7.5, 30.5]}
    result = reducer.fix(path, tool="toy", inputs=inputs)
    assert (result.status, result.steps, result.compared[0]["figures"]["beyond"]) == ("passes", [], 1)
    assert reducer.fix(path, tool="toy", inputs=inputs, atol=0.5, output="strict").status == "unfixed"


@pytest.mark.long
def test_the_target_is_held_to_the_originals_noise(plant, only_rules):
    @definition("Abs")
    def at_a_tie(op, node):
        """Is exact on the reference, and rests on a tie."""
        data = node.input(0)
        return op.Relu(data) + op.Relu(0 - data) + op.Floor(op.Cos(op.Tanh(data) * 0)) - 1

    only_rules(at_a_tie)
    plant(on_load=refusing("Abs"), on_run="outputs[0] -= b'Floor' in content")
    path = model("g (float[4] x) => (float[4] y) { y = Abs (x) }")
    result = reducer.fix(path, tool="toy", recipe=recipe("at-a-tie"), passes="strip-names")
    assert result.status == "partial" and result.blockers[0]["stage"] == "numerics"

    @definition("Abs")
    def larger_of_two(op, node):
        """Is exact everywhere."""
        return op.Max(node.input(0), op.Neg(node.input(0)))

    # Nor is the first a cure for the small case, so the search goes straight to the second.
    only_rules(at_a_tie, larger_of_two)
    shown = []
    result = reducer.fix(path, tool="toy", passes="strip-names", output="searched", progress=shown.append)
    assert steps(result) == ["larger-of-two"]
    assert not any("numerics fails" in (one.note or "") for one in shown)


def test_the_written_file_is_checked_with_stock_tools(plant, monkeypatch):
    def save_another(self, path):
        onnx.save(onnx.load_from_string(self.model.SerializeToString().replace(b"Sin", b"Cos")), path)

    monkeypatch.setattr(OnnxProgram, "save", save_another)
    assert (
        reducer.fix(model("g (float[4] x) => (float[4] y) { y = Sin (x) }"), tool="toy").status == "unfixed"
    )


def test_a_step_for_wrong_numbers_stays_while_its_device_is_gone(plant):
    Path("no-gpu").touch()
    result = reducer.fix(
        model(BLOCKS), tool="toy", backend="gpu", recipe=recipe(BLOCK_RULE, stage="numerics")
    )
    assert (result.status, steps(result), result.unneeded) == ("inconclusive", [BLOCK_RULE], [])
    assert "there is no gpu here" in result.message
    Path("no-gpu").unlink()
    result = reducer.fix("model.onnx", tool="toy", backend="gpu", recipe="recipe.json")
    assert (result.status, result.unneeded) == ("passes", [BLOCK_RULE])


def test_a_step_that_cannot_be_tried_is_not_called_needless(plant):
    Path("no-gpu").touch()
    result = reducer.fix(
        model(SOFTPLUS), tool="toy", backend="gpu", recipe=recipe(BLOCK_RULE, stage="numerics")
    )
    assert (result.status, result.unneeded) == ("inconclusive", [])


def test_with_no_device_at_all_nothing_is_called_fixed(plant):
    Path("no-cpu").touch()
    result = reducer.fix(model(SOFTPLUS), tool="toy")
    assert result.status == "inconclusive" and "there is no cpu here" in result.message


def test_the_cpu_stands_in_for_a_missing_device(plant, only_rules):
    only_rules(BLOCK_RULE)
    Path("no-gpu").touch()
    plant(on_load=swapping("CRD", "DCR"))
    result = reducer.fix(model(BLOCKS), tool="toy", backend="gpu", recipe=recipe(BLOCK_RULE))
    assert (result.status, steps(result)) == ("fixed", [BLOCK_RULE])


def test_a_step_may_not_hide_wrong_numbers_by_keeping_the_stand_in_from_compiling(plant, only_rules):
    only_rules(BLOCK_RULE)
    Path("no-gpu").touch()
    only_in_the_whole = refusing("Transpose", unless='b"Sin" not in content')
    plant(on_load=f"{swapping('CRD', 'DCR')}\n    {only_in_the_whole}")
    path = model(BLOCKS.replace("y = ", "t = Sin (x) y = ").replace("> (x)", "> (t)"))
    result = reducer.fix(path, tool="toy", backend="gpu")
    assert (result.status, result.steps) == ("unfixed", [])


def test_a_seeded_model_gets_the_same_draws_on_each_sample():
    path = model(
        "g (float[n,8] x) => (float[n,8] y) { r = RandomNormalLike (x) t = Add (x, r) y = Softplus (t) }"
    )
    result = reducer.fix(path, oracle=fake_compiler(Softplus="no"), recipe=recipe(STABLE))
    assert result.status == "fixed" and np.max([one["figures"]["error"] for one in result.compared]) < 1e-5


@pytest.mark.long
def test_a_switch_that_only_the_whole_model_needs_is_found(plant, monkeypatch):
    """The tool offers the switch for a program with a Sin, which the reproducer has lost."""

    def switches(self, case, stage, context):
        has_sine = any(op.kind == "Sin" for op in case.graph.ops.values())
        return [Switch("env", "TOY_SERIAL=1")] if has_sine else []

    monkeypatch.setattr(Toy, "switches", switches)
    plant(on_load=f'if not __import__("os").getenv("TOY_SERIAL"): {swapping("Cosh", "Sinh")}')
    result = reducer.fix(model("g (float[4] x) => (float[4] y) { a = Sin (x)  y = Cosh (a) }"), tool="toy")
    assert (result.status, [step["description"] for step in result.steps]) == ("fixed", ["Use TOY_SERIAL=1."])
