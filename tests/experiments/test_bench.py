"""The bench, and what those who use it say of a flaky failure."""

import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
from helpers import chain, kinds, model, script
from hypothesis import given
from hypothesis import strategies as st

import reducer
from reducer.core import edits
from reducer.diagnose.baseline import run_baseline
from reducer.experiments.bench import Bench
from reducer.experiments.change import Change
from reducer.experiments.steps import ChangeFlag, Rewrite
from reducer.failures.failure import Observation
from reducer.job import prepare
from reducer.options import Options
from reducer.oracle import flakiness
from reducer.oracle.cache import Cache
from reducer.search.session import Session
from reducer.system.process import Cancel

COMPILER = """echo "$*" >>{runs}
case "$*" in *--other*) echo "error: something else"; exit 1;; *--good*) exit 0;; esac
grep -aq Sin "$1" || exit 0; echo "error: no sine"; exit 1"""


def bench_and_case(jobs=1):
    oracle = script("compiler.sh", COMPILER.format(runs=Path("runs").absolute()))
    baseline = run_baseline(prepare(chain(2, {1: "Sin"}), Options(oracle=f"{oracle} {{}}")), Cancel())
    session = Session.start(baseline, Cache(), Cancel())
    Path("runs").write_text("")
    return Bench(session.oracle, jobs, Cancel(), session.oracle.runner), session.case


def with_flag(word, topic=""):
    return replace(Change.of(ChangeFlag("compile", "", word, f"Use {word}.")), topic=topic)


def runs():
    return len(Path("runs").read_text().splitlines())


@pytest.mark.parametrize("jobs", [1, 3])
def test_each_change_gets_one_of_four_answers_in_order(jobs):
    bench, case = bench_and_case(jobs)
    changes = [with_flag("--idle"), Change.of(Rewrite("opset-17")), with_flag("--other"), with_flag("--good")]
    trials = list(bench.run_all(changes, case))
    assert [trial.answer.value for trial in trials] == ["same", "invalid", "different", "passes"]
    assert trials[1].case is None and "opset" in trials[1].reason
    assert "something else" in trials[2].failure.headline


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_topic_ends_with_its_first_pass_and_only_what_applies_counts_towards_the_limit(jobs):
    bench, case = bench_and_case(jobs)
    flags = [with_flag("--good=1", "a"), with_flag("--good=2", "a"), with_flag("--good=3", "b")]
    changes = [Change.of(Rewrite("opset-17")), *flags, with_flag("--good=4", "c")]
    told = [trial.change.advice for trial in bench.run_all(changes, case, most=3) if trial.passes]
    assert told == ["use --good=1", "use --good=3"]


def test_no_case_is_run_twice_and_none_after_the_first_pass():
    bench, case = bench_and_case()
    changes = [with_flag("--idle"), with_flag("--idle"), with_flag("--good"), with_flag("--later")]
    for _ in range(2):
        assert [trial.passes for trial in bench.until_one_passes(changes, case)] == [False, True]
    assert runs() == 2


def test_a_neighbour_that_is_no_legal_program_is_not_run():
    bench, case = bench_and_case()
    trial = bench.run(Change("in int32", [edits.Retype("float32", "int32")]), case)
    assert (trial.case, trial.reason, runs()) == (None, "it leaves no legal program", 0)


@given(st.floats(0.05, 0.95), st.randoms(use_true_random=False))
def test_a_pass_takes_all_the_runs_and_a_failure_only_its_first(rate, rng):
    needed = flakiness.tries(rate)
    assert (1 - rate / 2) ** needed <= 0.001
    passes, at = [Observation()] * needed, rng.randrange(needed)
    bad = Observation(unresolved="no")
    assert flakiness.first_failure(iter([*passes, bad]), rate).passed
    left = iter([*passes[:at], bad, bad])
    assert flakiness.first_failure(left, rate) is bad and list(left) == [bad]


def flaky(kind, seed):
    """It fails on the first run, and then on three in ten, whatever else the model has."""
    rng, has_run = random.Random(seed), []

    def oracle(proto):
        if kind in kinds(proto) and (not has_run or rng.random() < 0.3):
            has_run.append(True)
            return "it went wrong"
        return None

    return oracle


@pytest.mark.parametrize("seed", range(3))
def test_a_lucky_run_is_no_workaround_and_no_need(seed):
    path = model("g (float16[1] x) => (float16[1] y) { y = Sin (x) }", opset=13)
    options = {"workarounds": True, "skip_passes": "retype-to-float32"}
    result = reducer.reduce(path, oracle=flaky("Sin", seed), **options)
    assert (result.verified, result.needs, result.workarounds) == (True, [], [])
    assert result.failure_rate < 1


def test_a_true_workaround_of_a_flaky_failure_is_found():
    path = model("g (float[1] x) => (float[1] y) { y = HardSwish (x) }", opset=14)
    result = reducer.reduce(path, oracle=flaky("HardSwish", 0), workarounds=True)
    assert len(result.workarounds) == 1 and "function body" in result.workarounds[0]
    assert "HardSwish" not in kinds(onnx.load(Path(result.bundle, "workaround.onnx")))


def test_fix_takes_no_lucky_runs_of_the_whole_model_for_a_repair():
    """Only the whole model has types to declare. It then passes seven runs in a row, and is still flaky."""
    count = Counter()

    def oracle(proto):
        is_changed = any(entry.name == "a" for entry in proto.graph.value_info) and len(proto.graph.node) == 2
        count[key := proto.SerializeToString()] += 1
        is_due = count[key] % 8 == 0 if is_changed else count[key] % 3 == 1
        return "it went wrong" if "Sin" in kinds(proto) and is_due else None

    result = reducer.fix(model("g (float[1] x) => (float[1] y) { a = Neg (x)  y = Sin (a) }"), oracle=oracle)
    assert (result.status, result.steps) == ("unfixed", [])
    assert result.tried["declare the type and shape of values that have none"] == "the model fails as before"
