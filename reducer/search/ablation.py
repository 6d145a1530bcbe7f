"""Say what a bug needs, from probes of its reproducer's nearest neighbours."""

from __future__ import annotations

from dataclasses import dataclass

from reducer.core import Ablation, Case, edits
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
    is_about_support: bool = False  # the op passes in another dtype or version, but not in another use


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
        verdict = oracle.judge(changed, case, cancel, to_the_end=True)
        is_fact = verdict.answer is Answer.PASSES and oracle.legal(verdict.case, case, cancel)
        return verdict if is_fact else None

    for ablation, verdict in in_order(
        probe, list(strategies.ablations_of(case))[:_MOST_PROBES], jobs, cancel
    ):
        if verdict is not None and len(facts) < _MOST_FACTS:
            is_about_support = isinstance(ablation.step[0], edits.Retype | edits.Upgrade)
            facts.setdefault(ablation.topic, Fact(ablation.sentence, verdict.case, is_about_support))
    return list(facts.values())
