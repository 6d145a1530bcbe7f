"""A marker in every option, name, attribute and constant is published only where `remains` says so."""

import dataclasses
import json
import re
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from helpers import CASES, chain, cli, fake_compiler, kinds, script
from onnx import helper, numpy_helper

import reducer
from reducer.bundle.published import published
from reducer.core import Case, Flag, edits
from reducer.formats.onnx.load import load_onnx
from reducer.job import prepare
from reducer.options import DECLARED, Options, is_list, is_table
from reducer.privacy import about_original
from reducer.progress import ignore
from reducer.workflows.triage.run import Request, triage

MARKER = re.compile(rb"HUSH[a-z]*")
RANDOM = np.random.default_rng(0)
WEIGHT, SMALL = RANDOM.normal(size=40).astype(np.float32), np.float32([-7, 3, 5, -2, 8, 6, -4, 9])
ALPHA = np.float32(0.73519)
# Text in a program is listed by its kind, and the rest by its own words.
KINDS = {b"HUSHmode": "strings", b"HUSHmessage": "strings"}


def unlisted(bundle):
    """Return each marker in a bundle's zip or issue that its `remains` does not account for."""
    remains = json.loads(Path(bundle, "result.json").read_text())["remains"]
    with zipfile.ZipFile(Path(bundle, "repro.zip")) as archive:
        files = {name: name.encode() + archive.read(name) for name in archive.namelist()}
    files["the issue"] = Path(bundle, "issue.md").read_bytes()
    listed = set(MARKER.findall(json.dumps(remains).encode()))
    listed |= {marker for marker, kind in KINDS.items() if kind in remains}
    numbers = {"weights": [WEIGHT[:2]], "small constants": [SMALL[:3], ALPHA]}
    found = []
    for name, content in files.items():
        markers = MARKER.findall(content)
        found += [(name, one) for one in markers if not one.startswith(tuple(listed))]
        for kind in numbers.keys() - remains.keys():
            found += [(name, kind) for array in numbers[kind] if array.tobytes() in content]
    return found


def marked_onnx():
    """Its names are plain words, which a signature cannot tell from the words of a message."""

    def value(name):
        return helper.make_tensor_value_info(name, 1, ["HUSHdim", 8, 40], "HUSHdoc")

    nodes = [
        helper.make_node("Mul", ["HUSHx", "HUSHweight"], ["HUSHa"], "HUSHmul", "HUSHdoc"),
        helper.make_node("Add", ["HUSHa", "HUSHsmall"], ["HUSHb"], "HUSHadd"),
        helper.make_node("Elu", ["HUSHb"], ["HUSHc"], "HUSHelu", alpha=float(ALPHA)),
        helper.make_node("Gelu", ["HUSHc"], ["HUSHd"], "HUSHgelu", approximate="HUSHmode"),
        helper.make_node("Sin", ["HUSHd"], ["HUSHy"], "HUSHsin"),
    ]
    tensors = [
        numpy_helper.from_array(WEIGHT, "HUSHweight"),
        numpy_helper.from_array(SMALL[:, None], "HUSHsmall"),
    ]
    graph = helper.make_graph(nodes, "HUSHgraph", [value("HUSHx")], [value("HUSHy")], tensors, "HUSHdoc")
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("HUSHdomain", 1)]
    proto = helper.make_model(graph, ir_version=10, opset_imports=opsets, producer_name="HUSHproducer")
    proto.metadata_props.add(key="HUSHkey", value="HUSHvalue")
    Path("HUSHzoo").mkdir()
    onnx.save(proto, "HUSHzoo/HUSHmodel.onnx")
    return "HUSHzoo/HUSHmodel.onnx"


