"""Say what a bug needs, from probes of its reproducer's nearest neighbours."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from reducer.core import Ablation, Case, edits
from reducer.oracle.oracle import Answer, Oracle
from reducer.search.candidates import EditFailed, edited
from reducer.search.passes import strategies
from reducer.search.probing import in_order
from reducer.system.process import Cancel

_MOST_FACTS = 6
_MOST_PROBES = 10  # each runs to the end, and the user is waiting


@dataclass(frozen=True)
class Fact:
    sentence: str
    passing: Case
    is_about_support: bool = False  # the op passes in another dtype or version, but not in another use
    label: str = ""


def explain(oracle: Oracle, case: Case, jobs: int, cancel: Cancel) -> list[Fact]:
    """Return the small changes that make a reproducer pass, one for each topic."""
    facts: dict[str, Fact] = {}
    oracle = replace(oracle, has_cause=None)
    ablations = strategies.ablations_of(case)
    if oracle.first_slowdown:  # any program is quick once it is small enough
        ablations = (one for one in ablations if not any(isinstance(edit, edits.Resize) for edit in one.step))
    every = neighbours(oracle, case, ablations, cancel)

    def passes(neighbour: tuple[Ablation, Case], cancel: Cancel) -> bool:
        ablation, changed = neighbour
        if ablation.topic in facts or len(facts) >= (_MOST_FACTS if ablation.sentence else 1):
            return False
        verdict = oracle.judge(changed, case, cancel, to_the_end=True)
        if verdict.times and (slow := oracle.failure.slowdown):  # a slower baseline is no cure
            return verdict.times.seconds <= slow.seconds - (slow.lost / 2 if slow.baseline_times else 0)
        return verdict.answer is Answer.PASSES

    for (ablation, changed), passed in in_order(passes, islice(every, _MOST_PROBES), jobs, cancel):
        if passed and len(facts) < _MOST_FACTS:
            is_about_support = isinstance(ablation.step[0], edits.Retype | edits.Upgrade)
            facts.setdefault(
                ablation.topic, Fact(ablation.sentence, changed, is_about_support, ablation.label)
            )
    return list(facts.values())


def neighbours(
    oracle: Oracle, case: Case, ablations: Iterable[Ablation], cancel: Cancel
) -> Iterator[tuple[Ablation, Case]]:
    """Yield the ablations that give a legal program, each with that program."""
    told: set[str] = set()
    for ablation in (one for one in ablations if one.sentence not in told):
        try:
            changed = edited(case, ablation.step, oracle, cancel)
        except EditFailed:
            continue
        if changed and changed.digest != case.digest and (legal := oracle.prepared(changed, case, cancel)):
            told.add(ablation.sentence)
            yield ablation, legal
