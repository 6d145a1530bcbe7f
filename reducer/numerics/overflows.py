"""Where a program's numbers are too large for float16, and what that does to its outputs.

A reference may compute in float32 and hide this. So the program is run in float32, first to find the values
that do not fit, and then with infinities in their place.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reducer.core import Array, Case, Graph, edits
from reducer.core.reference import Interpreter, Unrunnable
from reducer.numerics.nudges import dtypes_in
from reducer.numerics.tolerance import Tolerance, distances, finite, is_finite, largest, rms
from reducer.system.process import Cancel

NARROW = "float16"
LARGEST = 65504
_LIMIT = 0.99 * LARGEST  # rounding may take a number from here over the edge
_MOST_RUNS = 32  # past these, a group of regions that does harm is not split any further


@dataclass(frozen=True)
class Region:
    """Values that overflow, and the ops that make or read them. Both are in the program's order."""

    values: tuple[str, ...]
    ops: tuple[str, ...]


def may_overflow(case: Case) -> bool:
    """This is a quick look. The dtypes inside a function are not known until it is inlined."""
    program = case.program
    if not program.supports(edits.LimitRange):
        return False
    return _has_narrow_values(case) or bool(program.simplifications(edits.Inline))


def _has_narrow_values(case: Case) -> bool:
    return any(value.type and value.type.dtype == NARROW for value in case.graph.values.values())


def find_overflows(interpreters: Sequence[Interpreter], case: Case, cancel: Cancel) -> Overflows | None:
    """Return the case's overflows, if an interpreter finds any. Without float16, nothing is run."""
    if not may_overflow(case):
        return None
    inlined = case.apply(case.program.simplifications(edits.Inline)) or case
    if not _has_narrow_values(inlined):
        return None
    for interpreter in (one for one in interpreters if case.program.bytes <= one.most_bytes):
        with contextlib.suppress(Unrunnable):
            found = Overflows(interpreter, inlined, cancel)
            return found if found.regions else None
    return None


