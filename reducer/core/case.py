"""A case is all that a failure depends on: a program, its flags, and the values fed to it."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from reducer.core import arrays
from reducer.core.edits import DropOutput, Edit, Fill, FlagEdit, Lift, Rename, Resize, Seed, Tidy, ToInput
from reducer.core.flags import Flag, edit_flags
from reducer.core.graph import Graph, Tag, Type
from reducer.core.program import Array, Observe, Program, observe_nothing


@dataclass(frozen=True, eq=False)
class Case:
    """Where the failure does not need execution, `inputs` only show that the program can run."""

    program: Program
    flags: tuple[Flag, ...] = ()
    inputs: Mapping[str, Array] = field(default_factory=dict)
    needs_execution: bool = False
    ran: str = ""  # the name of an interpreter that is known to run the program on `inputs`
    expected: Mapping[str, Array] = field(default_factory=dict)  # the outputs that the user gave for `inputs`
    weights: frozenset[str] = frozenset()  # see `from_weights`; this may name values that are gone
    data: frozenset[str] = frozenset()  # the same for `from_data`

    @property
    def graph(self) -> Graph:
        return self.program.graph

    @property
    def missing_inputs(self) -> list[str]:
        return [value.name for value in self.graph.inputs if value.name not in self.inputs]

    @cached_property
    def from_weights(self) -> frozenset[str]:
        """The values whose numbers are the original's weights, or follow from those and constants alone."""
        graph = self.graph
        constants = {value.name for value in graph.constants}
        found = {value.name for value in graph.constants if value.is_weight}
        found |= self.weights.intersection([*constants, *self.inputs])
        fixed = constants | found | {""}
        for op in graph.ops.values():
            if fixed.issuperset(op.inputs):
                fixed.update(op.outputs)
                if found.intersection(op.inputs):
                    found.update(op.outputs)
        return frozenset(found)

    @cached_property
    def from_data(self) -> frozenset[str]:
        """The values whose numbers may be the user's own inputs, or follow from those."""
        if not self.data:
            return frozenset()
        graph = self.graph
        sources = {value.name for value in (*graph.inputs, *graph.constants)}
        if self.data.isdisjoint(sources):
            return frozenset()
        others = (sources - self.data) | {""}
        for op in graph.top:
            if others.issuperset(graph.reads(op)):
                others.update(op.outputs)
        return frozenset(graph.values.keys() - others)

    @cached_property
    def digest(self) -> str:
        content = hashlib.sha256(
            repr((self.program.digest, [(f.kind, f.words) for f in self.flags])).encode()
        )
        if self.needs_execution:
            for name, array in [*sorted(self.inputs.items()), *sorted(self.expected.items())]:
                content.update(repr((name, array.dtype.name, array.shape)).encode())
                for piece in arrays.pieces(array):
                    content.update(piece)
        return content.hexdigest()

    @cached_property
    def size(self) -> tuple[int, ...]:
        """The total order on cases. Each accepted step goes down in it, so the search ends."""
        measure = self.program.measure
        fed = list(self.inputs.values()) if self.needs_execution else []
        return (
            measure.bulk,
            len(self.flags),
            sum(len(str(flag)) for flag in self.flags),
            measure.dynamic_dims,
            measure.elements + sum(array.size for array in fed),
            measure.clutter + sum(map(arrays.roughness, fed)),
            self.program.bytes,
        )

    def apply(self, edits: Sequence[Edit], observe: Observe = observe_nothing) -> Case | None:
        """The edited case. Inputs that the edits create are left for the oracle to fill."""
        changes = [edit for edit in edits if not isinstance(edit, FlagEdit)]
        program = self.program.apply(changes, observe) if changes else self.program
        if program is None:
            return None
        flags = edit_flags(self.flags, edits)
        if not changes:
            return replace(self, flags=flags)
        if any(len(flag.words) > 1 for flag in flags):
            names = self.input_names_in(program, renamed=Rename() in edits)
            flags = tuple(flag.with_inputs(names) for flag in flags)
        inputs = self._carried(program, changes) if self.needs_execution or self.ran else {}
        expected, weights = self._still_expected(changes), self._still(self.from_weights, changes)
        data = self._still_data(program, changes)
        return Case(program, flags, inputs, self.needs_execution, "", expected, weights, data)

    def seeded(self) -> Case:
        """Return the case in which each random op draws the same numbers on every run."""
        can_seed = self.program.random_ops and self.program.supports(Seed)
        return (self.apply([Seed()]) if can_seed else None) or self

    def input_names_in(self, program: Program, renamed: bool = False) -> dict[str, str]:
        """Return what each input is called in a program that was made from this one."""
        names = self.program.canonical_names if renamed else {}
        now = {value.name: names.get(value.name, value.name) for value in self.graph.inputs}
        return {old: new if new in program.graph.values else "removed" for old, new in now.items()}

    def _still(self, values: frozenset[str], edits: Sequence[Edit]) -> frozenset[str]:
        """Return the new names of those values that keep something of their numbers."""
        filled = {edit.value for edit in edits if isinstance(edit, Fill) and edit.pattern != "rounded"}
        names = self.program.canonical_names if values and Rename() in edits else {}
        return frozenset(names.get(name, name) for name in values - filled)

    def _still_data(self, program: Program, edits: Sequence[Edit]) -> frozenset[str]:
        """An edit may record numbers from a run under a new name, so such a value counts too."""
        if not self.from_data:
            return frozenset()
        known = self._still(frozenset(self.graph.values), [edit for edit in edits if edit == Rename()])
        return self._still(self.from_data, edits) | (program.graph.values.keys() - known)

    def _still_expected(self, edits: Sequence[Edit]) -> Mapping[str, Array]:
        """Return the user's outputs, if the edits change no value that the program computes."""
        if not self.expected or not all(isinstance(e, DropOutput | Lift | Rename | Tidy) for e in edits):
            return {}
        names = self.program.canonical_names if Rename() in edits else {}
        return {names.get(name, name): array for name, array in self.expected.items()}

    def _carried(self, program: Program, edits: Sequence[Edit]) -> dict[str, Array]:
        values = dict(self.inputs)
        for edit in edits:
            if isinstance(edit, Lift | ToInput) and (weight := self.program.constant(edit.value)) is not None:
                values[edit.value] = weight
            elif isinstance(edit, Fill) and edit.value in values:
                values[edit.value] = arrays.filled(values[edit.value], edit.pattern)
            elif isinstance(edit, Resize):
                values = {name: self._resized(name, array, edit) for name, array in values.items()}
            elif isinstance(edit, Rename):
                names = self.program.canonical_names
                values = {names.get(name, name): array for name, array in values.items()}
        return {
            value.name: _conformed(values[value.name], value.type)
            for value in program.graph.inputs
            if value.name in values
        }

    def _resized(self, name: str, array: Array, edit: Resize) -> Array:
        sizes = dict(edit.sizes)
        if self.program.is_shape_operand(name):
            resized = array if edit.only else [sizes.get(number, number) for number in array.flat]
            return np.array(resized, array.dtype).reshape(array.shape)
        shape = [
            sizes.get(size, size) if not edit.only or (name, axis) in edit.only else size
            for axis, size in enumerate(array.shape)
        ]
        array = arrays.cropped(array, shape)
        for op in self.graph.users.get(name, ()):  # indices have to stay inside a table that shrinks
            table = self.graph.type_of(op.inputs[0])
            if Tag.LOOKUP in op.tags and op.inputs[1] == name and table and table.dims and not edit.only:
                shrunk = [sizes[dim] for dim in table.dims if isinstance(dim, int) and dim in sizes]
                array = np.asarray(np.fmod(array, min(shrunk))) if shrunk else array
        return array


def _conformed(array: Array, declared: Type | None) -> Array:
    if declared and declared.dims is not None and set(array.shape[: -len(declared.dims) or None]) == {1}:
        array = array.reshape(array.shape[array.ndim - len(declared.dims) :])  # its leading axes were dropped
    if declared is None or declared.dims is None or len(declared.dims) != array.ndim:
        return array
    shape = tuple(
        dim if isinstance(dim, int) else size for dim, size in zip(declared.dims, array.shape, strict=True)
    )
    if shape != array.shape:
        array = arrays.cropped(array, shape)
    return arrays.mapped(array, lambda numbers: numbers.astype(declared.dtype, copy=False))
