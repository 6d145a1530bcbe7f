"""Hold the search to one cause, where the tool has one message for many.

Dropping an operand, say, may give a tool a second reason to refuse an op, and the first can then be edited
away unnoticed. So a change that cures the failure is found early, and has to cure every later candidate too.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from reducer.core import Ablation, Case, edits
from reducer.oracle.oracle import Answer, Oracle
from reducer.search.ablation import neighbours
from reducer.search.passes import strategies
from reducer.search.probing import in_order
from reducer.search.search import SearchState
from reducer.system.process import Cancel

_MOST_NODES = 12
_MOST_PROBES = 8


def anchored(state: SearchState, jobs: int, cancel: Cancel) -> SearchState:
    """Return the state with an oracle that insists on the best case's cure, if one is found."""
    oracle, case = replace(state.oracle, has_cause=None), state.best
    if case.program.nodes > _MOST_NODES:
        return state
    tried = islice(neighbours(oracle, case, _cures(case), cancel), _MOST_PROBES)
    results = in_order(lambda pair, stop: _passes(oracle, pair[1], case, stop), tried, jobs, cancel, bool)
    for (ablation, _), passes in results:
        if passes:
            results.close()
            return replace(
                state, oracle=replace(oracle, has_cause=partial(_is_cured_by, oracle, ablation.topic))
            )
    return state


def _cures(case: Case) -> Iterator[Ablation]:
    """A smaller size or rank is what the search goes on to find out, so those are no anchor."""
    kinds = (edits.Resize, edits.DropAxes, edits.Delete)
    return (ablation for ablation in strategies.ablations_of(case) if not isinstance(ablation.step[0], kinds))


def _is_cured_by(oracle: Oracle, topic: str, case: Case, cancel: Cancel) -> bool:
    alike = (ablation for ablation in _cures(case) if ablation.topic == topic)
    return any(
        _passes(oracle, changed, case, cancel) for _, changed in neighbours(oracle, case, alike, cancel)
    )


def _passes(oracle: Oracle, changed: Case, case: Case, cancel: Cancel) -> bool:
    return oracle.judge(changed, case, cancel).answer is Answer.PASSES
