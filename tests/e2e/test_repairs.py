"""`reduce fix` on real bugs. The stock commands that it prints have to give the original's outputs."""

import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import CASES, SCRIPTS, model

import reducer

GRAPHS = {
    "depth-to-space-as-transpose": """g (float[1,18,1,2] x) => (float[1,2,3,6] y) {
        y = DepthToSpace <blocksize = 3, mode = "CRD"> (x) }""",
    "loop-without-early-exit": """g (float[2] x) => (float[2] y)
        <int64 n = {50}, bool c = {1}, int64 last = {5}> {
        y = Loop (n, c, x) <body = b (int64 i, bool on, float[2] v) => (bool next, float[2] w) {
            next = Less (i, last)  w = Add (v, x) }> }""",
    "raw-tensor-data": "g (float16[2] x) => (float16[2] y) <float16[2] k = {15360, 16384}>"
    " { y = Add (x, k) }",
}


@pytest.mark.parametrize(
    "rule",
    [pytest.param(rule, marks=[] if rule == "raw-tensor-data" else pytest.mark.long) for rule in GRAPHS],
)
def test_stock_tools_confirm_a_fix(rule):
    original = model(GRAPHS[rule])
    result = reducer.fix(original, target="x86-64-v3")
    assert (result.status, [step["rule"] for step in result.steps]) == ("fixed", [rule])
    env = {"PATH": os.pathsep.join([str(SCRIPTS), os.defpath])}
    for command in result.commands:
        subprocess.run(shlex.split(command), cwd=result.folder, env=env, check=True, capture_output=True)
    fed = {"x": np.load(Path(result.folder, "inputs/input_0.npy"))}
    expected = onnxruntime.InferenceSession(str(original)).run(None, fed)[0]
    np.testing.assert_allclose(np.load(Path(result.folder, "output_0.npy")), expected, atol=1e-3)


@pytest.mark.long
def test_one_optimiser_of_onnx_runtime_is_named_and_the_plain_form_is_preferred():
    found = reducer.reduce(CASES / "ort_range_gather.onnx", tool="onnxruntime")
    assert "GatherToSliceFusion" in found.title and "GatherToSliceFusion" in found.needs[0]
    assert all(np.load(file).size for file in Path(found.bundle).glob("expected/*.npy"))
    fixed = reducer.fix(CASES / "ort_range_gather.onnx", tool="onnxruntime")
    assert (fixed.status, [step["rule"] for step in fixed.steps]) == ("fixed", ["scalar-operands"])


def test_for_mlir_flags_are_the_only_repairs():
    Path("add.mlir").write_text(
        "func.func @main(%a: tensor<2xf32>) -> tensor<2xf32> {\n  return %a : tensor<2xf32>\n}\n"
    )
    result = reducer.fix("add.mlir", target="x86-64-v3")
    assert result.status == "inconclusive" and "--reference-backend" in result.message
    assert any("flags are the only repairs" in note for note in result.notes)


@pytest.mark.long
def test_float64_gets_the_flag_that_keeps_it():
    result = reducer.fix(model("g (double[2] x) => (double[2] y) { y = Add (x, x) }"), target="x86-64-v3")
    assert (result.status, result.flags) == ("fixed", ["--iree-input-demote-f64-to-f32=false"])


@pytest.mark.long
def test_two_non_zero_ops_of_one_dynamic_size_are_repaired():
    """This is Piper's miscompile."""
    graph = """g (float[2,n] x) => (int64[2,k] i, int64[2,l] j) {
        a, b = Split <axis = 0, num_outputs = 2> (x)  i = NonZero (a)  j = NonZero (b) }"""
    inputs = {"x": np.float32([[1, 0, 3, 4], [0, 1, 2, 3]])}
    result = reducer.fix(model(graph), target="x86-64-v3", inputs=inputs, no_bundles=True)
    assert (result.status, [step["rule"] for step in result.steps]) == ("fixed", ["non-zero-by-counting"])


@pytest.mark.long
def test_fixed_sizes_are_tried_after_every_rewrite_has_failed():
    result = reducer.fix(CASES / "if_squeeze.onnx", dims={"T": 1}, target="x86-64-v3", no_bundles=True)
    assert (result.status, result.pinned) == ("fixed", {"T": 1})
