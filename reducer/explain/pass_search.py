"""Find the pass behind a failure that shows only later: in a run, or in a pass that checks the IR."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from reducer.core import Case
from reducer.core.pipeline import PassRun, Pipeline
from reducer.core.toolchain import Toolchain
from reducer.errors import Cancelled
from reducer.experiments.bench import Bench, Trial
from reducer.experiments.change import Change
from reducer.oracle.oracle import Answer

MOST_NAMED = 3
Point = TypeVar("Point")


@dataclass
class Omissions:
    """What came of leaving out each pass that changed the program. Each is listed by its last run."""

    curing: list[PassRun] = field(default_factory=list)
    harmless: list[PassRun] = field(default_factory=list)  # the failure is still there without them
    needed: list[PassRun] = field(default_factory=list)  # without them, the program fails in another way
    not_replayed: list[str] = field(default_factory=list)  # phases that do not fail alike, pass by pass
    not_reached: list[str] = field(default_factory=list)  # phases that the time did not allow


@dataclass(frozen=True)
class Handover:
    """Where the failure sets in, when a good release takes over at later and later points."""

    phases: Sequence[str]  # from the last point that is right to the first that is wrong
    runs: Sequence[PassRun] = ()  # the same, where the phases could be taken apart
    is_in_source: bool = False  # it is wrong although the good release does the whole compile


@dataclass(frozen=True)
class PassSearch:
    """`bench` takes a case as far as it has to go to count as right."""

    bench: Bench
    case: Case
    pipeline: Pipeline

    def leave_out(self, phases: Sequence[str], checker: str | None = None) -> Omissions:
        """Try these phases without each pass but the `checker`, until the bench is cancelled."""
        found = Omissions(not_reached=list(phases))
        with contextlib.suppress(Cancelled):
            for phase in phases:
                runs = {run.name: run for run in self.pipeline.runs_in(phase) if run.name != checker}
                if runs:
                    self._leave_out(phase, list(runs.values()), found)
                found.not_reached.remove(phase)
        for listed in (found.curing, found.harmless, found.needed):
            listed.sort(key=self._order)
        return found

    def _leave_out(self, phase: str, runs: Sequence[PassRun], found: Omissions) -> None:
        ways = [self.pipeline.without(phase, []), *(self.pipeline.without_any(phase, run.name) for run in runs)]
        with contextlib.closing(self.bench.run_all(map(_by_way_of, ways), self.case)) as trials:
            if next(trials).answer is not Answer.SAME:
                found.not_replayed.append(phase)
                return
            lists = {Answer.PASSES: found.curing, Answer.SAME: found.harmless}
            for run, trial in zip(runs, trials, strict=True):
                lists.get(trial.answer, found.needed).append(run)

    def telling_run(self, last: PassRun) -> PassRun:
        """Return a run of a curing pass that cures alone, if it has several."""
        runs = [run for run in self.pipeline.runs_in(last.phase) if run.name == last.name]
        if len(runs) == 1:
            return last
        ways = (self.pipeline.without(last.phase, [run]) for run in runs)
        tried = self.bench.until_one_passes(map(_by_way_of, ways), self.case)
        return runs[len(tried) - 1] if tried[-1].passes else runs[0]

    def successors(self, run: PassRun, found: Omissions) -> list[tuple[str, PassRun]]:
        """Return the passes that lower what a run brings in and that no omission has cleared, with its kind."""
        unsure = {(one.phase, one.name) for one in found.needed}
        phases = self.pipeline.phases[self.pipeline.phases.index(run.phase) :]
        later = [one for phase in phases if phase not in found.not_reached for one in self.pipeline.runs_in(phase)]
        brought = frozenset().union(*(one.brings for one in later if (one.phase, one.name) == (run.phase, run.name)))
        last = {kind: one for one in later for kind in sorted(one.ends & brought)}
        by_name = {one.name: (kind, one) for kind, one in reversed(last.items()) if (one.phase, one.name) in unsure}
        return sorted(by_name.values(), key=lambda pair: self._order(pair[1]))

    def hand_over(self, good: Pipeline) -> Handover | None:
        """Bisect the phases, and then their passes. Return None if the good release takes no IR of ours."""
        pipeline = self.pipeline
        is_wrong = self._verdict()
        phases = [phase for phase in pipeline.phases if phase in good.phases]
        points: list[str | None] = [None, *phases]
        right, wrong = bisect(points, lambda phase: is_wrong(pipeline.handed_to(good, phase)))
        if wrong == 0:
            return Handover([], is_in_source=True)
        if right is None and wrong is None:
            return None
        first = pipeline.phases.index(phases[right - 1]) + 1 if right else 0
        last = len(pipeline.phases) if wrong is None else pipeline.phases.index(phases[wrong - 1]) + 1
        found = Handover(pipeline.phases[first:last])
        with contextlib.suppress(Cancelled):
            if wrong is not None or right != len(phases):
                found = replace(found, runs=self._runs_between(good, found.phases, is_wrong))
        return found

    def _runs_between(
        self, good: Pipeline, phases: Sequence[str], is_wrong: Callable[[Toolchain], bool | None]
    ) -> list[PassRun]:
        """Both ends are taken pass by pass too, since that alone may change the result."""
        runs = [run for phase in phases for run in self.pipeline.runs_in(phase)]

        def is_wrong_after(run: PassRun | None) -> bool | None:
            return is_wrong(self.pipeline.handed_within(good, (run or runs[0]).phase, run))

        right, wrong = bisect([None, *runs], is_wrong_after) if runs else (None, None)
        return [] if right is None or wrong is None else runs[right:wrong]

    def _verdict(self) -> Callable[[Toolchain], bool | None]:
        """IR may mean something else to another release, so wrong numbers have to be the same numbers."""
        failure = self.bench.oracle.failure
        own = self._try(self.pipeline.handed_to(self.pipeline, None)).failure
        again = self._try(self.pipeline.handed_to(self.pipeline, self.pipeline.phases[0])).failure
        has_steady_numbers = own is not None and own.gives_same_result(again)

        def is_wrong(way: Toolchain) -> bool | None:
            trial = self._try(way)
            if trial.passes:
                return False
            is_same = own.gives_same_result(trial.failure) if own and has_steady_numbers else failure.matches(trial.failure)
            return True if is_same else None

        return is_wrong

    def _try(self, way: Toolchain) -> Trial:
        return self.bench.run(_by_way_of(way), self.case)

    def _order(self, run: PassRun) -> tuple[int, int]:
        return self.pipeline.phases.index(run.phase), run.position


def _by_way_of(way: Toolchain) -> Change:
    return Change("", toolchain=way)


def bisect(points: Sequence[Point], is_wrong: Callable[[Point], bool | None]) -> tuple[int | None, int | None]:
    """Return the positions of a point that is right and of the next that is wrong, where there are such.

    Any points between those two could not be told.
    """
    left, right, wrong = list(range(len(points))), None, None
    while left:
        middle = len(left) // 2
        answer = is_wrong(points[left[middle]])
        if answer is None:
            del left[middle]
        elif answer:
            wrong, left = left[middle], left[:middle]
        else:
            right, left = left[middle], left[middle + 1 :]
    return right, wrong
