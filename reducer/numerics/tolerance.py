"""How far an element may lie from the reference's before anything has to explain it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from reducer.core import Array, arrays

DEFAULT = 1e-3
_MARGIN = 10
_FLUSHED = 2.0**-126  # hardware may take a smaller float32 for zero


@dataclass(frozen=True)
class Tolerance:
    """What the user gave for --rtol and --atol. Integers and booleans have no tolerance."""

    rtol: float | None = None
    atol: float | None = None

    @property
    def is_given(self) -> bool:
        return self.rtol is not None or self.atol is not None

    @property
    def relative(self) -> float:
        return DEFAULT if self.rtol is None else self.rtol

    def absolute(self, want: Array) -> float:
        """The default shrinks with an output whose numbers are small."""
        if not arrays.is_float(want):
            return 0.0
        if self.atol is not None:
            return self.atol
        sizes = np.minimum(np.abs(finite(want)), 1)
        return max(DEFAULT * (rms(sizes[sizes > 0]) or 1), _FLUSHED)

    def bounds(self, want: Array) -> Array:
        if not arrays.is_float(want):
            return np.zeros(want.shape)
        return np.asarray(self.absolute(want) + self.relative * np.abs(finite(want)))

    def with_margin(self, want: Array) -> Tolerance:
        """Return a tolerance well above the default, which a saturated output does not exceed by chance."""
        atol = max(self.absolute(want), _MARGIN * Tolerance().absolute(want))
        return Tolerance(max(self.relative, _MARGIN * DEFAULT), atol)

    def __str__(self) -> str:
        if not self.is_given:
            return "the default tolerance"
        given = {"rtol": self.rtol, "atol": self.atol}
        return " and ".join(f"{name} {value:g}" for name, value in given.items() if value is not None)


def finite(array: Array) -> Array:
    """Return the numbers in float64, with zeros in the place of NaN and infinities."""
    return np.asarray(np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0))


def is_finite(array: Array) -> Array:
    return np.asarray(np.isfinite(array.astype(np.float64)))


def distances(one: Array, other: Array) -> Array:
    """Equal infinities and two NaNs are at no distance. Any other pair with one is infinitely apart."""
    if not arrays.is_float(one):  # float64 cannot tell large integers apart
        return np.asarray(np.maximum(np.abs(finite(one) - finite(other)), one != other))
    one, other = one.astype(np.float64), other.astype(np.float64)
    with np.errstate(all="ignore"):
        apart = np.nan_to_num(np.abs(one - other), nan=np.inf, posinf=np.inf)
    return np.where((one == other) | (np.isnan(one) & np.isnan(other)), 0.0, apart)


def rms(numbers: Array) -> float:
    peak = largest(numbers)
    return peak * float(np.sqrt(np.mean(np.square(numbers / peak)))) if 0 < peak < np.inf else peak


def largest(numbers: Array) -> float:
    return float(np.abs(numbers).max(initial=0))
