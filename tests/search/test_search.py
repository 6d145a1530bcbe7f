"""The search loop, with made-up strategies and no tool."""

import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from helpers import chain
from hypothesis import given
from hypothesis import strategies as st

from reducer.core import Case, Choices, Chunks, Flag, Ladder, edits
from reducer.formats.onnx.load import load_onnx
from reducer.inputs.provider import InputProvider
from reducer.oracle.oracle import Answer, Oracle, Verdict
from reducer.passes import Phase
from reducer.search.search import SearchState, search
from reducer.search.statistics import by_pass
from reducer.system.process import Cancel


class Fake:
    """An oracle for which a case fails if `fails` says so."""

    def __init__(self, fails, case):
        self.fails, self.inputs = fails, InputProvider((), case, 0, {})

    def judge(self, case, parent, cancel, checked):
        return Verdict(Answer.SAME if self.fails(case) else Answer.PASSES, case)

    rules = ()
    edited = Oracle.edited

    def prepared(self, case, parent, cancel, checked):
        return case

    def after(self, verdict):
        return self


def run(strategy, fails, flags=64, jobs=1, cancel=None, others=(), later=()):
    case = Case(load_onnx(chain(1)), tuple(Flag("compile", (f"--f{n}",), n) for n in range(flags)))
    start = SearchState(Fake(fails, case), (Verdict(Answer.SAME, case),))
    *_, last = search(
        start, (Phase("first", (strategy, *others)), Phase("later", later)), jobs, cancel or Cancel()
    )
    return last


def left(case):
    return {flag.id for flag in case.flags}


def in_chunks(case, hint):
    yield Chunks("drop", [edits.DropFlag(flag.id) for flag in case.flags])


@pytest.mark.parametrize("jobs", [1, 4])
def test_chunks_find_the_exact_minimum_by_one_path(jobs):
    state = run(in_chunks, lambda case: {5, 40} <= left(case), jobs=jobs)
    alone = run(in_chunks, lambda case: {5, 40} <= left(case))
    assert left(state.best) == {5, 40}
    assert [probe.edit for probe in state.probes] == [probe.edit for probe in alone.probes]
    assert len(state.probes) <= 28


def test_probes_run_ahead_of_steps_that_are_accepted_and_the_path_stays_the_same():
    def singly(case, hint):
        yield from (Choices(str(flag.id), [(edits.DropFlag(flag.id),)]) for flag in case.flags)

    lock, running, most = threading.Lock(), set(), [0]

    def fails(case):
        with lock:
            running.add(id(case))
            most[0] = max(most[0], len(running))
        time.sleep(0.05)
        with lock:
            running.discard(id(case))
        return {5, 20} <= left(case)

    state = run(singly, fails, flags=30, jobs=16)
    assert left(state.best) == {5, 20}
    assert [probe.edit for probe in state.probes] == [probe.edit for probe in run(singly, fails, 30).probes]
    assert most[0] > 8


def test_a_ladder_is_bisected():
    def shorten(case, hint):
        drops = [edits.DropFlag(flag.id) for flag in case.flags]
        yield Ladder("prefix", [tuple(drops[length:]) for length in range(len(drops))])

    state = run(shorten, lambda case: 22 in left(case))
    assert left(state.best) == set(range(23))
    assert len(state.probes) <= 14


def test_the_first_choice_that_works_is_taken():
    def choose(case, hint):
        yield Choices("one", [(edits.DropFlag(n),) for n in (0, 1, 2)] if len(case.flags) == 3 else [])

    assert left(run(choose, lambda case: 0 in left(case), flags=3, jobs=3).best) == {0, 2}


def test_a_cancelled_search_returns_its_best():
    cancel = Cancel()

    def fails(case):
        if 0 < len(case.flags) <= 32:
            cancel.set()
        return 63 in left(case)

    state = run(in_chunks, fails, cancel=cancel)
    assert (state.stopped, len(state.best.flags)) == (True, 32)


def test_an_edit_that_raises_is_counted_and_is_fatal_only_in_tests(monkeypatch):
    def broken(case, hint):
        yield Choices("bad", [(edits.Tidy("no such clutter"),), (edits.DropFlag(0),)])

    with pytest.raises(KeyError):
        run(broken, lambda case: True, flags=1)
    monkeypatch.delenv("REDUCE_STRICT")
    state = run(broken, lambda case: True, flags=1)
    counts = by_pass(state.probes)["broken"]
    assert (left(state.best), counts["accepted"], counts["errors"]) == (set(), 1, 2)


def test_a_module_of_the_users_named_strategies_does_no_harm():
    Path("strategies.py").write_text("mine = True\n")
    code = (
        "import strategies, reducer\n"
        f"print(reducer.reduce('{chain(3)}', oracle=lambda model: True).after.nodes, strategies.mine)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stdout == "1 True\n"


def test_chunks_grow_while_they_keep_being_accepted():
    def singly(case, hint):
        yield Chunks("drop", [edits.DropFlag(flag.id) for flag in case.flags], singly=64)

    state = run(singly, lambda case: 0 in left(case))
    assert (left(state.best), len(state.probes) <= 12) == ({0}, True)


def dropping(*steps):
    """A strategy with one plan for each set of flags."""

    def strategy(case, hint):
        for step in (step for step in steps if left(case).issuperset(step)):
            yield Choices(str(step), [tuple(map(edits.DropFlag, step))])

    return strategy


def order(state):
    return [[int(word) for word in probe.edit if word.isdigit()] for probe in state.probes]


def test_a_step_that_takes_what_is_needed_waits_until_nothing_else_is_left():
    state = run(dropping([0], [0, 1], [0, 2], [1], [2]), lambda case: 0 in left(case), flags=3)
    assert order(state) == [[0], [1], [2], [0]]


def test_a_wrong_guess_never_leaves_a_larger_result():
    state = run(dropping([0], [1], [0, 1]), lambda case: len(left(case) & {0, 1}) != 1, flags=3)
    assert left(state.best) == {2}


def test_of_the_passes_with_refused_steps_the_shortest_is_asked_again_first():
    def short(case, hint):
        return dropping([3], [4])(case, hint)

    def fails(case):
        return {0, 1, 2} <= left(case) and (3 in left(case) or 4 not in left(case))

    state = run(dropping([0], [1], [2]), fails, flags=5, others=[short])
    assert order(state) == [[0], [1], [2], [3], [4], [3], [0], [1], [2]]


def test_probes_run_ahead_into_the_next_phase():
    later_has_begun = threading.Event()

    def fails(case):
        if 1 not in left(case):
            later_has_begun.set()
        return later_has_begun.wait(30)

    assert left(run(dropping([0]), fails, flags=3, jobs=4, later=(dropping([1]),)).best) == {2}


@given(st.integers(), st.sampled_from([2, 8]))
def test_whatever_fails_the_search_ends_where_no_step_works_and_takes_one_path(seed, jobs):
    def fails(case):
        return random.Random(f"{seed} {sorted(left(case))}").random() < 0.4

    steps = [[n] for n in range(7)] + [[0, 1], [1, 2, 3], [4, 6]]
    alone, ahead = (run(dropping(*steps), fails, 7, count) for count in (1, jobs))
    assert order(ahead) == order(alone)
    rest = [step for step in steps if left(alone.best).issuperset(step)]
    assert not any(fails(alone.best.apply(list(map(edits.DropFlag, step)))) for step in rest)
