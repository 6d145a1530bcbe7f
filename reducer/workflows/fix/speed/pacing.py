"""All that a fix does about speed once its model passes: the steps for it, and what is said of the result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from reducer.errors import BadInput
from reducer.experiments.change import Change
from reducer.failures.slowdown.builds import NotTimed
from reducer.options import parse_threshold
from reducer.oracle.cache import Cache
from reducer.privacy import clean
from reducer.repairs.parts import Part
from reducer.stages import BENCHMARK, NUMERICS
from reducer.workflows.fix import evidence
from reducer.workflows.fix.bugs import Reproducers
from reducer.workflows.fix.record import Bug, Taken
from reducer.workflows.fix.speed.steps import FasterSteps
from reducer.workflows.fix.speed.stopwatch import Stopwatch
from reducer.workflows.fix.speed.yardstick import Costs, Yardstick
from reducer.workflows.fix.speed_record import Gain, Lag, Speed, shares_of
from reducer.workflows.fix.states import State, Stepper, is_large

_MOST_PARTS = 3  # that are compared with the reference, to find one that shows a slowdown


class Pacing:
    """`speed_of` and `costs` give what is known so far, as a run may stop at any time."""

    def __init__(
        self, stepper: Stepper, reproducers: Reproducers, cache: Cache, asked: str | None, is_alone: bool
    ) -> None:
        """`asked` is the user's --stage. A job repairs a regression only if it `is_alone`."""
        self._stepper, self._job, self._reproducers = stepper, stepper.job, reproducers
        self._stopwatch = Stopwatch(stepper, cache)
        has_baseline = asked == BENCHMARK or (is_alone and self._job.options.good_toolchain is not None)
        self._yardstick = Yardstick(stepper, self._stopwatch, has_baseline)
        if asked == BENCHMARK and (obstacle := self._stopwatch.obstacle or self._yardstick.lacking_baseline):
            raise BadInput(f"--stage {BENCHMARK} has to time the target, and {obstacle}")
        self._steps = FasterSteps(stepper, self._stopwatch)
        self._speed = Speed()
        self._plain: State | None = None  # the model before its steps for speed
        self.is_wanted = self._job.options.faster or has_baseline
        self.costs: Costs | None = None

    def faster_states(self, state: State, known: Sequence[Taken]) -> Iterator[State]:
        """Yield the model after each gain. `known` are a recipe's steps for speed, which are tried first."""
        self._plain, unchecked = state, self._unchecked(state)
        if (obstacle := unchecked or self._stopwatch.obstacle) and (self.is_wanted or known):
            self._speed = replace(self._speed, not_timed=obstacle)
        if unchecked:
            self.leave_out(known, unchecked)
        elif obstacle:
            yield from self._steps.again(state, known)
        else:
            try:
                yield from self._timed_states(state, known)
            except NotTimed as error:
                self._speed = replace(self._speed, not_timed=str(error), search=None)

    def leave_out(self, known: Sequence[Taken], reason: str) -> None:
        for one in known:
            self._job.reporter.note(
                f"the recipe's step to {Change.of(one.step).advice} is left out: {reason}"
            )

    def _timed_states(self, state: State, known: Sequence[Taken]) -> Iterator[State]:
        """For a regression alone, the search ends once that is gone."""
        steps = self._steps
        if self._yardstick.has_baseline and (lag := self._lag(state)):
            steps.regression = self._slowdown(state, lag)
        for faster in steps.again(state, known):
            yield (state := self._seen_again(faster))
        while self._job.options.faster or steps.regression:
            self._speed = replace(self._speed, search="stopped")
            if (moved := steps.next_after(state)) is None:
                break
            yield (state := self._seen_again(moved))
        if self._speed.search:
            self._speed = replace(self._speed, search="ended")

    def _seen_again(self, state: State) -> State:
        if self._steps.regression and self._lag(state) is None:
            self._steps.regression = None
        return state

    def measured(self, state: State) -> State:
        """Take the costs of the last model. If it has stayed too slow after a search, that is its blocker."""
        if evidence.gap(self._job, self._stepper.meaning, state, ()):
            return state
        costs, was_sought = self._yardstick.costs(state), self._speed.search is not None
        if "target" in costs.milliseconds:
            lag = self._lag(state, costs)
            self._speed = replace(self._speed, lag=lag)
            if lag or was_sought:
                self._speed = replace(self._speed, hot=shares_of(self._stopwatch.spots(state)))
            if lag and was_sought:
                is_as_before = not any(one.gain for one in state.taken)
                known = self._steps.regression if is_as_before else None
                state = replace(state, blocker=known or self._slowdown(state, lag))
        self.costs = costs
        return state

    def speed_of(self, state: State) -> Speed:
        return replace(
            self._speed,
            gain=Gain.together([one.gain for one in state.taken if one.gain]),
            tried={advice: clean(self._job, outcome) for advice, outcome in self._steps.tried.items()},
            uneven=self._steps.uneven,
        )

    def _unchecked(self, state: State) -> str | None:
        """Return why a faster model could not be shown to be right."""
        lead, has_numbers = (
            "a step for speed has to be shown right",
            state.checked.baseline.runner.stage == NUMERICS,
        )
        if gap := evidence.gap(self._job, self._stepper.meaning, state, ()):
            return f"{lead}, and the numbers are not checked: {gap}"
        if not (has_numbers or self._stopwatch.obstacle):
            return f"{lead}; name a reference with --reference-backend or --expected"
        return None

    def _lag(self, state: State, costs: Costs | None = None) -> Lag | None:
        try:
            return self._yardstick.lag(state, costs)
        except NotTimed as error:
            if self._yardstick.has_baseline:
                self._speed = replace(self._speed, not_compared=clean(self._job, str(error)))
            return None

    def _slowdown(self, state: State, lag: Lag) -> Bug:
        """Each probe of a large model is dear, so its slowdown gets a bundle only if a part shows it."""
        stopwatch, limit = self._stopwatch, self._job.options.slower_than
        bare = Bug(f"the model {lag.words}", BENCHMARK)
        if self._job.options.no_bundles:
            return bare
        if self._yardstick.lacking_baseline:
            self._job.reporter.note(f"the slowdown has no bundle: {self._yardstick.lacking_baseline}")
            return bare
        for part in self._suspects(state):
            if baseline := stopwatch.slowdown_of(part, limit):
                return self._reproducers.unreduced(baseline, on_stand_in=False).bug
        self._job.reporter.note(
            f"no hot op shows the slowdown alone, so it has no bundle; try `reduce --stage {BENCHMARK}`"
        )
        return bare

    def _suspects(self, state: State) -> Iterator[Part]:
        """Yield the parts that may show a slowdown: first as they are now, then as before any step for speed.

        The baseline may be fast only on an op that such a step has replaced, as with a product of int8.
        """
        has_factor = parse_threshold(self._job.options.slower_than).factor
        is_rewritten = self._plain and self._plain.case.program is not state.case.program
        for one in filter(None, (state, self._plain if is_rewritten else None)):
            spots = self._stopwatch.spots(one)[:_MOST_PARTS] if has_factor else []
            choices = [spot.ops for spot in spots] + ([] if is_large(one.case) else [()])
            yield from filter(None, (self._stopwatch.part(one, ops) for ops in choices))
