"""Hold the search to one cause, where the tool has one message for many.

Dropping an operand, say, may give a tool a second reason to refuse an op, and the first can then be edited
away unnoticed. So a change that cures the failure is found early, and has to cure every later candidate too.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from reducer.core import Case
from reducer.experiments import catalogue
from reducer.experiments.bench import Bench, passing
from reducer.experiments.change import Change
from reducer.experiments.neighbours import is_about_size, neighbours
from reducer.oracle.oracle import Answer, Oracle
from reducer.system.process import Cancel

_MOST_NODES = 12
_MOST_PROBES = 8


def may_anchor(oracle: Oracle, case: Case) -> bool:
    failure = oracle.failure
    is_vague = failure.gives_no_reason or oracle.runner.toolchain.diagnostics.is_vague(
        failure.signature.parts
    )
    return is_vague and oracle.has_cause is None and case.program.nodes <= _MOST_NODES


def held_to_its_storage(oracle: Oracle, original: Case, cancel: Cancel) -> Oracle:
    """Return an oracle that insists on a cure, if the original fails only because of how its file is written.

    Almost any edit may take that cause away, so this cannot wait until the case is small. The cure may lead
    to another failure only if it does so for the original, which has then gone on to its next bug.
    """
    if oracle.runner.toolchain.diagnostics.is_vague(oracle.failure.signature.parts):
        for change in catalogue.other_storage(original):
            answer = Bench(oracle, 1, cancel).run(change, original).answer
            if answer in (Answer.PASSES, Answer.DIFFERENT):
                return replace(oracle, has_cause=partial(_answers, oracle, change, {answer, Answer.PASSES}))
    return oracle


def _answers(oracle: Oracle, change: Change, wanted: set[Answer], case: Case, cancel: Cancel) -> bool:
    return Bench(oracle, 1, cancel).run(change, case).answer in wanted


def anchored(oracle: Oracle, history: Sequence[Case], jobs: int, cancel: Cancel) -> tuple[Oracle, int]:
    """Return an oracle that insists on a cure, if one is found.

    Also return the position of the case to go on from. Where the last case has gained a second reason to
    fail, that is the first case that had as few ops.
    """
    last, case = len(history) - 1, history[-1]
    if cures := passing(Bench(oracle, jobs, cancel).until_one_passes(_anchors(case), case, _MOST_PROBES)):
        return replace(oracle, has_cause=partial(_is_cured_by, oracle, cures[0].change.topic)), last
    first = next(at for at, one in enumerate(history) if one.program.nodes <= case.program.nodes)
    is_cured = partial(_is_cured_by_other_forms, oracle)
    for position in dict.fromkeys([last, first]):
        if is_cured(history[position], cancel):
            return replace(oracle, has_cause=is_cured), position
    return oracle, last


def _anchors(case: Case) -> Iterator[Change]:
    """A smaller size or rank is what the search goes on to find out, so those are no anchor."""
    return (one for one in neighbours(case) if not is_about_size(one))


def _is_cured_by(oracle: Oracle, topic: str, case: Case, cancel: Cancel) -> bool:
    alike = (change for change in _anchors(case) if change.topic == topic)
    return bool(passing(Bench(oracle, 1, cancel).until_one_passes(alike, case)))


def _is_cured_by_other_forms(oracle: Oracle, case: Case, cancel: Cancel) -> bool:
    return Bench(oracle, 1, cancel).run(catalogue.together(catalogue.other_forms(case)), case).passes
