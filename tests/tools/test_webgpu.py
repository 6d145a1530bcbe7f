"""ONNX Runtime's WebGPU plugin provider. `make test-tools` installs it, with a driver in software."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import CASES, ROOT, chain, cli, kinds, model, reproducer

import reducer

plugin = pytest.importorskip(
    "onnxruntime_ep_webgpu", reason="NO WEBGPU PLUGIN: `make test-tools` installs it"
)
DRIVER = ROOT / ".tools" / "lavapipe"
WEBGPU = {"tool": "onnxruntime", "provider": "webgpu"}
pytestmark = pytest.mark.skipif(
    not DRIVER.exists(), reason="NO VULKAN DRIVER: `make test-tools` installs one"
)

RESIZE = """g (float[1,1,4,4] x) => (float[1,1,2,2] y) <float[4] scales = {1, 1, 0.5, 0.5}> {
    t = Tanh (x) small = Resize <antialias = 1, mode = "linear"> (t, "", scales) y = Neg (small) }"""
LOGIC = """g (float[8] x) => (float[8] y) <float low = {-1}, float high = {1}> {
    below = Less (x, low) above = Greater (x, high) outside = Or (below, above)
    kept = Where (outside, high, x) y = Tanh (kept) }"""
NORM = """g (float16[4] x) => (float16[4] y) {
    n = Neg (x) square = Mul (n, n) size = Sqrt (square) y = Relu (size) }"""
LARGE = {"x": [300, 1, 2, 3]}


@pytest.fixture(autouse=True)
def software(isolated, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(DRIVER / "lib"))
    monkeypatch.setenv("VK_DRIVER_FILES", str(next(DRIVER.glob("share/vulkan/icd.d/lvp_icd*.json"))))
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")


def replayed(bundle, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    return subprocess.run(["sh", Path(bundle, "repro.sh")], capture_output=True, check=False).returncode


def rules(fix):
    return [step["rule"] for step in fix.steps]


def test_a_run_time_error_is_reduced_with_its_options_and_fixed(monkeypatch):
    flags = ["--provider-option=preferredLayout=NCHW", "--session-option=enable_mem_pattern=false"]
    result = reducer.reduce(model(RESIZE), flags=flags, **WEBGPU)
    assert (result.verified, result.stage, kinds(reproducer(result))) == (
        True,
        "compiled_inference",
        ["Resize"],
    )
    assert (result.flags.removed, result.repository) == (flags, "microsoft/onnxruntime")
    assert "onnxruntime-ep-webgpu" in result.versions and replayed(result.bundle, monkeypatch) == 1
    fix = reducer.fix("model.onnx", no_bundles=True, **WEBGPU)
    assert (fix.status, rules(fix), fix.placement["after"]["nodes"]["CPU"]) == (
        "fixed",
        ["resize-as-gather"],
        {},
    )


def test_a_fallback_is_reduced_and_fixed(monkeypatch):
    checked = reducer.check(model(LOGIC), **WEBGPU)
    assert (checked.status, checked.placement["CPU"]) == ("passes", {"Or": 1})
    result = reducer.reduce("model.onnx", stage="fallback", **WEBGPU)
    assert (result.verified, result.cause, kinds(reproducer(result))) == (True, "unsupported", ["Or"])
    assert (replayed(result.bundle, monkeypatch), reducer.verify(result.bundle).status) == (1, "fails")
    fix = reducer.fix("model.onnx", no_bundles=True, **WEBGPU)
    assert (fix.status, rules(fix)) == ("fixed", ["logic-as-counting"])
    assert [fix.placement[when]["parts"] for when in ("before", "after")] == [3, 1]


def test_a_model_that_the_provider_never_touches_does_not_pass_and_its_opset_is_named():
    path = model("g (float[4] x) => (float[4] y) { y = Atan (x) }", opset=22)
    assert cli("check", path, "--tool=onnxruntime", "--provider=WebGpuExecutionProvider").returncode == 3
    assert reducer.reduce(path, stage="fallback", **WEBGPU).needs == ["passes at opset 21, fails at 22"]


def test_an_overflow_is_reduced_and_fixed(monkeypatch):
    result = reducer.reduce(model(NORM), inputs=LARGE, **WEBGPU)
    assert (result.verified, result.cause, result.repository) == (True, "model", None)
    assert (kinds(reproducer(result)), replayed(result.bundle, monkeypatch)) == (["Mul", "Sqrt"], 1)
    fix = reducer.fix("model.onnx", inputs=LARGE, **WEBGPU)
    assert (fix.status, [step["places"] for step in fix.steps]) == ("fixed", [["square", "size"]])


def test_a_provider_option_that_the_failure_needs_stays():
    words = [
        "--",
        "--provider-option",
        "forceCpuNodeNames=node1",
        "--session-option=session.use_device_allocator=0",
    ]
    done = cli(
        "flags", chain(3), "--tool=onnxruntime", "--provider=webgpu", "--stage=fallback", "--json", *words
    )
    assert json.loads(done.stdout)["flags"]["kept"] == ["--provider-option forceCpuNodeNames=node1"]


def test_a_library_is_loaded_by_its_path_and_never_for_a_stranger(monkeypatch):
    library = Path(shutil.copy(plugin.get_library_path(), "libprivate.so")).absolute()
    result = reducer.reduce(model(LOGIC), tool="onnxruntime", provider="libprivate.so", stage="fallback")
    assert (result.verified, result.commands) == (True, ["python repro.py libprivate.so load"])
    assert reducer.verify(result.bundle).status == "fails"
    with zipfile.ZipFile(Path(result.bundle, "repro.zip")) as archive:
        assert not any(bytes(library.parent) in archive.read(name) for name in archive.namelist())
    monkeypatch.setenv("REDUCE_CACHE", "elsewhere")
    with pytest.raises(reducer.BadInput, match="a library would be loaded"):
        reducer.verify(Path(result.bundle, "repro.zip"))


def test_a_bug_of_the_cpus_optimiser_is_not_the_providers():
    result = reducer.check(CASES / "ort_cast_div_mul.onnx", **WEBGPU)
    assert (result.stage, "fails alike without WebGpu" in " ".join(result.notes)) == ("compilation", True)


def test_a_provider_with_no_device_is_bad_input(monkeypatch):
    monkeypatch.delenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER")
    if Path("/dev/dri").exists():
        pytest.skip("this machine has a GPU")
    with pytest.raises(reducer.BadInput, match="finds no device"):
        reducer.check(chain(1), **WEBGPU)
