"""Find the first value that differs from the reference's, in one run that returns many of them.

More outputs change what a compiler fuses, so the answer is a hint and not a verdict. With it,
minilm_demote takes 29 s in place of 46 s.
"""

from __future__ import annotations

import math
from dataclasses import replace

from reducer.core import Array, Case, Hint, Op, edits
from reducer.core.editing import EditFailed, editing
from reducer.core.reference import Unrunnable
from reducer.core.sizes import is_feedable
from reducer.failures.runner import Runner
from reducer.inputs.compiled_reference import CompiledReference
from reducer.numerics.tolerance import Tolerance, distances
from reducer.system.process import Cancel

_FEW_NODES = 24  # so few go as quickly without a hint
_MOST_OUTPUTS = 32  # each keeps the compiler from fusing, and so makes the run dearer
_GROSS = 10  # tolerances; an inner value may be off by a few from rounding alone


def first_difference(runner: Runner, case: Case, cancel: Cancel) -> Hint | None:
    """Return a hint at the first op that gives wrong numbers, if one is found."""
    graph = case.graph
    results = [(op, graph.values[op.outputs[0]]) for op in graph.top if op.outputs and op.outputs[0]]
    results = [(op, value) for op, value in results if is_feedable(value) and not value.known]
    if case.program.nodes <= _FEW_NODES or not results:
        return None
    stride = math.ceil(len(results) / _MOST_OUTPUTS)
    try:
        wrong = _wrong_values(runner, case, [value.name for _, value in results[::-stride]], cancel)
    except (Unrunnable, EditFailed, OSError, ValueError):
        return None
    for end, (op, value) in enumerate(results):
        if value.name in wrong:
            since = tuple(_at(other) for other, _ in results[max(end + 1 - stride, 0) : end + 1])
            return replace(_at(op), fused=since) if stride == 1 else Hint(fused=since)
    return None


def _wrong_values(runner: Runner, case: Case, names: list[str], cancel: Cancel) -> set[str]:
    with editing():
        exposed = case.apply([edits.Expose(name) for name in names])
    if exposed is None or runner.reference is None:
        return set()
    compiled = CompiledReference("", runner.toolchain, runner.limits, keeps_flags=True)
    expected, actual = runner.reference.outputs(exposed, cancel), compiled.outputs(exposed, cancel)
    triples = zip(exposed.graph.outputs, expected, actual, strict=True)
    return {name for name, want, got in triples if _differ(want, got, runner.judge.tolerance)}


def _at(op: Op) -> Hint:
    return Hint(names=op.outputs[:1])


def _differ(want: Array, got: Array, tolerance: Tolerance) -> bool:
    if want.size != got.size:
        return True
    got = (got.view(want.dtype) if got.itemsize == want.itemsize else got).reshape(want.shape)
    return bool((distances(want, got) > _GROSS * tolerance.bounds(want)).any())
