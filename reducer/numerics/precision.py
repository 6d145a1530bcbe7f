"""Tell rounding from bugs, with a copy of the model in higher precision as the judge."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from reducer.core import Array, Case, arrays, edits
from reducer.core.reference import Interpreter, Unrunnable, Values
from reducer.system.process import Cancel

# An error up to this many times that of an honest run, or the dtype's precision, is rounding. On a 12-layer
# float16 transformer, IREE's error is 3 times that of ONNX Runtime, which computes in float32.
_FACTOR = 10
_STEPWISE_FACTOR = 3  # a run that rounds after each op, as the compiler may, is a closer yardstick
_ALLOWED_FACTOR = 2  # the compiler may use an op's leave to round as the reference does, and no more
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23}
_WIDER = {"float16": "float32", "bfloat16": "float32", "float32": "float64"}
EVALUATOR_BYTES = 10 << 20  # numpy has no fast kernels for narrow floats


def narrowest(case: Case, output: str) -> str | None:
    """Return the narrowest float type among the values that an output is computed from."""
    graph, needed = case.graph, {output}
    for op in reversed(graph.top):
        if not needed.isdisjoint(op.outputs) or not graph.bodies[op.body].open:
            needed.update(graph.reads(op))
    used = {type_.dtype for type_ in map(graph.type_of, needed) if type_}
    return next((dtype for dtype in _WIDER if dtype in used), None)


def rms(numbers: Array) -> float:
    return float(np.sqrt(np.mean(np.square(numbers))))


def largest(numbers: Array) -> float:
    return float(np.abs(numbers).max())


class Judge:
    """For some outputs of one case, with one `narrowest` type. Each run is made only when it is needed."""

    def __init__(
        self, interpreters: Sequence[Interpreter], case: Case, names: Sequence[str], cancel: Cancel
    ) -> None:
        self._interpreters = interpreters
        self._case = case
        self._names = names
        self._cancel = cancel
        self._narrow = narrowest(case, names[0])

    def overflows(self, name: str, want: Array, got: Array) -> Array:
        """Return where only one side is finite because a number does not fit the narrow dtype."""
        theirs, ours = want.astype(np.float64), got.astype(np.float64)
        found = np.zeros(want.shape, bool)
        if np.isinf(theirs).any() and (pair := self._pair(name, want)):
            found |= np.isinf(theirs) & np.isfinite(ours) & np.isclose(ours, pair[1], rtol=0.1)
        if (
            not np.isfinite(ours).all()
            and (stepwise := self._stepwise.get(name)) is not None
            and (stepwise.shape == want.shape)
        ):
            found |= np.isfinite(theirs) & ~np.isfinite(ours) & ~np.isfinite(stepwise.astype(np.float64))
        return found

    def rounding(self, name: str, want: Array, got: Array, counted: Array, wrong: Array) -> str | None:
        """The evidence that `got` differs from `want`, in the `counted` elements, by rounding alone."""
        if allowed := self._allowed_by_attributes(name, want, got, counted):
            return allowed
        pair = self._pair(name, want)
        if pair is None or self._narrow is None:
            return None
        wide = _WIDER[self._narrow]
        counted = counted & np.isfinite(want.astype(np.float64)) & np.isfinite(pair[1])
        usual, truth, theirs, ours = (np.asarray(array, np.float64)[counted] for array in (*pair, want, got))
        if np.array_equal(theirs, ours):
            return None
        if not arrays.is_float(want):  # rounding tipped a comparison, and it was the reference that erred
            agrees = np.array_equal(truth, ours) and np.array_equal(usual, theirs)
            return f"a {wide} copy of the model agrees with the compiler" if agrees else None
        # Each error counts against its own element's size, or one huge element would excuse all the others.
        magnitudes = np.abs(truth[wrong[counted]])
        scale = np.abs(truth) + (np.median(magnitudes) if magnitudes.size else 0)
        scale = np.where(scale > 0, scale, rms(truth) or 1)
        floor = EPSILON[self._narrow] * truth / scale

        def is_within(numbers: Array, honest: Array, factor: float) -> bool:
            norms: tuple[Callable[[Array], float], ...] = (rms, largest)
            return all(
                norm((numbers - truth) / scale) <= factor * max(norm((honest - truth) / scale), norm(floor))
                for norm in norms
            )

        def is_rounded(numbers: Array) -> bool:
            if is_within(numbers, usual, _FACTOR):
                return True
            stepwise = self._stepwise.get(name)
            if stepwise is None or stepwise.shape != want.shape:
                return False
            return is_within(numbers, np.asarray(stepwise, np.float64)[counted], _STEPWISE_FACTOR)

        # If the reference is further from the wide copy than rounding goes, the two compute different things.
        if not is_rounded(theirs) or not (is_within(ours, theirs, _FACTOR) or is_rounded(ours)):
            return None
        enough = largest((ours - theirs) / (1 + np.abs(theirs)))
        unit = 10.0 ** math.floor(math.log10(enough))
        tolerance = f"{(math.floor(enough / unit) + 1) * unit:.0e}"
        return (
            f"against a {wide} copy of the model, the compiler's RMS error is {rms(ours - truth):.1e} and "
            "the "
            f"reference's {rms(theirs - truth):.1e}; it passes with --rtol {tolerance} --atol {tolerance}"
        )

    def _allowed_by_attributes(self, name: str, want: Array, got: Array, counted: Array) -> str | None:
        """The evidence that `got` is as near as `want` to the result with no leave to use fewer bits."""
        exact = self._at_full_precision.get(name)
        if exact is None or exact.shape != want.shape or not arrays.is_float(want):
            return None
        truth, theirs, ours = (np.asarray(array, np.float64)[counted] for array in (exact, want, got))
        if not all(norm(ours - truth) <= _ALLOWED_FACTOR * norm(theirs - truth) for norm in (rms, largest)):
            return None
        return (
            "the model's attributes allow a lower precision; against a copy without them, the compiler's RMS "
            f"error is {rms(ours - truth):.1e} and the reference's {rms(theirs - truth):.1e}"
        )

    @cached_property
    def _at_full_precision(self) -> Values:
        drops = self._case.program.inexact_attributes()
        exact = self._case.apply(drops) if drops else None
        return self._run(exact, self._interpreters[:1]) if exact else {}

    def _pair(self, name: str, want: Array) -> tuple[Array, Array] | None:
        usual, exact = (values.get(name) for values in self._narrow_and_wide)
        if usual is None or exact is None or not usual.shape == exact.shape == want.shape:
            return None
        return usual, exact.astype(np.float64)

    @cached_property
    def _narrow_and_wide(self) -> tuple[Values, Values]:
        """The outputs of one interpreter in both precisions. What differs between them is rounding."""
        if self._narrow is None or not self._interpreters:
            return {}, {}
        wide = self._case.apply([edits.Retype(self._narrow, _WIDER[self._narrow])])
        for interpreter in self._interpreters:  # an optimised interpreter lacks many float64 kernels
            exact = self._run(wide, [interpreter]) if wide else {}
            if exact and (usual := self._run(self._case, [interpreter])):
                return usual, exact
        return {}, {}

    @cached_property
    def _stepwise(self) -> Values:
        """The outputs of a run that rounds after each op. Most interpreters keep narrow floats in float32."""
        is_cheap = self._narrow != "float32" and self._case.program.bytes < EVALUATOR_BYTES
        return self._run(self._case, [one for one in self._interpreters if one.rounds_each_op and is_cheap])

    def _run(self, case: Case, interpreters: Sequence[Interpreter]) -> Values:
        for interpreter in interpreters:
            with contextlib.suppress(Unrunnable):
                return interpreter.values(case.program, self._names, [case.inputs], self._cancel)[0]
        return {}
