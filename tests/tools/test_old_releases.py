"""Real MLIR bugs of an older IREE, which is installed from the package index."""

import json
import os
import sys
from pathlib import Path

import pytest
from helpers import CASES, ROOT, cli, kinds, replay, reproducer, shapes

import reducer

OLD = {"toolchain": "3.10.0", "target": "x86-64-v3"}


@pytest.fixture(autouse=True)
def shared_releases(isolated, monkeypatch):
    monkeypatch.setenv("REDUCE_CACHE", os.environ.get("REDUCE_TEST_CACHE") or str(ROOT / ".tools/cache"))


def test_a_scatter_in_a_callee_ends_public_and_small_and_passes_once_fixed():
    result = reducer.reduce(CASES / "scatter_batched.mlir", stage="compilation", **OLD)
    assert (result.verified, result.origin, result.pass_test) == (True, ["line 87"], "pass_test.mlir")
    assert result.cause == "bug"  # this release compiles a scatter without batching dims
    assert "tensor<1x1x1xi32>" in Path(result.bundle, "repro.mlir").read_text()
    assert replay(result.bundle).returncode == 0


def test_a_reduction_keeps_its_body():
    result = reducer.reduce(CASES / "suffix_sum.mlir", stage="numerics", good_toolchain=sys.prefix, **OLD)
    assert (result.verified, result.after.nodes, replay(result.bundle).returncode) == (True, 2, 0)
    assert "stablehlo.add" in Path(result.bundle, "repro.mlir").read_text()
    assert result.place["pass"] == "iree-stablehlo-to-linalg-ext" and result.pass_test == "pass_test.mlir"


def test_a_miscompile_keeps_its_cure_and_a_bisection_of_releases_settles_its_pass():
    flag = "--iree-stream-partitioning-favor=debug"
    result = reducer.reduce(
        CASES / "concurrent_concat.onnx", toolchain="3.0.0", target="x86-64-v3", output="out"
    )
    assert (result.cure, result.needs[0]) == ([flag], f"passes with {flag}")
    assert result.place["pass"] == "iree-stream-schedule-concurrency, iree-stream-schedule-allocation"
    found = json.loads(cli("versions", "out", "--oldest=3.0.0", "--newest=3.1.0", "--json").stdout)
    stored, issue = json.loads(Path("out/result.json").read_text()), Path("out/issue.md").read_text()
    assert found["place"]["pass"] == stored["place"]["pass"] == "iree-stream-schedule-allocation"
    assert issue.partition("\n")[0].endswith(
        "wrong values; first wrong after iree-stream-schedule-allocation"
    )
    assert issue.count("#### Where it comes from") == 1 and "may only prepare" not in issue


def test_an_optimiser_that_only_prepares_the_bug_is_run_first():
    result = reducer.reduce(CASES / "ort_identity_transpose.onnx", tool="onnxruntime", toolchain="1.26.0")
    proto = reproducer(result)
    assert (kinds(proto), shapes(proto.graph.input)) == (["Transpose", "Gemm"], [[2, 2]])
    assert (result.place["pass"], result.origin) == ("GemmTransposeFusion", ["t", "m", "a"])
    assert "the original model also passes with --disable-optimizer=MatMulAddFusion" in result.needs
    assert {traits[0] for traits in result.replay["pattern"]} != {"Transpose", "Gemm"}


def test_fix_compares_speed_with_a_good_toolchain():
    """The Conv is five times as slow as on the later release. Whether a step helps depends on the CPU."""
    fix = reducer.fix(CASES / "slow_conv.onnx", good_toolchain=sys.prefix, no_bundles=True, **OLD)
    assert (fix.speed.not_timed, fix.speed.not_compared) == (None, None)
    assert fix.status == ("fixed" if fix.speed.gain.times else "passes")
    assert not any("distribution" in advice for advice in fix.speed.tried)