class Overflows:
    """For one case, whose functions are inlined. Each method may raise Unrunnable."""

    def __init__(self, interpreter: Interpreter, case: Case, cancel: Cancel) -> None:
        graph, dtypes = case.graph, dtypes_in(case, interpreter, cancel)
        wide = replace(case, expected={}).seeded().apply([edits.Retype(NARROW, "float32")])
        if wide is None:
            raise Unrunnable("it cannot be written in float32")
        self._interpreter, self._wide, self.graph = interpreter, wide, graph
        self._output_dtypes = [dtypes.get(name) for name in graph.outputs]
        ops = [op for top in graph.main for op in (top, *graph.inside(top))]
        narrow = [name for op in ops for name in op.outputs if dtypes.get(name) == NARROW]
        outer = [name for name in narrow if graph.bodies[graph.values[name].body].open]
        run = self._run([edits.CountBeyond(name, _LIMIT) for name in outer], cancel)
        counts = dict(zip(outer, run[len(graph.outputs) :], strict=True))
        self.right = self._as_outputs(run)  # with no overflow
        self.too_large = [name for name, count in counts.items() if count]
        self._runs: dict[object, list[Array]] = {}
        # A value inside a branch or a loop cannot be watched, so each of those is a suspect.
        regions = joined(graph, [_around(graph, name) for name in self.too_large])
        regions += (_around(graph, name) for name in narrow if name not in counts)
        order = {name: position for position, name in enumerate(narrow)}
        self.regions = sorted(regions, key=lambda region: order[region.values[0]])

    def outputs_with(self, regions: Sequence[Region], cancel: Cancel, saturates: bool = False) -> list[Array]:
        """Return the outputs when only these regions overflow: to infinity, or else to the largest number."""
        if (key := (saturates, *regions)) not in self._runs:
            names = [name for region in regions for name in region.values]
            limits = [
                edits.Saturate(one, LARGEST) if saturates else edits.LimitRange(one, _LIMIT) for one in names
            ]
            self._runs[key] = self._as_outputs(self._run(limits, cancel)) if limits else self.right
        return self._runs[key]

    def reached(self, regions: Sequence[Region], cancel: Cancel) -> list[Array]:
        """Return a mask for each output: the elements that these regions take beyond the tolerance."""
        return [
            distances(right, spoilt) > Tolerance().bounds(right)
            if right.shape == spoilt.shape
            else np.ones(right.shape, bool)
            for right, spoilt in zip(self.right, self.outputs_with(regions, cancel), strict=True)
        ]

    def harmful(self, cancel: Cancel) -> Iterator[Region]:
        """Yield the regions that change the outputs. One that only turns a mask into -inf does not."""
        waiting, runs = [self.regions], 0
        while waiting:
            group, runs = waiting.pop(), runs + 1
            if runs > _MOST_RUNS:
                yield from group
            elif any(mask.any() for mask in self.reached(group, cancel)):
                if len(group) > 1:
                    middle = len(group) // 2
                    waiting += [group[middle:], group[:middle]]
                else:
                    yield from group

    def show_in(
        self, regions: Sequence[Region], right: Sequence[Array], actual: Sequence[Array], cancel: Cancel
    ) -> bool:
        """Return whether outputs have NaN or Inf where the regions reach, or the numbers that those give."""
        masks = self.reached(regions, cancel)
        sides = list(zip(masks, right, actual, strict=True))
        if any((mask & is_finite(want) & ~is_finite(got)).any() for mask, want, got in sides):
            return True
        for saturates in (False, True):
            outputs = self.outputs_with(regions, cancel, saturates)
            for (mask, want, got), spoilt in zip(sides, outputs, strict=True):
                if spoilt.shape == want.shape and _is_nearer(got, spoilt, want, mask):
                    return True
        return False

    def peak(self, region: Region, cancel: Cancel) -> float | None:
        """Return the largest number in a region's first value, unless that is inside a branch or a loop."""
        name, wide = region.values[0], self._wide
        if not self.graph.bodies[self.graph.values[name].body].open:
            return None
        return largest(finite(self._interpreter.values(wide.program, [name], [wide.inputs], cancel)[0][name]))

    def _run(self, changes: Sequence[edits.Edit], cancel: Cancel) -> list[Array]:
        return self._interpreter.outputs(self._wide.apply(changes) or self._wide, cancel)

    def _as_outputs(self, run: Sequence[Array]) -> list[Array]:
        with np.errstate(over="ignore"):
            pairs = zip(run, self._output_dtypes, strict=False)
            return [array.astype(NARROW) if dtype == NARROW else array for array, dtype in pairs]


def _is_nearer(got: Array, spoilt: Array, want: Array, mask: Array) -> bool:
    telling = mask & is_finite(spoilt) & is_finite(want)
    return rms(distances(got, spoilt)[telling]) < rms(distances(got, want)[telling]) / 2


def spoil(found: Overflows | None, outputs: Sequence[Array], cancel: Cancel) -> bool:
    """Return whether the overflows show in the outputs of a reference."""
    with contextlib.suppress(Unrunnable):
        return found is not None and found.show_in(found.regions, found.right, outputs, cancel)
    return False


def joined(graph: Graph, regions: Sequence[Region]) -> list[Region]:
    """Return the regions, with those that share an op as one."""
    found: list[Region] = []
    for region in regions:
        group = [*(other for other in found if not set(other.ops).isdisjoint(region.ops)), region]
        ops = {op for one in group for op in one.ops}
        values = tuple(name for one in group for name in one.values)
        position = found.index(group[0]) if group[1:] else len(found)
        found = [other for other in found if other not in group]
        found.insert(position, Region(values, tuple(op for op in graph.ops if op in ops)))
    return found


def _around(graph: Graph, value: str) -> Region:
    readers = (op.id for op in graph.users.get(value, ()))
    return Region((value,), (graph.values[value].producer or "", *readers))
