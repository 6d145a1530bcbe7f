"""Say what a bug needs, from probes of its reproducer's nearest neighbours."""

from __future__ import annotations

from dataclasses import dataclass

from reducer.core import Ablation, Case
from reducer.oracle.oracle import Answer, Oracle, Verdict
from reducer.search.candidates import EditFailed, edited
from reducer.search.passes import strategies
from reducer.search.probing import in_order
from reducer.system.process import Cancel

_MOST_FACTS = 6
_MOST_PROBES = 8  # each runs to the end, and the user is waiting


@dataclass(frozen=True)
class Fact:
    sentence: str
    passing: Case


def explain(oracle: Oracle, case: Case, jobs: int, cancel: Cancel) -> list[Fact]:
    """Return the small changes that make a reproducer pass, one for each topic."""
    facts: dict[str, Fact] = {}

    def probe(ablation: Ablation, cancel: Cancel) -> Verdict | None:
        if ablation.topic in facts or len(facts) >= _MOST_FACTS:
            return None
        try:
            changed = edited(case, ablation.step, oracle, cancel)
        except EditFailed:
            return None
        if changed is None or changed.digest == case.digest:
            return None
        return oracle.judge(changed, case, cancel, to_the_end=True)

    for ablation, verdict in in_order(
        probe, list(strategies.ablations_of(case))[:_MOST_PROBES], jobs, cancel
    ):
        if verdict is not None and verdict.answer is Answer.PASSES and len(facts) < _MOST_FACTS:
            facts.setdefault(ablation.topic, Fact(ablation.sentence, verdict.case))
    return list(facts.values())
