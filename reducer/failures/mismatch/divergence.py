"""Find the first value that differs from the reference's, in runs that return many of them.

More outputs change what a compiler fuses, so the answer is a hint and not a verdict. With it,
minilm_demote takes 29 s in place of 46 s.
"""

from __future__ import annotations

import math
from dataclasses import replace

from reducer.core import Array, Case, Graph, Hint, Op, edits
from reducer.core.arrays import is_float
from reducer.core.editing import EditFailed, editing
from reducer.core.reference import Unrunnable
from reducer.core.sizes import is_feedable
from reducer.failures.runner import Runner
from reducer.inputs.compiled_reference import CompiledReference
from reducer.numerics.tolerance import Tolerance, distances
from reducer.passes import strategies
from reducer.system.process import Cancel

_FEW_NODES = 24  # so few go as quickly without a hint
# The values that each run returns. Each keeps the compiler from fusing, and so makes the run dearer.
_MOST_OUTPUTS = (32, 256, 256)
_MANY_VALUES = 128  # with fewer, the first run leaves only a handful of suspects
_GROSS = 10  # tolerances; an inner value may be off by a few from rounding alone


def first_difference(runner: Runner, case: Case, cancel: Cancel) -> Hint | None:
    """Return a hint at the first op that gives wrong numbers, if one is found.

    In a large program, further runs of what leads up to the suspects narrow those down to one.
    """
    graph, hint = case.graph, None
    suspects = [op for op in graph.top if _can_be_returned(graph, op)]
    if case.program.nodes <= _FEW_NODES or not suspects:
        return None
    for most in _MOST_OUTPUTS if len(suspects) > _MANY_VALUES else _MOST_OUTPUTS[:1]:
        names = [op.outputs[0] for op in suspects[:: -math.ceil(len(suspects) / most)]][::-1]
        try:
            wrong, telling = _compared(runner, case, names, cancel, is_cut=hint is not None)
        except (Unrunnable, EditFailed, OSError, ValueError):
            break
        if not wrong:
            break
        left = graph.upstream(wrong[:1]) - graph.upstream(telling) - set(names) | {wrong[0]}
        suspects = [op for op in suspects if op.outputs[0] in left]
        hint = replace(_at(suspects[0]) if len(suspects) == 1 else Hint(), fused=tuple(map(_at, suspects)))
        if len(suspects) == 1:
            break
    return hint


def _can_be_returned(graph: Graph, op: Op) -> bool:
    """Shape arithmetic is left out. Returning it makes compilers fail, and its faults show in the data."""
    value = graph.values.get(op.outputs[0]) if op.outputs else None
    return bool(value and is_feedable(value) and not value.known and not strategies.is_arithmetic(graph, op))


def _compared(
    runner: Runner, case: Case, names: list[str], cancel: Cancel, is_cut: bool
) -> tuple[list[str], list[str]]:
    """Return the values that are wrong, and those that are right and would have shown a fault before them.

    A mask, a shape or an empty tensor is often right although it comes from wrong numbers.
    """
    cut = [_leading_up_to(case.graph, set(names))] if is_cut else []
    with editing():
        exposed = case.apply([*cut, *map(edits.Expose, names)])
    if exposed is None or exposed.missing_inputs or runner.reference is None:
        return [], []
    compiled = CompiledReference("", runner.toolchain, runner.limits, keeps_flags=True)
    expected = runner.reference.named_outputs(exposed, cancel)
    actual = dict(zip(exposed.graph.outputs, compiled.outputs(exposed, cancel), strict=True))
    shown = [name for name in names if name in actual]
    wrong = [name for name in shown if _differ(expected[name], actual[name], runner.judge.tolerance)]
    return wrong, [
        name for name in shown if name not in wrong and is_float(expected[name]) and expected[name].any()
    ]


def _leading_up_to(graph: Graph, names: set[str]) -> edits.Keep:
    makers = [op for op in graph.top if not names.isdisjoint(op.outputs)]
    return edits.Keep(frozenset(op.id for op in strategies.by_distance(makers, graph.producers)))


def _at(op: Op) -> Hint:
    return Hint(names=op.outputs[:1])


def _differ(want: Array, got: Array, tolerance: Tolerance) -> bool:
    if want.size != got.size:
        return True
    got = (got.view(want.dtype) if got.itemsize == want.itemsize else got).reshape(want.shape)
    return bool((distances(want, got) > _GROSS * tolerance.bounds(want)).any())
