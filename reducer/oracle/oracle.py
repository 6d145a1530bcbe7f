"""Lock the original's failure, and judge candidates against it."""

from __future__ import annotations

import enum
import threading
from dataclasses import dataclass, replace

from reducer.case import Case
from reducer.case.program import Observe
from reducer.options import COMPILATION, RUN_STAGES
from reducer.oracle import flakiness, masking
from reducer.oracle.cache import Cache
from reducer.oracle.feeding import Feeder
from reducer.oracle.pacing import Pacing
from reducer.oracle.records import Failure, Observation
from reducer.oracle.runner import Runner
from reducer.system.process import Cancel
from reducer.toolchains.base import Mode

_MOST_OTHERS = 10
_OTHER_BYTES = 20 << 20


class Answer(enum.Enum):
    SAME = "same"
    DIFFERENT = "different"
    PASSES = "passes"
    INVALID = "invalid"


@dataclass(frozen=True)
class Verdict:
    answer: Answer
    case: Case  # with values for its inputs, where it needs them
    failure: Failure | None = None


class Oracle:
    """`judge` may be called from several threads; all else only between probes, by the search."""

    def __init__(
        self,
        runner: Runner,
        feeder: Feeder,
        cache: Cache,
        original: Observation,
        rate: float = 1.0,
        good: Runner | None = None,
    ) -> None:
        assert original.failure is not None
        self.runner = runner
        self.failure = original.failure
        self.rate = rate
        self.probes = 0
        self.others: list[Verdict] = []  # the smallest case of each other failure met
        self._feeder = feeder
        self._cache = cache
        self._good = good
        self._seconds = original.seconds
        self._pacing = Pacing(runner.limits.seconds)
        self._lock = threading.Lock()
        self._doubts = 0
        self._mode = Mode(
            fast=True,
            stage_is_known=True,
            find_phase=True,
            backtrace=self.failure.signature.kind in ("crash", "match"),
            one_thread=self.failure.signature.kind in ("message", "numerics") and rate == 1,
        )
        self._stop_at(self.failure)

    @property
    def phase(self) -> str | None:
        return self._mode.stop_at

    @property
    def patience(self) -> float:
        """The seconds within which one command shows the failure, if it does."""
        may_be_slow = (
            self.failure.signature.kind in ("hang", "memory", "match") or self.runner.toolchain.prefix
        )
        return self.runner.limits.seconds if may_be_slow else self._pacing.for_other(self._seconds)

    def observer(self, case: Case, cancel: Cancel) -> Observe:
        return self._feeder.observer(case, cancel)

    def judge(self, case: Case, parent: Case, cancel: Cancel, to_the_end: bool = False) -> Verdict:
        """A probe may stop early, so it passes only as far as the failure's phase, unless `to_the_end`."""
        if not _is_as_valid(case, parent):
            return Verdict(Answer.INVALID, case)
        case = self._feeder.fed(case, parent, cancel) if case.live and case.missing_inputs else case
        mode = replace(self._mode, stop_at=None, find_phase=False) if to_the_end else self._mode
        observation = self._observe(case, mode, cancel)
        failure = observation.failure
        if observation.refusal or (failure and failure.is_rounding and not self.failure.is_rounding):
            return Verdict(Answer.INVALID, case)
        if failure is None:
            return Verdict(Answer.PASSES, case)
        if not self.failure.matches(failure):
            self._remember(Verdict(Answer.DIFFERENT, case, failure))
            return Verdict(Answer.DIFFERENT, case, failure)
        if _computes_nothing(case) and not _computes_nothing(parent):
            return Verdict(Answer.INVALID, case)
        fair = case if case.live else self._feeder.witnessed(case, parent, cancel)
        if fair is None or not self.passes_when_good(case, cancel):
            return Verdict(Answer.INVALID, case)
        return Verdict(Answer.SAME, fair, failure)

    def passes_when_good(self, case: Case, cancel: Cancel) -> bool:
        if self._good is None:
            return True
        key = f"good {case.digest}"
        translated = replace(case, flags=tuple(self._good.toolchain.translate(case.flags)))
        observation = self._cache.get(key) or self._good.observe(
            translated, Mode(fast=True, backtrace=False), cancel
        )
        self._cache.put(key, observation)
        return observation.failure is None and observation.refusal is None

    def accept(self, verdict: Verdict) -> None:
        """Learning only from accepted cases keeps the search the same however many probes run at once."""
        if verdict.failure is not None:
            self._stop_at(verdict.failure)

    def _stop_at(self, failure: Failure) -> None:
        if self._mode.find_phase and (failure.phase or failure.stage != COMPILATION):
            self._mode = replace(
                self._mode, find_phase=False, stop_at=failure.phase if failure.stage == COMPILATION else None
            )

    def doubt(self, best: Case, cancel: Cancel) -> None:
        """A result did not replay. Stop trusting the shortcut, short limit or luck behind it."""
        self._doubts += 1
        self._pacing.relax()
        if self.failure.signature.kind == "hang":
            return
        rate = self.measure_rate(best, cancel)
        if 0 < rate < 1:
            self.rate = min(self.rate, rate)
        else:
            self._mode = Mode()

    def measure_rate(self, case: Case, cancel: Cancel) -> float:
        with self.runner.trials(case, self._mode, cancel) as trials:
            return flakiness.measure(trials, self.failure)[1]

    def _observe(self, case: Case, mode: Mode, cancel: Cancel) -> Observation:
        key = f"{case.digest} {mode.stop_at} {self._doubts} {self.failure.stage} {self.rate < 1}"
        if (observation := self._cache.get(key)) is not None:
            return observation
        hangs = self.failure.signature.kind == "hang"
        slow = self.failure.signature.kind in ("memory", "match")  # these may be meeting the limit itself
        seconds = (
            self._pacing.for_hang(case.program.nodes) if hangs else self._pacing.for_other(self._seconds)
        )
        with self.runner.trials(case, mode, cancel, None if slow else seconds) as trials:
            observation = (
                next(trials) if self.rate == 1 else flakiness.sample(trials, self.failure, self.rate)
            )
        failure = observation.failure
        if failure is None and observation.refusal is None:
            self._pacing.record(case.program.nodes, observation.seconds)
        elif (
            failure
            and failure.signature.kind == "hang"
            and not (hangs or slow)
            and seconds < self.runner.limits.seconds
        ):
            observation = Observation(refusal="it takes far longer than the original")
        with self._lock:
            self.probes += 1
        self._cache.put(key, observation)
        return observation

    def _remember(self, verdict: Verdict) -> None:
        assert verdict.failure is not None
        signature = verdict.failure.signature
        if verdict.case.program.bytes > _OTHER_BYTES or signature.matches(self.failure.signature):
            return
        with self._lock:
            for index, other in enumerate(self.others):
                if other.failure and other.failure.signature.matches(signature):
                    self.others[index] = min(other, verdict, key=lambda one: one.case.size)
                    return
            if len(self.others) < _MOST_OTHERS:
                self.others.append(verdict)


