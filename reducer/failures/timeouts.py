"""Time limits that follow what probes really take, so that a hang does not cost a full time-out."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

_MARGIN = 3.0
_SLACK = 1.0  # seconds, for start-up on a busy machine
_NEAREST = 4
_LATEST = 3  # passes that show how busy the machine is now


def repeat_limit(seconds: float, factor: float = _MARGIN) -> float:
    """Return the limit for running again what has just failed after `seconds`."""
    return factor * (seconds + 3 * _SLACK)


def second_chance(limit: float) -> float:
    """Return the limit under which an original that has timed out is run once more."""
    return max(_MARGIN * limit, 10 * _SLACK)


@dataclass(frozen=True)
class AdaptiveTimeout:
    full: float  # the user's limit
    original: float  # the seconds in which the original showed its failure
    factor: float = _MARGIN
    passed: tuple[tuple[int, float], ...] = ()  # nodes and seconds of the probes that passed
    accepted: float | None = None  # the seconds that the search's last accepted candidate took, in all

    def after_pass(self, nodes: int, seconds: float) -> AdaptiveTimeout:
        return replace(self, passed=(*self.passed, (max(nodes, 1), seconds)))

    def relaxed(self) -> AdaptiveTimeout:
        """Return longer limits, for when a candidate that was taken for hung was merely slow."""
        return replace(self, factor=self.factor * _MARGIN**2, accepted=None)

    def for_hang(self, nodes: int) -> float:
        """Return a limit well above what passing probes of about this size take."""
        if not self.passed:
            return min(self.full, self.factor * max(self.full / 30, _SLACK))
        nearest = sorted(self.passed, key=lambda seen: abs(math.log(seen[0] / max(nodes, 1))))[:_NEAREST]
        usual = max(seconds * max(nodes / size, 1) ** 0.5 for size, seconds in nearest)
        return min(self.full, self.factor * (usual + _SLACK / _MARGIN))

    def for_other(self) -> float:
        """Return the limit for any other failure: not far more than the original needed."""
        return min(self.full, repeat_limit(self.original, self.factor))

    def for_candidate(self) -> float:
        """Return the limit that follows the search down: nine times its latest probes, or six seconds."""
        if self.accepted is None:
            return math.inf
        usual = max([self.accepted, *(seconds for _, seconds in self.passed[-_LATEST:])])
        return self.factor * max(_MARGIN * usual, 2 * _SLACK)
