"""Bisecting flags and variables."""

import json
from pathlib import Path

import pytest
from helpers import CASES, SCRIPTS, chain, cli, replay, script

import reducer
from reducer.core import Flag, edits
from reducer.core.flags import edit_flags
from reducer.toolchains.flag_sources import read_flag_file

PIPELINE = "--pipeline=builtin.module(a, util.func(b{x=1,y=2}, c), d)"


def needs(*patterns):
    """A command that fails if each pattern is among its arguments or variables."""
    tests = "\n".join(
        f"{{ echo \" $* \"; env; }} | grep -Eq -e '{pattern}' || exit 0" for pattern in patterns
    )
    oracle = script("tool.sh", f'grep -aq Sin "$1" || exit 0\n{tests}\necho "error: boom"; exit 1')
    return [chain(2, {1: "Sin"}), "--oracle", oracle, "--json"]


def flags(*arguments):
    return json.loads(cli("flags", *arguments).stdout)


@pytest.mark.parametrize("culprit", [0, 37, 63])
def test_one_culprit_among_64_takes_at_most_16_probes(culprit):
    result = flags(*needs(f" --f{culprit} "), "--", *(f"--f{number}" for number in range(64)))
    assert (result["flags"]["kept"], result["verified"]) == ([f"--f{culprit}"], True)
    assert result["probes"] <= 16
    assert result["workarounds"] == [f"drop --f{culprit}"]


def test_flags_that_matter_together_repeats_pairs_and_variables():
    words = ["--a", "--noise", "1", "--pair", "7", "--a", "--z=1"]
    result = flags(
        *needs(" --a ", "--pair 7", "^OPS=.*attention"),
        "--env",
        "OPS=dot,attention,conv",
        "--env",
        "B=1",
        "--",
        *words,
    )
    assert sorted(result["flags"]["kept"]) == ["--a", "--pair 7"]
    assert result["env"] == {"kept": {"OPS": "attention"}, "removed": {"B": "1"}}


def test_a_nested_pipeline_is_reduced_inside():
    assert flags(*needs(r"func\(.*c\)"), "--", PIPELINE)["flags"]["kept"] == [
        "--pipeline=builtin.module(util.func(c))"
    ]


def test_a_list_never_becomes_empty():
    flag = Flag("env", ("OPS=a,b",))
    assert edit_flags((flag,), [edits.DropItem(0, "a"), edits.DropItem(0, "b")])[0].value == "b"


def test_the_lowest_failing_level_is_found():
    result = flags(*needs("opt-level=O[23]"), "--", "--opt-level=O3")
    assert result["workarounds"] == ["use --opt-level=O1 in place of O3"]


def test_a_file_that_a_flag_names_goes_into_the_bundle():
    Path("specs").mkdir()
    Path("specs/my spec.mlir").write_text("poison")
    oracle = script(
        "tool.sh", 'grep -aq Sin "$1" && grep -qs poison "${2#*=}" || exit 0; echo "error: boom"; exit 1'
    )
    result = reducer.reduce(
        chain(2, {1: "Sin"}), oracle=str(oracle), flags=["--transform-library=specs/my spec.mlir"]
    )
    Path("specs/my spec.mlir").unlink()
    assert result.flags.kept == ["--transform-library=files/my spec.mlir"]
    assert (replay(result.bundle).returncode, reducer.verify(result.bundle).status) == (1, "fails")


def test_inherited_variables_count_and_verification_runs_without_the_rest(monkeypatch):
    test = '[ "$IREE_A" = 1 ] && grep -qs onnx.Sin "$1" && echo "error: planted" && exit 1'
    script("bin/iree-compile", f'{test}\nexec {SCRIPTS}/iree-compile "$@"')
    monkeypatch.setenv("IREE_A", "1")
    monkeypatch.setenv("IREE_B", "2")
    result = reducer.reduce(
        chain(1, {0: "Sin"}, shape=(1,)), stage="compilation", toolchain="bin", backend="vmvx"
    )
    assert (result.env.kept, result.env.removed) == ({"IREE_A": "1"}, {"IREE_B": "2"})
    written = Path(result.bundle, "repro.sh").read_text()
    assert "export IREE_A=1" in written and "IREE_B" not in written


def test_every_accepted_candidate_passes_on_the_good_toolchain():
    for name, test in (
        ("bad", "grep -qs onnx.Sin $1"),
        ("good", "grep -qs onnx.Sin $1 && ! grep -qs onnx.Cos $1"),
    ):
        script(
            f"{name}/iree-compile",
            f'case $1 in repro.mlir) {test} && echo "error: planted" && exit 1 ;; esac; exit 0',
        )
    path = chain(4, {1: "Sin", 2: "Cos"}, shape=(1,))
    result = reducer.reduce(path, stage="compilation", toolchain="bad", good_toolchain="good", backend="vmvx")
    assert result.origin == ["node1", "node2"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_flag_file_as_people_save_it(encoding):
    lines = (CASES / "clip_wmma.flags").read_text().splitlines()
    saved = [
        "# from the CI job",
        "",
        f"  {lines[0]} \\",
        f"{lines[1]}  # the chip",
        *lines[2:-1],
        f'"{lines[-1]}"',
        "--pair value",
    ]
    Path("f").write_bytes("\r\n".join(saved).encode(encoding))
    assert read_flag_file(Path("f")) == [*lines, "--pair", "value"]


def test_the_summary_names_what_is_needed_and_what_to_do():
    arguments = [word for word in needs(" --bad ") if word != "--json"]
    summary = cli("flags", *arguments, "--", "--good", "--bad").stdout
    assert "Needed:\n  --bad\n\nNot needed:\n  --good\n\nThe model passes if you:\n  drop --bad" in summary
