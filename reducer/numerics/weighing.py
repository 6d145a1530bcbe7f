"""One output against the reference's, in the light of the honest runs that have been made so far."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from reducer.core import Array, arrays
from reducer.core.arrays import is_nan
from reducer.numerics.figures import Difference, Figures
from reducer.numerics.honest_runs import Evidence
from reducer.numerics.noise import Noise
from reducer.numerics.tolerance import Tolerance, distances, finite, is_finite, largest

_SHOWN = 5  # elements
_NEAR = 0.1  # of a wider run's number, where the reference has overflowed
_PLAIN_ERROR = 0.25  # of an output's largest number


class Weighing:
    """The arrays have one shape. All masks are over the flattened output."""

    def __init__(self, name: str, want: Array, got: Array, tolerance: Tolerance, evidence: Evidence) -> None:
        self._name, self._shape, self._tolerance = name, want.shape, tolerance
        self._want, self._got, self.has_floats = want.ravel(), got.ravel(), arrays.is_float(want)
        self._errors, self._bounds = distances(self._want, self._got), tolerance.bounds(self._want)
        undefined = evidence.undefined.get(name)
        if undefined is None or undefined.shape != want.shape:
            undefined = np.zeros(want.shape, bool)
        self._undefined = undefined.ravel()
        self._pairs = [
            (pair.usual[name].ravel(), pair.other[name].ravel(), pair.is_doubtful)
            for pair in evidence.pairs
            if name in pair.other and pair.usual[name].shape == pair.other[name].shape == want.shape
        ]

    @cached_property
    def _open(self) -> Array:
        """The elements with no one right value. That includes an overflow which a wider run does not have."""
        found = self._undefined.copy()
        if np.isinf(self._errors).any():
            want, got = self._want.astype(np.float64), self._got.astype(np.float64)
            for _, other, is_doubtful in self._pairs:
                if not is_doubtful:
                    found |= (
                        np.isinf(want)
                        & np.isfinite(got)
                        & np.isclose(got, other.astype(np.float64), _NEAR, 0)
                    )
        return found

    @cached_property
    def beyond(self) -> Array:
        """The elements that have a right value, and lie beyond its tolerance."""
        return np.asarray((self._errors > self._bounds) & ~self._open)

    @cached_property
    def overflows(self) -> Array:
        """The elements that are NaN or infinite here, and in an honest run too, but not in the reference."""
        found = np.zeros(self._want.size, bool)
        if np.isinf(self._errors).any():
            for usual, other, is_doubtful in self._pairs:
                if not is_doubtful:
                    found |= is_finite(usual) & ~is_finite(other)
        return np.asarray(found & self.beyond & is_finite(self._want) & ~is_finite(self._got))

    @cached_property
    def _noise(self) -> Noise:
        """A doubtful run counts only if it lies within the noise of the others itself."""

        def noise_of(runs: Sequence[Array]) -> Noise:
            moves = np.zeros((len(runs), self._want.size), np.float32)
            for row, run in zip(moves, runs, strict=True):
                row[:] = np.where(run < np.finfo(np.float32).max, run, 0)
            return Noise(moves, self._bounds, np.abs(finite(self._want)))

        sure, doubtful = list[Array](), list[Array]()
        for usual, other, is_doubtful in self._pairs:
            (doubtful if is_doubtful else sure).append(np.where(self._open, 0, distances(usual, other)))
        noise = noise_of(sure)
        honest = [run for run in doubtful if not noise.unexplained(run).any()]
        return noise_of(sure + honest) if honest else noise

    @cached_property
    def wrong(self) -> Array:
        """The elements beyond the tolerance that nothing explains."""
        suspects = self.beyond & ~self.overflows
        return self._noise.unexplained(np.where(suspects, self._errors, 0)) if suspects.any() else suspects

    @property
    def is_plainly_wrong(self) -> bool:
        """Whether the error is too large for a rare tie, which further runs might come upon."""
        worst = largest(self._errors[self.wrong])
        return self.has_floats and worst > _PLAIN_ERROR * largest(finite(self._want))

    @cached_property
    def figures(self) -> Figures:
        compared = ~self._open & ~(is_nan(self._want) & is_nan(self._got))
        return Figures.of(self._want, self._got, compared, self.beyond, self._noise.level)

    @property
    def passing_tolerance(self) -> float:
        """A value for both rtol and atol that covers all finite errors."""
        counted = self.beyond & np.isfinite(self._errors)
        return largest(self._errors[counted] / (1 + np.abs(finite(self._want))[counted]))

    def limits(self, with_noise: bool) -> tuple[float, float]:
        """Return an atol, and a lone absolute threshold, that let a right result pass."""
        if not self.has_floats:
            return 0, 0
        allowed = self._noise.allowed if with_noise else self._bounds
        return self._tolerance.absolute(self._want) + largest(allowed - self._bounds), largest(allowed)

    def difference(self, blamed: Array, with_noise: bool, others: Sequence[Weighing]) -> Difference:
        """Describe the blamed elements. `others` are all the outputs, which a stock tool compares alike."""
        allowed = self._noise.allowed if with_noise else self._bounds
        with np.errstate(all="ignore"):
            severities = np.where(blamed, np.nan_to_num(self._errors / allowed, posinf=1e30), 0)
        worst = np.argsort(-severities, kind="stable")[: min(_SHOWN, int(blamed.sum()))]
        samples = tuple(
            (
                str([int(i) for i in np.unravel_index(at, self._shape)]),
                str(self._want[at]),
                str(self._got[at]),
            )
            for at in sorted(worst)
        )
        has_nan = not is_finite(self._got)[blamed].all()
        count = f"differs in {int(blamed.sum()):,} of {self._want.size:,} elements"
        # A limit should let every right result pass, but the worst error must still be twice as large.
        half = largest(self._errors[blamed]) / 2 if self.has_floats else np.inf
        least = float(allowed[worst[0]]) if severities[worst[0]] > 1 else 0
        atols, thresholds = zip(*(one.limits(with_noise) for one in others), strict=True)
        return Difference(
            "nan" if has_nan else "values",
            self._name,
            f"has NaN or Inf, and {count}" if has_nan else count,
            int(blamed.sum()),
            self._want.size,
            float(min(severities[worst[0]], 1e30)),
            samples,
            figures=self.figures,
            atol=max(self._tolerance.absolute(self._want), min(max(atols), half / 2)),
            threshold=max(least, min(max(thresholds), half)),
        )
