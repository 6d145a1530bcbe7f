"""A read-only view of a program's ops and values, the same for every format."""

from __future__ import annotations

import enum
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

# Axes, pads, scales and bounds have a few elements for each dimension; anything longer is data.
_MOST_SHAPE_ELEMENTS = 16
# Split sizes and index lists are integers, and run longer.
_MOST_INDICES = 256


class Tag(enum.Enum):
    """What an op does, as far as code that knows no format has to know it."""

    SHAPE_QUERY = enum.auto()  # returns its operand's shape
    LOOKUP = enum.auto()  # takes rows of its first operand, at the indices in its second
    CANCELS = enum.auto()  # gives a constant when both operands are the same value
    PARTIAL = enum.auto()  # is undefined for some inputs
    CAST = enum.auto()
    EXACT = enum.auto()  # moves, picks or compares numbers, and so has no rounding error
    APPROXIMATED = enum.auto()  # is only as precise as the number 1 is, however small its result
    FINITE_ONLY = enum.auto()  # weighs or measures its operands, which has no meaning for an infinity
    DATA_SHAPED = enum.auto()  # the shapes of its results depend on the numbers in its operands
    BROADCASTS = enum.auto()  # stretches its operands' dims of size 1
    SCATTER = enum.auto()  # writes at the indices in its second operand, in no fixed order
    OPTIONAL_RESULTS = enum.auto()  # may leave out some of its results


@dataclass(frozen=True, slots=True)
class Type:
    """`dtype` is numpy's name for a tensor's elements. A dim that is a string is dynamic, and named by it."""

    dtype: str
    dims: tuple[int | str, ...] | None = None

    @property
    def elements(self) -> int | None:
        if self.dims is None or any(isinstance(dim, str) for dim in self.dims):
            return None
        return math.prod(map(int, self.dims))

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith(("float", "bfloat"))

    @property
    def is_data(self) -> bool:
        """Whether it is too large to be a shape, axes or the like. A constant of such a type is a weight."""
        return (self.elements or 0) > (
            _MOST_INDICES if self.dtype in ("int32", "int64") else _MOST_SHAPE_ELEMENTS
        )

    @property
    def outline(self) -> tuple[object, ...]:
        """Equal for two types when one can stand in for the other, given the right dynamic sizes."""
        return self.dtype, self.dims and tuple(None if isinstance(dim, str) else dim for dim in self.dims)

    def __str__(self) -> str:
        return self.dtype if self.dims is None else f"{self.dtype}[{','.join(map(str, self.dims))}]"


@dataclass(frozen=True, slots=True)
class Value:
    name: str
    type: Type | None
    role: Literal["input", "constant", "result", "parameter"]
    body: str
    producer: str | None = None
    known: bool = False  # follows from constants and static shapes, so it may never become an input

    @property
    def is_weight(self) -> bool:
        return self.role == "constant" and self.type is not None and self.type.is_data


@dataclass(frozen=True, slots=True)
class Op:
    """One operation; constants are values, not ops. `id` stays the same while other ops come and go."""

    id: str
    kind: str
    inputs: tuple[str, ...]  # "" stands for an omitted one
    outputs: tuple[str, ...]
    body: str
    label: str = ""  # what the original called it
    bodies: tuple[str, ...] = ()
    location: str = ""
    tags: frozenset[Tag] = frozenset()


@dataclass(frozen=True, slots=True)
class Body:
    """A list of ops: the main graph, a function, or a region of the op `owner`."""

    id: str
    ops: tuple[Op, ...]
    results: tuple[str, ...]
    owner: str | None = None
    open: bool = False  # nothing calls it, so its inputs and results may change


