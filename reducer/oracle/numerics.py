"""Compare outputs with the reference's, and blame the compiler only for what is its fault."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reducer.case import Array, Case, arrays, edits
from reducer.oracle.records import Mismatch
from reducer.oracle.reference import OnnxReference, Unrunnable
from reducer.system.process import Cancel

# An error up to this many times the reference's own, or the dtype's precision, is rounding. A compiler that
# keeps float16 throughout was measured at 3 times a reference that computes in float32; wrong ops at over 50.
_ROUNDING_FACTOR = 10
_NUDGE = 2  # units in the last place by which inputs are moved to find ties
_SAMPLES = 5
_WIDER = {"float16": "float32", "bfloat16": "float32", "float32": "float64"}
_EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23}
_PARTIAL_OPS = frozenset("Log Sqrt Pow Div Mod Reciprocal Acos Asin Acosh Atanh ReduceLogSum".split())


@dataclass(frozen=True)
class Numerics:
    rtol: float
    atol: float
    seed: int
    reference: OnnxReference | None  # without one, outputs are only compared

    def compare(
        self, case: Case, expected: Sequence[Array], actual: Sequence[Array], cancel: Cancel
    ) -> tuple[Mismatch | None, str | None]:
        """The worst mismatch, and a note if some differences were excused."""
        names = case.graph.outputs
        for name, want, got in zip(names, expected, actual, strict=True):
            if want.shape != got.shape:
                return Mismatch("shape", name, f"has shape {list(got.shape)}, not {list(want.shape)}"), None
            if want.dtype != got.dtype:
                return Mismatch("dtype", name, f"has dtype {got.dtype.name}, not {want.dtype.name}"), None
        wrong = {name: self._differs(got, want) for name, want, got in zip(names, expected, actual, strict=True)}
        count = sum(int(mask.sum()) for mask in wrong.values())
        if not count:
            return None, None
        wanted = dict(zip(names, expected, strict=True))
        excused = self._excused(case, wanted, cancel)
        blamed = [
            (name, got, mask)
            for name, got in zip(names, actual, strict=True)
            if (mask := wrong[name] & ~excused[name]).any()
        ]
        if not blamed:
            return None, f"{count} elements differ only at ties, or where an input is outside an op's domain"
        exact = self._precise(case, [name for name, _, _ in blamed], cancel)
        found = [
            self._judged(self._described(name, wanted[name], got, mask), case, wanted[name], got, exact.get(name), ~excused[name])
            for name, got, mask in blamed
        ]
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

    def _described(self, name: str, want: Array, got: Array, wrong: Array) -> Mismatch:
        errors = np.where(wrong, self._errors(got, want), 0).ravel()
        worst = np.argsort(-errors, kind="stable")[: min(_SAMPLES, int(wrong.sum()))]
        is_nan = arrays.is_float(got) and not np.isfinite(got.astype(np.float64)[wrong]).all()
        samples = tuple(
            (str([int(i) for i in np.unravel_index(index, want.shape)]), str(want.flat[index]), str(got.flat[index]))
            for index in sorted(worst)
        )
        return Mismatch(
            "nan" if is_nan else "values",
            name,
            f"{'has NaN or Inf, and ' if is_nan else ''}differs in {int(wrong.sum()):,} of {want.size:,} elements",
            int(wrong.sum()),
            want.size,
            float(min(errors[worst[0]], 1e30)),
            abs(float(want.flat[worst[0]])),
            samples,
        )

    def _excused(self, case: Case, expected: dict[str, Array], cancel: Cancel) -> dict[str, Array]:
        """The elements that have no one right value."""
        excused = {
            name: np.asarray(~np.isfinite(want.astype(np.float64))) if arrays.is_float(want) else np.zeros(want.shape, bool)
            for name, want in expected.items()
        }
        if self.reference is None:
            return excused
        graph = case.graph
        main = [op for op in graph.top if graph.bodies[op.body].open]
        partial = [op.outputs[0] for op in main if op.kind in _PARTIAL_OPS]
        casts = [op for op in main if op.kind == "Cast" and "int" in str(graph.type_of(op.outputs[0]))]
        watched = list(dict.fromkeys([*expected, *partial, *(op.inputs[0] for op in casts)]))
        try:
            plain, *nudged = self.reference.values(case.program, watched, [case.inputs, *self._nudged(case)], cancel)
        except Unrunnable:
            return excused
        # A NaN that a later op swallows, or a cast out of range, leaves a number that means nothing.
        undefined = [name for name in partial if name in plain and np.isnan(plain[name].astype(np.float64)).any()]
        undefined += (op.outputs[0] for op in casts if _overflows(plain.get(op.inputs[0]), str(graph.type_of(op.outputs[0]))))
        spoilt = graph.downstream(undefined)
        for name, want in expected.items():
            if name in spoilt and not excused[name].any():
                excused[name] = np.ones(want.shape, bool)
            for other in (values[name] for values in nudged if name in values):
                jumps = self._errors(other, want) > _ROUNDING_FACTOR if other.shape == want.shape else True
                excused[name] = excused[name] | jumps
        return excused

    def _nudged(self, case: Case) -> list[dict[str, Array]]:
        """The inputs moved in their last digits, both ways. An output that jumps then is at a tie."""
        feeds = []
        for draw, direction in ((0, 1), (0, -1), (1, 1), (1, -1)):
            random = np.random.default_rng([self.seed, draw])
            feed = dict(case.inputs)
            for name, array in sorted(case.inputs.items()):
                if array.dtype.name in _EPSILON and not case.program.is_setting(name):
                    signs = direction * random.choice([-1.0, 1.0], array.shape)
                    with np.errstate(over="ignore"):
                        feed[name] = np.asarray(array * (1 + signs * _NUDGE * _EPSILON[array.dtype.name])).astype(array.dtype)
            feeds.append(feed)
        return feeds

    def _precise(self, case: Case, names: Sequence[str], cancel: Cancel) -> dict[str, Array]:
        """The outputs of a copy of the model in higher precision, which is the judge."""
        narrow = _narrowest(case)
        if self.reference is None or narrow is None:
            return {}
        wide = case.apply([edits.Retype(narrow, _WIDER[narrow])])
        for evaluator in (False, True) if wide else ():  # ONNX Runtime lacks many float64 kernels
            with contextlib.suppress(Unrunnable):
                assert wide is not None
                return self.reference.values(wide.program, names, [wide.inputs], cancel, evaluator=evaluator)[0]
        return {}

    def _judged(self, mismatch: Mismatch, case: Case, want: Array, got: Array, exact: Array | None, counts: Array) -> Mismatch:
        narrow = _narrowest(case)
        if exact is None or narrow is None or exact.shape != want.shape or mismatch.kind == "nan":
            return mismatch
        truth, theirs, ours = (np.asarray(array, np.float64)[counts] for array in (exact, want, got))
        if not arrays.is_float(want):  # rounding tipped a comparison, and it was the reference that erred
            return replace(mismatch, rounding=f"the {_WIDER[narrow]} copy agrees with the compiler") if np.array_equal(truth, ours) else mismatch
        epsilon = _EPSILON[narrow]
        for norm in (_rms, _largest):
            if not norm(ours - truth) <= _ROUNDING_FACTOR * max(norm(theirs - truth), epsilon * norm(truth)):
                return mismatch
        enough = _largest((ours - theirs) / (1 + np.abs(theirs)))
        unit = 10.0 ** math.floor(math.log10(enough))
        tolerance = f"{(math.floor(enough / unit) + 1) * unit:.0e}"
        return replace(
            mismatch,
            rounding=f"against a {_WIDER[narrow]} copy of the model, the compiler's RMS error is {_rms(ours - truth):.1e} "
            f"and the reference's {_rms(theirs - truth):.1e}; it passes with --rtol {tolerance} --atol {tolerance}",
        )


def _narrowest(case: Case) -> str | None:
    used = {value.type.dtype for value in case.graph.values.values() if value.type}
    return next((dtype for dtype in _WIDER if dtype in used), None)


def _overflows(array: Array | None, target: str) -> bool:
    dtype = target.partition("[")[0]
    if array is None or not arrays.is_float(array) or dtype.endswith(("int2", "int4")):
        return False
    bounds, numbers = np.iinfo(dtype), array.astype(np.float64)
    return not ((numbers > bounds.min - 1.0) & (numbers < bounds.max + 1.0)).all()


def _rms(numbers: Array) -> float:
    return float(np.sqrt(np.mean(np.square(numbers))))


def _largest(numbers: Array) -> float:
    return float(np.abs(numbers).max())
