"""Decide from noisy times whether one side is slower, and how slow a smaller program has to stay."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from reducer.options import Threshold
from reducer.stages import BENCHMARK, COMPILE_TIME
from reducer.system.text import human_time

_CLEAR = 1.25  # a ratio this far from the threshold needs no more rounds
_CLEAR_GAIN = 1.1  # the old program's least time has to be this far above the new one's usual time
_MARGIN = 1.3  # a reproducer stays this far above the threshold, if the original is, so that it replays
_SHARE_OF_PARENT = 0.4  # of the lost time, so that a step does not move on to a lesser cause
_SHARE_OF_ORIGINAL = 1 / 16  # a model may have the cause once in each of its layers
# With its int4 weights as inputs, a product of SmolLM2 took 109 ms on the baseline, and 0.8 ms before.
_MOST_BASELINE_GROWTH = 2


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
    def baseline_seconds(self) -> float:
        return min(self.baseline_times, default=0)

    @property
    def ratio(self) -> float:
        """Against the baseline, or else against the time that was given."""
        return self.seconds / max(min(self.baseline_times, default=self.threshold), 1e-9)

    @property
    def lost(self) -> float:
        return self.seconds - self.baseline_seconds

    @property
    def excess(self) -> float:
        return self.seconds / max(self.threshold, 1e-9)

    def in_words(self, baseline: str) -> str:
        own = f"{human_time(self.seconds)}{' of CPU time' if self.is_cpu_time else ''}"
        if not self.baseline_times:
            return f"takes {own}, against a limit of {human_time(self.threshold)}"
        theirs = f"{human_time(self.baseline_seconds)} on {baseline}"
        return f"takes {self.ratio:.1f} times as long: {own}, against {theirs}"


@dataclass(frozen=True)
class Scale:
    """What suits the times of one stage."""

    least_rounds: int
    most_rounds: int
    noise: float  # a smaller loss is no slowdown, whatever the ratio
    start_up: float  # the search keeps the lost time above this, if the original's is


SCALES = {BENCHMARK: Scale(3, 11, 5e-5, 3e-4), COMPILE_TIME: Scale(1, 5, 0.3, 1.5)}
_WHOLE_MODELS = replace(SCALES[BENCHMARK], most_rounds=7)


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


def race(
    old: Sequence[Callable[[], float]], new: Sequence[Callable[[], float]]
) -> tuple[list[tuple[float, float]], bool]:
    """Time two programs in turns, with a clock for each size.

    Return their least times at each size, and whether the new one is clearly faster in the geometric mean.
    """
    old_rounds: list[list[float]] = []
    new_rounds: list[list[float]] = []

    def one_round(clocks: Sequence[Callable[[], float]], rounds: list[list[float]]) -> float:
        rounds.append([clock() for clock in clocks])
        return statistics.geometric_mean(rounds[-1])

    sides = partial(one_round, old, old_rounds), partial(one_round, new, new_rounds)
    _, is_faster = measure(*sides, Threshold(factor=_CLEAR_GAIN), _WHOLE_MODELS)
    before, after = (map(min, zip(*rounds, strict=True)) for rounds in (old_rounds, new_rounds))
    return list(zip(before, after, strict=True)), is_faster


def lags(
    ours: Callable[[], float], theirs: Callable[[], float] | None, threshold: Threshold
) -> tuple[Times, bool]:
    """Like `measure`, for a whole model beside its reference."""
    return measure(ours, theirs, threshold, replace(_WHOLE_MODELS, noise=_WHOLE_MODELS.start_up))


def is_well_within(ours: float, theirs: float, factor: float) -> bool:
    """Return whether one time of each side shows that `lags` would find nothing."""
    return ours <= factor * theirs / _CLEAR or ours - theirs <= _WHOLE_MODELS.start_up


def keeps_enough(found: Times, parent: Times, original: Times, scale: Scale) -> bool:
    """Return whether a smaller program is slow enough to show the original's slowdown.

    One that slows the baseline down has lost what the baseline did better, and so shows another slowdown.
    """
    if found.baseline_seconds > _MOST_BASELINE_GROWTH * original.baseline_seconds + scale.start_up:
        return False
    floor = max(_SHARE_OF_ORIGINAL * original.lost, min(scale.start_up, original.lost / 2))
    loses_enough = found.lost >= max(_SHARE_OF_PARENT * parent.lost, floor)
    return loses_enough and found.excess >= min(_MARGIN, original.excess**0.5)