@dataclass(frozen=True)
class Graph:
    bodies: Mapping[str, Body]
    values: Mapping[str, Value]

    @cached_property
    def ops(self) -> dict[str, Op]:
        """Every op: each after those that it reads, and before the ops of its bodies."""
        return {op.id: op for body in self.bodies.values() if body.owner is None for op in self.within(body)}

    @cached_property
    def top(self) -> list[Op]:
        """The ops that are not inside another op."""
        return [op for body in self.bodies.values() if body.owner is None for op in body.ops]

    @cached_property
    def main(self) -> list[Op]:
        """The ops of the bodies that nothing calls."""
        return [op for op in self.top if self.bodies[op.body].open]

    @cached_property
    def inputs(self) -> list[Value]:
        return [value for value in self.values.values() if value.role == "input"]

    @cached_property
    def constants(self) -> list[Value]:
        return [value for value in self.values.values() if value.role == "constant"]

    @cached_property
    def outputs(self) -> list[str]:
        return [name for body in self.bodies.values() if body.open for name in body.results]

    @cached_property
    def users(self) -> dict[str, list[Op]]:
        users = defaultdict(list)
        for op in self.ops.values():
            for name in dict.fromkeys(op.inputs):
                users[name].append(op)
        return dict(users)

    @cached_property
    def positions(self) -> dict[str, dict[str, int]]:
        """Where each op first reads each of its operands."""
        return {
            op.id: {name: position for position, name in reversed(list(enumerate(op.inputs)))}
            for op in self.ops.values()
        }

    def within(self, body: Body) -> Iterator[Op]:
        for op in body.ops:
            yield op
            yield from self.inside(op)

    def inside(self, op: Op) -> Iterator[Op]:
        for name in op.bodies:
            yield from self.within(self.bodies[name])

    def reads(self, op: Op) -> list[str]:
        """An op's inputs, with the values that its bodies use."""
        names = [name for name in op.inputs if name]
        for body in map(self.bodies.__getitem__, op.bodies):
            names += body.results
            names += (name for inner in body.ops for name in self.reads(inner))
        return names

    def producers(self, op: Op) -> list[Op]:
        """The ops beside `op` that it reads from."""
        values = (self.values.get(name) for name in self.reads(op))
        return [
            self.ops[value.producer] for value in values if value and value.producer and value.body == op.body
        ]

    def readers(self, names: Iterable[str]) -> list[Op]:
        """The top-level ops that read these values, themselves or in their bodies."""
        return [self.outermost(user) for name in names for user in self.users.get(name, ())]

    def outermost(self, op: Op) -> Op:
        while (owner := self.bodies[op.body].owner) is not None:
            op = self.ops[owner]
        return op

    def downstream(self, names: Iterable[str]) -> set[str]:
        """These values, and all that are computed from them."""
        reached = set(names)
        if not reached:
            return reached
        for op in self.top:
            if not reached.isdisjoint(self.reads(op)):
                reached.update(op.outputs)
        return reached

    def from_numbers(self, names: Iterable[str]) -> set[str]:
        """These values, and all that are computed from their numbers rather than from their shapes."""
        reached = set(names)
        for op in self.ops.values():
            if Tag.SHAPE_QUERY not in op.tags and not reached.isdisjoint(self.reads(op)):
                reached.update(op.outputs)
        return reached

    def upstream(self, names: Iterable[str]) -> set[str]:
        """These values, and all whose numbers they are computed from."""
        reached = set(names)
        for op in reversed(self.ops.values()):
            if Tag.SHAPE_QUERY not in op.tags and not reached.isdisjoint(op.outputs):
                reached.update(self.reads(op))
        return reached

    def boundary_types(self) -> dict[str, Type | None]:
        """The types of the inputs and the outputs, by name."""
        return {name: self.type_of(name) for name in (*(value.name for value in self.inputs), *self.outputs)}

    def changes_type(self, value: str, source: str) -> bool:
        old, new = self.type_of(value), self.type_of(source)
        return old is None or new is None or old.outline != new.outline

    def dims_of(self, name: str) -> tuple[int | str, ...]:
        """Return no dims for a value whose rank is not known."""
        type_ = self.type_of(name)
        return (type_.dims if type_ else None) or ()

    def type_of(self, name: str) -> Type | None:
        value = self.values.get(name)
        return value.type if value else None
