"""Bad input gets exit status 2 and one line, and loses nothing."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import CASES, chain, cli, fake_compiler, model, script

import reducer
from reducer.formats.onnx import load

WHOLE = (CASES / "two_matmuls.onnx").read_bytes()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("m.onnx", None, "no such file"),
        ("m.onnx", b"", "is empty"),
        ("m.onnx", WHOLE[:5000], "truncated"),
        ("m.onnx", b"<html>Not found</html>", "not an ONNX model"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        ("m.onnxtxt", b"<ir_version: 8>\ng (float x) => (float y) { y = }", r"m.onnxtxt:2: not ONNX text"),
        ("m.mlir", b"func.func @f() {\n  nonsense\n}\n", "m.mlir:2: not valid MLIR"),
    ],
    ids=["missing", "empty", "truncated", "html", "lfs", "text", "mlir"],
)
def test_a_file_that_is_no_model(name, content, words):
    if content is not None:
        Path(name).write_bytes(content)
    with pytest.raises(reducer.BadInput, match=words):
        reducer.reduce(name)
    assert not Path("m-repro").exists()


@pytest.mark.parametrize(
    ("location", "words"),
    [("gone.data", "is missing"), ("../secret", "outside"), ("link", "outside"), ("short", "too short")],
)
def test_external_data_that_cannot_be_used(location, words):
    path = model("g (float[4] x) => (float[4] y) { y = Add (x, w) }", "in/m.onnx")
    Path("secret").write_bytes(bytes(16))
    Path("in/link").symlink_to("../secret")
    Path("in/short").write_bytes(bytes(3))
    proto = onnx.load(path)
    tensor = proto.graph.initializer.add(
        name="w", dims=[4], data_type=1, data_location=onnx.TensorProto.EXTERNAL
    )
    tensor.external_data.add(key="location", value=location)
    tensor.external_data.add(key="length", value="16")
    path.write_bytes(proto.SerializeToString())
    with pytest.raises(reducer.BadInput, match=words):
        reducer.check(path)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"stage": "linking"}, "unknown stage 'linking'"),
        ({"backend": "tpu"}, "unknown backend 'tpu'"),
        ({"backend": "rocm", "target": "gfx9999"}, "does not accept the target.*gfx9999"),
        ({"backend": "cuda", "target": "sm_1"}, "does not accept the target.*sm_1"),
        ({"target": "pentium9"}, "does not accept the target.*pentium9"),
        ({"flags": ["--no-such-flag"]}, "Unknown command line argument '--no-such-flag'"),
        ({"flags": ["--iree-opt-level=O9"]}, "O9"),
        ({"flags": ["--iree-preprocessing-pass-pipeline=builtin.module(zork)"]}, "zork"),
        ({"flags": ["--iree-codegen-transform-dialect-library=gone.mlir"]}, "gone.mlir, which is not a file"),
        ({"import_flags": ["--no-such-flag"]}, "unrecognized arguments"),
        ({"toolchain": "nowhere"}, "no such folder"),
        ({"match": "("}, "not a regular expression"),
        ({"dims": {"n": 2}}, "no dynamic dim 'n'"),
        ({"inputs": {"nope": "1"}}, "no input 'nope'; its inputs are 'v0'"),
        ({"inputs": {"v0": "[1, 2]"}}, r"shape \[2\], but the model wants float32\[2,3\]"),
        ({"inputs": {"v0": np.zeros((2, 3), np.int64)}}, "dtype int64"),
        ({"stage": "numerics", "device": "no-such-driver"}, "no driver 'no-such-driver'"),
        ({"tool": "onnxruntime", "provider": "Abacus"}, "not installed"),
        ({"tool": "onnxruntime", "provider": "libabacus.so"}, "not a file"),
        ({"tool": "onnxruntime", "stage": "fallback"}, "name one with --provider"),
        ({"tool": "onnxruntime", "flags": ["--session-option=threads"]}, "KEY=VALUE"),
        ({"oracle": "./nothing {}"}, "cannot start"),
        ({"oracle": "false {}"}, "trivial model"),
        ({"colour": "red"}, "no option 'colour'"),
    ],
)
def test_an_option_that_cannot_be_used(options, words):
    with pytest.raises(reducer.BadInput, match=words) as error:
        reducer.reduce(chain(2), **options)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "arguments",
    [["missing.onnx"], ["check"], ["m.onnx", "--frob"], ["m.onnx", "--dim", "n"], ["verify", "."]],
)
def test_the_command_line_says_one_line_and_exits_2(arguments):
    done = cli(*arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)


def test_help_loads_no_heavy_library():
    code = (
        "import sys; from reducer.cli import main\ntry: main(['--help'])\nfinally: print({'numpy', "
        "'onnx', 'rich'} & set(sys.modules))"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "reduce check MODEL" in output
    assert output.endswith("set()\n")


def test_a_folder_with_other_things_is_refused():
    script("out/mine.sh", "true")
    with pytest.raises(reducer.BadInput, match="something other than a bundle"):
        reducer.reduce(chain(3, {1: "Sin"}), oracle=fake_compiler(Sin="no"), output="out")
    assert [path.name for path in Path("out").iterdir()] == ["mine.sh"]


def test_models_past_the_limits_are_refused(monkeypatch):
    body = "r0 = Neg (x)"
    for level in range(load.MAX_NESTING + 1):
        body = f"r{level + 1} = If (c) <then_branch = t () => (float r{level}) {{ {body} }}>"
    with pytest.raises(reducer.BadInput, match="more than 24 deep"):
        load.load_onnx(model(f"g (bool c, float x) => (float r25) {{ {body} }}"))
    monkeypatch.setattr(load, "MAX_NODES", 10)
    with pytest.raises(reducer.BadInput, match="more than 10 nodes"):
        load.load_onnx(chain(11))


def test_a_bundle_in_place_of_a_model():
    bundle = reducer.reduce(chain(1, {0: "Sin"}), oracle=fake_compiler(Sin="no sine")).bundle
    with pytest.raises(reducer.BadInput, match="is a bundle; give its --stage"):
        reducer.reduce(bundle)


@pytest.mark.parametrize("name", ["inputs", "expected", "env", "dims"])
def test_a_list_in_the_place_of_a_dict(name):
    with pytest.raises(reducer.BadInput, match=f"{name} is a list; give a dict"):
        reducer.check("m.onnx", **{name: ["a.npz"]})
