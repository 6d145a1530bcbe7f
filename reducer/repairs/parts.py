"""Cut a large program into parts that can be compiled on their own. Repeated layers give equal parts."""

from __future__ import annotations

import contextlib
import itertools
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from reducer.core import Case, Graph, Op, Program, edits
from reducer.core.editing import EditFailed, editing
from reducer.core.reference import Interpreter, Unrunnable, Values
from reducer.inputs.samples import Sample
from reducer.passes import strategies
from reducer.system.process import Cancel

# Ops in a part, not counting its shape arithmetic. A compile takes half a second however small it is.
_FEWEST_OPS, _MOST_OPS = 24, 72
_CONTEXT = 6  # ops before a cut whose kinds tell it from others
_UNNAMED = (edits.Tidy("metadata"), edits.Tidy("value_info"), edits.Tidy("order"), edits.Rename())


@dataclass(frozen=True)
class Part:
    case: Case
    sample: Sample  # what its inputs are in a run of the whole

    @cached_property
    def key(self) -> str:
        """Equal for parts that differ only in their names and their weights."""
        light = self.case.apply(strategies.lifts(self.case)) or self.case
        return (light.apply(_UNNAMED) or light).digest


class Cutting:
    """The parts of one program. A value at a cut has its inferred type, or else the rank that a run shows."""

    def __init__(
        self,
        whole: Case,
        sample: Sample,
        interpreter: Interpreter,
        cancel: Cancel,
        regions: Sequence[frozenset[str]] = (),
    ) -> None:
        self._whole = replace(whole, inputs=sample.inputs, needs_execution=True, data=sample.given)
        self._interpreter, self._cancel = interpreter, cancel
        self.regions = regions or regions_of(whole.graph)

    def part(self, region: frozenset[str]) -> Part | None:
        """Return None if the region makes no legal program, or its inputs cannot be recorded."""
        whole, cut = self._whole, None
        with contextlib.suppress(EditFailed), editing():
            cut = whole.apply([edits.Keep(region)], self._observe)
        if cut is None or (cut.program.problem and not whole.program.problem):
            return None
        fed = replace(cut, inputs={**cut.inputs, **self._observe(cut.missing_inputs)})
        if fed.missing_inputs:
            return None
        sample = Sample("recorded values", fed.inputs, generated=frozenset(fed.inputs) - fed.from_data)
        return Part(replace(fed, inputs={}, needs_execution=False), sample)

    def _observe(self, names: Sequence[str], brief: bool = False) -> Values:
        return {name: self._recorded[name] for name in names if name in self._recorded}

    @cached_property
    def _recorded(self) -> Values:
        """The values that pass from part to part."""
        whole, names = self._whole, set[str]()
        for region in self.regions:
            ops = [whole.graph.ops[op] for op in region]
            makers = [maker for op in ops for maker in whole.graph.producers(op) if maker.id not in region]
            names.update(name for maker in makers for name in maker.outputs if name)
        with contextlib.suppress(Unrunnable):
            return self._interpreter.values(
                whole.seeded().program, sorted(names), [whole.inputs], self._cancel
            )[0]
        return {}


def regions_of(graph: Graph) -> list[frozenset[str]]:
    """Return the ops of each part. Each has its own copy of the shape arithmetic that it needs."""
    ops = [op for op in _depth_first(graph) if not _is_copied(graph, op)]
    ends = [0, *_cuts(graph, ops), len(ops)]
    return [_with_arithmetic(graph, ops[start:end]) for start, end in itertools.pairwise(ends)]


def part_around(
    whole: Case, ops: Sequence[str], sample: Sample, interpreter: Interpreter, cancel: Cancel
) -> Part | None:
    """Return a few ops with what prepares their weights. If the first is inside a body, it is alone."""
    chosen = [whole.graph.ops[op] for op in ops]
    if whole.graph.outermost(chosen[0]) is not chosen[0]:
        if (found := brought_out(whole.program, chosen[0])) is None:
            return None
        whole, chosen = replace(whole, program=found[0]), [found[1]]
    graph = whole.graph
    with_weights = strategies.by_distance(
        [op for op in chosen if graph.outermost(op) is op],
        lambda op: [maker for maker in graph.producers(op) if maker.id in whole.from_weights],
    )
    region = _with_arithmetic(graph, with_weights)
    return Cutting(whole, sample, interpreter, cancel, [region]).part(region)


def brought_out(program: Program, op: Op) -> tuple[Program, Op] | None:
    """Return a program with the bodies around an op in the place of their owners, and that op in it."""
    body = program.graph.bodies[op.body]
    if body.owner is None:
        return program, op
    with contextlib.suppress(EditFailed), editing():
        hoisted = program.apply([edits.Hoist(body.owner, body.id)])
        names = {op.id, *program.graph.ops[body.owner].outputs}  # a body's result takes its owner's name
        for moved in hoisted.graph.ops.values() if hoisted else ():
            if hoisted and moved.id in names and (moved.kind, moved.label) == (op.kind, op.label):
                return brought_out(hoisted, moved)
    return None


def _with_arithmetic(graph: Graph, ops: list[Op]) -> frozenset[str]:
    reached = strategies.by_distance(
        ops, lambda op: [maker for maker in graph.producers(op) if _is_copied(graph, maker)]
    )
    return frozenset(op.id for op in reached)


def _is_copied(graph: Graph, op: Op) -> bool:
    is_known = all(graph.values[name].known for name in op.outputs if name)
    return is_known or strategies.is_arithmetic(graph, op)


def _depth_first(graph: Graph) -> list[Op]:
    """Return the ops with each one just after those that it reads. Exporters may interleave layers."""
    order: list[Op] = []
    seen: set[str] = set()
    results = (graph.values.get(name) for name in reversed(graph.outputs))
    pending = [(graph.ops[value.producer], False) for value in results if value and value.producer]
    while pending:
        op, has_operands = pending.pop()
        if has_operands:
            order.append(op)
        elif op.id not in seen:
            seen.add(op.id)
            pending += [(op, True), *((maker, False) for maker in reversed(graph.producers(op)))]
    return order


def _cuts(graph: Graph, ops: Sequence[Op]) -> Iterator[int]:
    """Yield the places across which the fewest values pass.

    Ties go by the ops before a place and not by its number, so that each layer is cut at the same point.
    """
    position = {op.id: at for at, op in enumerate(ops)}
    last_read = {
        maker.id: at for at, op in enumerate(ops) for maker in graph.producers(op) if maker.id in position
    }
    changes = [0] * (len(ops) + 1)
    for maker, at in last_read.items():
        changes[position[maker] + 1] += 1
        changes[at + 1] -= 1
    crossing = list(itertools.accumulate(changes))

    def merit(at: int) -> tuple[int, int]:
        return crossing[at], zlib.crc32(" ".join(op.kind for op in ops[at - _CONTEXT : at]).encode())

    start = 0
    while len(ops) - start > _MOST_OPS:
        start = min(range(start + _FEWEST_OPS, start + _MOST_OPS), key=merit)
        yield start
