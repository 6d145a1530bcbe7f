"""Slowdowns from end to end. The tool that times is a stand-in, so no test depends on the clock."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from helpers import SCRIPTS, chain, cli, kinds, model, replay, reproducer, script

import reducer
from reducer.options import Threshold
from reducer.workflows.triage import timing as timed_rows
from reducer.workflows.triage.earlier import read_record
from reducer.workflows.triage.rows import Row
from reducer.workflows.triage.state import Journal
from reducer.workflows.triage.tasks import Survey, Task


def toolchain(name, **milliseconds):
    """Nothing is compiled. A run takes 1 ms, and more for each op of some kinds."""
    script(
        f"{name}/iree-compile",
        f'[ "$1" != repro.mlir ] || exec cp repro.mlir repro.vmfb\nexec {SCRIPTS}/iree-compile "$@"',
    )
    script(f"{name}/iree-run-module", "exit 0")
    costs = "".join(f" + {cost} * $(grep -c onnx.{kind} repro.vmfb)" for kind, cost in milliseconds.items())
    script(f"{name}/iree-benchmark-module", f"""echo '"cpu_time":' $((1{costs})),""")
    return ["--stage", "benchmark", "--backend", "vmvx", "--toolchain", name]


def test_the_cause_is_kept_and_not_a_lesser_slow_op():
    toolchain("good")
    options = [*toolchain("bad", Sin=40, Cos=5), "--good-toolchain", "good"]
    done = cli(chain(4, {0: "Cos", 2: "Sin"}), *options, "-o", "out", "--json")
    result = reducer.Result(**json.loads(done.stdout))
    assert (result.verified, kinds(reproducer(result)), result.probes <= 14) == (True, ["Sin"], True)
    assert (result.slowdown["ratio"], result.slowdown["original_ratio"]) == (41, 46)
    assert "| this one | 41 ms | 41 ms | 3 |" in Path("out/issue.md").read_text()
    assert "onnx.Sin" in Path("out/repro.mlir").read_text()
    assert "issues?q=is%3Aissue+Sin+slow\n" in cli("issue", "out").stdout

    def status(tools, **variables):
        path = os.pathsep.join([str(Path(tools).absolute()), str(SCRIPTS), os.defpath])
        return subprocess.run(["sh", "out/repro.sh"], env={"PATH": path, **variables}, check=False).returncode

    assert [status("bad", BASELINE=str(Path("bad").absolute())), status("bad", BASELINE_MS="20")] == [0, 1]


@pytest.mark.parametrize(("own", "other", "needs"), [(1, 1, 1), (40, 40, 0)], ids=["quicker", "as slow"])
def test_a_neighbour_passes_only_if_it_is_itself_quicker(own, other, needs):
    options = toolchain("bad")
    toolchain("good")
    for name, dynamic, static in (("bad", 40, own), ("good", 1, other)):
        cost = f"$(grep -q '?' repro.vmfb && echo {dynamic} || echo {static})"
        script(f"{name}/iree-benchmark-module", f"""echo '"cpu_time":' {cost},""")
    path = model("g (float[n] x) => (float[n] y) { y = Sin (x) }")
    result = json.loads(cli(path, *options, "--good-toolchain", "good", "--json").stdout)
    assert (result["verified"], len(result["needs"])) == (True, needs)


def test_the_dispatch_that_is_named_is_the_one_that_does_the_work():
    path = model(
        """g (float[1,32,32,32] x, float[32,1,7,7] w) => (float[1,32,32,32] y) {
          y = Conv <group = 32, pads = [3, 3, 3, 3]> (x, w) }"""
    )
    result = reducer.reduce(path, stage="benchmark", slower_than="1us", passes=["drop-flags"])
    assert "conv" in result.place["dispatch"]  # and not the copy that pads


def test_the_script_gives_a_variable_only_to_the_side_that_had_it():
    options = toolchain("bad")
    script("bad/iree-benchmark-module", """echo '"cpu_time":' ${IREE_COST:-1},""")
    more = ["--env", "IREE_COST=30", "--reference-backend", "vmvx", "-o", "out", "--json"]
    result = json.loads(cli(chain(1), *options, *more).stdout)
    assert (result["verified"], result["env"]["kept"]) == (True, {"IREE_COST": "30"})
    assert "30 ms, against 1 ms" in replay("out", Path("bad").absolute()).stdout


def test_no_clear_slowdown_gives_the_figures_and_exit_1():
    done = cli(chain(2, {0: "Sin"}), *toolchain("bad", Sin=40), "--slower-than", "50ms")
    assert (done.returncode, "takes 41 ms of CPU time, against a limit of 50 ms" in done.stdout) == (1, True)


def test_a_slow_first_run_is_no_slowdown():
    options = toolchain("bad")
    script(
        "bad/iree-benchmark-module",
        """case "$*" in *warmup_time*) t=41 ;; *) t=80 ;; esac; echo '"cpu_time":' $t,""",
    )
    done = cli(chain(1), *options, "--slower-than", "50ms")
    assert (done.returncode, "takes 41 ms" in done.stdout) == (1, True)


def test_the_real_runtimes_are_timed_and_onnx_runtime_is_the_default_baseline():
    result = reducer.check(chain(1), stage="benchmark", slower_than="1000x")
    assert (result.status, result.slowdown["baseline"].split()[0]) == ("passes", "onnxruntime")
    assert min(result.slowdown["times"] + result.slowdown["baseline_times"]) > 0


def test_a_slow_compile_needs_a_baseline_or_a_time():
    with pytest.raises(reducer.BadInput, match="nothing to compare the time with"):
        reducer.check(chain(1), stage="compile_time", backend="vmvx")
    result = reducer.check(chain(1), stage="compile_time", backend="vmvx", slower_than="1us")
    assert (result.status, result.stage, result.cause) == ("fails", "compile_time", "bug")


def slower(old, now):
    Path("old.json").write_text(
        json.dumps({name: {"exit_status": "PASS", **row} for name, row in old.items()})
    )
    earlier = read_record(Path("old.json"), Journal(Path(), read_only=True)).rows[""]
    rows = (Row(Task(name, "cpu", Path(), None), "", Survey(), milliseconds=now[name]) for name in old)
    lines = (timed_rows._slowdown(row, earlier[row.task.name].time_ms or 0, Threshold(2)) for row in rows)
    return list(filter(None, lines))


def test_triage_lists_the_models_that_got_slower():
    old = {"a": {"time_ms": 0.87}, "b": {"time_ms": 2.0}, "c": {"time_ms": None}, "d": {"time_ms": 0.001}}
    new = {"a": 3.12, "b": 3.0, "c": 9.0, "d": 0.01}
    assert slower(old, new) == ["a (cpu): 0.87 ms -> 3.12 ms, 3.6 times"]


def test_an_earlier_time_in_quotes_counts_and_a_word_does_not():
    old = {"a": {"time_ms": "1.25"}, "b": {"time_ms": "N/A"}, "c": {}}
    new = dict.fromkeys(old, 9.0)
    assert slower(old, new) == ["a (cpu): 1.25 ms -> 9 ms, 7.2 times"]


@pytest.mark.long
def test_sets_of_flags_are_columns_and_a_slowdown_is_exit_1_only_when_asked():
    chain(1, name="zoo/one.onnx")
    Path("old.json").write_text('{"one": {"exit_status": "PASS", "time_ms": 0.1}}')
    script("tools/iree-benchmark-module", """echo '"real_time": 5,'""")
    for tool in ("iree-compile", "iree-run-module"):
        Path("tools", tool).symlink_to(SCRIPTS / tool)
    options = ["--toolchain", "tools", "--backend", "vmvx", "--compare", "old.json", "--benchmark", "--json"]
    options += ["--flag-set", "default=", "--flag-set", "O3=--iree-opt-level=O3"]
    runs = [cli("triage", "zoo", *options, *more) for more in ([], ["--slower-than", "3x"])]
    outcome = json.loads(runs[0].stdout)
    assert outcome["statuses"] == {"vmvx+default": {"PASS": 1}, "vmvx+O3": {"PASS": 1}}
    assert (len(outcome["changes"]["slowdowns"]), [run.returncode for run in runs]) == (1, [0, 1])


def test_triage_times_other_tools_too():
    chain(1, name="zoo/one.onnx")
    cli("triage", "zoo", "--tool", "onnxruntime", "--benchmark", "-o", "out")
    [status] = Path("out").glob("*.json")
    assert json.loads(status.read_text())["one"]["time_ms"] > 0
