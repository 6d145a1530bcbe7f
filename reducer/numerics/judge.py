"""The one judge of outputs, for `check`, the search, `fix` and triage."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from reducer.core import Array, Case, arrays
from reducer.core.arrays import is_nan
from reducer.core.reference import Interpreter, Values
from reducer.numerics.figures import Difference, Figures
from reducer.numerics.honest_runs import Evidence, HonestRuns
from reducer.numerics.overflows import Overflows
from reducer.numerics.tolerance import Tolerance, finite
from reducer.numerics.weighing import Weighing
from reducer.system.process import Cancel
from reducer.system.threads import Recent

_REMEMBERED = 12  # the samples of one model are judged several times

Sides = dict[str, tuple[Array, Array]]  # the expected and the actual numbers of each output


@dataclass(frozen=True)
class Judgement:
    figures: tuple[Figures, ...]  # of each output
    difference: Difference | None = None  # the worst. With `rounding`, it is no fault of the compiler

    @property
    def is_wrong(self) -> bool:
        return self.difference is not None and self.difference.rounding is None


@dataclass(frozen=True)
class Judge:
    tolerance: Tolerance = Tolerance()
    interpreters: Sequence[Interpreter] = ()  # to measure the noise. Without any, the tolerance decides
    optimised: Interpreter | None = None  # the first of them with optimisations, unless it is the accused
    seed: int = 0
    reports_noise: bool = False  # what lies beyond the tolerance is a difference, even if it is only noise
    sums_in_float16: bool = False  # the tool may, so that is noise too
    _recent: Recent[HonestRuns] = field(
        default_factory=lambda: Recent(_REMEMBERED), init=False, compare=False, repr=False
    )

    @property
    def is_strict(self) -> bool:
        """Whether noise beyond the tolerance is reported. The user's tolerance is taken as given."""
        return self.reports_noise or self.tolerance.is_given

    def compare(
        self, case: Case, expected: Sequence[Array], actual: Sequence[Array], cancel: Cancel
    ) -> Judgement:
        """`expected` are the outputs of `case`. Nothing is run if `actual` lie within the tolerance."""
        names = case.graph.outputs
        labels = dict(zip(names, case.program.output_labels, strict=True))
        sides = {name: (want, got) for name, want, got in zip(names, expected, actual, strict=True)}
        for name, (want, got) in sides.items():
            if want.shape != got.shape and not self._has_shape_at_a_tie(case, name, cancel):
                summary = f"has shape {list(got.shape)}, not {list(want.shape)}"
                return Judgement((), Difference("shape", labels[name], summary))
            if want.dtype != got.dtype:
                summary = f"has dtype {got.dtype.name}, not {want.dtype.name}"
                return Judgement((), Difference("dtype", labels[name], summary))
        alike = {name: pair for name, pair in sides.items() if pair[0].shape == pair[1].shape}
        weighed = self._weighed(case, alike, cancel)
        figures = (weighed[name].figures if name in alike else Figures(sides[name][0].size) for name in names)
        worst = self._worst(list(weighed.values()))
        return Judgement(tuple(figures), worst and replace(worst, output=labels[worst.output]))

    def notices(self, case: Case, expected: Values, spoilt: Values) -> set[str]:
        """Return the outputs for which `spoilt` is clearly wrong, by the noise that is known so far."""
        evidence = self._honest_runs(case).so_far
        undefined = {name: is_nan(want) for name, want in expected.items()} | dict(evidence.undefined)
        evidence = replace(evidence, undefined=undefined)

        def is_wrong(name: str, want: Array, got: Array) -> bool:
            # Another length says nothing of whether the numbers are lost in noise.
            if want.shape != got.shape and arrays.is_float(want) and finite(want).any():
                got = np.zeros_like(want)
            tolerance = self.tolerance.with_margin(want)
            return want.shape != got.shape or bool(Weighing(name, want, got, tolerance, evidence).wrong.any())

        return {
            name for name, want in expected.items() if name in spoilt and is_wrong(name, want, spoilt[name])
        }

    def overflows(self, case: Case, cancel: Cancel) -> Overflows | None:
        return self._honest_runs(case).overflows(cancel)

    def _weighed(self, case: Case, sides: Sides, cancel: Cancel) -> dict[str, Weighing]:
        weighed = self._in_the_light_of(Evidence(), sides)
        if not any(one.wrong.any() for one in weighed.values()):
            return weighed
        for evidence in self._honest_runs(case).rounds(cancel):
            weighed = self._in_the_light_of(evidence, sides)
            if not any(one.wrong.any() for one in weighed.values()):
                break
            if evidence.is_ample and any(one.is_plainly_wrong for one in weighed.values()):
                break
        return weighed

    def _in_the_light_of(self, evidence: Evidence, sides: Sides) -> dict[str, Weighing]:
        return {name: Weighing(name, *pair, self.tolerance, evidence) for name, pair in sides.items()}

    def _honest_runs(self, case: Case) -> HonestRuns:
        case = Case(case.program, (), case.inputs, needs_execution=True, weights=case.weights)
        if (runs := self._recent.get(case.digest)) is None:
            runs = HonestRuns(self.interpreters, self.optimised, case, self.seed, self.sums_in_float16)
            self._recent.put(case.digest, runs)
        return runs

    def _has_shape_at_a_tie(self, case: Case, name: str, cancel: Cancel) -> bool:
        """Return whether honest runs differ in an output's shape. Its elements can then not be compared."""
        pairs = next(one for one in self._honest_runs(case).rounds(cancel) if one.is_ample).pairs
        return any(name in pair.other and pair.usual[name].shape != pair.other[name].shape for pair in pairs)

    def _worst(self, weighed: Sequence[Weighing]) -> Difference | None:
        with_noise = not self.tolerance.is_given
        found = [one.difference(one.wrong, with_noise, weighed) for one in weighed if one.wrong.any()]
        if found:
            return max(found, key=lambda one: (one.kind == "nan", one.severity))
        if overflowing := next((one for one in weighed if one.overflows.any()), None):
            evidence = (
                "the numbers leave the range of the model's own dtype, as in honest runs of the reference"
            )
            return replace(overflowing.difference(overflowing.overflows, False, weighed), rounding=evidence)
        noisy = [one for one in weighed if one.beyond.any()]
        if not noisy or not self.is_strict:
            return None
        worst = max(noisy, key=lambda one: one.passing_tolerance)
        evidence = f"it lies within the noise of honest runs ({worst.figures.errors_in_words})"
        if all(one.has_floats for one in noisy):
            enough = _rounded_up(worst.passing_tolerance)
            evidence += f"; it passes with --rtol {enough} --atol {enough}"
        return replace(worst.difference(worst.beyond, False, weighed), rounding=evidence)


def _rounded_up(number: float) -> str:
    unit = 10.0 ** math.floor(math.log10(number))
    return f"{(math.floor(number / unit) + 1) * unit:.0e}"
