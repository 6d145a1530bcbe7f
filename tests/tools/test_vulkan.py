"""IREE's run-time stages on a Vulkan device. `make test-tools` installs Mesa's, which runs in software."""

import subprocess
import threading
from pathlib import Path

import pytest
from helpers import CASES, SCRIPTS, chain, kinds, model, replay, reproducer, script

import reducer
from reducer.system import locks

DEVICES = subprocess.run(
    [SCRIPTS / "iree-run-module", "--list_devices"], capture_output=True, check=False
).stdout
VULKAN = {"backend": "vulkan-spirv", "device": "vulkan"}
pytestmark = pytest.mark.skipif(
    b"vulkan://" not in DEVICES, reason="NO VULKAN DEVICE: `make test-tools` installs one"
)


def test_wrong_numbers():
    result = reducer.reduce(CASES / "depth_to_space.onnx", stage="numerics", **VULKAN)
    assert (result.verified, kinds(reproducer(result))) == (True, ["DepthToSpace"])
    assert ("--device=vulkan" in result.commands[-1], replay(result.bundle).returncode) == (True, 1)


def test_a_run_waits_for_the_device():
    results = []
    waiting = threading.Thread(target=lambda: results.append(reducer.check(chain(1), **VULKAN)))
    with locks.gpu_turn("vulkan"):
        waiting.start()
        waiting.join(8)
        assert results == []
    waiting.join()
    assert results[0].stages["numerics"] == "passes"


def test_the_search_goes_on_after_a_hang_once_the_device_has_run_a_trivial_program():
    prefix = script(
        "stall.sh",
        f"""[ -e trivial.mlir ] && echo trivial >>{Path.cwd()}/runs
        grep -qs onnx.Sin repro.mlir || exec "$@"
        "$@"; echo hang >>{Path.cwd()}/runs; exec sleep 600""",
    )
    options = {"run_prefix": str(prefix), "timeout": 3, "passes": ["delete-nodes"]}
    result = reducer.reduce(chain(2, {1: "Sin"}), stage="compiled_inference", **options, **VULKAN)
    assert (result.verified, kinds(reproducer(result))) == (True, ["Sin"])
    assert "hang\ntrivial" in Path("runs").read_text()


def test_a_limit_of_the_device_is_not_a_bug():
    path = model("g (float16[64,64] x, float16[64,64] w) => (float16[64,64] y) { y = MatMul (x, w) }")
    result = reducer.check(path, target="rdna3", **VULKAN)  # its subgroups are larger than Mesa's
    assert (result.status, result.cause, "a limit of device vulkan" in result.message) == (
        "passes",
        "environment",
        True,
    )
