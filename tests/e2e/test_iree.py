"""Import and compile failures: real bugs of the real compiler."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import CASES, SCRIPTS, chain, cli, kinds, model, replay, reproducer, script, shapes

import reducer
from reducer.toolchains.iree.targets import BACKENDS

UNSQUEEZE = "g (int64[n,8] x) => (int64[n,1,8] y) { t = Abs (x) u = Unsqueeze <axes = [1]> (t) y = Neg (u) }"


def test_an_import_failure():
    result = reducer.reduce(CASES / "f16_initializer.onnx", stage="IMPORT_MODEL")
    assert (result.verified, result.after.nodes, result.repository) == (True, 1, "llvm/torch-mlir")
    assert "Unhandled ONNX TensorProto data" in Path(result.bundle, "error.log").read_text()
    assert not Path(result.bundle, "repro.mlir").exists()
    assert result.probes <= 12


def test_a_legalization_failure_and_its_issue():
    done = cli(CASES / "loop_scan_output.onnx", "--stage", "compilation", "--backend", "hip", "-o", "out")
    assert done.returncode == 0
    assert "assuming the target gfx942" in done.stderr
    assert "Attach: out/repro.zip" in done.stdout
    text = Path("out/issue.md").read_text()
    assert text.startswith("# Failed to legalize onnx.Loop")
    for words in (
        "### What happened?",
        'torch.operator "onnx.Loop"',
        "--iree-rocm-target=gfx942",
        "199 nodes",
        "iree-base-compiler 3.",
    ):
        assert words in text
    wanted = {"repro.onnx", "repro.onnxtxt", "repro.mlir", "repro.sh", "error.log", "issue.md", "result.json"}
    assert wanted <= set(zipfile.ZipFile("out/repro.zip").namelist())
    assert json.loads(Path("out/result.json").read_text())["after"]["nodes"] <= 4
    assert replay("out").returncode == 1


@pytest.mark.long
def test_a_crash_inside_a_branch():
    result = reducer.reduce(CASES / "unique_in_if.onnx", stage="compilation", no_pass_test=True)
    assert (result.verified, kinds(reproducer(result))) == (True, ["Unique"])
    assert result.signature.startswith("SIGSEGV")


@pytest.mark.long
def test_a_codegen_failure_with_its_flag_pass_and_dispatch():
    path = model(
        """g (float[2,1000] x, int64[18] i) => (float[1,1] y) {
          g = Gather (x, i) m = ReduceMean (g) y = Tanh (m) }"""
    )
    result = reducer.reduce(
        path,
        stage="compilation",
        backend="rocm",
        flags=["--iree-opt-level=O3", "--iree-opt-strip-assertions"],
        no_pass_test=True,
    )
    assert (result.verified, kinds(reproducer(result))) == (True, ["Gather", "ReduceMean"])
    assert (result.flags.kept, result.flags.removed) == (
        ["--iree-opt-level=O3"],
        ["--iree-opt-strip-assertions"],
    )
    assert "passes with 16 along axis 0 of x1, fails with 17" in result.needs
    assert (result.place["pass"], result.repository) == ("GPUCheckResourceUsagePass", "iree-org/iree")
    dispatch = reducer.check(
        Path(result.bundle, "dispatch.mlir"), stage="compilation", backend="rocm", flags=result.flags.kept
    )
    assert dispatch.signature == result.signature


@pytest.mark.long
def test_a_hang():
    path = model("g (float[2,30000] x) => (float[2,30000] y) { t = Neg (x) y = Softmax (t) }")
    result = reducer.reduce(
        path, stage="compilation", backend="rocm", timeout=5, memory_limit="4G", passes=["delete-nodes"]
    )
    assert (result.verified, kinds(reproducer(result))) == (True, ["Softmax"])
    assert shapes(reproducer(result).graph.input)[0][1] == 30000
    assert "timed out" in Path(result.bundle, "error.log").read_text()


def test_a_preprocessing_failure():
    result = reducer.reduce(model(UNSQUEEZE, opset=11), torchtolinalg=True, no_pass_test=True)
    assert (result.verified, result.stage, kinds(reproducer(result))) == (
        True,
        "preprocessing",
        ["Unsqueeze"],
    )
    assert result.commands[1].startswith("iree-opt")


@pytest.mark.long
def test_workarounds_are_confirmed_on_the_original():
    result = reducer.reduce(
        model(UNSQUEEZE, opset=11), stage="compilation", workarounds=True, no_pass_test=True
    )
    assert result.workarounds == ["convert the model to opset 17"]
    assert onnx.load(Path(result.bundle, "workaround.onnx")).opset_import[0].version == 17
    assert result.targets["cuda sm_80"] == "same"
    assert (
        "opset 17"
        in zipfile.ZipFile(Path(result.bundle, "repro.zip"))
        .read("issue.md")
        .decode()
        .partition("#### Work")[2]
    )
    assert reducer.check("model.onnx", stage="compilation", opset=17).status == "passes"


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_backend_compiles_without_a_gpu(backend):
    assert reducer.reduce(chain(2), stage="compilation", backend=backend).status == "passes"


@pytest.mark.parametrize(
    ("name", "stage", "other"),
    [("f16_initializer", "compilation", "import_model"), ("loop_scan_output", "import_model", "compilation")],
)
def test_a_failure_at_another_stage_is_named(name, stage, other):
    result = reducer.reduce(CASES / f"{name}.onnx", stage=stage)
    assert (result.status, result.stage, result.bundle) == ("different", other, None)


def test_a_build_folder_borrows_our_importer_and_its_wrapper_is_respected():
    script(
        "build/tools/iree-compile",
        f'grep -qs onnx.Sin "$1" && echo "error: planted" && exit 1\nexec {SCRIPTS}/iree-compile "$@"',
    )
    result = reducer.reduce(
        chain(4, {1: "Sin"}), stage="compilation", toolchain="build", backend="vmvx", no_pass_test=True
    )
    assert (result.verified, result.signature, kinds(reproducer(result))) == (True, "planted", ["Sin"])
    assert "has no iree-import-onnx" in result.notes[0]
    assert reducer.verify(result.bundle).status == "passes"


def test_the_host_cpu_is_written_out_by_name():
    note = reducer.check(chain(1), stage="import_model").notes[0]
    assert re.fullmatch(r"assuming the target (?!host)[\w-]+; choose another with --target", note)


@pytest.mark.long
def test_size_is_named_as_the_cause_when_the_importer_runs_out_of_memory():
    proto = onnx.load(model("g (float[8000] x) => (float[8000] y) { t = MatMul (x, w) y = Neg (t) }"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((8000, 8000), np.float32), "w"))
    onnx.save(proto, "big.onnx", save_as_external_data=True, location="big.data")
    result = reducer.reduce("big.onnx", stage="import_model", memory_limit="900M")
    assert (result.status, result.bundle) == ("different", None)
    assert "because of the model's size" in result.message
    assert "--import-flag=--large-model --import-flag=--externalize-params" in result.message
