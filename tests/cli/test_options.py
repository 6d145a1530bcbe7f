"""Every option, through the command line."""

import json
import signal
from pathlib import Path

import pytest
from helpers import SCRIPTS, chain, cli, fake_compiler, script

from reducer.bundle.result import Result
from reducer.cli import main
from reducer.options import DECLARED, DEFAULTS
from reducer.workflows import reduce as workflow

SPELT = {
    "stage": ("--stage Construct_Inputs", "native_inference"),
    "tool": ("--tool MIGraphX", "migraphx"),
    "backend": ("--backend rocm", "rocm"),
    "target": ("--target-chip gfx90a", "gfx90a"),
    "device": ("--device hip://1", "hip://1"),
    "provider": ("--provider CUDA", "CUDA"),
    "toolchain": ("--toolchain 3.1.0", "3.1.0"),
    "find_links": ("--find-links a --find-links b", ("a", "b")),
    "good_toolchain": ("--good-toolchain build", "build"),
    "flags": ("-- --a -j 3", ("--a", "-j", "3")),
    "flagfile": ("--flagfile f", "f"),
    "import_flags": ("--import-flag --a --import-flag=--b=1", ("--a", "--b=1")),
    "run_flags": ("--run-flag --a --run-flag=--b=1", ("--a", "--b=1")),
    "env": ("--env A=b=c", {"A": "b=c"}),
    "from_log": ("--from-log log", "log"),
    "run_prefix": ("--run-prefix srun", "srun"),
    "opset": ("--opset 17", 17),
    "torchtolinalg": ("--torchtolinalg", True),
    "lowering": ("--lowering a --lowering b", ("a", "b")),
    "dims": ("--dim n=3 --dim m=4", {"n": 3, "m": 4}),
    "inputs": ("--input x=[1]", {"x": "[1]"}),
    "input_sets": ("--input a.npz", ("a.npz",)),
    "expected": ("--expected y=y.npy", {"y": "y.npy"}),
    "expected_sets": ("--expected a.npz", ("a.npz",)),
    "parameters": ("--parameters a.irpa --parameters model=b.irpa", ("a.irpa", "model=b.irpa")),
    "static": ("--static", True),
    "rtol": ("--rtol 0.5", 0.5),
    "atol": ("--atol 0", 0),
    "reduce_rounding": ("--reduce-rounding", True),
    "reference_backend": ("--reference-backend vmvx", "vmvx"),
    "reference_flags": ("--reference-flag --a --reference-flag=--b=1", ("--a", "--b=1")),
    "slower_than": ("--slower-than 20s", "20s"),
    "match": ("--match -x", "-x"),
    "oracle": ("--oracle cc", "cc"),
    "interesting": ("--oracle cc --interesting", True),
    "timeout": ("--timeout 1.5", 1.5),
    "memory_limit": ("--memory-limit 2G", 2 << 30),
    "seed": ("--seed 7", 7),
    "budget": ("--budget 9", 9),
    "jobs": ("-j 3", 3),
    "passes": ("--passes a,b", ("a,b",)),
    "skip_passes": ("--skip-passes a", ("a",)),
    "verbose": ("-v", True),
    "keep_going": ("--keep-going", True),
    "anonymous": ("--anonymous", True),
    "no_pass_test": ("--no-pass-test", True),
    "workarounds": ("--workarounds", True),
    "output": ("-o out", "out"),
}


@pytest.fixture
def parse(monkeypatch):
    """Run the real command line up to the job, and return its exit status and the job's options."""
    seen = []
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(
        workflow, "reduce", lambda path, options, _: seen.append(options) or Result(status="passes")
    )

    def run(words):
        with pytest.raises(SystemExit) as stop:
            main(["m.onnx", *words.split()])
        return stop.value.code, seen.pop() if seen else None

    return run


@pytest.mark.parametrize("name", [name for name in DECLARED if DECLARED[name].group != "fix"])
def test_an_option_reaches_the_job(parse, name):
    words, value = SPELT[name]
    assert getattr(parse(words)[1], name) == value != getattr(DEFAULTS, name)


@pytest.mark.parametrize("name", [name for name, option in DECLARED.items() if option.metavar])
def test_an_option_without_its_value_is_refused(parse, name):
    assert parse(DECLARED[name].names[0]) == (2, None)


def test_no_options_are_the_defaults(parse):
    assert parse("")[1] == DEFAULTS


def test_import_and_run_flags_reach_their_tools():
    for tool in ("iree-compile", "iree-import-onnx", "iree-run-module"):
        script(f"bin/{tool}", f'echo "{tool} $*" >>{Path.cwd()}/calls; exec {SCRIPTS}/{tool} "$@"')
    flags = ["--import-flag", "--no-verify", "--run-flag", "--task_topology_max_group_count=1"]
    assert cli("check", chain(1), "--toolchain", "bin", "--backend", "vmvx", *flags).returncode == 0
    calls = Path("calls").read_text()
    assert "iree-import-onnx repro.onnx --no-verify" in calls
    assert "--function=chain --task_topology_max_group_count=1" in calls


def test_a_reference_flag_reaches_only_the_reference():
    script("bin/iree-compile", f'echo "$*" >>{Path.cwd()}/calls; exec {SCRIPTS}/iree-compile "$@"')
    Path("m.mlir").write_text(
        "func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }"
    )
    words = ["--toolchain", "bin", "--backend", "vmvx", "--reference-flag", "--iree-opt-level=O1", "--json"]
    assert json.loads(cli("check", "m.mlir", *words).stdout)["stages"]["numerics"] == "passes"
    compiles = [line for line in Path("calls").read_text().splitlines() if line.startswith("repro.mlir")]
    assert {"O1" in line for line in compiles} == {True, False}


def test_the_passes_are_listed_chosen_skipped_logged_and_counted():
    listed = dict(line.split(None, 1) for line in cli("--list-passes").stdout.splitlines())
    assert listed["shrink-dims"] == "Shrink sizes, equal ones together."
    job = [chain(4, {1: "Sin"}), "--oracle", fake_compiler(Sin="no sine"), "--json"]

    done = cli(*job, "--passes", "shrink-dims,strip-names", "--verbose")
    result = json.loads(done.stdout)
    assert (result["after"]["nodes"], list(result["statistics"])) == (4, ["shrink-dims", "strip-names"])
    logged = [line.split(" | ") for line in done.stderr.splitlines() if line.startswith("probe: ")]
    assert len(logged) == sum(counts["candidates"] for counts in result["statistics"].values())
    assert (logged[0][0], logged[0][3]) == ("probe: shrink-dims", "accepted")
    assert logged[0][1].startswith("Resize(") and logged[0][2].startswith("4 nodes, ")

    result = json.loads(cli(*job, "--skip-passes", "shrink-dims").stdout)
    assert "shrink-dims" not in result["statistics"]
    assert sum(counts["nodes_removed"] for counts in result["statistics"].values()) == 3
    assert "no pass 'shrink'" in cli(*job, "--passes", "shrink").stderr
