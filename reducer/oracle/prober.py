"""Observe candidates cheaply: with fast paths, adaptive time limits, repeats and a cache."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from reducer.core import Case
from reducer.core.commands import Mode
from reducer.failures.failure import Failure, Observation
from reducer.failures.runner import Runner, Trials
from reducer.failures.timeouts import AdaptiveTimeout
from reducer.oracle import flakiness
from reducer.oracle.cache import Cache
from reducer.stages import COMPILATION, RUN_STAGES
from reducer.system.process import Cancel

_FEW_NODES = 6  # so few make a kernel or two, and a hint at the ops in one tells nothing


@dataclass(frozen=True)
class Prober:
    runner: Runner
    failure: Failure  # the one being reduced
    rate: float  # the share of runs that show it
    cache: Cache
    mode: Mode
    timeout: AdaptiveTimeout
    retries: int = 0  # how often a result has not replayed; observations from before then do not count
    least_seconds: float = 0.0  # that a probe is given

    @classmethod
    def for_failure(cls, runner: Runner, original: Observation, rate: float, cache: Cache) -> Prober:
        failure = original.failure
        assert failure is not None
        mode = Mode(
            fast=True,
            stage_is_known=True,
            find_phase=True,
            backtrace=failure.needs_backtrace,
            one_thread=failure.shows_on_one_thread and rate == 1,
        )
        timeout = AdaptiveTimeout(runner.limits.seconds, original.seconds)
        return cls(runner, failure, rate, cache, mode, timeout).stopping_at(failure)

    @property
    def patience(self) -> float:
        """The seconds within which one command shows the failure, if it does."""
        is_queued = self.runner.toolchain.prefix  # and so may take any time
        return self.timeout.full if is_queued else self.failure.patience(self.timeout)

    def observe(self, case: Case, cancel: Cancel, most_seconds: float = math.inf) -> Observation:
        """Return what a case shows. A flaky failure counts if it shows about as often as the original's."""
        return self._probe(
            case, cancel, "often", lambda runs: flakiness.sample(runs, self.failure, self.rate), most_seconds
        )

    def look_for(self, case: Case, cancel: Cancel) -> Observation:
        """Like `observe`, but a flaky failure counts if it shows at all, and a pass takes far more runs."""
        return self._probe(case, cancel, "ever", lambda runs: flakiness.first_failure(runs, self.rate))

    def on(self, runner: Runner, least_seconds: float) -> Prober:
        """Return a prober that goes through all the stages of a runner, and stops at no phase."""
        is_known = self.mode.stage_is_known and runner.stage == self.failure.stage
        mode = replace(self.mode, stop_at=None, find_phase=False, stage_is_known=is_known)
        return replace(self, runner=runner, mode=mode, least_seconds=least_seconds)

    @property
    def candidate_seconds(self) -> float:
        """After so long, a tool or a reference is taken to hang on a candidate of the search."""
        takes_any_time = self.runner.toolchain.prefix or self.failure.meets_limit or self.failure.is_measured
        return math.inf if takes_any_time else self.timeout.for_candidate()

    def seconds_for(self, case: Case) -> float:
        usual = self.failure.probe_limit(self.timeout, case.program.nodes)
        return max(usual, min(self.least_seconds, self.runner.limits.seconds))

    def _probe(
        self,
        case: Case,
        cancel: Cancel,
        how: str,
        repeat: Callable[[Trials], Observation],
        most_seconds: float = math.inf,
    ) -> Observation:
        mode = self.mode
        if self.failure.stage == COMPILATION and (mode.find_phase or mode.stop_at):
            mode = replace(mode, find_kernel=case.program.nodes > _FEW_NODES)
        care = self.retries, how if self.rate < 1 else "once", self.least_seconds > 0
        key = f"{case.digest} {self.runner.key} {mode.stop_at} {care}"
        if (known := self.cache.get(key)) is not None:
            return known
        seconds = min(self.seconds_for(case), most_seconds)
        runner = replace(self.runner, record=None, reference_seconds=most_seconds)
        with runner.trials(case, mode, cancel, seconds) as trials:
            observation = next(trials) if self.rate == 1 else repeat(trials)
        timed_out = observation.failure is not None and observation.failure.timed_out
        if timed_out and not self.failure.timed_out and seconds < self.runner.limits.seconds:
            observation = Observation(unresolved="it takes far longer than the original")
        self.cache.put(key, observation, is_probe=True)
        return observation

    def with_hint(self, failure: Failure, case: Case, cancel: Cancel) -> Failure:
        """Return a case's failure with a hint at its culprit, which may take a compile of its own."""
        key = f"hint {case.digest}"
        if (known := self.cache.get(key)) and known.failure:
            return known.failure
        hinted = failure.with_hint(self.runner, case, cancel)
        if hinted is not failure:
            self.cache.put(key, Observation(hinted))
        return hinted

    def after_pass(self, case: Case, seconds: float) -> Prober:
        return replace(self, timeout=self.timeout.after_pass(case.program.nodes, seconds))

    def after_failure(self, seconds: float) -> Prober:
        """A runtime hangs now and then, and a small case should not wait as long as the original would."""
        timeout = replace(self.timeout, accepted=seconds)
        if self.failure.stage in RUN_STAGES and not self.failure.timed_out:
            timeout = replace(timeout, original=min(timeout.original, seconds))
        return replace(self, timeout=timeout)

    def stopping_at(self, failure: Failure) -> Prober:
        """Return a prober that compiles no further than this failure's phase, once that is known."""
        if not self.mode.find_phase or (failure.stage == COMPILATION and not failure.phase):
            return self
        phase = failure.phase if failure.stage == COMPILATION else None
        return replace(self, mode=replace(self.mode, find_phase=False, stop_at=phase))

    def more_careful(self, best: Case, cancel: Cancel) -> Prober:
        """Return a prober for after `best` did not replay: with longer limits, repeats, or no fast paths."""
        careful = replace(self, retries=self.retries + 1, timeout=self.timeout.relaxed())
        if self.failure.timed_out:
            return careful
        rate = self.measure_rate(best, cancel)
        return replace(careful, rate=min(self.rate, rate)) if 0 < rate < 1 else replace(careful, mode=Mode())

    def measure_rate(self, case: Case, cancel: Cancel) -> float:
        with self.runner.trials(case, self.mode, cancel) as trials:
            return flakiness.measure(trials, self.failure)[1]