def _is_as_valid(case: Case, parent: Case) -> bool:
    """A parent that the checker refuses may lose nodes, or keep its fault, but may not gain another."""
    problem, inherited = case.program.problem, parent.program.problem
    if problem is None or inherited is None:
        return problem is None
    return case.program.nodes < parent.program.nodes or masking.fits(
        masking.mask(problem, case.program.names)[:40], masking.mask(inherited, parent.program.names)[:40]
    )


def _computes_nothing(case: Case) -> bool:
    """Whether some op's result is empty. Compilers have other bugs there."""
    results = (value for value in case.graph.values.values() if value.producer and not value.known)
    return any(value.type is not None and 0 in (value.type.dims or ()) for value in results)


def needs_replays(runner: Runner, observation: Observation) -> bool:
    """A compiler's diagnostic is the same each time. A run, a crash or an unknown tool may not be."""
    failure = observation.failure
    if observation.refusal or (failure and failure.signature.kind in ("hang", "memory")):
        return False
    if failure is None:
        return not runner.toolchain.is_steady or (runner.stage in RUN_STAGES and observation.seconds < 10)
    if failure.is_rounding:
        return False
    return (
        not runner.toolchain.is_steady
        or failure.stage in RUN_STAGES
        or failure.signature.kind in ("crash", "corruption")
    )
