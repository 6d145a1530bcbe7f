"""Whose fault a failure is, on the real tools."""

import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from helpers import CASES, SCRIPTS, chain, cli, fake_compiler, kinds, model, replay, reproducer, script

import reducer
from reducer.options import Options
from reducer.toolchains.iree.suite import E2eSuite
from reducer.workflows import check

NEG = "g (float[2] x) => (float[2] y) { t = Abs (x) y = Neg (t) }"


def miscompiler(old="Neg", new="Abs"):
    """IREE, with one op turned into another."""
    script(
        "bin/iree-compile",
        f'[ -f "$1" ] && sed -i s/onnx.{old}/onnx.{new}/ "$1"\nexec {SCRIPTS}/iree-compile "$@"',
    )
    return "bin"


def data_set(number, x, y):
    folder = Path(f"test_data_set_{number}")
    folder.mkdir()
    for name, values in (("input_0.pb", x), ("output_0.pb", y)):
        onnx.save_tensor(onnx.numpy_helper.from_array(np.float32(values)), folder / name)


def issue(result):
    return Path(result.bundle, "issue.md").read_text()


@pytest.mark.long
def test_each_sample_beside_the_model_is_run_and_one_that_fails_is_reduced():
    data_set(0, [0, 0], [0, 0])
    data_set(1, [1, 2], [-1, -2])
    data_set(2, [0, 0], [0, 0])
    result = reducer.reduce(model(NEG), toolchain=miscompiler(), backend="vmvx", passes="delete-nodes")
    assert (result.verified, result.cause, kinds(reproducer(result))) == (True, "bug", ["Neg"])
    assert "sample test_data_set_1 fails at numerics" in result.notes
    assert "The reference is ONNX Runtime" in issue(result) and "were generated" not in issue(result)


def test_expected_outputs_outrank_the_interpreters_and_both_values_are_given():
    np.savez("bad.npz", x=np.float32([1, 2]))
    np.savez("good.npz", x=np.float32([3, 4]))
    np.save("bad.npy", np.float32([-1, 5]))
    np.save("good.npy", np.float32([-3, -4]))
    words = ("--input", "bad.npz", "--input", "good.npz", "--expected", "bad.npy", "--expected", "good.npy")
    result = json.loads(cli(model(NEG), "--tool=onnxruntime", *words, "--json").stdout)
    assert (result["verified"], result["after"]["nodes"]) == (True, 2)
    assert "it gives -2.0, and not 5.0" in Path(result["bundle"], "issue.md").read_text()
    assert reducer.verify(result["bundle"]).status == "fails"


def test_expected_outputs_need_their_inputs():
    with pytest.raises(reducer.BadInput, match="add --input x="):
        reducer.check(model(NEG), tool="onnxruntime", expected={"y": [1, 2]})


def test_a_logs_tensors_are_taken_or_listed_as_dropped():
    Path("log").write_text(
        'iree-run-module --module=m.vmfb --input="2xf32=1 2" --expected_output="2xf32=-1 7"\n'
    )
    result = reducer.check(model(NEG), from_log="log")
    assert list(map(list, result.mismatch["samples"])) == [["[1]", "7.0", "-2.0"]]
    Path("log").write_text(
        "iree-run-module --module=m.vmfb --input=2xf32=@gone.bin --expected_output=2xf32=7\n"
    )
    result = reducer.check("model.onnx", from_log="log", stage="import_model")
    assert sum(note.startswith("dropped from the log") for note in result.notes) == 2


def test_a_kv_cache_passes_with_no_sizes_given():
    result = reducer.check(CASES / "llama_kv.onnx", tool="onnxruntime")
    assert (result.status, result.stages["numerics"]) == ("passes", "passes")
    assert result.dims["total"] == result.dims["past"] + result.dims["seq"]


def test_a_guess_that_the_reference_rejects_is_no_failure():
    path = model(
        "g (float[n] x) => (float[?,?] y) <int64[1] a = {31}, int64[1] b = {37}> "
        "{ s = Concat <axis = 0> (a, b) y = Reshape (x, s) }"
    )
    result = reducer.reduce(path)
    assert (result.status, result.cause, result.bundle) == ("inconclusive", "inputs", None)
    assert (result.stages["compilation"], result.stages["numerics"]) == ("passes", "not run")
    assert "n=16" in result.message and "--dim" in result.message


