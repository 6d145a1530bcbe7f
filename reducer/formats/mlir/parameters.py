"""The numbers of a module's parameters. They are kept by op, so they last when a key is renamed.

An edit of a parameter's sizes or dtype makes it a constant of ones, so the numbers never have to change.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  # it teaches numpy the name of bfloat16
import numpy as np

from reducer.core import Array, Type, arrays
from reducer.core.program import ExternalWeight
from reducer.formats.mlir import view


class RepeatedBytes(NamedTuple):
    """Bytes that an archive gives as a short pattern, to be repeated."""

    pattern: bytes
    size: int

    def as_array(self, dtype: str, shape: tuple[int, ...]) -> Array:
        """Return a broadcast of the fewest last axes that hold the pattern a whole number of times."""
        period = (self.pattern * 2).index(self.pattern, 1)  # "abab" repeats after 2
        itemsize = np.dtype(dtype).itemsize
        tails = (shape[axis:] for axis in range(len(shape), 0, -1))
        tail = next((tail for tail in tails if math.prod(tail) * itemsize % period == 0), shape)
        data = arrays.repeated(np.frombuffer(self.pattern, np.uint8), [math.prod(tail) * itemsize])
        return np.broadcast_to(data.view(dtype).reshape(tail), shape)


Stored = Array | RepeatedBytes  # the bytes of one key of an archive


class _Parameter(NamedTuple):
    op: str
    scope: str
    key: str
    type: Type
    values: Sequence[str]


@dataclass(frozen=True)
class Parameters:
    described: Sequence[Sequence[Any]]  # by the editor
    held: Mapping[str, Array] = field(default_factory=dict)  # by op
    archives: Sequence[Path] = ()

    @cached_property
    def _entries(self) -> list[_Parameter]:
        return [
            _Parameter(op, scope, key, view.type_of(op, text), at)
            for op, scope, key, text, at in self.described
        ]

    @cached_property
    def by_value(self) -> dict[str, _Parameter]:
        return {name: entry for entry in self._entries for name in entry.values}

    @property
    def bytes(self) -> int:
        return sum(_bytes(entry.type) or 0 for entry in self._entries if entry.op in self.held)

    @cached_property
    def weights(self) -> list[ExternalWeight]:
        return [
            ExternalWeight(
                entry.scope,
                entry.key,
                _bytes(entry.type),
                partial(self.held.__getitem__, entry.op) if entry.op in self.held else None,
            )
            for entry in self._entries
        ]

    def filled(self, found: Mapping[tuple[str, str], Stored], archives: Sequence[Path]) -> Parameters:
        """`found` has the bytes of each scope and key. They stay bytes where numpy lacks the dtype."""
        held = {}
        for entry in self._entries:
            if (data := found.get((entry.scope, entry.key))) is not None:
                held[entry.op] = _as_array(data, entry.type)
        return Parameters(self.described, held, archives)

    def constant(self, name: str) -> Array | None:
        entry = self.by_value.get(name)
        return self.held[entry.op] if entry and entry.op in self.held and _bytes(entry.type) else None


def _as_array(data: Stored, type_: Type) -> Array:
    if not isinstance(data, RepeatedBytes):
        return data.view(type_.dtype).reshape(_shape(type_)) if _bytes(type_) else data
    if _bytes(type_):
        return data.as_array(type_.dtype, _shape(type_))
    width = math.gcd(len(data.pattern), data.size)
    return data.as_array("uint8", (data.size // width, width))


def _shape(type_: Type) -> tuple[int, ...]:
    return tuple(map(int, type_.dims or ()))


def _bytes(type_: Type) -> int | None:
    """Return None for a dtype that numpy lacks, which still has its name from MLIR."""
    if type_.elements is None or not re.fullmatch(r"bool|(u?int|b?float|complex)\d+", type_.dtype):
        return None
    return type_.elements * np.dtype(type_.dtype).itemsize
