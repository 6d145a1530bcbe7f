"""What fix.json holds on speed, and the sentences for it."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from reducer.system.text import human_bytes, listed

_SAME = 1.05  # repeats of one program differ by up to this factor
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
        return listed(changes) if changes else "size and memory stay the same"


@dataclass(frozen=True)
class Share:
    """A kind of op in the user's model, its hottest op, and its share of the time if that is known."""

    kind: str
    op: str
    share: float | None

    def __str__(self) -> str:
        amount = "the most time" if self.share is None else f"{self.share:.0%} of the time"
        return f"{self.kind} takes {amount}, above all {self.op} and any like it"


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
    was_sought: bool = False
    not_timed: str | None = None  # why, where that was asked for

    def sentences(self) -> Iterator[str]:
        if self.not_timed:
            yield f"Its speed is not measured: {self.not_timed}."
        elif self.gain.times:
            yield f"With its steps for speed it is {self.gain.in_words}; {self.gain.cost_in_words}."
        elif self.was_sought:
            yield "No change that was tried makes it clearly faster."
        where = f" {self.hot[0]}." if self.hot else ""
        if self.lag:
            advice = "" if self.was_sought else " `reduce fix --faster` looks for a faster form."
            lead = "It still" if self.gain.times else "It"
            yield f"{lead} {self.lag.words}.{where}{advice}"
        elif where:
            yield where.strip()


def _factor_in_words(factor: float) -> str:
    if max(factor, 1 / factor) <= _SAME:
        return "about as fast"
    return f"{factor:.1f} times as fast" if factor > 1 else f"{1 / factor:.1f} times as slow"