def test_an_invalid_model_has_no_upstream_repository():
    path = model("g (float[3] x, int64[1] i) => (float[1] y) { t = Neg (x) y = Gather (t, i) }")
    result = reducer.reduce(path, inputs={"x": [1, 2, 3], "i": [9]})
    assert (result.verified, result.cause, result.repository) == (True, "model", None)


@pytest.mark.parametrize("dtype", ["uint8", "bool", "bfloat16"])
@pytest.mark.long
def test_a_wrong_result_of_each_dtype_is_verified_and_passes_once_fixed(dtype):
    op, wrong = ("And", "Or") if dtype == "bool" else ("Add", "Mul")
    path = model(f"g ({dtype}[2] a, {dtype}[2] b) => ({dtype}[2] y) {{ y = {op} (a, b) }}")
    inputs = {"a": np.array([1, 0]).astype(dtype), "b": np.array([3, 100]).astype(dtype)}
    result = reducer.reduce(path, inputs=inputs, toolchain=miscompiler(op, wrong), passes="strip-names")
    assert (result.verified, result.stage, result.cause) == (True, "numerics", "bug")
    assert replay(result.bundle).returncode == 0


def test_a_real_integer_bug_is_verified():
    path = model("g (int64[2] x) => (int64[2] y) { y = Neg (x) }")
    result = reducer.reduce(path, inputs={"x": [16777217, 3]}, passes="drop-flags")
    assert (result.verified, result.stage, result.mismatch["differing"]) == (True, "numerics", 1)


def test_onnx_runtimes_script_feeds_bfloat16():
    path = model("g (bfloat16[2] x) => (bfloat16[2] y) { y = Identity (x) }")
    x, y = (np.array(numbers, ml_dtypes.bfloat16) for numbers in ([1, 2], [1, 3]))
    result = reducer.reduce(path, tool="onnxruntime", inputs={"x": x}, expected={"y": y}, passes="drop-flags")
    assert (result.verified, result.stage, result.mismatch["differing"]) == (True, "numerics", 1)


@pytest.mark.long
def test_float64_demotion_is_named_with_its_flag():
    result = reducer.reduce(model("g (double[2] x) => (double[2] y) { y = Neg (x) }"))
    assert (result.bundle, result.cause) == (None, "environment")
    assert "--iree-input-demote-f64-to-f32=false" in result.message


@pytest.mark.long
def test_a_reference_that_shares_the_compilers_answer_is_not_rounding():
    result = reducer.reduce(CASES / "avgpool_ceil.onnx", target="x86-64-v3", passes="keep-suspects")
    assert (result.verified, kinds(reproducer(result))) == (True, ["AveragePool"])
    assert "disagrees with ONNX Runtime" in issue(result) and "inputs were generated" in issue(result)


def test_a_good_toolchain_is_the_reference_for_mlir():
    Path("m.mlir").write_text(
        "func.func @main(%a: tensor<2xf32>) -> tensor<2xf32> {\n"
        "  %0 = arith.negf %a : tensor<2xf32>\n  return %0 : tensor<2xf32>\n}\n"
    )
    script(
        "bin/iree-compile",
        f'[ -f "$1" ] && sed -i s/arith.negf/math.exp/ "$1"\nexec {SCRIPTS}/iree-compile "$@"',
    )
    result = reducer.check("m.mlir", toolchain="bin", good_toolchain=str(SCRIPTS))
    assert (result.stage, result.cause, result.reference) == ("numerics", "bug", "iree 3.14.0")


def test_externalized_parameters_are_given_to_the_run():
    weights = ", ".join(["2"] * 200)
    path = model(f"g (float[200] x) => (float[200] y) <float[200] w = {{{weights}}}> {{ y = Mul (x, w) }}")
    assert reducer.check(path, import_flags=["--externalize-params"]).stages["numerics"] == "passes"


def test_an_op_that_fails_in_its_plainest_form_is_a_request_for_support():
    path = model(
        "g (float[8] x) => (float[8] y) { t = Neg (x) y = custom.Twist (t) }", domains=', "custom" : 1'
    )
    assert reducer.check(path).cause == "unsupported"
    result = reducer.reduce(path, no_pass_test=True)
    assert (result.cause, result.after.nodes) == ("unsupported", 1)
    assert "request to support `Twist`" in issue(result)


