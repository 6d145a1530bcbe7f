"""Nothing of the user's is published unless the summary says so."""

import getpass
import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import CASES, chain, cli, fake_compiler, replay, script
from onnx import helper, numpy_helper

import reducer
from reducer.formats.onnx.names import make_canonical
from reducer.formats.onnx.remains import remains_of

WEIGHT = np.float32(1234.5678)


def confidential():
    """A model in which every text says SECRET, in a folder and with an oracle that do too."""

    def value(name):
        return helper.make_tensor_value_info(
            f"SECRET_{name}", 1, ["SECRET_dim", 40], "SECRET_doc", ["SECRET_axis"] * 2
        )

    inner = helper.make_node("Neg", ["SECRET_a"], ["SECRET_b"], "SECRET_inner")
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("SECRET_module", 1)]
    function = helper.make_function(
        "SECRET_module", "SECRET_Class", ["SECRET_a"], ["SECRET_b"], [inner], opsets[:1]
    )
    one = numpy_helper.from_array(np.float32(1), "SECRET_tensor")
    nodes = [
        helper.make_node("Constant", [], ["SECRET_one"], value=one),
        helper.make_node("Mul", ["SECRET_x", "SECRET_w"], ["SECRET_0"], "SECRET_mul", "SECRET_doc"),
        helper.make_node("SECRET_Class", ["SECRET_0"], ["SECRET_1"], domain="SECRET_module"),
        helper.make_node("Sin", ["SECRET_1"], ["SECRET_2"], "NODENAME_sin"),
        helper.make_node("Add", ["SECRET_2", "SECRET_one"], ["SECRET_y"], "NODENAME_add"),
    ]
    nodes[0].attribute[0].doc_string = function.doc_string = "SECRET_doc"
    nodes[3].metadata_props.add(key="stack_trace", value="/home/SECRET_user/model.py")
    weight = numpy_helper.from_array(np.full(40, WEIGHT), "SECRET_w")
    graph = helper.make_graph(
        nodes, "SECRET_graph", [value("x")], [value("y")], [weight], "SECRET_doc", [value("0")]
    )
    proto = helper.make_model(
        graph, ir_version=10, opset_imports=opsets, functions=[function], producer_name="SECRET"
    )
    proto.metadata_props.add(key="SECRET_key", value="SECRET_value")
    Path("SECRET_folder").mkdir()
    onnx.save(proto, "SECRET_folder/SECRET_model.onnx")
    body = f"""grep -aq Sin "$1" || exit 0
    echo >>{Path.cwd()}/runs
    [ "$(wc -l <{Path.cwd()}/runs)" -ne "$STOP_AT" ] || {{ touch {Path.cwd()}/waiting; sleep 60; }}
    echo "error: no sine in $0: $(grep -ao 'SECRET_2\\|t[0-9]\\|y0' "$1" | head -1)"; exit 1"""
    oracle = script("SECRET_tools/check.sh", body)
    flags = ["--env", "KEY=SECRET_licence", "--dim", "SECRET_dim=2", "-j", "1", "--anonymous"]
    return ["SECRET_folder/SECRET_model.onnx", "--oracle", str(oracle), "-o", "out", *flags]


@pytest.mark.parametrize("stop", ["never", "budget", 7, 9])
def test_no_marker_is_published_unless_it_is_declared(stop):
    arguments = confidential() + (["--budget", "0.01"] if stop == "budget" else [])
    env = {**os.environ, "STOP_AT": str(stop if isinstance(stop, int) else 0)}
    job = subprocess.Popen(
        [sys.executable, "-m", "reducer", *arguments], stdout=subprocess.PIPE, text=True, env=env
    )
    while isinstance(stop, int) and job.poll() is None and not Path("waiting").exists():
        time.sleep(0.05)
    if isinstance(stop, int):
        job.send_signal(signal.SIGINT)
    summary = job.communicate()[0]
    declared = json.loads(Path("out/result.json").read_text())["remains"]
    assert job.returncode == (130 if isinstance(stop, int) else 0)
    assert set(declared) <= {"weights", "variables", "options", "possible secrets"}
    assert all(f"{kind}: " in summary for kind in declared)
    assert ("Attach:" in summary) == (not {"weights", "possible secrets"} & set(declared))
    with zipfile.ZipFile("out/repro.zip") as archive:
        published = {name: archive.read(name) for name in archive.namelist()}
    for name, content in {**published, "the issue": Path("out/issue.md").read_bytes()}.items():
        content = content.replace(b"SECRET_licence", b"") if "variables" in declared else content
        assert b"SECRET" not in content and b"NODENAME" not in content, name
        assert WEIGHT.tobytes() not in content or "weights" in declared, name
    assert stop != "never" or declared == {"options": "--oracle check.sh"}


