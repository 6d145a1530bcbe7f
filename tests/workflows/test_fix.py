"""`reduce fix`, with compilers that refuse whole kinds of op."""

import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import cli, fake_compiler, kinds, model, script

import reducer

BLOCKS = """
g (float[n,4,2,2] x) => (float[n,1,4,4] y) {
    a = Relu (x)  b = DepthToSpace <blocksize = 2> (a)  c = Neg (b)  y = LAST (c)
}"""


def blocks(last="Abs", name="model.onnx"):
    return model(BLOCKS.replace("LAST", last), name)


def outputs(path, batch):
    data = np.random.default_rng(0).standard_normal((batch, 4, 2, 2), np.float32)
    return onnxruntime.InferenceSession(str(path)).run(None, {"x": data})[0]


def rules(result):
    return [step["rule"] for step in result.steps]


def test_two_bugs_get_two_steps_and_the_model_keeps_its_meaning():
    original = blocks("HardSwish")
    before = original.read_bytes()
    oracle = fake_compiler(DepthToSpace="no blocks", HardSwish="no swish")
    finished = cli("fix", original, "--oracle", oracle, "-o", "out", "--json")
    result = json.loads(finished.stdout)
    assert (finished.returncode, result["status"], result["blockers"], result["pinned"]) == (
        0,
        "fixed",
        [],
        {},
    )
    assert [step["rule"] for step in result["steps"]] == ["depth-to-space-as-transpose", "expand-function"]
    assert json.loads(Path("out/fix.json").read_text())["steps"] == result["steps"]
    assert original.read_bytes() == before
    for batch in (1, 3):
        np.testing.assert_allclose(outputs("out/model.onnx", batch), outputs(original, batch), atol=1e-6)
    for step in result["steps"]:
        bundle = Path("out", step["avoids"]["bundle"])
        assert step["description"][1:-1] in (bundle / "issue.md").read_text()
        assert "workaround.onnx" in zipfile.ZipFile(bundle / "repro.zip").namelist()
        assert step["avoids"]["bundle"] in Path("out/fix.md").read_text()


def test_a_model_that_passes_is_left_as_it_is():
    result = reducer.fix(blocks(), oracle=fake_compiler(Sin="no sine"))
    assert (result.status, result.steps) == ("passes", [])
    assert kinds(onnx.load(Path(result.folder, "model.onnx"))) == kinds(onnx.load("model.onnx"))


def test_a_bug_with_no_repair_blocks_and_exits_1():
    oracle = fake_compiler(DepthToSpace="no blocks", Sin="no sine")
    finished = cli("fix", blocks("Sin"), "--oracle", oracle, "--json")
    result = json.loads(finished.stdout)
    assert (finished.returncode, result["status"], len(result["steps"])) == (1, "partial", 1)
    assert "no sine" in result["blockers"][0]["title"]


def test_a_fix_that_gives_up_says_what_was_tried_and_why_each_is_no_repair():
    oracle = fake_compiler(DepthToSpace="no blocks", Transpose="no turning")
    result = reducer.fix(blocks(), oracle=oracle)
    assert result.status == "unfixed"
    tried, report = result.tried, Path(result.folder, "fix.md").read_text()
    assert tried["write DepthToSpace as Reshape, Transpose and Reshape"].endswith("no turning")
    assert tried["convert the model to opset 21"] == "the reproducer fails as before"
    assert tried["convert the model to opset 17"].startswith("does not apply: ")
    assert not any(", then " in advice and "not apply" in outcome for advice, outcome in tried.items())
    assert all(f"| {advice} |" in report for advice in tried if "<" not in advice)


def test_only_the_flag_at_fault_is_dropped():
    body = 'grep -aq Sin "$1" || exit 0; case "$*" in *--risky*) echo "error: too risky"; exit 1;; esac'
    compiler = script("flags.sh", body)
    result = reducer.fix(blocks("Sin"), oracle=f"{compiler} {{}}", flags=["--safe", "--risky", "--fast"])
    assert (result.status, result.flags) == ("fixed", ["--safe", "--fast"])


def test_sizes_are_fixed_only_for_the_dims_that_were_named():
    def oracle(proto):
        is_dynamic = any(dim.dim_param for one in proto.graph.input for dim in one.type.tensor_type.shape.dim)
        return "a dynamic sine" if is_dynamic and "Sin" in kinds(proto) else None

    assert reducer.fix(blocks("Sin"), oracle=oracle, output="open").status == "unfixed"
    result = reducer.fix(blocks("Sin"), oracle=oracle, dims={"n": 2})
    assert (result.status, result.pinned, rules(result)) == ("fixed", {"n": 2}, ["fix-sizes"])
    assert "takes only these sizes" in Path(result.folder, "fix.md").read_text()


@pytest.mark.long
def test_a_recipe_repairs_the_next_export_and_says_what_a_newer_tool_no_longer_needs():
    reducer.fix(blocks("HardSwish"), oracle=fake_compiler(DepthToSpace="a", HardSwish="b"), output="first")
    newer = fake_compiler(HardSwish="b")
    finished = cli(
        "fix", blocks("HardSwish", "next.onnx"), "--recipe", "first/fix.json", "--oracle", newer, "--json"
    )
    result = json.loads(finished.stdout)
    assert (result["status"], [step["rule"] for step in result["steps"]]) == ("fixed", ["expand-function"])
    assert len(result["unneeded"]) == 1 and "DepthToSpace" in result["unneeded"][0]


