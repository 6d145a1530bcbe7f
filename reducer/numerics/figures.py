"""What a comparison found, as plain data and in words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reducer.core import Array
from reducer.numerics.tolerance import DEFAULT, distances, finite, largest, rms

_LARGE_ERROR = 10.0  # times what was allowed
SAME_COMPILER = "The reference is the same compiler, so a fault that both sides have would not show."


@dataclass(frozen=True)
class Figures:
    """The comparison of one output. Errors are over the compared elements that are finite on both sides."""

    elements: int
    compared: int = 0  # the others have no one right value
    beyond: int = 0  # those of them that lie beyond the tolerance
    error: float = 0.0  # RMS
    largest_error: float = 0.0
    cosine: float | None = None
    noise: float | None = None  # the RMS error of honest runs, if it had to be measured

    @classmethod
    def of(cls, want: Array, got: Array, compared: Array, beyond: Array, noise: float | None) -> Figures:
        errors = distances(want, got)
        counted = compared & np.isfinite(errors)
        ours, theirs = (finite(array)[counted] for array in (got, want))
        cosine = None
        if ours.any() and theirs.any():
            cosine = round(float(np.mean(ours / rms(ours) * (theirs / rms(theirs)))), 9)
        counts = want.size, int(compared.sum()), int((beyond & compared).sum())
        return cls(*counts, rms(errors[counted]), largest(errors[counted]), cosine, noise)

    @classmethod
    def together(cls, some: Sequence[Figures]) -> Figures:
        """Return the counts of all outputs, with the errors of the one that agrees least."""
        worst = max(some, key=lambda one: (one.beyond > 0, -(one.cosine or 1), one.error), default=cls(0))
        return replace(
            worst,
            elements=sum(one.elements for one in some),
            compared=sum(one.compared for one in some),
            beyond=sum(one.beyond for one in some),
        )

    @property
    def errors_in_words(self) -> str:
        words = f"RMS error {self.error:.1e}"
        if self.noise is not None:
            words += f" beside a noise of {self.noise:.1e}" if self.noise else " beside no noise"
        words += f", largest {self.largest_error:.1e}"
        return words + ("" if self.cosine is None else f", cosine similarity {self.cosine:.6f}")

    def __str__(self) -> str:
        count = f"{self.compared:,}" + (f" of {self.elements:,}" if self.compared < self.elements else "")
        noun = "element" if self.elements == 1 else "elements"
        if not self.beyond and not self.largest_error:
            return f"{count} {noun}, all equal"
        beyond = f"{self.beyond:,} beyond" if self.beyond else "all within"
        return f"{count} {noun}, {beyond} the tolerance; {self.errors_in_words}"


@dataclass(frozen=True)
class Difference:
    """How one output is wrong. This is the `mismatch` of result.json."""

    kind: str  # values, nan, shape or dtype
    output: str
    summary: str
    differing: int = 0
    total: int = 0
    severity: float = _LARGE_ERROR  # the worst error, as a multiple of what was allowed there
    samples: tuple[tuple[str, str, str], ...] = ()  # index, expected, actual
    rounding: str | None = None  # the evidence, where it is only rounding
    figures: Figures | None = None
    # With these a stock tool sees the difference, and as far as can be, none in a right result.
    atol: float = DEFAULT  # beside the relative tolerance
    threshold: float = DEFAULT  # for a tool that has no relative tolerance

    def is_as_bad_as(self, other: Difference) -> bool:
        """Return whether this error is at least half as severe as the other, or is large in any case."""
        return self.severity >= min(other.severity / 2, _LARGE_ERROR)


@dataclass(frozen=True)
class Compared:
    """One sample's comparison. This is an entry in the `compared` of result.json and fix.json."""

    sample: str
    figures: Figures
    blind: tuple[str, ...] = ()  # the outputs in which no fault would have shown

    def __str__(self) -> str:
        if not self.figures.compared and self.figures.elements:
            return f"{self.sample}: not counted, since no element has one right value"
        names = ", ".join(map(repr, self.blind))
        return f"{self.sample}: {self.figures}" + (f"; no fault could show in {names}" if names else "")