def test_local_files_keep_what_the_zip_leaves_out():
    result = reducer.reduce(chain(3, {1: "Sin"}), oracle=fake_compiler(Sin="no sine"), env={"KEY": "hush"})
    assert json.loads(Path(result.bundle, "result.json").read_text())["env"]["removed"] == {"KEY": "hush"}
    assert list(result.remains) == ["node names", "options"]
    zipfile.ZipFile(Path(result.bundle, "repro.zip")).extractall("elsewhere")
    assert (replay("elsewhere").returncode, replay("elsewhere", Path.cwd()).returncode) == (125, 1)


def test_a_users_name_never_changes_a_command(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "rocm")
    result = reducer.reduce(CASES / "loop_scan_output.onnx", backend="rocm", passes="keep-suspects")
    for name in ("issue.md", "repro.sh", "error.log"):
        assert result.commands[-1] in Path(result.bundle, name).read_text()
    assert "--iree-hal-target-backends=rocm" in result.commands[-1]


def test_an_anonymous_triage_does_not_name_its_models():
    chain(3, {1: "Sin"}, "zoo/hush.onnx")
    assert cli("triage", "zoo", "--oracle", fake_compiler(Sin="no sine"), "--anonymous").returncode == 0
    text = next(Path("triage/bugs").glob("*/issue.md")).read_text()
    assert "hush" not in text and "node1" not in text


def test_mlir_loses_its_names():
    Path("m.mlir").write_text(
        """module @hush_module { util.global private @hush_g = dense_resource<hush_r> : tensor<2xf32>
        func.func @hush_f(%a: tensor<2xf32> loc("hush.py":1:1)) -> tensor<2xf32> {
          %w = util.global.load @hush_g : tensor<2xf32>
          %0 = arith.addf %a, %w : tensor<2xf32>
          return %0 : tensor<2xf32> } }
        {-# dialect_resources: { builtin: { hush_r: "0x040000000000803F0000803F" } } #-}"""
    )
    result = reducer.reduce("m.mlir", oracle=lambda text: "addf" in text, passes="strip-names")
    assert "hush" not in Path(result.bundle, "repro.mlir").read_text() and "names" not in result.remains


def test_weights_in_attributes_and_sparse_tensors_are_declared():
    numbers = np.linspace(0.1, 0.9, 200, dtype=np.float32)
    proto = onnx.load(chain(1))
    proto.graph.node[0].attribute.append(helper.make_attribute("coefficients", numbers.tolist()))
    assert "200 numbers" in remains_of(proto)["weights"]
    proto = onnx.load(chain(1))
    parts = numpy_helper.from_array(numbers, "w"), numpy_helper.from_array(np.arange(200), "hush")
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [400]))
    make_canonical(proto)
    assert "weights" in remains_of(proto) and b"hush" not in proto.SerializeToString()


def test_mlir_is_stripped_even_where_printing_makes_it_longer():
    Path("m.mlir").write_text('func.func @q(%c: i1) { cf.assert %c, "hush" // note\nreturn }')
    result = reducer.reduce("m.mlir", oracle=lambda text: "assert" in text, anonymous=True)
    assert "note" not in Path(result.bundle, "repro.mlir").read_text() and list(result.remains) == ["strings"]


def test_the_users_name_in_an_error_is_not_in_the_signature(monkeypatch):
    monkeypatch.setenv("LOGNAME", "alicew")
    result = reducer.reduce(chain(3, {1: "Sin"}), oracle=fake_compiler(Sin="sine is not licensed for alicew"))
    with zipfile.ZipFile(Path(result.bundle, "repro.zip")) as archive:
        assert result.verified and not any(b"alicew" in archive.read(name) for name in archive.namelist())
