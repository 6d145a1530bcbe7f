"""A marker in every option, name, attribute and constant is published only where `remains` says so."""

import dataclasses
import json
import re
import zipfile
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import onnx
import pytest
from helpers import CASES, ROOT, chain, cli, fake_compiler, kinds, model, program, script
from onnx import helper, numpy_helper
from toy import plant_fixture, refusing  # noqa: F401

import reducer
from reducer.bundle.published import published
from reducer.bundle.remains import warning
from reducer.bundle.result import ReleaseTable
from reducer.cli import summary
from reducer.core import Case, Flag, edits
from reducer.diagnose.baseline import run_baseline
from reducer.formats.onnx.load import load_onnx
from reducer.inputs.varying import Varier
from reducer.job import prepare
from reducer.options import DECLARED, Options, is_list, is_table
from reducer.oracle.cache import Cache
from reducer.privacy import about_original
from reducer.progress import ignore
from reducer.search.session import Session
from reducer.system.process import Cancel
from reducer.workflows import versions
from reducer.workflows.triage import run
from reducer.workflows.triage.pools import InlinePool
from reducer.workflows.triage.run import Request, triage

MARKER = re.compile(rb"HUSH[a-z]*")
RANDOM = np.random.default_rng(0)
WEIGHT, SMALL = RANDOM.normal(size=40).astype(np.float32), np.float32([-7, 3, 5, -2, 8, 6, -4, 9])
ALPHA = np.float32(0.73519)
DATA = np.float32([0.61803, -2.71828, 1.41421, 3.14159])  # an input of the user's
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
    numbers = {"weights": [WEIGHT[:2]], "small constants": [SMALL[:3], ALPHA], "input data": [DATA[:1]]}
    found = []
    for name, content in files.items():
        markers = MARKER.findall(content)
        found += [(name, one) for one in markers if not one.startswith(tuple(listed))]
        for kind in numbers.keys() - remains.keys():
            found += [(name, kind) for array in numbers[kind] if array.tobytes() in content]
        if b"0.618" in content and "input data" not in remains:
            found.append((name, "input data"))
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
    for shown in (done.stdout, cli("issue", "out").stdout):
        assert "variables: TOKEN=HUSHtoken" in shown and "possible secrets: TOKEN" in shown
        assert "WARNING" in shown and "ttach" not in shown.splitlines()[-1]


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
    result = reducer.Result(status="reduced", stage="compilation", reference="HUSH", bundle="HUSH", **private)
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


def leaky_zoo():
    """Return the options for a compiler with two bugs that need the weights and a token."""
    graph = "g (float[40] x) => (float[40] y) { a = Mul (x, w)  b = Sin (a)  c = Add (b, v)  y = Erf (c) }"
    proto = onnx.load(model(graph, "zoo/m.onnx"))
    proto.graph.initializer.extend(numpy_helper.from_array(WEIGHT, name) for name in "wv")
    onnx.save(proto, "zoo/m.onnx")
    Path("needle").write_bytes(WEIGHT[:2].tobytes())
    body = f"""[ -n "$TOKEN" ] && LC_ALL=C grep -aqFf {Path.cwd()}/needle "$1" || exit 0
    for op in Sin Erf; do grep -aq $op "$1" && echo "error: no $op" && exit 1; done; exit 0"""
    return ["--oracle", str(script("check.sh", body)), "--env", "TOKEN=HUSHtoken", "-j", "1", "-o", "out"]


@pytest.mark.parametrize(
    ("words", "reports", "count"),
    [
        (["reduce", "zoo/m.onnx", "--keep-going"], ["report.html"], 2),
        (["fix", "zoo/m.onnx"], ["fix.md"], 1),
        (["triage", "zoo", "--fix", "--keep-going"], ["report.md", "report.html"], 3),
    ],
    ids=["reduce", "fix", "triage"],
)
def test_every_command_that_writes_a_bundle_warns_of_what_is_in_it(words, reports, count):
    output = cli(*words, *leaky_zoo()).stdout
    bundles = [path.parent for path in Path("out").rglob("repro.zip")]
    assert len(bundles) == count == output.count("WARNING")
    for bundle in bundles:
        assert unlisted(bundle) == []
        assert {"weights", "possible secrets"} <= set(
            json.loads((bundle / "result.json").read_text())["remains"]
        )
    for report in reports:
        assert re.search("(?s)weights.*secret", Path("out", report).read_text())


def test_no_workflow_writes_a_bundle_that_these_tests_do_not_know():
    sources = (ROOT / "reducer/workflows").rglob("*.py")
    writing = re.compile(r"write_bundle\(|stored\.(add_\w+|retitle)\(")
    found = {
        path.relative_to(ROOT / "reducer/workflows").parts[0]
        for path in sources
        if writing.search(path.read_text())
    }
    assert found == {"fix", "one_bug.py", "reduce.py", "saving.py", "triage", "versions.py"}


def test_versions_shows_what_is_in_the_bundle_that_it_adds_to(monkeypatch):
    graph = "g (float[2] x) => (float[2] y) { y = Sin (x) }"
    result = reducer.reduce(
        model(graph), oracle=fake_compiler(Sin="no"), env={"TOKEN": "HUSH"}, passes="strip-names"
    )
    monkeypatch.setattr(versions, "_release_of", lambda tool, found: version("iree-base-compiler"))
    monkeypatch.setattr(versions, "_bisect", lambda *_: ReleaseTable("bisected", table="| none |"))
    found = versions.bisect(Path(result.bundle), Options(), None, None, ignore)
    assert unlisted(result.bundle) == []
    assert "possible secrets: TOKEN" in summary.versions(found) and "WARNING" in summary.versions(found)


