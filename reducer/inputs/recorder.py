"""Record a program's inner values with a reference that has to compile it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import replace

from reducer.core import Array, Case, Value
from reducer.core.reference import Reference, Unrunnable, Values
from reducer.core.sizes import is_feedable
from reducer.system.process import Cancel

_MOST_ELEMENTS = 20_000_000  # up to here one run records all values, for all the cuts of one case


class Recorder:
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._lock = threading.Lock()
        self._latest: tuple[object, Values] = None, {}

    def values(self, case: Case, names: Sequence[str], cancel: Cancel) -> Values:
        """Return those of the values that can be had."""
        graph = case.graph
        inner = [
            value
            for value in graph.values.values()
            if graph.bodies[value.body].open and value.role in ("result", "constant") and is_feedable(value)
        ]
        if not any(value.name in names for value in inner):
            return {}
        if sum((value.type and value.type.elements) or 0 for value in inner) > _MOST_ELEMENTS:
            inner = [value for value in inner if value.name in names]
        key = case.digest, [value.name for value in inner]
        with self._lock:
            if self._latest[0] != key:
                self._latest = key, self._run(case, inner, cancel)
            return {name: array for name, array in self._latest[1].items() if name in names}

    def _run(self, case: Case, values: Sequence[Value], cancel: Cancel) -> Values:
        part = case.program.extract([value.name for value in values])
        with contextlib.suppress(Unrunnable):
            outputs = (
                self._reference.outputs(replace(case, program=part, expected={}), cancel) if part else ()
            )
            return {
                value.name: _as_declared(array, value) for value, array in zip(values, outputs, strict=False)
            }
        return {}


def _as_declared(array: Array, value: Value) -> Array:
    """A runtime may hand integers back without their sign, and narrow floats without their shape."""
    assert value.type is not None
    array = array.view(value.type.dtype)
    return array.reshape(tuple(map(int, value.type.dims or ()))) if value.type.elements is not None else array
