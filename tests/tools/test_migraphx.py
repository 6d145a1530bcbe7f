"""The real migraphx-driver, on its ref target. `make test-tools` fetches it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, chain, cli, kinds, model, replay, reproducer

import reducer

FOLDER = Path(os.environ.get("REDUCE_TEST_DRIVER") or ROOT / ".tools/migraphx")
DRIVER = FOLDER / "bin/migraphx-driver"
REAL = {"tool": "migraphx", "toolchain": str(FOLDER)}
pytestmark = pytest.mark.skipif(
    not DRIVER.exists(), reason="NO REAL migraphx-driver: `make test-tools` fetches it"
)

WINDOW = (
    """g (float[1,1,h] x) => (float[1,1,?] y) <float[1,1,3] w = {1, 2, 3}> { t = Neg (x) y = Conv (t, w) }"""
)


def driver(*words):
    done = subprocess.run(
        [DRIVER, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    return done.stdout


def test_the_range_of_piper_reduces_to_that_node():
    from huggingface_hub import hf_hub_download

    voice = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    result = reducer.reduce(voice, stage="import_model", flags=["--ref"], **REAL)
    assert (result.verified, kinds(reproducer(result)), result.probes <= 25) == (True, ["Range"], True)
    assert "PARSE_RANGE: limit arg dynamic shape" in result.error
    assert re.fullmatch(r"[\d.]+\d", result.versions["migraphx"])
    assert replay(result.bundle, FOLDER / "bin").returncode == 1


@pytest.mark.parametrize(
    ("graph", "flags", "note"),
    [
        ("g (float[4] x) => (float[4] y) { n = Neg (x) y = Log (n) }", [], ""),
        ("g (float[4] x) => (float[4] y) { n = Neg (x) y = Log (n) }", ["--batch", "1"], ""),
        ("g (float[9,2] x, int64[5] i) => (float[5,2] y) { y = Gather (x, i) }", [], ""),
        (
            "g (float[32] x) => (float[32] y) <float c = {30}> { t = Mul (x, c) y = Exp (t) }",
            ["--fp16"],
            "overflow",
        ),
    ],
)
def test_nan_on_both_sides_and_float16_overflow_are_no_bugs(graph, flags, note):
    result = reducer.check(model(graph), flags=["--ref", *flags], **REAL)
    assert (result.status, result.stages["numerics"], note in " ".join(result.notes)) == (
        "passes",
        "passes",
        True,
    )


@pytest.mark.parametrize("flag", ["--int8", "--fp8", "--int4-weights"])
def test_a_flag_that_verify_ignores_leaves_the_numbers_unchecked(flag):
    result = reducer.check(
        model("g (float[2] x) => (float[2] y) { y = Neg (x) }"), flags=["--ref", flag], **REAL
    )
    assert (result.status, f"ignores {flag}" in result.message) == ("inconclusive", True)


def test_a_real_mismatch_has_its_figures_and_its_log_is_taken():
    path = model("g (float[2] x) => (bool[2] y) { t = Neg (x) y = IsInf (t) }")
    options = ["--toolchain", FOLDER, "--input", "x=[Infinity, 1]", "--json"]
    result = json.loads(cli(path, "--tool", "migraphx", *options, "--", "--ref", "--fp16").stdout)
    assert (result["verified"], result["after"]["nodes"], result["flags"]["kept"]) == (True, 1, ["--fp16"])
    assert "IsInf: wrong results against the ref target (RMS Error: " in result["title"]
    log = Path(result["bundle"], "error.log").read_text().replace("+ ", "$ ", 1)
    Path("log").write_text(re.sub(r" --load-arg.*", " --bisect", log))
    assert (
        "another failure"
        not in json.loads(cli("check", path, "--from-log", "log", *options).stdout)["message"]
    )
    loose = cli("check", path, "--from-log", "log", "--atol", "2", *options)
    assert json.loads(loose.stdout)["status"] == "passes"


def test_dynamic_dims_get_sizes_that_fit_and_flags_go_where_they_belong():
    result = reducer.check(model(WINDOW), flags=["--ref", "--fp16", "-O", "--detailed"], **REAL)
    assert (result.status, result.dims) == ("passes", {"h": 32})
    assert "--detailed has no effect" in result.notes[0]
    assert reducer.check(model(WINDOW), flags=["--ref"], dims={"h": 5}, **REAL).dims == {"h": 5}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--input-dim", "@v0", "2", "3", "--fp61"], "no flag --fp61"),
        (["--cpu"], "libmigraphx_cpu"),
        ([], "no GPU"),
    ],
)
def test_a_wrong_flag_or_a_missing_target_is_bad_input(flags, words):
    with pytest.raises(reducer.BadInput, match=words):
        reducer.check(chain(1), flags=flags, **REAL)


def test_the_stand_in_agrees_with_the_driver_where_no_gpu_is_needed():
    def stand_in(*words):
        command = [sys.executable, ROOT / "tests/standins/migraphx_driver.py", *words]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout

    path = str(chain(2))
    for words in (["read", path, "--frob"], ["verify", path, "--ref"]):
        assert stand_in(*words).strip() in driver(*words)
    for subcommand in ("read", "verify"):
        assert all(
            f" {flag}" in driver(subcommand, "--help") for flag in stand_in(subcommand, "--help").split()
        )
