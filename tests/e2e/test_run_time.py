"""Crashes at run time, wrong numbers, rounding and inputs."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import CASES, SCRIPTS, chain, kinds, model, program, replay, reproducer, script

import reducer
from reducer.core import Case
from reducer.formats.tensor_files import Boundary
from reducer.inputs.guessing import with_generated

SUMS = """g (float16[64] x) => (float16[64] y) <float wide = {512}> {
  big = Cast <to = 10> (wide) t = Add (x, big) u = Sub (t, big) y = Abs (u) }"""


@pytest.mark.long
def test_an_error_of_the_runtime():
    path = model("g (float[2,6] x, int64[2] s) => (float[?,?] y) { t = Tanh (x) y = Reshape (t, s) }")
    result = reducer.reduce(path, inputs={"s": "[3,-1]"})
    assert (result.verified, result.stage, kinds(reproducer(result))) == (
        True,
        "compiled_inference",
        ["Reshape"],
    )
    assert -1 in np.load(Path(result.bundle, "inputs/input_1.npy"))


@pytest.mark.long
def test_wrong_values_with_their_origin_and_a_regression_test():
    path = model(
        """g (float[1,18,1,2] x) => (float[1,2,3,6] y) {
          t = Tanh (x) ["shuffle"] u = DepthToSpace <blocksize = 3, mode = "CRD"> (t) y = Neg (u) }"""
    )
    result = reducer.reduce(path, stage="numerics", backend="vmvx")
    assert (result.verified, result.signature, result.origin) == (True, "wrong values", ["shuffle"])
    assert "| Index | Expected | Actual |" in Path(result.bundle, "issue.md").read_text()
    case = Path(result.bundle, "onnx_ops/test_repro")
    subprocess.run(
        [SCRIPTS / "iree-compile", "model.mlir", "--iree-hal-target-backends=vmvx", "-o", "m.vmfb"],
        cwd=case,
        check=True,
    )
    command = [SCRIPTS / "iree-run-module", "--module=m.vmfb", "--flagfile=run_module_io_flags.txt"]
    assert "[FAILED]" in subprocess.run(command, cwd=case, capture_output=True, text=True, check=False).stdout
    assert reducer.verify(result.bundle).status == "fails"


@pytest.mark.long
def test_rounding_is_not_a_bug_but_a_planted_op_is():
    result = reducer.reduce(model(SUMS), stage="numerics", rtol=1e-4, atol=1e-4)
    assert (result.status, result.bundle) == ("rounding", None)
    tolerance = float(result.message.partition("--rtol ")[2].split()[0])
    assert reducer.check("model.onnx", stage="numerics", rtol=tolerance, atol=tolerance).status == "passes"
    script(
        "bin/iree-compile",
        f'[ -f "$1" ] && sed -i s/onnx.Abs/onnx.Neg/ "$1"\nexec {SCRIPTS}/iree-compile "$@"',
    )
    assert reducer.check("model.onnx", stage="numerics", toolchain="bin").status == "fails"


def test_random_ops_unsigned_and_boolean_outputs_pass():
    path = model(
        """g (float[n,4] x, uint8[4] u) => (float[n,4] y, bool[n,4] b, uint8[4] v) {
          r = RandomNormalLike (x) y = Add (x, r) b = Greater (x, r) v = Add (u, u) }"""
    )
    result = reducer.check(path, inputs={"u": [100, 1, 2, 3]})
    assert (result.status, result.stages["numerics"], result.dims) == ("passes", "passes", {"n": 1})


def test_a_failure_of_the_reference_goes_to_onnx_runtime():
    path = model(
        """g (float[4] x) => (float[5] y) <int64[1] s = {5}> { t = Neg (x) u = Reshape (t, s) y = Abs (u) }"""
    )
    result = reducer.reduce(path, stage="construct_inputs")
    assert (result.verified, result.stage, result.repository) == (
        True,
        "native_inference",
        "microsoft/onnxruntime",
    )
    assert kinds(reproducer(result)) == ["Reshape"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "stage", "nodes"), [("ort_cast_div_mul", "compilation", 3), ("ort_rmsnorm", "numerics", 6)]
)
def test_onnx_runtime_against_itself(name, stage, nodes):
    result = reducer.reduce(CASES / f"{name}.onnx", tool="onnxruntime")
    assert (result.verified, result.stage, result.after.nodes) == (True, stage, nodes)
    assert "### Execution Provider\n\nDefault CPU" in Path(result.bundle, "issue.md").read_text()
    assert replay(result.bundle).returncode == 1


def gpu_standin(after_fault=""):
    """Takes the place of a GPU: faults on the Sin kernel, and notices two runs at once."""
    return script(
        "gpu.sh",
        f"""flock -n {Path.cwd()}/busy sleep 0.05 || touch {Path.cwd()}/overlap
        [ -e {Path.cwd()}/wedged ] && exit 1
        grep -qs onnx.Sin repro.mlir || exit 0
        {after_fault}
        echo "Memory access fault by GPU node-1 (Agent handle: 0x55$$) on address 0x7f$$000."
        kill -ABRT $$""",
    )


@pytest.mark.long
def test_a_gpu_fault_behind_a_run_prefix():
    result = reducer.reduce(
        chain(3, {1: "Sin"}),
        stage="compiled_inference",
        backend="rocm",
        run_prefix=str(gpu_standin()),
        jobs=3,
        passes=["delete-nodes"],
    )
    assert (result.verified, kinds(reproducer(result))) == (True, ["Sin"])
    assert result.signature == "GPU fault: Memory access fault by GPU"
    assert not Path("overlap").exists()


def test_a_gpu_that_stays_broken_after_a_fault_ends_the_job():
    prefix = gpu_standin(f"touch {Path.cwd()}/wedged")
    with pytest.raises(reducer.BadInput, match="no longer runs a trivial program"):
        reducer.reduce(
            chain(2, {1: "Sin"}), stage="compiled_inference", backend="rocm", run_prefix=str(prefix)
        )


def test_stages_without_their_device_are_not_run():
    result = reducer.check(chain(1), device="no-such-driver")
    assert (result.status, result.stages["compilation"], result.stages["numerics"]) == (
        "passes",
        "passes",
        "not run",
    )


def test_generated_inputs_are_valid_and_follow_the_seed():
    case = Case(
        program(
            """g (int64[batch,seq] ids, int64[batch,seq] attention_mask, float[3,2] table)
              => (float[?,?,2] y) { i = Identity (ids) y = Gather (table, i) }"""
        )
    )
    first, again, other = (with_generated(case, seed).inputs for seed in (1, 1, 2))
    assert first["ids"].shape == (1, 16)
    assert set(first["ids"].flat) <= {0, 1, 2}
    assert set(first["attention_mask"].flat) == {0, 1}
    assert first["table"].tolist() == again["table"].tolist() != other["table"].tolist()


@pytest.mark.parametrize(
    "source",
    [
        "x=x.npy",
        "x=x.npz",
        "x=x.pb",
        "x=x.bin",
        "x=x.json",
        "0=[[1, 2], [3, 4]]",
        "x.npz",
        "all.json",
        "set_0",
    ],
)
def test_every_form_of_input(source):
    array = np.float32([[1, 2], [3, 4]])
    np.save("x.npy", array)
    np.savez("x.npz", x=array)
    array.tofile("x.bin")
    Path("x.json").write_text(json.dumps(array.tolist()), encoding="utf-16")
    Path("all.json").write_text(json.dumps({"x": array.tolist()}))
    Path("set_0").mkdir()
    for path in ("x.pb", "set_0/input_0.pb"):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), path)
    graph = program("g (float[n,2] x) => (float[n,2] y) { y = Neg (x) }").graph
    named, sets = (dict([source.split("=")]), []) if "=" in source else ({}, [source])
    side = Boundary.inputs(graph)
    found = side.read(named or side.sources_in(Path(sets[0])), {})["x"]
    assert (found.dtype, found.tolist()) == (array.dtype, array.tolist())


@pytest.mark.parametrize(("stuck", "timeout"), [(1, 5), (2, 300)])
@pytest.mark.long
def test_a_stray_hang_of_the_runtime_is_not_taken_for_the_failure(stuck, timeout):
    script("bin/iree-compile", f'exec {SCRIPTS}/iree-compile "$@"')
    script(
        "bin/iree-run-module",
        f"""grep -qs onnx.Sin repro.mlir || exec {SCRIPTS}/iree-run-module "$@"
        echo >>{Path.cwd()}/runs
        [ "$(wc -l <{Path.cwd()}/runs)" -ne {stuck} ] || sleep 1000
        echo "INTERNAL; no sine"; exit 1""",
    )
    path = model("g (float[2] x) => (float[2] y) { y = Sin (x) }")
    result = reducer.check(path, stage="compiled_inference", toolchain="bin", timeout=timeout)
    assert result.signature == "INTERNAL; no sine"
