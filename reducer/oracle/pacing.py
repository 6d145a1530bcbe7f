"""Time limits that follow what probes really take, so that a hang does not cost a full time-out."""

from __future__ import annotations

import math

_MARGIN = 3.0
_SLACK = 1.0  # seconds, for start-up on a busy machine
_NEAREST = 4


def repeat_limit(seconds: float, factor: float = _MARGIN) -> float:
    """For running again what has just failed after `seconds`."""
    return factor * (seconds + 3 * _SLACK)


class Pacing:
    def __init__(self, full: float) -> None:
        self._full = full
        self._factor = _MARGIN
        self._passed: list[tuple[int, float]] = []  # nodes, seconds

    def record(self, nodes: int, seconds: float) -> None:
        self._passed.append((max(nodes, 1), seconds))

    def relax(self) -> None:
        """A candidate that was taken for hung was merely slow."""
        self._factor *= _MARGIN**2

    def for_hang(self, nodes: int) -> float:
        """Longer than passing probes of about this size take."""
        if not self._passed:
            return min(self._full, self._factor * max(self._full / 30, _SLACK))
        nearest = sorted(self._passed, key=lambda seen: abs(math.log(seen[0] / max(nodes, 1))))[:_NEAREST]
        usual = max(seconds * max(nodes / size, 1) ** 0.5 for size, seconds in nearest)
        return min(self._full, self._factor * (usual + _SLACK / _MARGIN))

    def for_other(self, original: float) -> float:
        """The original showed its failure in `original` seconds; a smaller case should not need far more."""
        return min(self._full, repeat_limit(original, self._factor))
