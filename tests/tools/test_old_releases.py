"""Real MLIR bugs of an older IREE, which is installed from the package index."""

import os
import sys
from pathlib import Path

import pytest
from helpers import CASES, ROOT, replay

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
