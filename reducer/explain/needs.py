"""Say what a bug needs, from probes of its reproducer's nearest neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

from reducer.core import Ablation, Case, edits, sizes_of
from reducer.explain.differences import further_differences
from reducer.passes import strategies
from reducer.search.candidates import neighbours
from reducer.search.probing import in_order
from reducer.search.session import Session
from reducer.system.process import Cancel

SMALL_NODES = 200  # past this a reproducer is not explained or drawn; the search was cut short
_MOST_FACTS = 6
_MOST_PROBES = 10  # each runs to the end, and the user is waiting


@dataclass(frozen=True)
class Fact:
    sentence: str
    passing: Case
    is_about_support: bool = False  # the op passes in another dtype or version, but not in another use
    label: str = ""
    topic: str = ""


@dataclass(frozen=True)
class Needs:
    facts: Sequence[Fact] = ()
    tried: Sequence[str] = ()  # the changes that did not make it pass, each as it would follow "passes"

    def plus(self, other: Needs) -> Needs:
        both = Needs([*self.facts, *other.facts], [*self.tried, *other.tried])
        return Needs(both.telling or both.facts, both.tried)

    @property
    def telling(self) -> list[Fact]:
        return [fact for fact in self.facts if fact.topic != Ablation.LAST_RESORT]


def by_neighbours(session: Session, cancel: Cancel) -> Needs:
    """Return the small changes that make a reproducer pass, one for each topic."""
    oracle, case = session.oracle, session.case
    ablations = strategies.ablations_of(case, {} if session.job.options.anonymous else original_dims(session))
    if oracle.failure.is_measured:  # any program is quick once it is small enough
        ablations = (one for one in ablations if not any(isinstance(edit, edits.Resize) for edit in one.step))
    every = islice(neighbours(oracle, case, ablations, cancel), _MOST_PROBES)
    facts: dict[str, Fact] = {}
    tried = []

    def is_wanted(ablation: Ablation) -> bool:
        most = 1 if ablation.topic == Ablation.LAST_RESORT else _MOST_FACTS
        return ablation.topic not in facts and len(facts) < most

    def passes(neighbour: tuple[Ablation, Case], cancel: Cancel) -> bool:
        return is_wanted(neighbour[0]) and oracle.is_cure(neighbour[1], cancel, to_the_end=True)

    for (ablation, changed), passed in in_order(passes, every, session.job.jobs, cancel):
        if is_wanted(ablation) and passed:
            facts[ablation.topic] = _fact(ablation, case, changed)
        elif is_wanted(ablation):
            tried.append(ablation.change)
    return Needs(list(facts.values()), tried)


def _fact(ablation: Ablation, case: Case, changed: Case) -> Fact:
    sentence = ablation.sentence
    if also := further_differences(ablation, case, changed):
        sentence += f"; in the run that passes, {', '.join(also)}"
    is_about_support = isinstance(ablation.step[0], edits.Retype | edits.Upgrade)
    return Fact(sentence, changed, is_about_support, ablation.label, ablation.topic)


def original_dims(session: Session) -> dict[str, str]:
    """Return what the user's model calls each dynamic dim of the reproducer, where it has a name for it."""
    if not sizes_of(session.case.graph, {}):
        return {}
    cases = [verdict.case for verdict in session.state.history if verdict.case.program.nodes <= SMALL_NODES]
    found = {dim: dim for dim in sizes_of(cases[0].graph, {})} if cases else {}
    for before, after in pairwise(cases):
        found = {new: found.get(old, old) for old, new in _dim_pairs(before, after)}
    known = sizes_of(session.job.case.graph, {})
    return {dim: name for dim, name in found.items() if name in known and ":" not in name}


def _dim_pairs(before: Case, after: Case) -> list[tuple[str, str]]:
    """Return the old and the new name of each dynamic dim that is left after a step."""
    new_types = {value.name: value.type for value in after.graph.inputs}
    canonical = before.program.canonical_names()
    renamed = {canonical.get(value.name, value.name): value.type for value in before.graph.inputs}
    if renamed.keys() != new_types.keys() or before.program.nodes != after.program.nodes:
        return [(dim, dim) for dim in sizes_of(after.graph, {})]
    pairs: list[tuple[int | str, int | str]] = []
    for name, new in new_types.items():
        old = renamed[name]
        if old and new and old.dims and new.dims:
            pairs += zip(reversed(old.dims), reversed(new.dims), strict=False)
    return [(old, new) for old, new in pairs if isinstance(old, str) and isinstance(new, str)]