@pytest.mark.parametrize("content", ["", "[]", '{"steps": 3}', '{"format": 99, "steps": []}'])
def test_a_bad_recipe_gets_one_line(content):
    Path("recipe.json").write_text(content)
    with pytest.raises(reducer.BadInput, match="recipe"):
        reducer.fix(blocks(), oracle=fake_compiler(Sin="no"), recipe="recipe.json")


def test_external_weights_stay_external_and_unchanged():
    graph = "g (float[1,400] x) => (float[1,400] y) { a = MatMul (x, w)  y = HardSwish (a) }"
    proto, weights = onnx.load(model(graph)), np.random.default_rng(0).random((400, 400), np.float32)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(proto, "model.onnx", save_as_external_data=True, location="weights.bin")
    result = reducer.fix("model.onnx", oracle=fake_compiler(HardSwish="no swish"))
    fixed = Path(result.folder, "model.onnx")
    assert result.status == "fixed" and fixed.stat().st_size < 2000
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(onnx.load(fixed).graph.initializer[0]), weights)


def test_the_users_own_folder_is_never_the_output():
    with pytest.raises(reducer.BadInput, match="holds the model itself"):
        reducer.fix(blocks(name="mine/model.onnx"), oracle=fake_compiler(Sin="no"), output="mine")


def test_a_budget_that_ends_says_so():
    slow = script("slow.sh", 'sleep 0.3; grep -aq DepthToSpace "$1" && echo "error: no" && exit 1; exit 0')
    result = reducer.fix(blocks(), oracle=f"{slow} {{}}", budget=1)
    assert (result.status, result.stopped) == ("unfixed", True)


def test_workarounds_come_from_the_same_search():
    result = reducer.reduce(blocks(), oracle=fake_compiler(DepthToSpace="no blocks"), workarounds=True)
    assert len(result.workarounds) == 1 and "Transpose" in result.workarounds[0]
    section = Path(result.bundle, "issue.md").read_text().partition("#### Workarounds")[2]
    assert "= Transpose" in section and "reduce" not in section.replace("reproducer", "")
    assert "DepthToSpace" not in kinds(onnx.load(Path(result.bundle, "workaround.onnx")))


def test_an_mlir_file_too_long_to_show_is_written_whole():
    program = "func.func @main(%a: tensor<2xf32>) -> tensor<2xf32> {\n  return %a : tensor<2xf32>\n}\n"
    Path("long.mlir").write_text("// padding\n" * 110_000 + program)
    result = reducer.fix("long.mlir", oracle="true")
    assert Path(result.folder, "model.mlir").read_bytes() == Path("long.mlir").read_bytes()


def test_a_model_with_a_random_op_is_compared_on_the_same_draws():
    path = model("g (float[2] x) => (float[2] y) { r = RandomNormalLike (x)  y = HardSwish (r) }")
    result = reducer.fix(path, oracle=fake_compiler(HardSwish="no swish"))
    assert result.status == "fixed" and any("same draws" in line for line in result.checks)
    assert b"seed" not in Path(result.folder, "model.onnx").read_bytes()


def test_a_model_that_no_reference_can_judge_gets_only_plain_rewrites():
    graph = "g (float[2] x, string[1] s) => (float[2] y, string[1] t) { t = Identity (s)  y = HardSwish (x) }"
    assert reducer.fix(model(graph), oracle=fake_compiler(HardSwish="no swish")).status == "unfixed"


def test_a_tool_that_reads_no_model_of_this_opset_gets_an_older_one():
    code = "import onnx, sys; sys.exit(onnx.load(sys.argv[1]).opset_import[0].version > 21)"
    is_new = f"{sys.executable} -c '{code}'"
    compiler = script("old.sh", f'{is_new} "$1" || {{ echo "error: unknown version"; exit 1; }}')
    result = reducer.fix(
        model("g (float[1] x) => (float[1] y) { y = Neg (x) }", opset=23), oracle=f"{compiler}"
    )
    assert (result.status, rules(result)) == ("fixed", ["older-opset"])


def test_a_second_bug_with_the_same_words_does_not_discredit_the_first_step():
    result = reducer.fix(blocks("HardSwish"), oracle=fake_compiler(DepthToSpace="no", HardSwish="no"))
    assert (result.status, sorted(rules(result))) == (
        "fixed",
        ["depth-to-space-as-transpose", "expand-function"],
    )


def test_fixed_sizes_may_open_the_way_for_a_rewrite():
    graph = """g (float[n] x) => (float[n] y) { s = Shape (x)  f = Cast <to = 1> (s)  t = Sin (f)
        y = Mul (x, t) }"""

    def oracle(proto):
        return "no sine" if "Sin" in kinds(proto) else None

    result = reducer.fix(model(graph), oracle=oracle, dims={"n": 3})
    assert (result.status, rules(result)) == ("fixed", ["fix-sizes", "fold-constants"])


def test_what_no_reference_runs_is_not_called_checked_and_the_advice_survives_a_long_reason():
    graph = f"g (float[2] x) => (float[2] y) {{ a = custom.{'Long' * 80} (x)  y = HardSwish (a) }}"
    result = reducer.fix(model(graph, domains=', "custom" : 1'), oracle=fake_compiler(HardSwish="no swish"))
    reason = result.tried["put other ops in the place of those at fault"]
    assert (
        result.status == "unfixed" and "is not a registered" in reason and reason.endswith("--expected too")
    )


def test_a_stage_has_no_effect_and_a_slow_compile_is_refused():
    result = reducer.fix(blocks(), tool="onnxruntime", stage="compilation")
    assert result.status == "passes" and result.compared and "--stage has no effect" in result.notes[1]
    with pytest.raises(reducer.BadInput, match="does not repair a slow compile"):
        reducer.fix("model.onnx", stage="compile_time")
