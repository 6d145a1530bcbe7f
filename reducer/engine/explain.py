"""Say what a bug needs, from probes of its reproducer's nearest neighbours."""

from __future__ import annotations

from dataclasses import dataclass

from reducer.case import Case, Contrast
from reducer.engine.probing import in_order
from reducer.engine.schedule import contrasts_of
from reducer.oracle.oracle import Answer, Oracle, Verdict
from reducer.system.process import Cancel

_MOST_FACTS = 6
_MOST_PROBES = 8  # each runs to the end, and the user is waiting


@dataclass(frozen=True)
class Fact:
    sentence: str
    passing: Case


def explain(oracle: Oracle, case: Case, jobs: int, cancel: Cancel) -> list[Fact]:
    facts: dict[str, Fact] = {}

    def probe(contrast: Contrast, cancel: Cancel) -> Verdict | None:
        if contrast.topic in facts or len(facts) >= _MOST_FACTS:
            return None
        changed = case.apply(contrast.step, oracle.observer(case, cancel))
        if changed is None or changed.digest == case.digest:
            return None
        return oracle.judge(changed, case, cancel, to_the_end=True)

    for contrast, verdict in in_order(probe, list(contrasts_of(case))[:_MOST_PROBES], jobs, cancel):
        if verdict is not None and verdict.answer is Answer.PASSES and len(facts) < _MOST_FACTS:
            facts.setdefault(contrast.topic, Fact(contrast.sentence, verdict.case))
    return list(facts.values())
