"""Find the pass behind a failure that shows only later: in a run, or in a pass that checks the IR."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from reducer.core import Case
from reducer.core.pipeline import PassRun, Pipeline
from reducer.core.toolchain import Toolchain
from reducer.errors import Cancelled
from reducer.experiments.bench import Bench, Trial
from reducer.experiments.change import Change
from reducer.failures.failure import Failure

Point = TypeVar("Point")
# Points that cannot be told come in long stretches, so each further try is somewhere else in the range.
_SHARES = (1 / 2, 1 / 4, 3 / 4, 0, 0.99, 1 / 8, 7 / 8, 3 / 8, 5 / 8, 0, 0.99, 1 / 2, 0)


@dataclass
class Omissions:
    """What came of leaving out each pass that changed the program. Each is listed by its last run."""

    curing: list[PassRun] = field(default_factory=list)
    cleared: list[PassRun] = field(default_factory=list)  # the very same failure is there without them
    needed: list[PassRun] = field(default_factory=list)  # without them, the program fails in another way
    not_replayed: list[str] = field(default_factory=list)  # phases that do not fail alike, pass by pass
    not_reached: list[str] = field(default_factory=list)  # phases that the time did not allow


@dataclass(frozen=True)
class Handover:
    """Where the failure sets in, when a good release takes over at later and later points.

    With no phase, it is wrong from the start or right to the end.
    """

    phases: Sequence[str]  # those between a point that is right and the next that is wrong
    is_right_before: bool  # each end of those was shown by a run, unless that could not be told
    is_wrong_after: bool
    runs: Sequence[PassRun] = ()  # between two such points, where the phases could be taken apart


@dataclass(frozen=True)
class PassSearch:
    """`bench` takes a case as far as it has to go to count as right."""

    bench: Bench
    case: Case
    pipeline: Pipeline
    shown: Failure  # as the case has shown it to the search

    def leave_out(self, phases: Sequence[str]) -> Omissions:
        """Try these phases without each of their passes, until the bench is cancelled."""
        found = Omissions(not_reached=list(phases))
        with contextlib.suppress(Cancelled):
            for phase in phases:
                if self.pipeline.runs_in(phase):
                    self._leave_out(phase, found)
                found.not_reached.remove(phase)
        return found

    def _leave_out(self, phase: str, found: Omissions) -> None:
        if (control := self._replayed(phase)) is None:
            found.not_replayed.append(phase)
            return
        runs = sorted({run.name: run for run in self.pipeline.runs_in(phase)}.values(), key=self.order)
        ways = (self.pipeline.without_any(phase, run.name) for run in runs)
        by_numbers = bool(self.is_wrong(control))
        lists = {False: found.curing, True: found.cleared, None: found.needed}
        with contextlib.closing(self.bench.run_all(map(_by_way_of, ways), self.case)) as trials:
            for run, trial in zip(runs, trials, strict=True):
                lists[self.is_wrong(trial, by_numbers)].append(run)

    def _replayed(self, phase: str) -> Trial | None:
        """Return the trial with no pass left out, in the finest steps in which the case still fails."""
        while not self.is_wrong(control := self._try(self.pipeline.without(phase, []))):
            if not self.pipeline.coarsen(phase):
                return control if self.shown.matches(control.failure) else None
        return control

    def telling_run(self, last: PassRun) -> PassRun:
        """Return a run of a curing pass that cures alone, if it has several. Otherwise return its first."""
        runs = [run for run in self.pipeline.runs_in(last.phase) if run.name == last.name]
        ways = (self.pipeline.without(last.phase, [run]) for run in runs)
        with contextlib.suppress(Cancelled):
            tried = self.bench.until_one_passes(map(_by_way_of, ways), self.case) if len(runs) > 1 else []
            if tried and tried[-1].passes:
                return runs[len(tried) - 1]
        return runs[0]

    def heirs(self, curing: PassRun, found: Omissions) -> list[tuple[PassRun, str]]:
        """Return the passes that lower what a curing pass brings in, each with that kind of op.

        Leaving out a pass that only prepares a bug cures it too, and the pass at fault may be one that no
        program can do without. Those that could be left out are not listed.
        """
        phases = self.pipeline.phases[self.pipeline.phases.index(curing.phase) :]
        later = [run for phase in phases for run in self.pipeline.runs_in(phase)]
        own = (run for run in later if (run.phase, run.name) == (curing.phase, curing.name))
        brought = {kind for run in own for kind in run.brings}
        last = {kind: run for run in later for kind in sorted(run.ends & brought)}
        settled = {(run.phase, run.name) for run in (*found.curing, *found.cleared)}
        return [(run, kind) for kind, run in last.items() if (run.phase, run.name) not in settled]

    def hand_over(self, good: Pipeline) -> Handover | None:
        """Bisect the phases, and then their passes. Return None if the good release takes no IR of ours."""
        phases = self.pipeline.phases

        def is_wrong_after(phase: str | None) -> bool | None:
            is_known = phase is None or phase in good.phases
            return self.is_wrong(self._try(self.pipeline.handed_to(good, phase))) if is_known else None

        right, wrong = bisect([None, *phases], is_wrong_after)
        if not right and wrong is None:
            return None
        found = Handover(phases[right or 0 : wrong], right is not None, wrong is not None)
        with contextlib.suppress(Cancelled):
            found = replace(found, runs=self._runs_between(good, found.phases))
        return found

    def _runs_between(self, good: Pipeline, phases: Sequence[str]) -> list[PassRun]:
        """Both ends are taken pass by pass too, since that alone may change the result."""
        changing = [phase for phase in phases if self.pipeline.runs_in(phase)]
        for phase in changing:
            self._replayed(phase)
        runs = [run for phase in changing for run in self.pipeline.runs_in(phase)]

        def is_wrong_after(run: PassRun | None) -> bool | None:
            return self.is_wrong(self._try(self.pipeline.handed_within(good, (run or runs[0]).phase, run)))

        right, wrong = bisect([None, *runs], is_wrong_after) if runs else (None, None)
        return [] if right is None or wrong is None else runs[right:wrong]

    def is_wrong(self, trial: Trial, by_numbers: bool = True) -> bool | None:
        """Return None for another failure. Any harm to the IR gives wrong numbers, but not the same ones."""
        if trial.passes:
            return False
        if by_numbers and self._has_steady_numbers:
            return self.shown.gives_same_result(trial.failure) or None
        return self.shown.matches(trial.failure) or None

    @cached_property
    def _has_steady_numbers(self) -> bool:
        """Whether further compiles and runs give the same wrong numbers. Those from stray memory vary."""
        if not self.shown.depends_on_reference:
            return False
        ways = (self.pipeline.handed_to(self.pipeline, phase) for phase in (None, *self.pipeline.phases[-2:]))
        trials = list(self.bench.run_all(map(_by_way_of, ways), self.case))
        return all(self.shown.gives_same_result(trial.failure) for trial in trials)

    def _try(self, way: Toolchain) -> Trial:
        return self.bench.run(_by_way_of(way), self.case)

    def order(self, run: PassRun) -> tuple[int, int]:
        return self.pipeline.phases.index(run.phase), run.position


def _by_way_of(way: Toolchain) -> Change:
    return Change("", toolchain=way)


def bisect(
    points: Sequence[Point], is_wrong: Callable[[Point], bool | None]
) -> tuple[int | None, int | None]:
    """Return the positions of a point that is right and of a later one that is wrong, where there are such.

    They are neighbours, unless too many points between them could not be told.
    """
    left, right, wrong = list(range(len(points))), None, None
    misses, misses_in_a_row = 0, 0
    while left and misses < len(_SHARES):
        at = int(_SHARES[misses_in_a_row] * len(left))
        answer = is_wrong(points[left[at]])
        misses, misses_in_a_row = (misses + 1, misses_in_a_row + 1) if answer is None else (misses, 0)
        if answer is None:
            del left[at]
        elif answer:
            wrong, left = left[at], left[:at]
        else:
            right, left = left[at], left[at + 1 :]
    return right, wrong
