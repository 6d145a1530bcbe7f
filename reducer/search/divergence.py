"""Find the first value that differs from the reference's, in one run that returns many of them.

More outputs change what a compiler fuses, so the answer is a hint and not a verdict.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

import numpy as np

from reducer.core import Array, Hint, Op, edits
from reducer.core.reference import Unrunnable
from reducer.core.sizes import is_feedable
from reducer.oracle.compiled_reference import CompiledReference
from reducer.search.candidates import EditFailed, edited
from reducer.search.search import SearchState
from reducer.system.process import Cancel

FEW_NODES = 24  # so few go as quickly without a hint
_MOST_OUTPUTS = 32  # each keeps the compiler from fusing, and so makes the run dearer
_GROSS = 10  # tolerances; an inner value may be off by a few from rounding alone


def with_first_difference(state: SearchState, cancel: Cancel) -> SearchState:
    """Return the state with a hint at the first op that gives wrong numbers, if one is found."""
    case, runner, last = state.best, state.oracle.runner, state.history[-1]
    graph = case.graph
    results = [(op, graph.values[op.outputs[0]]) for op in graph.top if op.outputs and op.outputs[0]]
    results = [(op, value) for op, value in results if is_feedable(value) and not value.known]
    if last.failure is None or runner.reference is None or not results:
        return state
    stride = math.ceil(len(results) / _MOST_OUTPUTS)
    watched = [value.name for _, value in results[::-stride]]
    with contextlib.suppress(Unrunnable, EditFailed, OSError, ValueError):
        exposed = edited(case, tuple(map(edits.Expose, watched)), state.oracle, cancel)
        if exposed is None:
            return state
        compiled = CompiledReference("", runner.toolchain, runner.limits, keeps_flags=True)
        pairs = zip(runner.reference.outputs(exposed, cancel), compiled.outputs(exposed, cancel), strict=True)
        rtol, atol = _GROSS * runner.numerics.rtol, _GROSS * runner.numerics.atol
        wrong = {
            name
            for name, pair in zip(exposed.graph.outputs, pairs, strict=True)
            if _differ(*pair, rtol, atol)
        }
        for end, (op, value) in enumerate(results):
            if value.name in wrong:
                since = tuple(_at(other) for other, _ in results[max(end + 1 - stride, 0) : end + 1])
                hint = replace(_at(op), fused=since) if stride == 1 else Hint(fused=since)
                hinted = replace(last, failure=replace(last.failure, hint=hint))
                return replace(state, history=(*state.history[:-1], hinted))
    return state


def _at(op: Op) -> Hint:
    return Hint(names=op.outputs[:1])


def _differ(want: Array, got: Array, rtol: float, atol: float) -> bool:
    if want.size != got.size:
        return True
    got = (got.view(want.dtype) if got.itemsize == want.itemsize else got).reshape(want.shape)
    return not np.allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol, equal_nan=True)
