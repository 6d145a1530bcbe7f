"""The user's own line, from each format that PyTorch's exporters write."""

import json
import zipfile
from pathlib import Path

import onnx
import pytest
from helpers import chain, fake_compiler

import reducer
from reducer.cli import summary
from reducer.formats import origins
from reducer.formats.mlir.format import MLIR
from reducer.system.environment import own_environment

LINEAR = "/env/lib/python3.11/site-packages/torch/nn/modules/linear.py"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["/src/net.py", "/src/block.py", LINEAR], "a.b, block.py:2"),
        (["C:\\src\\net.py", "C:\\env\\Lib\\site-packages\\torch\\functional.py"], "a.b, net.py:1"),
        (["/src/net.py", "/src/pytorch/torch/nn/functional.py", "<eval_with_key>.3"], "a.b, net.py:1"),
        (["/home/torch/models/net.py"], "a.b, net.py:1"),
        ([LINEAR], "a.b"),
    ],
)
def test_the_line_is_the_innermost_outside_torch(files, expected):
    trace = "".join(f'File "{file}", line {n}, in forward\n  x = f(x)\n' for n, file in enumerate(files, 1))
    assert origins.users_line("a.b", origins.frames_in(trace)) == expected


def test_mlir_skips_the_frames_of_torch():
    Path("m.mlir").write_text(
        "func.func @main(%a: f32) -> f32 {\n"
        f'  %0 = math.sin %a : f32 loc(callsite("{LINEAR}":134:0 at "/src/net.py":7:0))\n'
        "  %1 = math.cos %0 : f32\n  return %1 : f32\n}\n"
    )
    ops = MLIR.load(Path("m.mlir"), own_environment()).graph.top
    assert [op.label for op in ops] == ["net.py:7", "line 3"]


@pytest.mark.parametrize("is_anonymous", [False, True])
def test_an_onnx_node_is_told_by_its_line_unless_anonymous(is_anonymous):
    model = onnx.load(chain(3, {1: "Sin"}))
    notes = {
        "pkg.torch.onnx.name_scopes": "['', 'layers.0', 'layers.0.rotary', 'sin']",
        "pkg.torch.onnx.stack_trace": f'File "/src/net.py", line 241\n  File "{LINEAR}", line 9',
    }
    onnx.helper.set_metadata_props(model.graph.node[1], notes)
    onnx.save(model, "m.onnx")
    result = reducer.reduce("m.onnx", oracle=fake_compiler(Sin="no sine"), jobs=1, anonymous=is_anonymous)
    with zipfile.ZipFile("m-repro/repro.zip") as zipped:
        published = b"".join(map(zipped.read, zipped.namelist())) + Path("m-repro/report.html").read_bytes()
        origin = json.loads(zipped.read("result.json"))["origin"]
    assert origin == ([] if is_anonymous else ["layers.0.rotary, net.py:241"])
    assert (b"net.py" in published, b"/src" in published) == (not is_anonymous, False)
    assert "layers.0.rotary, net.py:241" in summary.reduction(result)
