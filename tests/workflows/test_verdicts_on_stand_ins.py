"""Whose fault a failure is, and what is said where that cannot be told, with tools that stand in."""

from pathlib import Path

import numpy as np
import pytest
from helpers import SCRIPTS, chain, cli, fake_compiler, model, program, script
from toy import plant_fixture, swapping  # noqa: F401

import reducer
from reducer.core import Case
from reducer.core.reference import Unrunnable
from reducer.diagnose.baseline import run_baseline
from reducer.formats.onnx.reference import PlainRuntime
from reducer.job import prepare
from reducer.options import Options
from reducer.system.process import Cancel, Limits

HALVES = "g (float16[2] x) => (float16[2] y) { y = Neg (x) }"
DYNAMIC = "g (float[n] x) => (float[n] y) { y = Sin (x) }"
UNKNOWN = "g (float[2] x) => (float[2] y) { y = custom.Unknown (x) }"


def test_a_dtype_that_the_tool_cannot_be_handed_is_no_bug_of_the_op(plant):
    plant(on_run='if any(one.dtype == "float16" for one in inputs.values()): sys.exit("error: bad buffer")')
    result = reducer.check(model(HALVES), tool="toy")
    assert (result.status, result.cause) == ("inconclusive", "environment")
    assert "cannot be handed tensors of float16" in result.message
    with pytest.raises(reducer.BadInput, match="cast them inside the model"):
        reducer.check("model.onnx", tool="toy", stage="numerics")


def test_a_dtype_that_no_program_compiles_with_is_unsupported(plant):
    is_half = "__import__('onnx').load(path).graph.input[0].type.tensor_type.elem_type == 10"
    plant(on_load=f'if {is_half}: sys.exit("error: no such type")')
    result = reducer.check(model(HALVES), tool="toy")
    assert (result.status, result.stage, result.cause) == ("fails", "compilation", "unsupported")


def test_numbers_are_not_compared_without_a_reference(plant):
    plant(on_load="return content, None")
    path = model(UNKNOWN, domains=', "custom" : 1')
    with pytest.raises(reducer.BadInput, match=r"no reference to compare with.*give --expected"):
        reducer.check(path, tool="toy", stage="numerics")


def test_a_branch_that_no_sample_takes_is_named(plant):
    graph = """g (float[2] x) => (float[2] y) <float far = {1e9}> {
        top = ReduceMax <keepdims = 0> (x)  c = Greater (top, far)
        [choice] y = If (c) <then_branch = a () => (float[2] p) { p = Neg (x) },
                             else_branch = b () => (float[2] q) { q = Abs (x) }> }"""
    result = reducer.check(model(graph), tool="toy")
    assert any("take one branch of choice" in note for note in result.notes)


def test_static_writes_the_sizes_into_the_model_and_needs_them():
    def oracle(proto):
        return "dynamic" if proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param else None

    assert reducer.check(model(DYNAMIC), oracle=oracle, dims={"n": 3}, static=True).status == "passes"
    assert reducer.check("model.onnx", oracle=oracle, dims={"n": 3}).status == "fails"
    done = cli("check", "model.onnx", "--oracle", "true", "--static")
    assert done.returncode == 2 and "add --dim NAME=N" in done.stderr


def test_an_opset_that_the_model_cannot_have_gets_its_reason():
    graph = "g (float[2] x) => (float8e4m3fnuz[2] y) { y = Cast <to = 18> (x) }"
    with pytest.raises(reducer.BadInput, match=r"upgraded to opset 24 \(.*infinities.*\); leave out --opset"):
        reducer.check(model(graph), oracle="true", opset=24)


def test_a_failure_without_the_wanted_words_is_not_reduced():
    result = reducer.reduce(chain(2, {1: "Sin"}), oracle=fake_compiler(Sin="no sine"), match="no cosine")
    assert (result.status, result.bundle) == ("different", None)
    assert "--match 'no cosine' is not in the output" in result.notes


def test_a_references_reason_is_kept_whole_and_its_plumbing_is_not():
    graph = "g (float[n] x, int64[2] s) => (float[?,?] y) { y = Reshape (x, s) }"
    case = Case(program(graph), inputs={"x": np.ones(5, np.float32), "s": np.array([2, 2])})
    with pytest.raises(Unrunnable, match=r"Input shape:\{5\}, requested shape:\{2,2\}") as raised:
        PlainRuntime(Limits()).outputs(case, Cancel())
    assert "ONNXRuntimeError" not in str(raised.value) and "onnxruntime::" not in str(raised.value)
    misfit = Case(program(HALVES), inputs={"x": np.ones(3, np.float16)})
    with pytest.raises(Unrunnable, match="Got: 3 Expected: 2"):  # on its second line
        PlainRuntime(Limits()).outputs(misfit, Cancel())


def test_a_compiled_reference_that_fails_is_quoted_by_its_error():
    error = 'echo "repro.mlir:2:8: error: no such lowering"; echo "  %0 = math.absf"; echo "       ^"; exit 1'
    script(
        "bin/iree-compile", f'case "$*" in repro.mlir*vmvx*) {error};; esac\nexec {SCRIPTS}/iree-compile "$@"'
    )
    Path("m.mlir").write_text(
        "func.func @main(%a: tensor<2xf32>) -> tensor<2xf32> {\n  return %a : tensor<2xf32>\n}\n"
    )
    with pytest.raises(reducer.BadInput, match=r"cannot run it: .*no such lowering; choose another"):
        reducer.check("m.mlir", toolchain="bin", reference_backend="vmvx", target="x86-64-v3")


@pytest.mark.parametrize(("length", "names"), [(30, ["v12"]), (60, ["v11", "v12"]), (200, ["v12"])])
def test_the_hint_for_wrong_numbers_is_the_first_value_that_differs(plant, length, names):
    plant(on_load=swapping("Sin", "Cos"))
    path = chain(length, dict.fromkeys(range(length), "Neg") | {11: "Sin"})
    baseline = run_baseline(prepare(path, Options(tool="toy")), Cancel())
    hint = baseline.failure.with_hint(baseline.runner, baseline.case, Cancel()).hint
    assert [name for one in hint.fused for name in one.names] == names


def test_a_wrong_shape_is_traced_to_the_wrong_values_that_set_it(plant):
    plant(on_load=swapping("Sin", "Cos"))
    graph = """g (float[2] x) => (float[n] y) <float ten = {10}, float zero = {0}, float one = {1}> {
        s = Sin (x)  a = Abs (s)  m = ReduceMax <keepdims = 0> (a)
        l = Mul (m, ten)  y = Range (zero, l, one) }"""
    result = reducer.reduce(model(graph), tool="toy", inputs={"x": np.float32([0.1, 0.25])})
    assert (result.after.nodes, result.mismatch["kind"]) == (1, "values")
