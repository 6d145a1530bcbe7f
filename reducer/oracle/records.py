"""What a run of a case showed. These are stored in the cache, so they hold plain data only."""

from __future__ import annotations

from dataclasses import dataclass

from reducer.core import Hint
from reducer.oracle.signature import Signature
from reducer.system.text import human_time

# A mismatch this many times the tolerance is gross; the search keeps it so.
_GROSS = 10.0


@dataclass(frozen=True)
class Mismatch:
    kind: str  # values, nan, shape or dtype
    output: str
    summary: str
    differing: int = 0
    total: int = 0
    severity: float = _GROSS  # the worst error, in tolerances
    scale: float = 0.0  # the size of the expected value there
    samples: tuple[tuple[str, str, str], ...] = ()  # index, expected, actual
    rounding: str | None = None  # the evidence, where it is only rounding

    def is_as_bad_as(self, other: Mismatch) -> bool:
        return self.severity >= min(other.severity / 2, _GROSS)


@dataclass(frozen=True)
class Slowdown:
    """The times of both sides, in seconds. Noise only ever adds time, so each side's least one counts."""

    times: tuple[float, ...]
    baseline_times: tuple[float, ...] = ()  # none, where the threshold is a time
    baseline: str = ""
    threshold: float = 0.0  # the seconds from which `times` count as slow
    is_cpu_time: bool = False
    least_lost: float = 0.0  # that a smaller program has to lose too, to show this slowdown
    least_excess: float = 0.0  # and by how many times it has to exceed its threshold

    @property
    def seconds(self) -> float:
        return min(self.times)

    @property
    def ratio(self) -> float:
        """Against the baseline, or else against the time that was given."""
        return self.seconds / max(min(self.baseline_times, default=self.threshold), 1e-9)

    @property
    def lost(self) -> float:
        return self.seconds - min(self.baseline_times, default=0)

    @property
    def excess(self) -> float:
        return self.seconds / max(self.threshold, 1e-9)

    def is_as_bad_as(self, other: Slowdown) -> bool:
        return self.lost >= other.least_lost and self.excess >= other.least_excess

    def __str__(self) -> str:
        own = f"{human_time(self.seconds)}{' of CPU time' if self.is_cpu_time else ''}"
        if not self.baseline_times:
            return f"takes {own}, against a limit of {human_time(self.threshold)}"
        theirs = f"{human_time(min(self.baseline_times))} on {self.baseline}"
        return f"takes {self.ratio:.1f} times as long: {own}, against {theirs}"


@dataclass(frozen=True)
class Failure:
    stage: str
    signature: Signature
    headline: str
    log: str = ""
    hint: Hint | None = None
    phase: str | None = None
    mismatch: Mismatch | None = None
    slowdown: Slowdown | None = None

    def matches(self, other: Failure) -> bool:
        """Whether `other` is this same bug."""
        if self.stage != other.stage or not self.signature.matches(other.signature):
            return False
        if self.slowdown and other.slowdown:
            return other.slowdown.is_as_bad_as(self.slowdown)
        if self.mismatch and other.mismatch:
            return other.mismatch.is_as_bad_as(self.mismatch) and bool(
                self.mismatch.rounding or not other.mismatch.rounding
            )
        return True

    @property
    def is_rounding(self) -> bool:
        return bool(self.mismatch and self.mismatch.rounding)


@dataclass(frozen=True)
class Observation:
    """With no failure, and nothing unresolved, the case passed."""

    failure: Failure | None = None
    unresolved: str | None = None  # why nothing could be learnt: a usage error, or no reference
    seconds: float = 0.0
    note: str | None = None
    times: Slowdown | None = None  # where they were measured, and show no slowdown

    @property
    def passed(self) -> bool:
        return self.failure is None and self.unresolved is None
