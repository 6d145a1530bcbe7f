"""Which values of a program a compiler may round differently, and by how much."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence

from reducer.core import Case, Graph, Op, Tag
from reducer.core.reference import Interpreter, Nudges, Unrunnable
from reducer.system.process import Cancel

# The precision of each dtype, and the sizes of successive runs' nudges in that unit. A float32 sum is off by
# many units. Narrow floats are summed in float32, and then rounded once.
_SUMMED, _ROUNDED = (32, 8, 32, 2), (0.5,)
_SIZES: Mapping[str, tuple[float, Sequence[float]]] = {
    "bfloat16": (2.0**-7, _ROUNDED),
    "float16": (2.0**-10, _ROUNDED),
    "float32": (2.0**-23, _SUMMED),
    "float64": (2.0**-52, _SUMMED),
}
_PER_TERM = 1 / 3  # gives the RMS error of adding up random terms one after another
_MOST_WEIGHTS = 500_000  # elements; moving the activations that meet a larger weight is enough


def dtypes_in(case: Case, interpreter: Interpreter, cancel: Cancel) -> dict[str, str]:
    """A run shows the dtypes that inference cannot find, as behind an op from outside the standard."""
    graph = case.graph
    dtypes = {value.name: value.type.dtype for value in graph.values.values() if value.type}
    if unknown := [name for op in graph.main for name in op.outputs if name and name not in dtypes]:
        with contextlib.suppress(Unrunnable):
            seen = interpreter.values(case.program, unknown, [case.inputs], cancel, brief=True)[0]
            dtypes |= {name: array.dtype.name for name, array in seen.items()}
    return dtypes


def nudges_for(case: Case, dtypes: Mapping[str, str], runs: int, seed: int, sums_in_float16: bool) -> Nudges:
    """Plan to move each result of an op that rounds, and its operands where nothing before has moved them.

    Ops that only move, pick or compare numbers have one right answer, also at a tie.
    """
    graph = case.graph
    large = (name for name in case.from_weights if _elements(graph, name) > _MOST_WEIGHTS)
    still = {*large, *_size_arithmetic(case), *(value.name for value in graph.constants)}
    movable = {name: dtype for name, dtype in dtypes.items() if dtype in _SIZES and name not in still}
    results: dict[str, bool] = {}
    operands: dict[str, list[str]] = {}
    moved: set[str] = set()
    for op in graph.ops.values():
        if _rounds(op, dtypes):
            operands[op.id] = [name for name in op.inputs if name in movable and name not in moved]
            results |= {name: Tag.APPROXIMATED in op.tags for name in op.outputs if name in movable}
            moved.update(op.outputs)
        elif not moved.isdisjoint(op.inputs):
            moved.update(op.outputs)
    sizes = [
        {dtype: unit * ladder[run % len(ladder)] for dtype, (unit, ladder) in _SIZES.items()}
        for run in range(runs)
    ]
    return Nudges(
        movable, results, operands, sizes, seed, _long_sums(case, movable) if sums_in_float16 else {}
    )


def _long_sums(case: Case, dtypes: Mapping[str, str]) -> dict[str, float]:
    """Each addition in float16 rounds, and the errors grow with the square root of their number."""
    halves = (op for op in case.graph.ops.values() if op.outputs and dtypes.get(op.outputs[0]) == "float16")
    lengths = {op.outputs[0]: case.program.terms(op.id) for op in halves}
    return {name: _PER_TERM * math.sqrt(terms) for name, terms in lengths.items() if terms > 1}


def _rounds(op: Op, dtypes: Mapping[str, str]) -> bool:
    if Tag.CAST not in op.tags or not op.inputs:
        return Tag.EXACT not in op.tags and not op.bodies
    source, result = (_SIZES.get(dtypes.get(name, "")) for name in (op.inputs[0], op.outputs[0]))
    return source is not None and result is not None and result[0] > source[0]


def _elements(graph: Graph, name: str) -> int:
    type_ = graph.type_of(name)
    return (type_ and type_.elements) or 0


def _size_arithmetic(case: Case) -> set[str]:
    """Return the values that turn sizes into other sizes. Moving those would change the shapes."""
    graph = case.graph
    from_data = graph.from_numbers(value.name for value in graph.inputs)
    return graph.upstream(filter(case.program.is_shape_operand, graph.values)) - from_data