def marked_mlir():
    Path("HUSHzoo").mkdir()
    Path("HUSHzoo/HUSHmodel.mlir").write_text(
        """module @HUSHmodule attributes {acme.note = "HUSHnote"} {  // HUSHcomment
        util.global private @HUSHg = #flow.parameter.named<"enc.HUSHkey"> : tensor<2xf32>
        util.global private @HUSHh = #flow.parameter.named<"HUSHscope"::"HUSHother"> : tensor<2xf32>
        func.func @HUSHsin(%HUSHarg: tensor<2xf32> {acme.name = "HUSHinput"} loc("HUSHfile.py":1:1), %ok: i1)
            -> tensor<2xf32> attributes {HUSHunit} {
          cf.assert %ok, "HUSHmessage"
          %g = util.global.load @HUSHg : tensor<2xf32>
          %h = util.global.load @HUSHh : tensor<2xf32>
          %c = arith.constant {layer = "enc.HUSHconstant"} dense<1.0> : tensor<2xf32>
          %0 = arith.addf %HUSHarg, %g {layer = "enc.HUSHlayer"} : tensor<2xf32>
          %1 = arith.mulf %0, %h fastmath<fast> : tensor<2xf32>
          %2 = arith.addf %1, %c : tensor<2xf32>
          %3 = math.sin %2 {origin = @HUSHsymbol} : tensor<2xf32>
          return %3 : tensor<2xf32> } }"""
    )
    return "HUSHzoo/HUSHmodel.mlir"


def marked_options():
    body = """grep -aq 'Sin\\|math.sin' "$1" || exit 0
    echo "error: cannot lower $(grep -ao 'HUSHy\\|y0' "$1" | head -1) today"; exit 1"""
    return {
        "oracle": f"{script('HUSHtools/check.sh', body)} {{}} --key=HUSHargument",
        "env": {"KEY": "HUSHvariable"},
        "flags": ["--list=HUSHitem,HUSHmore"],
        "run_prefix": "env TOKEN=HUSHprefix",
        "reference_flags": ["--spec=/HUSHreference"],
        "anonymous": True,
        "jobs": 1,
    }


def interrupting(probes):
    """Return a watcher that acts as Ctrl-C does, once the search has made so many probes."""
    is_due = probes is not None

    def watch(progress):
        nonlocal is_due
        if is_due and progress.nodes and progress.probes >= probes:
            is_due = False
            raise KeyboardInterrupt

    return watch


@pytest.mark.parametrize("stop", ["never", "budget", 1, 3])
@pytest.mark.parametrize("marked", [marked_onnx, marked_mlir])
def test_reduce(marked, stop):
    result = reducer.reduce(
        marked(),
        **marked_options(),
        budget=0.001 if stop == "budget" else None,
        workarounds=True,
        keep_going=True,
        progress=interrupting(stop if isinstance(stop, int) else None),
    )
    assert (result.status, result.interrupted) == (
        "reduced" if stop == "never" else "stopped",
        stop in (1, 3),
    )
    assert unlisted(result.bundle) == []
    assert not {"names", "metadata", "node names"} & set(result.remains)
    assert "HUSHprefix" not in str(result.remains) and "HUSHreference" not in str(result.remains)


@pytest.mark.parametrize("probes", [None, 1])
def test_fix(probes):
    result = reducer.fix(marked_onnx(), **marked_options(), progress=interrupting(probes))
    assert result.interrupted == (probes is not None)
    found = [unlisted(bundle) for bundle in Path(result.folder).glob("bugs/*")]
    assert found == ([] if result.interrupted else [[]])  # an unfinished bundle is not kept


def test_an_anonymous_triage_after_one_that_was_not():
    marked_onnx()
    for anonymous in (True, False, True):
        options = Options().but(oracle=lambda model: "Sin" in kinds(model), anonymous=anonymous, budget=0.001)
        triage(Request([Path("HUSHzoo")], options), ignore)
    assert [unlisted(bundle) for bundle in Path("triage/bugs").iterdir()] == [[]]


def test_every_option_declares_what_may_be_published_of_it():
    assert [name for name, declaration in DECLARED.items() if declaration.visibility is None] == []


def takes_text(name):
    return DECLARED[name].parse is str and not isinstance(getattr(Options(), name), bool)


