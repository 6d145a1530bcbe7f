"""MLIR programs."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import SCRIPTS, model, script

import reducer
from reducer.core import edits
from reducer.formats.mlir.program import load_mlir

LINALG = """
#map = affine_map<(d0) -> (d0)>
util.global private @weight = #flow.parameter.named<"model"::"w"> : tensor<128xf32>
func.func private @unused(%a: f32) -> f32 { return %a : f32 }
func.func @forward(%x: tensor<128xf32>, %y: tensor<128xf32>) -> (tensor<128xf32>, tensor<128xf32>) {
  %w = util.global.load @weight : tensor<128xf32>
  %e = tensor.empty() : tensor<128xf32>
  %0 = arith.addf %x, %w : tensor<128xf32> loc("model.py":3:1)
  %1 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]}
      ins(%0 : tensor<128xf32>) outs(%e : tensor<128xf32>) {
  ^bb0(%in: f32, %out: f32):
    %a = math.exp %in : f32
    %b = math.sin %a : f32
    %c = arith.mulf %b, %in : f32
    linalg.yield %c : f32
  } -> tensor<128xf32>
  %2 = arith.subf %y, %y : tensor<128xf32>
  return %1, %2 : tensor<128xf32>, tensor<128xf32>
}
"""
CHAIN = "func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {{\n{}\nreturn %2 : tensor<4xf32>\n}}"
TYPE = ": (tensor<4xf32>) -> tensor<4xf32>"


def test_a_real_bug_in_torch_onnx_bytecode():
    path = model(
        "g (float[n,8] x) => (float[n,1,8] y) { t = Abs (x) u = Unsqueeze <axes = [1]> (t) y = Neg (u) }",
        opset=11,
    )
    subprocess.run([SCRIPTS / "iree-import-onnx", path, "-o", "m.mlir"], check=True)
    subprocess.run([SCRIPTS / "iree-opt", "m.mlir", "--emit-bytecode", "-o", "m.mlirbc"], check=True)
    result = reducer.reduce("m.mlirbc", stage="compilation", no_pass_test=True)
    text = Path(result.bundle, "repro.mlir").read_text()
    assert (result.verified, result.after.nodes, len(text.splitlines())) == (True, 1, 6)
    assert "torch.onnx.axes = [1" in text and "opset_version = 11" in text
    assert not Path(result.bundle, "repro.onnx").exists()


def test_functions_globals_results_regions_and_locations_go():
    Path("m.mlir").write_text(LINALG)
    result = reducer.reduce("m.mlir", oracle=lambda text: "math.sin" in text)
    text = Path(result.bundle, "repro.mlir").read_text()
    assert (result.verified, result.after.nodes, text.count("func.func")) == (True, 2, 1)
    assert not any(word in text for word in ("global", "loc(", "exp", "mulf", "subf"))


def test_an_op_goes_with_its_region():
    Path("m.mlir").write_text(LINALG)
    result = reducer.reduce("m.mlir", oracle=lambda text: "arith.addf" in text)
    assert result.after.nodes == 1


@pytest.mark.parametrize(
    "ops", [("stablehlo.abs", "stablehlo.tanh", "stablehlo.negate"), ("tosa.abs", "tosa.tanh", "tosa.exp")]
)
def test_other_dialects(ops):
    lines = (f'%{n} = "{op}"({f"%{n - 1}" if n else "%x"}) {TYPE}' for n, op in enumerate(ops))
    Path("m.mlir").write_text(CHAIN.format("\n".join(lines)), encoding="utf-16")
    assert reducer.reduce("m.mlir", oracle=lambda text: "tanh" in text).after.nodes == 1


def test_a_shape_like_operand_stays_constant():
    Path("m.mlir").write_text(
        """func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> {
          %c = arith.constant 2 : index
          %n = arith.muli %c, %c : index
          %a = math.absf %x : tensor<?xf32>
          %s = tensor.extract_slice %a[0] [%n] [1] : tensor<?xf32> to tensor<?xf32>
          return %s : tensor<?xf32> }"""
    )
    original = load_mlir(Path("m.mlir"), Path(sys.executable))
    edited = original.apply([edits.Keep(frozenset([original.graph.top[-1].id]))])
    assert [op.kind for op in edited.graph.top] == ["arith.muli", "tensor.extract_slice"]
    assert [str(value.type.dtype) for value in edited.graph.inputs] == ["float32"]


@pytest.mark.long
def test_numerics_against_another_backend():
    plant = (
        'case "$*" in *llvm-cpu*) cp "$1" planted.mlir; sed -i s/math.floor/math.ceil/ planted.mlir; '
        'shift; set -- planted.mlir "$@" ;; esac'
    )
    script("bin/iree-compile", f'{plant}\nexec {SCRIPTS}/iree-compile "$@"')
    body = (
        "%0 = math.absf %x : tensor<4xf32>\n%1 = math.floor %0 : tensor<4xf32>\n%2 = arith.negf %1 : "
        "tensor<4xf32>"
    )
    Path("m.mlir").write_text(CHAIN.format(body))
    with pytest.raises(reducer.BadInput, match="--reference-backend"):
        reducer.check("m.mlir", stage="numerics")
    result = reducer.reduce(
        "m.mlir", stage="numerics", toolchain="bin", reference_backend="vmvx", passes=["delete-nodes"]
    )
    assert (result.verified, result.after.nodes) == (True, 1)
    assert "math.floor" in Path(result.bundle, "repro.mlir").read_text()
    assert "Output `0` " in Path(result.bundle, "issue.md").read_text() and result.error.startswith(
        "output '0'"
    )


@pytest.mark.long
def test_a_cut_value_is_recorded_so_a_bug_that_depends_on_values_survives():
    plant = (
        'case "$*" in *llvm-cpu*) sed "s/math.absf/arith.negf/" "$1" >p.mlir; '
        'shift; set -- p.mlir "$@" ;; esac'
    )
    script("bin/iree-compile", f'{plant}\nexec {SCRIPTS}/iree-compile "$@"')
    body = "\n".join(
        f"%{op} : tensor<4xf32>" for op in ("0 = math.exp %x", "1 = math.exp %0", "2 = math.absf %1")
    )
    Path("m.mlir").write_text(CHAIN.format(body))
    options = {"toolchain": "bin", "reference_backend": "vmvx", "passes": ["delete-nodes"]}
    result = reducer.reduce("m.mlir", stage="numerics", inputs={"arg0": [0, 0, 1, 1]}, **options)
    assert (result.verified, result.after.nodes) == (True, 1)
    assert np.load(Path(result.bundle, "inputs/input_0.npy")) == pytest.approx(
        np.exp(np.exp([0, 0, 1, 1])), 1e-4
    )
