"""Try changes on a case, side by side, and say of each whether the failure goes."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from reducer.core import Case
from reducer.core.editing import EditFailed
from reducer.core.repairs import NotApplicable
from reducer.experiments.change import Change
from reducer.experiments.side_by_side import in_order
from reducer.experiments.steps import Applied, Step, apply_all
from reducer.failures.failure import Failure, Observation
from reducer.failures.runner import Runner
from reducer.oracle.oracle import Answer, Oracle
from reducer.system.process import Cancel


@dataclass(frozen=True)
class Trial:
    """A change, and what came of it. The answer is INVALID if it was not run, or its run shows nothing."""

    change: Change
    case: Case | None = None  # the changed one; None if the change does not apply
    applied: Sequence[tuple[Step, Applied]] = ()
    answer: Answer = Answer.INVALID
    failure: Failure | None = None
    reason: str = ""  # why it is INVALID

    @property
    def passes(self) -> bool:
        return self.answer is Answer.PASSES


@dataclass(frozen=True)
class Bench:
    """A change passes if nothing fails, up to the last stage of `runner`.

    Where the failure is flaky, that has to hold for as many runs as would have shown it. Each result is
    cached with the search's probes.
    """

    oracle: Oracle
    jobs: int
    cancel: Cancel
    runner: Runner | None = None  # None goes only as far as the search's probes: to the failing phase
    least_seconds: float = 0.0  # for a run that may take far longer than the failure did

    def run(self, change: Change, case: Case) -> Trial:
        return self._judged(self._made(change, case), case, self.cancel)

    def run_all(
        self, changes: Iterable[Change], case: Case, most: float = math.inf, seen: set[str] | None = None
    ) -> Generator[Trial, None, None]:
        """Yield a trial for each change, in their order, until `most` have applied.

        A change is left out if it gives a case whose digest is in `seen`, or if one of its topic has passed.
        """
        settled: set[str] = set()

        def judged(trial: Trial, cancel: Cancel) -> Trial:
            return trial if trial.change.topic in settled else self._judged(trial, case, cancel)

        made = self._distinct(changes, case, most, set() if seen is None else seen)
        results = in_order(judged, made, self.jobs, self.cancel, lambda trial: trial.passes)
        with contextlib.closing(results):
            for trial in results:
                if trial.change.topic not in settled:
                    settled.update([trial.change.topic] if trial.passes and trial.change.topic else [])
                    yield trial

    def until_one_passes(self, changes: Iterable[Change], case: Case, most: float = math.inf) -> list[Trial]:
        """Return the trials up to the first that passes."""
        tried = []
        with contextlib.closing(self.run_all(changes, case, most)) as trials:
            for trial in trials:
                tried.append(trial)
                if trial.passes:
                    break
        return tried

    def _distinct(
        self, changes: Iterable[Change], case: Case, most: float, seen: set[str]
    ) -> Iterator[Trial]:
        """Neighbours with the same sentence are ways to one end, of which the first legal one is run."""
        told: set[str] = set()
        for change in (change for change in changes if not (change.edits and change.sentence in told)):
            trial = self._made(change, case)
            if trial.case is None:
                yield trial
            elif change.toolchain or trial.case.digest not in seen:
                seen.add(trial.case.digest)
                told.add(change.sentence)
                yield trial
                if (most := most - 1) == 0:
                    return

    def _made(self, change: Change, case: Case) -> Trial:
        try:
            applied = apply_all(change.steps, case)
            changed = applied[-1][1].case if applied else case
            changed = self._neighbour(change, changed) if change.edits else changed
        except (NotApplicable, EditFailed) as reason:
            return Trial(change, reason=str(reason))
        if changed.digest == case.digest and change.toolchain is None:
            return Trial(change, reason="it changes nothing")
        return Trial(change, changed, applied)

    def _neighbour(self, change: Change, case: Case) -> Case:
        edited = self.oracle.edited(case, change.edits, self.cancel)
        legal = edited and self.oracle.prepared(edited, case, self.cancel)
        if legal is None:
            raise NotApplicable("it leaves no legal program")
        return legal

    def _judged(self, trial: Trial, before: Case, cancel: Cancel) -> Trial:
        if trial.case is None:
            return trial
        seen, failure = self._observe(trial.change, trial.case, cancel), self.oracle.failure
        shown = seen.failure or seen.near_miss
        if shown and failure.is_met_again(shown) and not failure.is_cured(seen):
            return replace(trial, answer=Answer.SAME, failure=shown)
        if seen.unresolved:
            return replace(trial, failure=shown, reason=seen.unresolved)
        if shown and seen.extent and not (failure.is_cured(seen) and self._is_no_more(seen, before, cancel)):
            return replace(trial, failure=shown, reason=shown.headline)
        if failure.is_cured(seen):
            return replace(trial, answer=Answer.PASSES)
        return replace(trial, answer=Answer.DIFFERENT if seen.failure else Answer.SAME, failure=seen.failure)

    def _is_no_more(self, seen: Observation, before: Case, cancel: Cancel) -> bool:
        """Return whether no more ops are on the CPU than before. Else a bug may only have been left aside."""
        earlier = self.oracle.prober.observe(before, cancel)
        return earlier.placement is None or seen.extent <= earlier.extent

    def _observe(self, change: Change, case: Case, cancel: Cancel) -> Observation:
        prober, stage = self.oracle.prober, self.oracle.failure.stage
        if self.runner:
            runner = replace(self.runner, toolchain=change.toolchain or self.runner.toolchain)
            prober = prober.on(runner, self.least_seconds)
        if prober.rate < 1:  # repeats start at the last command, so that has to be the flaky one
            seen = replace(prober, runner=replace(prober.runner, stage=stage)).look_for(case, cancel)
            if not seen.passed or prober.runner.stage == stage:
                return seen
        return replace(prober, rate=1).observe(case, cancel)


def passing(trials: Iterable[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.passes]
