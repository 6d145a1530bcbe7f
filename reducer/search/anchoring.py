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
from reducer.oracle.oracle import Oracle
from reducer.passes import strategies
from reducer.search.candidates import neighbours
from reducer.search.probing import in_order
from reducer.system.process import Cancel

_MOST_NODES = 12
_MOST_PROBES = 8


def anchored(oracle: Oracle, case: Case, jobs: int, cancel: Cancel) -> Oracle:
    """Return an oracle that insists on the case's cure, if its message is vague and a cure is found."""
    is_vague = oracle.runner.toolchain.diagnostics.is_vague(oracle.failure.signature.parts)
    if not is_vague or case.program.nodes > _MOST_NODES:
        return oracle
    tried = islice(neighbours(oracle, case, _cures(case), cancel), _MOST_PROBES)
    results = in_order(lambda pair, stop: oracle.is_cure(pair[1], stop), tried, jobs, cancel, bool)
    for (ablation, _), is_cure in results:
        if is_cure:
            results.close()
            return replace(oracle, has_cause=partial(_is_cured_by, oracle, ablation.topic))
    return oracle


def _cures(case: Case) -> Iterator[Ablation]:
    """A smaller size or rank is what the search goes on to find out, so those are no anchor."""
    kinds = (edits.Resize, edits.DropAxes, edits.Delete)
    return (ablation for ablation in strategies.ablations_of(case) if not isinstance(ablation.step[0], kinds))


def _is_cured_by(oracle: Oracle, topic: str, case: Case, cancel: Cancel) -> bool:
    alike = (ablation for ablation in _cures(case) if ablation.topic == topic)
    return any(oracle.is_cure(changed, cancel) for _, changed in neighbours(oracle, case, alike, cancel))
