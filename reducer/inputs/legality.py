"""Whether a candidate is as legal a program as the one that it was made from."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping

from reducer.core import Array, Case, Graph, Op, Program, edits, masking, sizes_of
from reducer.core.sizes import can_generate, shape_of, unfeedable

_CHEAP_NODES = 300  # a larger candidate's types are inferred only if it is about to be accepted


def is_well_formed(case: Case, parent: Case) -> bool:
    """Return whether a candidate gains no fault that shows without a run."""
    if case.needs_execution and unfeedable(case.graph):
        return False
    if case.needs_execution and not takes_its_inputs(case) and takes_its_inputs(parent):
        return False
    return _passes_checker(case, parent) and not (
        case.program.nodes <= _CHEAP_NODES and gains_flaw(case, parent)
    )


def takes_its_inputs(case: Case) -> bool:
    """Return whether the inputs have the declared shapes, with one size for the dims of one name."""
    sizes = sizes_of(case.graph, case.inputs)
    fed = (value for value in case.graph.inputs if value.name in case.inputs and can_generate(value))
    return all(case.inputs[value.name].shape == shape_of(value, sizes) for value in fed)


def gains_flaw(case: Case, parent: Case) -> bool:
    return bool(case.program.flaws) and not case.program.flaws <= parent.program.flaws


def _passes_checker(case: Case, parent: Case) -> bool:
    """A parent that the checker refuses may lose nodes, or keep its fault, but may not gain another."""
    problem, inherited = case.program.problem, parent.program.problem
    if problem is None or inherited is None:
        return problem is None
    start = masking.mark(inherited, parent.program.names)[0][:40]
    is_the_same = re.search(masking.as_pattern(start), masking.squeezed(problem))
    return case.program.nodes < parent.program.nodes or bool(is_the_same)


def keeps_operands(case: Case, parent: Case) -> bool:
    """Return whether each op has operands of the types that an op of its kind has in the parent."""

    def operands(graph: Graph, op: Op) -> list[object]:
        """An operand that is left out is "", and one of unknown rank is None."""
        types = map(graph.type_of, op.inputs)
        outlines = (one.outline if one and one.dims is not None else None for one in types)
        return [outline if name else "" for name, outline in zip(op.inputs, outlines, strict=True)]

    def fits(now: list[object], before: list[object]) -> bool:
        return len(now) == len(before) and all(
            old in (None, new) for new, old in zip(now, before, strict=True)
        )

    known = defaultdict(list)
    for op in parent.graph.ops.values():
        known[op.kind].append(operands(parent.graph, op))
    return all(
        any(fits(operands(case.graph, op), old) for old in known[op.kind]) for op in case.graph.ops.values()
    )


def gains_empty_result(case: Case, parent: Case) -> bool:
    """Compilers have other bugs where an op's result is empty."""
    return _has_empty_result(case) and not _has_empty_result(parent)


def _has_empty_result(case: Case) -> bool:
    results = (value for value in case.graph.values.values() if value.producer and not value.known)
    return any(value.type is not None and 0 in (value.type.dims or ()) for value in results)


def shapes_to_check(program: Program) -> list[str]:
    """Return the outputs, and the inner values whose declared shape rests on numbers given at run time."""
    graph = program.graph
    given = {value.name for value in graph.inputs if value.type and not value.type.is_data}
    operands = {name for name in graph.downstream(given) if program.is_shape_operand(name)}
    results = (name for op in graph.main if not operands.isdisjoint(op.inputs) for name in op.outputs)
    inner = (name for name in results if any(isinstance(dim, int) for dim in graph.dims_of(name)))
    return list(dict.fromkeys([*graph.outputs, *inner]))


def contradiction(case: Case, values: Mapping[str, Array]) -> str | None:
    """Return how a reference's run on the case's inputs goes against what the program declares."""
    program = case.program
    for name, array in values.items():
        type_ = program.graph.type_of(name)
        if type_ is None or type_.dims is None or _fits(type_.dims, array.shape):
            continue
        return f"{name!r} is declared as {type_}, but comes out as {list(array.shape)}"
    sizes = sizes_of(program.graph, case.inputs) if program.supports(edits.MakeStatic) else {}
    static = program.apply([edits.MakeStatic(*dim) for dim in sizes.items()]) if sizes else None
    return min(static.flaws - program.flaws, default=None) if static else None


def _fits(dims: tuple[int | str, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(dims, shape, strict=False)
    return len(dims) == len(shape) and all(isinstance(dim, str) or dim == size for dim, size in pairs)
