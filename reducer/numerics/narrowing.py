"""A flag may ask a tool for fewer bits. What a reference loses in the same way is then no bug."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reducer.core import Array, Case, edits
from reducer.core.reference import Interpreter, Unrunnable
from reducer.numerics.tolerance import largest, rms
from reducer.system.process import Cancel


@dataclass(frozen=True)
class Narrowed:
    """Errors are RMS errors, as a share of the largest magnitude."""

    dtype: str  # in the place of float32
    tolerance: float  # the tool's

    def evidence(
        self, interpreters: Sequence[Interpreter], case: Case, expected: Sequence[Array], cancel: Cancel
    ) -> str | None:
        """Return the evidence, if a reference is off by about as much when it is given the same dtype."""
        with np.errstate(over="ignore"):
            narrow = case.apply([edits.Retype("float32", self.dtype)])
        if narrow is None:
            return None
        for interpreter in interpreters:
            if case.program.bytes > interpreter.most_bytes:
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
        return f"differ by rounding to {self.dtype}" if error > self.tolerance / 2 else None
