"""What happens on a GPU, with stand-ins that print what the real drivers do."""

import sys
from pathlib import Path

import pytest
from helpers import ROOT, SCRIPTS, chain, script
from toy import Toy, plant_fixture  # noqa: F401

import reducer
from reducer.core import Case
from reducer.core.diagnostics import Diagnostics
from reducer.formats.onnx.load import load_onnx
from reducer.formats.registry import default_format
from reducer.options import Options
from reducer.toolchains.gpus import machine_name
from reducer.toolchains.iree.device import amd_chip
from reducer.toolchains.opening import open_toolchain
from reducer.toolchains.pasted_logs import parse_log

LISTING = "".join(
    f"# --device=hip://GPU-{number}f\n#   AMD\n- gpu-compute-capability: 9.0\n- gpu-arch-name: {chip}\n"
    for number, chip in enumerate(["gfx1100", "gfx90a:sramecc+:xnack-"])
)
NO_BINARY = "native_executable.c:309: INTERNAL; HIP driver error 'hipErrorNoBinaryForGpu' (209): no kernel"
FAULTS = [
    "Queue 0x76f6 aborting with error : HSA_STATUS_ERROR_EXCEPTION: An HSAIL operation",
    "INTERNAL; HIP driver error 'hipErrorLaunchFailure' (719)",
    "INTERNAL; CUDA error 'CUDA_ERROR_MISALIGNED_ADDRESS' (716)",
    "CUDA failure 716: misaligned address ; GPU=0",
]


@pytest.fixture
def radeon():
    """IREE's real compiler, and a runtime that has kernels for gfx1100 alone."""
    Path("listing").write_text(LISTING)
    script(
        "tools/iree-run-module",
        f"""[ "$1" = --dump_devices=hip ] && exec cat {Path.cwd()}/listing
        grep -aq gfx942 repro.vmfb || exit 0
        echo "{NO_BINARY}"; exit 1""",
    )
    Path("tools/iree-compile").symlink_to(SCRIPTS / "iree-compile")
    return {"toolchain": "tools", "backend": "rocm"}


def opened(**options):
    return open_toolchain(Options().but(**options), default_format())


def test_a_module_for_another_chip_is_no_bug(radeon):
    result = reducer.check(chain(1), target="gfx942", **radeon)
    assert (result.status, result.stages["compiled_inference"]) == ("passes", "not run")
    assert "hipErrorNoBinaryForGpu" in result.message and "--target" in result.message


def test_the_device_is_asked_for_its_chip(radeon):
    assert opened(**radeon).target_flags[-1].endswith("=gfx1100")
    assert opened(**radeon, target="gfx942").target_flags[-1].endswith("=gfx942")


@pytest.mark.parametrize(
    ("device", "chip"),
    [("hip", "gfx1100"), ("hip://1", "gfx90a"), ("hip://GPU-1f", "gfx90a"), ("amdgpu://GPU-other", None)],
)
def test_each_device_has_its_own_chip(device, chip):
    assert (amd_chip(device, LISTING), amd_chip(device, "")) == (chip, None)


@pytest.mark.parametrize(("failing", "cause"), [("Identity", "environment"), ("Add", "bug")])
def test_a_gpu_that_launches_no_kernel_accuses_no_op(plant, monkeypatch, failing, cause):
    monkeypatch.setattr(type(Toy.backends), "needs_gpu", lambda *_: True)
    fails = (
        'b"Identity" not in content'
        if failing == "Identity"
        else 'b"Mul" not in content and b"Id" not in content'
    )
    plant(on_run=f'if {fails}: sys.exit("error: no kernel image is available")')
    assert reducer.check(chain(1), tool="toy").cause == cause


@pytest.mark.parametrize("line", FAULTS)
def test_a_fault_is_known_by_its_name(line):
    assert Diagnostics().known_failure(line).summary.startswith("GPU fault: ")


def test_a_sanitizers_report_is_no_gpu_fault():
    assert Diagnostics().known_failure("a.c:1: runtime error: load of misaligned address 0x1") is None


def test_a_driver_whose_gpu_stays_broken_ends_the_job():
    script(
        "rocm/bin/migraphx-driver",
        f"""[ "$1" = run ] && [ "$2" != --help ] && echo "{FAULTS[0]}" && exit 1
        exec {sys.executable} {ROOT}/tests/standins/migraphx_driver.py "$@" """,
    )
    with pytest.raises(reducer.BadInput, match="no longer runs a trivial program"):
        reducer.check(chain(1), tool="migraphx", toolchain="rocm")


@pytest.mark.parametrize(
    ("device", "env", "name"),
    [
        ("CUDA", {}, "cuda"),
        ("cuda://0", {"CUDA_VISIBLE_DEVICES": "2,3"}, "cuda://2"),
        ("hip", {"HIP_VISIBLE_DEVICES": "1"}, "hip://1"),
        ("hip://1", {"HIP_VISIBLE_DEVICES": "1,0"}, "hip"),
        ("hip", {"HIP_VISIBLE_DEVICES": "1", "ROCR_VISIBLE_DEVICES": "4,5"}, "hip://5"),
        ("amdgpu", {"HIP_VISIBLE_DEVICES": "1"}, "hip"),
        ("vulkan://1", {"HIP_VISIBLE_DEVICES": "3,4"}, "vulkan://1"),
    ],
)
def test_a_lock_goes_by_the_machines_own_gpu(device, env, name):
    assert machine_name(device, env) == name


@pytest.mark.parametrize(
    "options",
    [
        {"flags": ["--iree-hal-target-device=amdgpu"]},
        {"backend": "amdgpu"},
        {"backend": "rocm", "device": "amdgpu"},
    ],
)
def test_a_module_for_amdgpu_runs_on_that_driver(options):
    *_, compiling, running = opened(**options).commands(Case(load_onnx(chain(1))), "compiled_inference")
    assert "--iree-hal-target-device=amdgpu" in compiling.argv and "--device=amdgpu" in running.argv


def test_each_device_of_a_log_is_kept_unless_the_user_names_one():
    log = parse_log("iree-run-module --module=a.vmfb --device=hip://0 --device=hip://1 --device=hip://2")
    taken, own = log.applied_to(Options()), log.applied_to(Options(device="local-sync"))
    assert (taken.device, taken.run_flags) == ("hip://0", ("--device=hip://1", "--device=hip://2"))
    assert (own.device, own.run_flags) == ("local-sync", ())