@pytest.mark.parametrize("name", list(filter(takes_text, DECLARED)))
def test_a_marker_in_any_option_is_refused_or_withheld_or_listed(name):
    value = {"HUSHname": 1 if name == "dims" else "HUSHvalue"} if is_table(name) else "HUSHvalue"
    value = ["--flag=HUSHvalue"] if is_list(name) else value
    value = {"match": "sine|HUSHvalue", "oracle": f"{fake_compiler(Sin='no sine')} HUSHvalue"}.get(
        name, value
    )
    options = {"oracle": fake_compiler(Sin="no sine"), "budget": 0.001, name: value}
    try:
        result = reducer.reduce(chain(1, {0: "Sin"}), **options)
    except reducer.BadInput:
        assert not list(Path().glob("*/repro.zip"))
        return
    assert unlisted(result.bundle) == []
    assert DECLARED[name].visibility == "listed" or "HUSH" not in str(result.remains)


def test_options_for_a_run_stay_out_of_a_failure_to_compile():
    run = [
        "--run-prefix",
        "env TOKEN=HUSHtoken",
        "--reference-flag=--spec=/HUSHpath",
        "--device",
        "hip://HUSHgpu",
    ]
    done = cli(
        CASES / "loop_scan_output.onnx",
        *run,
        "--passes",
        "keep-suspects,strip-names",
        "--no-pass-test",
        "-o",
        "out",
    )
    assert (done.returncode, unlisted("out")) == (0, [])
    assert "HUSH" not in done.stdout


def test_a_secret_that_the_commands_need_is_shown_in_place_of_the_invitation():
    oracle = script(
        "check.sh", '[ -z "$TOKEN" ] || ! grep -aq Neg "$1" || { echo "error: refused"; exit 1; }'
    )
    done = cli(chain(1), "--oracle", oracle, "--env", "TOKEN=HUSHtoken", "-o", "out")
    for summary in (done.stdout, cli("issue", "out").stdout):
        assert "variables: TOKEN=HUSHtoken" in summary and "possible secrets: TOKEN" in summary
        assert "WARNING" in summary and "ttach" not in summary.splitlines()[-1]


def test_a_sentence_about_the_original_has_only_the_items_that_the_reproducer_keeps():
    flags = ["--list=/HUSHfolder/a,needed,f(HUSHinner)", "--gone=HUSHvalue", "--level=O3"]
    job = prepare(chain(1), Options().but(oracle="true", flags=flags))
    listed, _, level = job.case.flags
    kept = dataclasses.replace(job.case, flags=(listed.with_value("needed"), level))
    sentence = f"drop {' and '.join(flags)}, or take HUSHinner out"
    assert (
        about_original(job, kept, sentence)
        == "drop --list=needed and --gone=... and --level=O3, or take ... out"
    )


def test_a_key_of_the_result_is_private_until_it_is_declared_public():
    private = {"notes": ["HUSH"], "places": ["HUSH"], "dims": {"HUSH": 1}, "model": {"path": "HUSH"}}
    result = reducer.Result("reduced", stage="compilation", reference="HUSH", bundle="HUSH", **private)
    assert "HUSH" not in published(result).to_json()


def quantised(weights):
    tensors = [numpy_helper.from_array(weights, "w"), numpy_helper.from_array(np.float32(1), "scale")]
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "scale"], ["t"]),
        helper.make_node("Add", ["x", "t"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, 1, weights.shape) for name in "xy")
    graph = helper.make_graph(nodes, "g", [x], [y], tensors)
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)]), "q.onnx")
    return Path("q.onnx")


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [(ml_dtypes.int4, -8, 8), (np.int8, -1, 2), (np.uint8, 0, 2)]
)
def test_weights_that_are_small_whole_numbers_are_weights(dtype, low, high):
    path = quantised(np.random.default_rng(1).integers(low, high, (6, 7)).astype(dtype))
    result = reducer.reduce(path, oracle=fake_compiler(Dequantize="no"), passes="strip-names")
    assert result.remains["weights"] == "1 tensor with 42 numbers"


def test_weights_stay_weights_when_they_are_cropped_renamed_or_computed_with():
    case = Case(load_onnx(quantised(np.arange(42, dtype=np.int8).reshape(6, 7))), (Flag("compile", ("-a",)),))
    small = case.apply([edits.Resize(((6, 2), (7, 2)))]).apply([edits.Rename()])
    assert not any(value.is_weight for value in small.graph.constants)
    assert small.from_weights == {"c0", "t0"}
    assert small.apply([edits.Fill("c0", "ones")]).from_weights == set()