def test_an_mlir_op_that_the_compiler_refuses_is_a_request_for_support():
    tensor = "!torch.vtensor<[1],f32>"
    opset = "{torch.onnx_meta.opset_version = 17 : si64}"
    Path("twist.mlir").write_text(
        f"func.func @main(%x: {tensor}) -> {tensor} attributes {opset} {{\n"
        f'  %y = torch.operator "onnx.Twist"(%x) : ({tensor}) -> {tensor}\n'
        f"  return %y : {tensor}\n}}\n"
    )
    result = reducer.reduce("twist.mlir", stage="compilation", no_pass_test=True)
    assert (result.cause, result.verified) == ("unsupported", True)


def test_a_toolchain_that_fails_on_any_model_is_the_environment_and_is_not_cached():
    script("bin/iree-compile", f'exec {SCRIPTS}/iree-compile "$@"')
    script("bin/iree-import-onnx", "echo 'error: licence server is down'; exit 1")
    done = cli(chain(3), "--toolchain", "bin")
    assert (done.returncode, "trivial model" in done.stderr) == (2, True)
    assert not list(Path(".cache").glob("probes/*"))


def test_a_slow_compile_is_not_a_hang():
    slow = script("slow.sh", 'if grep -aq Sin "$1"; then sleep 1.5; fi')
    result = reducer.reduce(chain(2, {0: "Sin"}), oracle=f"{slow} {{}}", timeout=0.5)
    assert result.status == "passes" and any("slow, but does not hang" in note for note in result.notes)


def test_a_suite_folders_model_is_the_one_in_its_command():
    for name in ("model.onnx", "model.optimized.onnx"):
        chain(1, name=f"run/a/{name}")
    Path("run/a/commands").mkdir()
    Path("run/a/commands/import_model.commands.log").write_text(
        "python -m iree.compiler.tools.import_onnx /ci/test-run/a/model.optimized.onnx -o x.mlir"
    )
    assert E2eSuite().read(Path("run/a"), Options()).model == Path("run/a/model.optimized.onnx")


def test_an_exception_of_ours_is_reported_as_ours(monkeypatch, capsys):
    from reducer.cli import entry

    monkeypatch.delenv("REDUCE_STRICT")
    monkeypatch.setattr(entry.signal, "signal", lambda *_: None)
    monkeypatch.setattr(check, "check", lambda *_: [][0])
    with pytest.raises(SystemExit) as stop:
        entry.main(["check", "m.onnx"])
    assert stop.value.code == 70 and "a fault of reduce" in capsys.readouterr().err


def test_a_provider_that_falls_back_to_the_cpu_does_not_pass():
    """The stand-in lists a provider that cannot start, as a GPU build does on a machine without one."""
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        "import onnxruntime\nonnxruntime.get_available_providers = lambda: ['MIGraphXExecutionProvider']\n"
    )
    script(
        "env/bin/python",
        f'PYTHONPATH={Path("site").absolute()} exec {shutil.which("python", path=SCRIPTS)} "$@"',
    )
    done = cli("check", chain(1), "--tool=onnxruntime", "--provider=MIGraphX", "--toolchain=env")
    assert (done.returncode, "MIGraphXExecutionProvider" in done.stderr) == (2, True)


def test_a_name_that_is_given_twice_makes_two_samples_and_a_broken_set_costs_only_itself():
    words = ("--input", "x=[5,5]", "--input", "x=[1,2]", "--expected", "y=[0,0]", "--expected", "y=[-1,-2]")
    assert cli("check", model(NEG), "--tool=onnxruntime", *words).returncode == 1
    data_set(0, [1, 2], [0, 0])
    Path("test_data_set_1").mkdir()
    assert reducer.check("model.onnx", tool="onnxruntime").status == "fails"


def test_floats_that_decide_a_shape_are_a_guess_too():
    path = model(
        "g (float[8] x) => (int64[2,4] y) <int64[2] s = {2, 4}> "
        "{ r = Relu (x) n = NonZero (r) y = Reshape (n, s) }"
    )
    assert reducer.check(path, tool="onnxruntime").stages["compiled_inference"] == "passes"


def test_wrong_numbers_under_an_oracle_are_no_request_for_support():
    assert reducer.reduce(chain(3, {1: "Sin"}), oracle=fake_compiler(Sin="outputs mismatch")).cause == "bug"
