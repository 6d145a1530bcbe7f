"""Say what a bug needs, from probes of its reproducer's nearest neighbours."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice

from reducer.core import Ablation, Case, edits
from reducer.oracle.oracle import Oracle
from reducer.passes import strategies
from reducer.search.candidates import neighbours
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


def needs_of(oracle: Oracle, case: Case, jobs: int, cancel: Cancel) -> list[Fact]:
    """Return the small changes that make a reproducer pass, one for each topic."""
    facts: dict[str, Fact] = {}
    ablations = strategies.ablations_of(case)
    if oracle.failure.is_measured:  # any program is quick once it is small enough
        ablations = (one for one in ablations if not any(isinstance(edit, edits.Resize) for edit in one.step))
    every = neighbours(oracle, case, ablations, cancel)

    def passes(neighbour: tuple[Ablation, Case], cancel: Cancel) -> bool:
        ablation, changed = neighbour
        if ablation.topic in facts or len(facts) >= (_MOST_FACTS if ablation.sentence else 1):
            return False
        return oracle.is_cure(changed, cancel, to_the_end=True)

    for (ablation, changed), passed in in_order(passes, islice(every, _MOST_PROBES), jobs, cancel):
        if passed and len(facts) < _MOST_FACTS:
            is_about_support = isinstance(ablation.step[0], edits.Retype | edits.Upgrade)
            facts.setdefault(
                ablation.topic, Fact(ablation.sentence, changed, is_about_support, ablation.label)
            )
    return list(facts.values())
