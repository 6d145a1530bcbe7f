"""Say which optimisations a bug needs: all that cure the reproducer, and what the original takes beside."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from reducer.core.commands import Place
from reducer.experiments import catalogue, switching
from reducer.experiments.bench import Bench, Trial
from reducer.experiments.switching import Cure
from reducer.oracle.oracle import Answer
from reducer.search.curing import MOST_CURES
from reducer.search.session import Session
from reducer.system.text import listed


def cures_of(session: Session, bench: Bench) -> list[Cure]:
    """Return the reproducer's cures. Those within the one that it was held to are first."""
    oracle, case, known = session.oracle, session.case, session.state.known
    if not switching.is_told_by_its_cure(oracle):
        return []
    held = known.cures[0] if known and known.cures else ()
    switches = dict.fromkeys([*held, *catalogue.optimisations(oracle, case, bench.cancel)])
    return list(islice(switching.cures(bench, list(switches), case), MOST_CURES))


def as_trials(session: Session, cures: Sequence[Cure]) -> list[Trial]:
    """Return a line of the needs for each cure, and for each that only the original has."""
    changes = [catalogue.with_switches(session.case, cure) for cure in cures]
    told = {switch for cure in cures for switch in cure}
    for cure in _of_original(session):
        change = catalogue.with_switches(session.baseline.case, cure)
        if told.isdisjoint(cure):
            changes.append(replace(change, lead="the original model also passes", label=""))
        elif further := [switch.avoids for switch in cure if switch not in told]:
            lead, ending = "the original model passes", ", and not with fewer of those"
            changes.append(replace(change, lead=lead, ending=ending, label=listed(further)))
    return [Trial(change, answer=Answer.PASSES) for change in changes]


def place_of(session: Session, cures: Sequence[Cure]) -> Place | None:
    """Return the passes that the cures switch off, if that is what they do."""
    own = [switch for cure in cures for switch in cure]
    wider = [switch for cure in _of_original(session) if set(cure) & set(own) for switch in cure]
    names = list(dict.fromkeys(switch.avoids for switch in [*own, *wider] if switch.is_a_pass))
    if not names:
        return None
    lines = []
    if len(cures) > 1:
        each = listed([" with ".join(f"`{switch.avoids}`" for switch in cure) for cure in cures[::-1]], "or")
        lines.append(f"It passes without any one of {each}. One may only prepare what another gets wrong.")
    if session.state.unoptimised and session.state.known:
        earlier = listed([f"`{switch.avoids}`" for cure in session.state.known.cures[1:] for switch in cure])
        kinds = listed(list(dict.fromkeys(f"`{op.kind}`" for op in session.in_own_ops.graph.ops.values())))
        lines.append(f"The original has {kinds}. The program below is reduced from those after {earlier}.")
    return Place(compiler_pass=", ".join(names[:MOST_CURES]), is_inferred=True, evidence=tuple(lines))


def _of_original(session: Session) -> Sequence[Cure]:
    known = session.state.known
    return known.cures if known and known.is_of_original else []
