"""A flag may ask a tool for fewer bits. What a reference loses in the same way is then no bug."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reducer.core import Array, Case, arrays, edits
from reducer.core.reference import Interpreter, Unrunnable
from reducer.numerics.honest_runs import EVALUATOR_BYTES
from reducer.numerics.tolerance import largest, rms
from reducer.system.process import Cancel

# The largest code of each dtype that stands for floats only together with a scale.
_QUANTISED = {"int4": 7, "int8": 127, "float8_e4m3fn": 448}
# Only inputs and weights are quantised here, and a tool also quantises the values in between.
_FACTOR = 10


@dataclass(frozen=True)
class Narrowed:
    """Errors are RMS errors, as a share of the largest magnitude."""

    dtype: str  # in the place of float32
    tolerance: float  # the tool's
    reported: float | None  # the error that the tool has found

    def evidence(
        self, interpreters: Sequence[Interpreter], case: Case, expected: Sequence[Array], cancel: Cancel
    ) -> str | None:
        """Return the evidence, if a reference is off by about as much when it is given the same dtype."""
        retype = edits.Retype("float32", self.dtype)
        with np.errstate(over="ignore"):
            narrow = self._quantised(case) if self.dtype in _QUANTISED else case.apply([retype])
        if narrow is None:
            return None
        for interpreter in interpreters:
            if interpreter.rounds_each_op and case.program.bytes > EVALUATOR_BYTES:
                continue
            with contextlib.suppress(Unrunnable):
                for want, got in zip(expected, interpreter.outputs(narrow, cancel), strict=True):
                    if loss := self._loss(want.astype(np.float64), got.astype(np.float64)):
                        return f"the results {loss}, also on {interpreter.name}"
        return None

    def _loss(self, want: Array, got: Array) -> str | None:
        finite = np.isfinite(want)
        if want.shape != got.shape or (finite != np.isfinite(got)).any():
            return f"overflow in {self.dtype}"
        want, got = want[finite], got[finite]
        error = rms(want - got) / (max(largest(want), largest(got)) or 1) if want.size else 0
        least = self.tolerance / 2
        if self.dtype in _QUANTISED and self.reported is not None:
            least = self.reported / _FACTOR
        return f"differ by rounding to {self.dtype}" if error > least else None

    def _quantised(self, case: Case) -> Case | None:
        constants = (value for value in case.graph.constants if value.type and value.type.is_float)
        weights = [edits.ToInput(value.name) for value in constants if value.type and value.type.dims]
        fed = case.apply(weights)
        return fed and replace(fed, inputs={name: self._rounded(one) for name, one in fed.inputs.items()})

    def _rounded(self, array: Array) -> Array:
        scale = largest(array) / _QUANTISED[self.dtype] if arrays.is_float(array) and array.size else 0
        if not scale:
            return array
        codes = np.round(array / scale) if "int" in self.dtype else (array / scale).astype(self.dtype)
        return np.asarray(codes.astype(np.float64) * scale, array.dtype)
