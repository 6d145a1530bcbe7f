"""What the format does with no torch: its messages, its edits and its scripts. tests/tools has the rest."""

import ast
import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, cli
from hypothesis import given
from hypothesis import strategies as st

from reducer.core import edits as e
from reducer.formats.torch import editing, installation, script, view
from reducer.formats.torch.module import Argument, Call, Module, Ref, Spec, Trace, Weight

SPEC = Spec("float32", (4, 8), (4, 8))


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_without_the_extra_one_line_says_how_to_install_it():
    Path("m.pt2").write_bytes(b"PK")
    hidden = "import sys; sys.modules['torch'] = None; sys.argv = ['reduce', 'm.pt2']"
    run = python(f"{hidden}; from reducer.cli import main; sys.exit(main())")
    assert run.returncode == 2
    assert run.stderr.splitlines()[-1].endswith("pip install '.[torch]'")


@pytest.mark.parametrize(
    ("torch", "turbine", "cause", "remedy"),
    [
        ("2.6.0+cpu", "3.9.0", "the installed torch 2.6.0+cpu is too old", "pip install '.[torch]'"),
        ("2.13.0", "3.0.0", "the installed iree-turbine 3.0.0 is too old", "pip install '.[torch]'"),
        ("2.8.0a0+git1", "3.9.0", "trivial PyTorch model (OSError: no libtorch)", "--upgrade torch"),
    ],
)
def test_a_bad_installation_is_blamed_and_the_file_is_not(torch, turbine, cause, remedy):
    for name, version in {"torch": torch, "iree_turbine": turbine}.items():
        info = Path(f"site/{name}-{version}.dist-info")
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    Path("site/iree").mkdir()
    Path("site/iree/turbine.py").touch()
    Path("site/torch.py").write_text("raise OSError('no libtorch')")
    zipfile.ZipFile("m.pt2", "w").close()
    folders = os.pathsep.join([str(Path("site").absolute()), str(ROOT)])
    run = cli("check", "m.pt2", env={**os.environ, "PYTHONPATH": folders})
    line = run.stderr.splitlines()[-1]
    assert (run.returncode, cause in line, remedy in line, "m.pt2" in line) == (2, True, True, False)


def test_the_oldest_versions_are_those_of_the_extra():
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["torch"]
    assert dict(requirement.split(">=") for requirement in extra) == installation.OLDEST


def test_other_runs_import_one_small_file_of_the_format():
    listing = "print([name for name in sys.modules if 'torch' in name])"
    run = python(f"import sys, reducer.api, reducer.formats.registry as r; r.installed(); {listing}")
    assert ast.literal_eval(run.stdout) == ["reducer.formats.torch", "reducer.formats.torch.format"]


def test_a_script_is_never_run_as_a_model():
    Path("repro.py").write_text("open('ran', 'w')")
    run = cli("check", "repro.py")
    assert (run.returncode, "does not run" in run.stderr, Path("ran").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([Argument("bias", None, None, True), Argument("mask", Ref("m"), None, True)], "x, mask=m"),
        ([Argument("dim", 1), Argument("index", Ref("i"))], "x, dim=1, index=i"),
        ([Argument("from", 0, 0, True), Argument("to", float("-inf"))], "x, 0, -math.inf"),
    ],
)
def test_an_argument_is_named_where_it_has_to_be_or_helps(arguments, expected):
    call = Call("c", "aten.op.default", (Argument("self", Ref("x")), *arguments), ("y",), unpacks=True)
    assert script.statement(call) == f"[y] = aten.op.default({expected})"


@st.composite
def modules(draw):
    weight = Weight.of(np.arange(32, dtype=np.float32).reshape(4, 8), Path())
    names, calls = ["a", "b", "gain"], []
    for number in range(draw(st.integers(1, 8))):
        reads = [Ref(draw(st.sampled_from(names))) for _ in "12"]
        arguments = (
            Argument("self", reads[0]),
            Argument("other", reads[1]),
            Argument("alpha", 2, 1, True, True),
        )
        calls.append(Call(f"c{number}", "aten.add.Tensor", arguments, (f"v{number}",)))
        names.append(f"v{number}")
    return Module({"a": SPEC, "b": SPEC}, {"gain": weight}, tuple(calls), (names[-1],))


@given(modules(), st.data())
def test_any_edits_leave_a_script_that_defines_all_it_reads(module, data):
    specs = dict.fromkeys([*editing.canonical_names(module)], SPEC)
    graph = view.build_graph(module, Trace(specs, {}, {}))
    choices = [
        e.Lift("gain"),
        e.Splat("gain"),
        e.Rename(),
        e.Resize(((8, 2),)),
        e.Retype("float32", "bfloat16"),
    ]
    for call in module.calls:
        choices += [e.Delete(call.id), e.Keep(frozenset([call.id])), e.Rewire(call.outputs[0], call.reads[0])]
    edits = data.draw(st.lists(st.sampled_from([*choices, *editing.optional_parts(module)]), max_size=4))
    edited = editing.Editor(module, graph, specs, Path()).edited(edits, None, None)
    if edited is None:
        assert any(isinstance(edit, e.Structural) for edit in edits)
        return
    defined = {*edited.inputs, *edited.weights}
    assert len(defined) == len(edited.inputs) + len(edited.weights)
    for call in edited.calls:
        assert defined.issuperset(call.reads)
        assert defined.isdisjoint(call.outputs)
        defined.update(call.outputs)
    assert defined.issuperset(edited.outputs)
    [forward] = (
        one for one in ast.walk(ast.parse(script.source(edited))) if vars(one).get("name") == "forward"
    )
    assert len(forward.body) == len(edited.calls) + 1
