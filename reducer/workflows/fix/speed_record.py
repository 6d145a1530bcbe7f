"""What fix.json holds on speed, and the sentences for it."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from reducer.repairs.hot_spots import HotSpot
from reducer.system.text import human_bytes, listed

_SAME = 1.05  # repeats of one program differ by up to this factor
_LEAST_SHARE = 0.05
_COSTS = {"model": "the model", "compiled": "the compiled module", "memory": "peak memory"}


@dataclass(frozen=True)
class Timed:
    """The least milliseconds of a run on one sample, before a change and after it."""

    sample: str
    sizes: dict[str, int]
    before: float
    after: float

    @property
    def factor(self) -> float:
        return self.before / self.after


@dataclass(frozen=True)
class Gain:
    """What a step for speed has brought. One with no times prepares the next, or could not be timed."""

    times: tuple[Timed, ...] = ()
    bytes: dict[str, tuple[int, int]] = field(default_factory=dict)  # before and after; see `_COSTS`

    @classmethod
    def together(cls, gains: Sequence[Gain]) -> Gain:
        """The factors are multiplied, since only the two sides of one step were timed in turns."""
        timed = [gain for gain in gains if gain.times]
        times = tuple(
            replace(steps[0], after=steps[0].before / math.prod(one.factor for one in steps))
            for steps in zip(*(gain.times for gain in timed), strict=True)
        )
        first, last = (timed[0].bytes, timed[-1].bytes) if timed else ({}, {})
        return cls(times, {name: (first[name][0], last[name][1]) for name in first if name in last})

    @property
    def factor(self) -> float:
        return statistics.geometric_mean(one.factor for one in self.times)

    @property
    def hurts(self) -> bool:
        return any(one.factor < 1 / _SAME for one in self.times)

    @property
    def in_words(self) -> str:
        """Sizes are named where the step helps one and not another."""
        effects = {(one.factor > _SAME, one.factor < 1 / _SAME) for one in self.times}
        if len(effects) == 1:
            return _factor_in_words(self.factor)
        return listed([f"{_factor_in_words(one.factor)} on {one.sample}" for one in self.times])

    @property
    def cost_in_words(self) -> str:
        changes = [
            f"{words} goes from {human_bytes(pair[0])} to {human_bytes(pair[1])}"
            for name, words in _COSTS.items()
            if (pair := self.bytes.get(name)) and max(pair) > _SAME * min(pair)
        ]
        if "memory" not in self.bytes:
            return listed([*(changes or ["the size stays the same"]), "memory is not measured"])
        return listed(changes) if changes else "size and memory stay the same"


@dataclass(frozen=True)
class Share:
    """A kind of op in the user's model, its hottest op, and its share of the time if that is known."""

    kind: str
    op: str
    share: float | None

    def __str__(self) -> str:
        amount = (
            "probably takes the most time" if self.share is None else f"takes {self.share:.0%} of the time"
        )
        return f"{self.kind} {amount}, led by the op {self.op}"


def shares_of(spots: Sequence[HotSpot]) -> tuple[Share, ...]:
    """Return the kinds of op in the user's model that take much of the time. Of estimates, only the first."""
    totals: dict[str, float] = defaultdict(float)
    for spot in spots:
        totals[spot.users_kind] += spot.share
    hottest = {spot.users_kind: spot.users_name for spot in reversed(spots)}
    ranked = sorted(totals, key=lambda kind: -totals[kind])
    if not all(spot.is_measured for spot in spots):
        return (Share(ranked[0], hottest[ranked[0]], None),)
    return tuple(
        Share(one, hottest[one], round(totals[one], 2)) for one in ranked if totals[one] >= _LEAST_SHARE
    )


@dataclass(frozen=True)
class Lag:
    """How a model that is too slow compares with its reference, or with a limit."""

    words: str
    factor: float
    reference: str | None


@dataclass(frozen=True)
class Speed:
    gain: Gain = Gain()  # of all steps together
    lag: Lag | None = None
    hot: tuple[Share, ...] = ()
    tried: dict[str, str] = field(default_factory=dict)
    uneven: str | None = None  # the first change that was not kept since it hurts one size
    search: Literal["ended", "stopped"] | None = None
    not_timed: str | None = None  # why, where that was asked for
    not_compared: str | None = None  # the same, for its baseline

    def sentences(self) -> Iterator[str]:
        if self.gain.times:
            yield f"With its steps for speed it is {self.gain.in_words}; {self.gain.cost_in_words}."
        elif self.search == "ended" and not self.uneven:
            yield "No change that was tried makes it clearly faster."
        if self.search == "stopped":
            yield "The search for speed is unfinished."
        if self.uneven:
            yield f"It would be {self.uneven}. To choose one size, give --dim or --input."
        if self.not_timed:
            yield f"Its speed is not measured: {self.not_timed}."
        if self.not_compared:
            yield f"It could not be timed beside its baseline: {self.not_compared}."
        where = [f"{self.hot[0]}."] if self.hot else []
        if self.lag:
            lead = "It still" if self.gain.times else "It"
            advice = (
                [] if self.search or self.not_timed else ["`reduce fix --faster` looks for a faster form."]
            )
            yield " ".join([f"{lead} {self.lag.words}.", *where, *advice])
        else:
            yield from where


def _factor_in_words(factor: float) -> str:
    if max(factor, 1 / factor) <= _SAME:
        return "about as fast"
    return f"{factor:.1f} times as fast" if factor > 1 else f"{1 / factor:.1f} times as slow"
