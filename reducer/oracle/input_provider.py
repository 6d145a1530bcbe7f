"""Values for the inputs that cutting a program creates: recorded from a reference run, or else generated."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from reducer.core import Array, Case, can_generate, sizes_of
from reducer.core.program import Observe
from reducer.core.reference import Interpreter, Unrunnable, Values
from reducer.core.sizes import shape_of
from reducer.system.process import Cancel

# Up to here a run costs less than the probe that it vouches for. Larger candidates come from deleting nodes
# and taking out weights, which leaves a program runnable.
_VALIDATED_NODES = 300
_VALIDATED_ELEMENTS = 20_000_000
_OTHER_SIZES = (1, 64)  # for dynamic dims, where the usual sizes do not run


def with_generated(case: Case, seed: int, chosen: Mapping[str, int] | None = None) -> Case:
    """The case with a value for each input that lacks one and can have one."""
    graph = case.graph
    sizes = sizes_of(graph, case.inputs, chosen)
    new = {
        value.name: case.program.generate(value, sizes, seed)
        for value in graph.inputs
        if value.name not in case.inputs and can_generate(value)
    }
    return replace(case, inputs={**case.inputs, **new})


class InputProvider:
    """Several threads may ask at once. What it remembers only saves runs, and never changes an answer."""

    def __init__(
        self, reference: Interpreter | None, original: Case, seed: int, dims: Mapping[str, int]
    ) -> None:
        self._reference = reference
        self._original = original
        self._seed = seed
        self._dims = dims
        self._shapes: dict[tuple[str, str], Array | None] = {}  # by case and value
        self._failed_runs: set[tuple[frozenset[str], bool]] = set()  # of the original, by what was asked

    def provide(self, case: Case, parent: Case, cancel: Cancel) -> Case:
        """Return the case with all its inputs. Each cut value is what it was in the parent."""
        recorded = self._record(parent, case.missing_inputs, cancel)
        return with_generated(replace(case, inputs={**case.inputs, **recorded}), self._seed, self._dims)

    def validate(self, case: Case, parent: Case, cancel: Cancel) -> Case | None:
        """Return the case with inputs on which the reference runs it, for a failure that needs no run.

        Return None if there are none although the parent had some: the candidate is then not legal.
        """
        if self._reference is None or case.ran or not self._is_small(case):
            return case
        for attempt in self._attempts(case, parent, cancel):
            try:
                self._reference.values(
                    attempt.program, attempt.graph.outputs, [attempt.inputs], cancel, brief=True
                )
                return replace(attempt, ran=True)
            except Unrunnable as error:
                if error.at_load:
                    break
        return None if parent.ran else case

    def _attempts(self, case: Case, parent: Case, cancel: Cancel) -> Iterator[Case]:
        """The cheap ones first."""
        if parent.ran:
            yield self.provide(case, parent, cancel)
        yield from self._generated(case)
        if not parent.ran and (
            recorded := self._record_original([value.name for value in case.graph.inputs], cancel)
        ):
            yield with_generated(replace(case, inputs=recorded), self._seed, self._dims)

    def observer(self, case: Case, cancel: Cancel) -> Observe:
        def observe(names: Sequence[str], brief: bool = False) -> Mapping[str, Array]:
            if brief:
                return {
                    name: shape for name in names if (shape := self._shape(case, name, cancel)) is not None
                }
            if case.needs_execution or case.ran:
                return self._record(case, names, cancel)
            seen = (
                self._record(with_generated(case, self._seed, self._dims), names, cancel)
                if self._is_small(case)
                else {}
            )
            return seen or self._record_original(names, cancel)

        return observe

    def _shape(self, case: Case, name: str, cancel: Cancel) -> Array | None:
        """A value's rank seldom depends on more than the few ops before it, so those are run first."""
        key = case.digest, name
        if key not in self._shapes and self._reference is not None:
            near = Case(case.program.extract([name], nearby=True) or case.program)
            seen: Values = {}
            for attempt in self._generated(near) if self._is_small(near) else ():
                if seen := self._record(attempt, [name], cancel, brief=True):
                    break
            else:
                unranked = [
                    value.name
                    for value in case.graph.values.values()
                    if value.type is None or value.type.dims is None
                ]
                seen = (
                    self._record(case, unranked, cancel, True)
                    if case.needs_execution or case.ran
                    else self._record_original(unranked, cancel, True)
                )
                self._shapes.update(
                    {(case.digest, other): seen[other] for other in unranked if other in seen}
                )
            self._shapes[key] = seen.get(name)
        return self._shapes.get(key)

    def _generated(self, case: Case) -> Iterator[Case]:
        bare = replace(case, inputs={})
        yield with_generated(bare, self._seed, self._dims)
        for size in _OTHER_SIZES if (dynamic := sizes_of(case.graph, {})) else ():
            if self._is_small(case, sizes := dict.fromkeys(dynamic, size)):
                yield with_generated(bare, self._seed, sizes)

    def _is_small(self, case: Case, chosen: Mapping[str, int] | None = None) -> bool:
        if case.program.nodes > _VALIDATED_NODES or not all(map(can_generate, case.graph.inputs)):
            return False
        sizes = sizes_of(case.graph, {}, chosen or self._dims)
        elements = sum(math.prod(shape_of(value, sizes)) for value in case.graph.inputs)
        return elements + case.program.bytes < _VALIDATED_ELEMENTS

    def _record_original(self, names: Sequence[str], cancel: Cancel, brief: bool = False) -> Values:
        known = [name for name in names if name in self._original.graph.values]
        request = frozenset(known), brief
        if not known or request in self._failed_runs:
            return {}
        values = self._record(with_generated(self._original, self._seed, self._dims), known, cancel, brief)
        if not values:
            self._failed_runs.add(request)
        return values

    def _record(self, case: Case, names: Sequence[str], cancel: Cancel, brief: bool = False) -> Values:
        graph = case.graph
        values = {name: case.inputs[name] for name in names if name in case.inputs}
        values |= {name: array for name in names if (array := case.program.constant(name)) is not None}
        top = {name for op in graph.top if graph.bodies[op.body].open for name in op.outputs}
        computed = [name for name in names if name in top]
        if computed and self._reference is not None:
            with contextlib.suppress(Unrunnable):
                values |= self._reference.values(case.program, computed, [case.inputs], cancel, brief)[0]
        return values