PAIR = "g (float[4] mine, float[4] other) => (float[4] y) { a = Identity (mine)  y = Mul (a, other) }"


def needing(condition):
    """Return a fault of the toy tool that shows in a Mul on some inputs."""
    return f'if b"Mul" in content and ({condition}): outputs[0] = outputs[0] + 1'


@pytest.mark.parametrize("workflow", ["reduce", "fix", "triage"])
def test_the_users_own_input_is_warned_of_although_another_is_generated(plant, monkeypatch, workflow):
    plant(on_run=needing("any((abs(one - 0.61803) < 1e-5).any() for one in inputs.values())"))
    path, options = model(PAIR, "zoo/m.onnx"), {"tool": "toy", "inputs": {"mine": DATA}, "output": "out"}
    if workflow == "triage":
        monkeypatch.setattr(run, "_local_pool", lambda request: InlinePool())
        triage(Request([path], Options().but(**options)))
    else:
        getattr(reducer, workflow)(path, **options)
    [bundle] = (path.parent for path in Path("out").rglob("repro.zip"))
    remains, issue = (
        json.loads((bundle / "result.json").read_text())["remains"],
        (bundle / "issue.md").read_text(),
    )
    assert "0.618" in issue and unlisted(bundle) == []
    assert "your own inputs" in warning(remains)
    assert "not real data" not in issue and "from the original's own inputs" in issue


def test_a_blocker_is_looked_for_with_the_users_test_data_and_warned_of(plant):
    fault = needing("any((abs(one - 0.61803) < 1e-5).any() for one in inputs.values())")
    plant(on_load=refusing("Erf"), on_run=fault)
    path = model(PAIR.replace("y = Mul (a, other)", "b = Erf (other)  y = Mul (a, b)"))
    np.savez("data.npz", mine=DATA, other=np.ones(4, np.float32))
    [blocker] = reducer.reduce(
        path, tool="toy", input_sets="data.npz", keep_going=True, output="out"
    ).blockers
    assert "input data" in blocker["remains"] and unlisted(Path("out", blocker["folder"])) == []


def test_an_input_that_was_replaced_or_generated_is_not_warned_of(plant):
    plant(on_run=needing("True"))
    result = reducer.reduce(model(PAIR), tool="toy", inputs={"mine": DATA})
    assert not warning(result.remains) and unlisted(result.bundle) == []
    assert "They are not real data" in Path(result.bundle, "issue.md").read_text()


def test_the_users_numbers_stay_theirs_when_they_are_cut_frozen_rounded_or_renamed():
    graph = PAIR.replace("Identity (mine)", "Neg (mine)  b = Abs (other)").replace("a, other", "a, b")
    case = Case(
        program(graph), inputs={"mine": DATA, "other": DATA}, needs_execution=True, data=frozenset(["mine"])
    )
    negation, absolute, _ = (op.id for op in case.graph.top)

    def theirs(edited):
        return {value.name for value in (*edited.graph.inputs, *edited.graph.constants)} & edited.from_data

    assert theirs(case.apply([edits.Delete(negation), edits.Delete(absolute)])) == {"a"}
    frozen = case.apply([edits.Freeze(negation)], lambda names, brief=False: {"a": -DATA})
    assert theirs(frozen.apply([edits.Rename()])) == {"c0"}
    assert theirs(case.apply([edits.Fill("mine", "rounded")])) == {"mine"}
    assert theirs(case.apply([edits.Fill("mine", "ones")])) == set()


def test_a_constant_that_is_frozen_from_the_users_inputs_is_theirs_although_nothing_is_run():
    options = Options().but(oracle=fake_compiler(Mul="no"), inputs={"mine": DATA, "other": DATA})
    job = prepare(model(PAIR.replace("Identity", "Neg")), options)
    start = Session.start(run_baseline(job, Cancel()), Cache(), Cancel())
    case, observe = start.case, start.oracle.inputs.observer(start.case, Cancel())
    frozen = case.apply([edits.Freeze(case.graph.top[0].id)], observe)
    assert frozen.program.constant("a").tolist() == (-DATA).tolist() and "a" in frozen.from_data


def test_a_value_that_an_edit_brings_in_may_hold_the_users_numbers():
    before, after = program(PAIR), program(PAIR.replace("mine", "recorded"))
    edited = SimpleNamespace(graph=before.graph, apply=lambda *_: after)
    assert "recorded" in Case(edited, data=frozenset(["mine"])).apply([edits.Tidy("names")]).from_data


def test_a_varied_sample_knows_which_of_its_inputs_are_still_the_users():
    graph = "g (float[4] x, int64[2] at) => (float[2] y) { y = Gather (x, at) }"
    first = Case(program(graph), inputs={"x": DATA, "at": np.int64([3, 1])}, data=frozenset(["x", "at"]))
    first = dataclasses.replace(first, needs_execution=True)
    assert {sample.given for sample in Varier(first, None, 0).extreme(Cancel())} == {frozenset(["at"])}
