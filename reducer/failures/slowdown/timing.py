"""Decide from noisy times whether one side is slower, and how slow a smaller program has to stay."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from reducer.options import Threshold
from reducer.stages import BENCHMARK, COMPILE_TIME
from reducer.system.text import human_time

_CLEAR = 1.25  # a ratio this far from the threshold needs no more rounds
_MARGIN = 1.3  # a reproducer stays this far above the threshold, if the original is, so that it replays
_SHARE_OF_PARENT = 0.4  # of the lost time, so that a step does not move on to a lesser cause
_SHARE_OF_ORIGINAL = 1 / 16  # a model may have the cause once in each of its layers


@dataclass(frozen=True)
class Times:
    """The times of both sides, in seconds. Noise only ever adds time, so each side's least one counts."""

    times: tuple[float, ...] = (0.0,)
    baseline_times: tuple[float, ...] = ()  # none, where the threshold is a time
    threshold: float = 0.0  # the seconds from which `times` count as slow
    is_cpu_time: bool = False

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

    def in_words(self, baseline: str) -> str:
        own = f"{human_time(self.seconds)}{' of CPU time' if self.is_cpu_time else ''}"
        if not self.baseline_times:
            return f"takes {own}, against a limit of {human_time(self.threshold)}"
        theirs = f"{human_time(min(self.baseline_times))} on {baseline}"
        return f"takes {self.ratio:.1f} times as long: {own}, against {theirs}"


@dataclass(frozen=True)
class Scale:
    """What suits the times of one stage."""

    least_rounds: int
    most_rounds: int
    noise: float  # a smaller loss is no slowdown, whatever the ratio
    start_up: float  # the search keeps the lost time above this, if the original's is


SCALES = {BENCHMARK: Scale(3, 11, 5e-5, 3e-4), COMPILE_TIME: Scale(1, 5, 0.3, 1.5)}


def measure(
    ours: Callable[[], float], theirs: Callable[[], float] | None, threshold: Threshold, scale: Scale
) -> tuple[Times, bool]:
    """Time the sides in turn until the answer is clear. Return the times, and whether ours is slow."""
    times: list[float] = []
    baseline: list[float] = []
    for round_ in range(1, scale.most_rounds + 1):
        times.append(ours())
        if theirs:
            baseline.append(theirs())
        lowest, usual = (
            threshold.seconds or (threshold.factor or 1) * pick(baseline) for pick in (min, statistics.median)
        )
        is_fast, is_slow = min(times) <= lowest / _CLEAR, min(times) >= usual * _CLEAR and round_ > 1
        if round_ >= scale.least_rounds and (is_fast or is_slow):
            break
    found = Times(tuple(times), tuple(baseline), threshold=lowest)
    return found, found.seconds > usual and (threshold.seconds is not None or found.lost > scale.noise)


def keeps_enough(found: Times, parent: Times, original: Times, scale: Scale) -> bool:
    """Return whether a smaller program is slow enough to show the original's slowdown."""
    floor = max(_SHARE_OF_ORIGINAL * original.lost, min(scale.start_up, original.lost / 2))
    loses_enough = found.lost >= max(_SHARE_OF_PARENT * parent.lost, floor)
    return loses_enough and found.excess >= min(_MARGIN, original.excess**0.5)
