"""Which pass or optimiser a real failure comes from."""

import json
import shlex
import subprocess
import zipfile
from pathlib import Path

import pytest
from helpers import CASES, SCRIPTS, cli, kinds, model, reproducer

import reducer
from reducer.job import prepare
from reducer.options import Options
from reducer.system.process import Cancel

HEADS = CASES / "heads_dynamic.onnx"


def run_line(bundle):
    test = zipfile.ZipFile(Path(bundle, "repro.zip")).read("pass_test.mlir").decode()
    program, *words = shlex.split(test.partition("\n")[0].removeprefix("// RUN: "))
    done = subprocess.run([SCRIPTS / program, *words[:-1], "-"], input=test, text=True, capture_output=True)
    return " ".join(words), done.returncode


@pytest.mark.long
def test_a_wrong_shape_gets_its_pass_and_a_test_of_it():
    done = cli(HEADS, "--dim=S=5", "--dim=B=3", "--target=x86-64-v3", "-o", "out", "--json")
    result, issue = json.loads(done.stdout), Path("out/issue.md").read_text()
    assert result["title"].endswith("; right without torch-scalarize-shapes")
    assert (result["place"]["phase"], result["repository"]) == ("input", "llvm/torch-mlir")
    assert done.stderr.index("the bundle is in out") < done.stderr.index("looking for the pass")
    words, status = run_line("out")
    assert "torch-scalarize-shapes" in words and status == 0
    assert "```diff\n" in issue and "#### Where it comes from" in issue and "Where it fails" not in issue


@pytest.mark.long
def test_a_check_that_only_reports_the_damage_is_not_the_test():
    path = model(
        "g (float[2,1000] x, int64[17] i) => (float[1,1] y) { t = Gather (x, i)  y = ReduceMean (t) }"
    )
    result = reducer.reduce(path, stage="compilation", backend="rocm", flags=["--iree-opt-level=O3"])
    words, status = run_line(result.bundle)
    assert "CheckResourceUsage" in result.place["pass"]
    assert "form-dispatch-regions" in words and status == 0


def test_each_phase_of_the_installed_release_gives_its_own_ir_again_pass_by_pass():
    """A constant that the trace leaves out, and two executables with different pipelines."""
    weight = ", ".join(str(n / 7) for n in range(80))
    graph = f"""g (float[3,8] x) => (float[3,10] y, float[3,8] z) <float[8,10] w = {{{weight}}}> {{
        y = MatMul (x, w)  z = Cos (x) }}"""
    job = prepare(model(graph), Options(target="x86-64-v3"))
    with job.toolchain.in_scratch(job.case, job.limits, Cancel()) as context:
        pipeline = job.toolchain.pipeline(job.case, context)
        names = {run.name for phase in pipeline.phases for run in pipeline.runs_in(phase)}
        for phase in pipeline.phases[: pipeline.phases.index("hal")]:  # binaries hold lines of their source
            ends = (
                pipeline._opt.replay(pipeline._starts[phase], pipeline._plan(phase), context),
                pipeline._ends[phase],
            )
            replayed, stock = (pipeline._opt.printed(ir, context, "--mlir-print-local-scope") for ir in ends)
            assert replayed == stock and "__elided__" not in stock, phase
    assert {
        "convert-torch-onnx-to-torch",
        "iree-codegen-generic-vectorization",
        "iree-convert-to-llvm",
    } <= names


def test_the_optimisers_that_the_original_takes_together_are_both_named():
    result = reducer.reduce(CASES / "ort_layernorm_1d.onnx", tool="onnxruntime")
    assert len(result.cure) == 2 and all(word.partition("=")[2] in result.title for word in result.cure)
    assert (
        reducer.check(CASES / "ort_layernorm_1d.onnx", tool="onnxruntime", flags=result.cure).status
        == "passes"
    )
    assert any(line.startswith("the original model passes with") for line in result.needs)


def test_each_optimiser_that_cures_is_listed():
    result = reducer.reduce(CASES / "ort_cast_div_mul.onnx", tool="onnxruntime")
    assert set(result.place["pass"].split(", ")) == {"CastElimination", "DivMulFusion"}
    assert kinds(reproducer(result)) == ["Cast", "Div", "Mul"]


def test_the_level_with_layouts_is_taken():
    path = model("g (float[2] x) => (float[2] y) { y = Neg (x) }")
    done = cli("check", path, "--tool=onnxruntime", "--json", "--", "--optimization-level=layout")
    assert json.loads(done.stdout)["status"] == "passes"
