"""From a reproducer down to a test of one pass, on the real compiler."""

import json
import shlex
import subprocess
import zipfile
from pathlib import Path

import pytest
from helpers import CASES, SCRIPTS, cli

import reducer

STORED = '\n{{-# external_resources: {{ mlir_reproducer: {{ pipeline: "{}", verify_each: true }} }} #-}}\n'
OLD_UNSQUEEZE = """func.func @f(%a: !torch.vtensor<[3],f32>) -> !torch.vtensor<[1,3],f32>
    attributes {torch.onnx_meta.opset_version = 11 : si64} {
  %0 = torch.operator "onnx.Neg"(%a) : (!torch.vtensor<[3],f32>) -> !torch.vtensor<[3],f32>
  %1 = torch.operator "onnx.Unsqueeze"(%0) {torch.onnx.axes = [0 : si64]}
    : (!torch.vtensor<[3],f32>) -> !torch.vtensor<[1,3],f32>
  return %1 : !torch.vtensor<[1,3],f32>
}"""


@pytest.mark.long
def test_complex_constants_and_a_run_line_that_fails_alike():
    done = cli(
        CASES / "complex_vmvx.mlir", "--stage", "compilation", "--backend", "vmvx", "-o", "out", "--json"
    )
    result = json.loads(done.stdout)
    assert (result["verified"], result["after"]["nodes"], result["pass_test"]) == (True, 1, "pass_test.mlir")
    assert result["cause"] == "bug"  # the compiler made invalid IR, and refused nothing
    assert done.stderr.index("the bundle is in out") < done.stderr.index("reducing under one pass")
    test = zipfile.ZipFile("out/repro.zip").read("pass_test.mlir").decode()
    program, *words = shlex.split(
        test.partition("\n")[0].removeprefix("// RUN: ").replace("%s", "out/pass_test.mlir")
    )
    stock = subprocess.run([SCRIPTS / program, *words], capture_output=True, text=True, check=False)
    assert (program, stock.returncode, "util.buffer.load" in stock.stderr) == ("iree-opt", 1, True)
    assert test in Path("out/issue.md").read_text()


@pytest.mark.long
def test_a_crash_reproducer_loses_the_passes_that_it_does_not_need():
    pipeline = "builtin.module(cse,func.func(canonicalize{ max-iterations= },convert-torch-onnx-to-torch))"
    Path("crash.mlir").write_text(OLD_UNSQUEEZE + STORED.format(pipeline))
    done = cli("crash.mlir", "--no-pass-test", "--json")
    result = json.loads(done.stdout)
    assert (result["verified"], result["after"]["nodes"], result["pass_test"]) == (True, 1, None)
    assert result["flags"]["kept"] == [
        "--pass-pipeline=builtin.module(func.func(convert-torch-onnx-to-torch))"
    ]
    assert reducer.verify(result["bundle"]).status == "fails"


def test_a_stored_pipeline_that_writes_files_is_not_run_unasked():
    Path("crash.mlir").write_text(
        OLD_UNSQUEEZE + STORED.format("builtin.module(snapshot-op-locations{filename=x})")
    )
    with pytest.raises(reducer.BadInput, match="is not run unasked"):
        reducer.check("crash.mlir")
