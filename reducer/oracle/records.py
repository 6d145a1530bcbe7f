"""What a run of a case showed. These are stored in the cache, so they hold plain data only."""

from __future__ import annotations

from dataclasses import dataclass

from reducer.core import Hint
from reducer.oracle.signature import Signature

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
class Failure:
    stage: str
    signature: Signature
    headline: str
    log: str = ""
    hint: Hint | None = None
    phase: str | None = None
    mismatch: Mismatch | None = None

    def matches(self, other: Failure) -> bool:
        """Whether `other` is this same bug."""
        if self.stage != other.stage or not self.signature.matches(other.signature):
            return False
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

    @property
    def passed(self) -> bool:
        return self.failure is None and self.unresolved is None
