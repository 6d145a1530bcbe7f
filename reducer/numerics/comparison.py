"""Compare outputs with the reference's, and blame the compiler only for what is its fault."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reducer.core import Array, Case, arrays
from reducer.core.reference import Interpreter
from reducer.numerics.masks import comparison_masks
from reducer.numerics.precision import Judge, narrowest
from reducer.system.process import Cancel

_SAMPLES = 5
_GROSS = 10.0  # tolerances


@dataclass(frozen=True)
class Difference:
    """How one output is wrong. This is the `mismatch` of result.json."""

    kind: str  # values, nan, shape or dtype
    output: str
    summary: str
    differing: int = 0
    total: int = 0
    severity: float = _GROSS  # the worst error, in tolerances
    scale: float = 0.0  # the size of the expected value there
    samples: tuple[tuple[str, str, str], ...] = ()  # index, expected, actual
    rounding: str | None = None  # the evidence, where it is only rounding

    def is_as_bad_as(self, other: Difference) -> bool:
        """A gross difference has to stay gross, and a slight one may halve."""
        return self.severity >= min(other.severity / 2, _GROSS)


@dataclass(frozen=True)
class Numerics:
    rtol: float
    atol: float
    seed: int
    interpreters: Sequence[Interpreter]  # to find ties and rounding. Without any, outputs are only compared

    def compare(
        self, case: Case, expected: Sequence[Array], actual: Sequence[Array], cancel: Cancel
    ) -> tuple[Difference | None, str | None]:
        """The worst mismatch, and a note if some differences were excused."""
        names = case.graph.outputs
        for name, want, have in zip(names, expected, actual, strict=True):
            if want.shape != have.shape:
                return Difference(
                    "shape", name, f"has shape {list(have.shape)}, not {list(want.shape)}"
                ), None
            if want.dtype != have.dtype:
                return Difference("dtype", name, f"has dtype {have.dtype.name}, not {want.dtype.name}"), None
        wrong = {
            name: self._differs(got, want) for name, want, got in zip(names, expected, actual, strict=True)
        }
        count = sum(int(mask.sum()) for mask in wrong.values())
        if not count:
            return None, None
        wanted, got = dict(zip(names, expected, strict=True)), dict(zip(names, actual, strict=True))
        unsure = comparison_masks(self.interpreters, case, wanted, self.atol, self.seed, cancel)
        suspects = [name for name in names if (wrong[name] & ~unsure[name]).any()]
        dtypes = {name: narrowest(case, name) for name in suspects}
        judges = {
            dtype: Judge(
                self.interpreters, case, [name for name in suspects if dtypes[name] == dtype], cancel
            )
            for dtype in dtypes.values()
        }
        found, overflowed = [], 0
        for name in suspects:
            judge = judges[dtypes[name]]
            overflows = judge.overflows(name, wanted[name], got[name])
            counted = ~unsure[name] & ~overflows
            overflowed += int(overflows.sum())
            if not (blamed := wrong[name] & counted).any():
                continue
            mismatch = self._described(name, wanted[name], got[name], blamed)
            if mismatch.kind == "values" and np.isfinite(wanted[name].astype(np.float64)[blamed]).all():
                mismatch = replace(
                    mismatch, rounding=judge.rounding(name, wanted[name], got[name], counted, blamed)
                )
            found.append(mismatch)
        if not found and overflowed:
            return None, f"{count} elements differ only where a number overflows the model's own dtype"
        if not found:
            return None, f"{count} elements differ only at ties, or where an input is outside an op's domain"
        return max(found, key=lambda one: (not one.rounding, one.kind == "nan", one.severity)), None

    def _errors(self, got: Array, want: Array) -> Array:
        """In tolerances. Integers have none."""
        if not arrays.is_float(want):
            return np.where(got == want, 0.0, math.inf)
        got, want = got.astype(np.float64), want.astype(np.float64)
        with np.errstate(all="ignore"):
            errors = np.abs(got - want) / (self.atol + self.rtol * np.abs(want))
        equal = (got == want) | (np.isnan(got) & np.isnan(want))
        return np.where(equal, 0.0, np.nan_to_num(errors, nan=math.inf, posinf=math.inf))

    def _differs(self, got: Array, want: Array) -> Array:
        return np.asarray(self._errors(got, want) > 1)

    def _described(self, name: str, want: Array, got: Array, wrong: Array) -> Difference:
        errors = np.where(wrong, self._errors(got, want), 0).ravel()
        worst = np.argsort(-errors, kind="stable")[: min(_SAMPLES, int(wrong.sum()))]
        is_nan = arrays.is_float(got) and not np.isfinite(got.astype(np.float64)[wrong]).all()
        samples = tuple(
            (
                str([int(i) for i in np.unravel_index(index, want.shape)]),
                str(want.flat[index]),
                str(got.flat[index]),
            )
            for index in sorted(worst)
        )
        return Difference(
            "nan" if is_nan else "values",
            name,
            f"{'has NaN or Inf, and ' if is_nan else ''}differs in {int(wrong.sum()):,} of {want.size:,} "
            "elements",
            int(wrong.sum()),
            want.size,
            float(min(errors[worst[0]], 1e30)),
            abs(float(np.nan_to_num(float(want.flat[worst[0]]), posinf=0, neginf=0))),
            samples,
        )
