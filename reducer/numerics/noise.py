"""The one rule for whether an output's errors lie within the noise of honest runs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reducer.core import Array
from reducer.numerics.tolerance import largest, rms

# A right answer may lie this many times as far off as an honest run. docs/benchmarks.md has the result.
FACTOR = 3
# Where an honest run is off by this share of the output, FACTOR alone excuses a result that is plainly wrong:
# for MiniLM in int8, a cosine similarity of 0.957 beside 0.993. The RMS error then has a smaller factor.
_LOUD, _LOUD_FACTOR = 0.01, 2
_MANY_RUNS = 10  # with fewer, an element at an exact tie may move in one run only, and pass for a rare tie


@dataclass(frozen=True)
class Noise:
    """Of one output, flattened."""

    moves: Array  # for each honest run, how far it moved each element
    bounds: Array  # the tolerance of each element
    sizes: Array  # of the expected elements

    @cached_property
    def allowed(self) -> Array:
        """The error that is excused in each element by what was seen in that very element."""
        return np.asarray(self.bounds + FACTOR * self.moves.max(axis=0, initial=0))

    @cached_property
    def _levels(self) -> Array:
        """The RMS error of each honest run."""
        return np.array([rms(run) for run in self.moves])

    @property
    def level(self) -> float | None:
        return rms(self._levels) if len(self.moves) else None

    def unexplained(self, errors: Array) -> Array:
        """Return the elements whose errors are more than noise, one by one or else taken together."""
        wrong, loudest = self._strays(errors), largest(self._levels)
        if wrong.any() or loudest <= _LOUD * rms(self.sizes) or rms(errors) <= _LOUD_FACTOR * loudest:
            return wrong
        return np.asarray(errors > _LOUD_FACTOR * loudest)

    def _strays(self, errors: Array) -> Array:
        """Return the elements that lie too far beyond `allowed`, or too many of them.

        Ties fall at random, so a right answer may stray beyond `allowed` in a few elements. Honest runs show
        how few and how far, when each is held against the others. An element that no run moves is compared
        with its like, so that noise in one part of an output excuses nothing in a part without any.
        """
        strays = np.asarray(errors > self.allowed)
        if len(self.moves) < 2 or not strays.any():
            return strays
        # Errors count against their element's size, or one huge element would excuse all the others.
        units = self.sizes + (np.median(self.sizes[strays]) or rms(self.sizes) or 1)
        second, first = np.partition(self.moves, -2, axis=0)[-2:]
        furthest, stands_out = self.moves.argmax(axis=0), FACTOR * first > self.bounds + FACTOR * second
        wrong = np.zeros_like(strays)
        for is_noisy in (False, True):
            ours = strays & ((FACTOR * first > self.bounds) == is_noisy)
            theirs = stands_out & ((FACTOR * second > self.bounds) == is_noisy)
            theirs &= is_noisy or len(self.moves) >= _MANY_RUNS
            seen, found = FACTOR * first[theirs] / units[theirs], errors[ours] / units[ours]
            in_one_run = largest(np.bincount(furthest[theirs], np.square(seen)))
            if largest(found) > largest(seen) or np.square(found).sum() > in_one_run:
                wrong |= ours
        return wrong
