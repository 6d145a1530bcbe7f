"""All that a fix does about speed once its model passes: the steps for it, and what is said of the result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from reducer.errors import BadInput
from reducer.failures.slowdown.builds import NotTimed
from reducer.options import parse_threshold
from reducer.oracle.cache import Cache
from reducer.stages import BENCHMARK, NUMERICS
from reducer.workflows.fix import evidence
from reducer.workflows.fix.bugs import Reproducers
from reducer.workflows.fix.costs import Costs, Pace, shares_of
from reducer.workflows.fix.record import Bug, Taken
from reducer.workflows.fix.speed import Gain, Lag, Speed
from reducer.workflows.fix.speeding import Speeder
from reducer.workflows.fix.states import State, Stepper, is_large
from reducer.workflows.fix.stopwatch import Stopwatch

_MOST_PARTS = 3  # that are compared with the reference, to find one that shows a slowdown


class Pacing:
    """`asked` is the user's --stage. `speed` and `costs` hold what is known so far, as a run may stop."""

    def __init__(self, stepper: Stepper, reproducers: Reproducers, cache: Cache, asked: str | None) -> None:
        self._stepper, self._job, self._reproducers = stepper, stepper.job, reproducers
        self._stopwatch = Stopwatch(stepper, cache)
        if asked == BENCHMARK and self._stopwatch.obstacle:
            raise BadInput(f"--stage {BENCHMARK} has to time the target, and {self._stopwatch.obstacle}")
        self._pace = Pace(stepper, self._stopwatch, asked)
        self._speeder = Speeder(stepper, self._stopwatch)
        self._is_wanted = self._job.options.faster or self._pace.is_held_to_baseline
        self.speed = Speed()
        self.costs: Costs | None = None

    def faster_states(self, state: State, known: Sequence[Taken]) -> Iterator[State]:
        """Yield the model after each gain. `known` are a recipe's steps for speed, which are tried first."""
        unchecked = self._unchecked(state)
        if obstacle := unchecked or self._stopwatch.obstacle:
            self.speed = replace(self.speed, not_timed=obstacle if self._is_wanted or known else None)
            yield from () if unchecked else self._speeder.again(state, known)
            return
        try:
            if self._pace.is_held_to_baseline and (lag := self._lag(state)):
                self._speeder.regression = self._slowdown(state, lag)
            for faster in self._speeder.again(state, known):
                yield (state := faster)
            if self._job.options.faster or self._speeder.regression:
                yield from self._speeder.ever_faster(state)
                self.speed = replace(self.speed, was_sought=True)
        except NotTimed as error:
            self.speed = replace(self.speed, not_timed=str(error))

    def measured(self, state: State) -> State:
        """Take the costs of the last model. If it has stayed too slow after a search, that is its blocker."""
        if evidence.gap(self._job, self._stepper.meaning, state, ()):
            return state
        costs = self._pace.costs(state)
        if "target" in costs.milliseconds:
            lag = self._lag(state, costs)
            hot = shares_of(self._stopwatch.spots(state)) if lag or self.speed.was_sought else ()
            self.speed = replace(self.speed, lag=lag, hot=hot)
            if lag and self.speed.was_sought and state.blocker is None:
                is_as_before = not any(one.gain for one in state.taken)
                known = self._speeder.regression if is_as_before else None
                state = replace(state, blocker=known or self._slowdown(state, lag))
        self.costs = costs
        return state

    def speed_of(self, state: State) -> Speed:
        gain = Gain.together([one.gain for one in state.taken if one.gain])
        return replace(self.speed, gain=gain, tried=self._speeder.tried)

    def _unchecked(self, state: State) -> str | None:
        """Return why a faster model could not be shown to be right."""
        gap, baseline = evidence.gap(self._job, self._stepper.meaning, state, ()), state.checked.baseline
        if gap or (baseline.runner.stage != NUMERICS and not self._stopwatch.obstacle):
            return "a step for speed has to be shown right, and the model's numbers are not checked"
        return None

    def _lag(self, state: State, costs: Costs | None = None) -> Lag | None:
        try:
            return self._pace.lag(state, costs)
        except NotTimed as error:
            if self._pace.is_held_to_baseline:
                self.speed = replace(self.speed, not_timed=f"for the comparison with its baseline, {error}")
            return None

    def _slowdown(self, state: State, lag: Lag) -> Bug:
        """Each probe of a large model is dear, so its slowdown gets a bundle only if a part shows it."""
        stopwatch, limit = self._stopwatch, self._job.options.slower_than
        spots = stopwatch.spots(state)[:_MOST_PARTS] if parse_threshold(limit).factor else []
        regions = [spot.ops for spot in spots] + ([] if is_large(state.case) else [()])
        for ops in () if self._job.options.no_bundles else regions:
            part = stopwatch.part(state, ops)
            if part and (baseline := stopwatch.slowdown_of(part, limit)):
                return self._reproducers.unreduced(baseline, on_stand_in=False).bug
        return Bug(f"the model {lag.words}", BENCHMARK)
