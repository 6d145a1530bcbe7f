"""Hold the search to one cause, where the tool has one message for many.

Dropping an operand, say, may give a tool a second reason to refuse an op, and the first can then be edited
away unnoticed. So a change that cures the failure is found early, and has to cure every later candidate too.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from reducer.core import Ablation, Case, edits
from reducer.core.editing import EditFailed, editing
from reducer.core.repairs import NotApplicable
from reducer.oracle.oracle import Oracle
from reducer.passes import strategies
from reducer.search.candidates import neighbours
from reducer.search.probing import in_order
from reducer.system.process import Cancel

_MOST_NODES = 12
_MOST_PROBES = 8


def anchored(oracle: Oracle, history: Sequence[Case], jobs: int, cancel: Cancel) -> tuple[Oracle, int]:
    """Return an oracle that insists on a cure, if the message is vague and one is found.

    Also return the position of the case to go on from. Where the last case has gained a second reason to
    fail, that is the first case that had as few ops.
    """
    last, case = len(history) - 1, history[-1]
    is_vague = oracle.runner.toolchain.diagnostics.is_vague(oracle.failure.signature.parts)
    if not is_vague or case.program.nodes > _MOST_NODES:
        return oracle, last
    tried = islice(neighbours(oracle, case, _cures(case), cancel), _MOST_PROBES)
    results = in_order(lambda pair, stop: oracle.is_cure(pair[1], stop), tried, jobs, cancel, bool)
    for (ablation, _), is_cure in results:
        if is_cure:
            results.close()
            return replace(oracle, has_cause=partial(_is_cured_by, oracle, ablation.topic)), last
    first = next(at for at, one in enumerate(history) if one.program.nodes <= case.program.nodes)
    is_cured = partial(_is_cured_by_other_forms, oracle)
    for position in dict.fromkeys([last, first]):
        if is_cured(history[position], cancel):
            return replace(oracle, has_cause=is_cured), position
    return oracle, last


def _is_cured_by_other_forms(oracle: Oracle, case: Case, cancel: Cancel) -> bool:
    """Return whether the same ops pass once they are written in all the other ways that the format knows."""
    program = case.program
    for rule in (rule for rule in program.rules if rule.avoids):
        with contextlib.suppress(EditFailed, NotApplicable), editing():
            program = program.rewritten(rule.name, None).program
    return program is not case.program and oracle.is_cure(replace(case, program=program), cancel)


def _cures(case: Case) -> Iterator[Ablation]:
    """A smaller size or rank is what the search goes on to find out, so those are no anchor."""
    kinds = (edits.Resize, edits.DropAxes, edits.Delete)
    return (ablation for ablation in strategies.ablations_of(case) if not isinstance(ablation.step[0], kinds))


def _is_cured_by(oracle: Oracle, topic: str, case: Case, cancel: Cancel) -> bool:
    alike = (ablation for ablation in _cures(case) if ablation.topic == topic)
    return any(oracle.is_cure(changed, cancel) for _, changed in neighbours(oracle, case, alike, cancel))
