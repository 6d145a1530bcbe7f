"""Control experiments that leave the program's meaning as it is: other forms, flags and backends."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from reducer.core import Case
from reducer.core.commands import Mode
from reducer.core.repairs import RuleInfo
from reducer.errors import BadInput
from reducer.explain.needs import Fact, Needs
from reducer.job import on_release
from reducer.repairs import candidates
from reducer.repairs.steps import Rewrite, apply_all
from reducer.search.probing import in_order
from reducer.search.session import Session
from reducer.system.process import Cancel

_MOST_PROBES = 6  # for each kind of control


@dataclass(frozen=True)
class _Control:
    case: Case
    change: str  # as it follows "passes"
    label: str = ""
    is_about_support: bool = False


def by_other_forms(session: Session, cancel: Cancel) -> Needs:
    """If the same ops pass when they are written in another way, they are supported, and this is a bug.

    One message may have several reasons, so all forms are also tried together, and then with fewer.
    """
    case = session.case
    rules = [rule for rule in _rules_for(case) if rule.avoids and _in_forms(case, [rule])]
    needs = _first_that_passes(session, (_in_forms(case, [rule]) for rule in rules), cancel)
    if needs.facts or len(rules) < 2:
        return needs
    together = _first_that_passes(session, [_in_forms(case, rules)], cancel)
    for rule in list(rules) if together.facts else ():
        rest = [other for other in rules if other is not rule]
        fewer = _first_that_passes(session, [_in_forms(case, rest)], cancel)
        if fewer.facts:
            rules, together = rest, fewer
    return together if together.facts else needs


def by_definitions(session: Session, cancel: Cancel) -> Needs:
    """That simpler ops pass in an op's place shows the op's own lowering to be at fault."""
    case = session.case

    def controls() -> Iterator[_Control]:
        for rule in (rule for rule in _rules_for(case) if rule.kinds and not rule.avoids):
            if applied := Rewrite(rule.name).apply(case):
                yield _Control(applied.case, f"in an equivalent form: {_advice(rule)}", is_about_support=True)

    return _first_that_passes(session, controls(), cancel)


def by_switches(session: Session, cancel: Cancel) -> Needs:
    """Name the one optimisation that a failure needs, or the flag with which the tool reads the program."""
    case = session.case

    def controls() -> Iterator[_Control]:
        switches = candidates.switches_for(session.oracle.runner, case, session.failure, cancel)
        for switch, step in zip(switches, candidates.added_flags(switches, case), strict=True):
            if applied := step.apply(case):
                yield _Control(applied.case, f"with {switch.word}", switch.avoids, switch.is_plain)

    return _first_that_passes(session, controls(), cancel)


def backend_that_agrees(session: Session, cancel: Cancel) -> str | None:
    """Return a second backend on which a lone op with no flags gives the same wrong result."""
    job, case, failure = session.job, session.case, session.failure
    if not failure.depends_on_reference or failure.excuse or case.program.nodes != 1 or case.flags:
        return None
    runner = session.oracle.runner
    for backend in (name for name in job.toolchain.backends.on_the_cpu if name != job.toolchain.backend):
        with contextlib.suppress(BadInput):
            changes = {"flags": (), "backend": backend, "device": None, "run_prefix": None}
            other = replace(runner, toolchain=on_release(job, job.options.toolchain, **changes).toolchain)
            if failure.gives_same_result(other.observe(case, Mode(fast=True), cancel).failure):
                return backend
    return None


def _rules_for(case: Case) -> list[RuleInfo]:
    kinds = {op.kind for op in case.graph.ops.values()}
    return [rule for rule in case.program.rules if not rule.kinds or kinds.intersection(rule.kinds)]


def _in_forms(case: Case, rules: Sequence[RuleInfo]) -> _Control | None:
    done = apply_all([Rewrite(rule.name) for rule in rules], case)
    if not done or done[-1][1].case.digest == case.digest:
        return None
    used = [rule for rule in rules if Rewrite(rule.name) in [step for step, _ in done]]
    types = {place: case.graph.type_of(place) for _, applied in done for place in applied.places}
    constants = {value.name for value in case.graph.constants}
    where = ", ".join(f"{place}, a {type_}" for place, type_ in types.items() if place in constants)
    change = f"in an equivalent form: {'; '.join(map(_advice, used))}" + (f" ({where})" if where else "")
    return _Control(done[-1][1].case, change, " and ".join(rule.avoids for rule in used))


def _advice(rule: RuleInfo) -> str:
    return rule.description[:1].lower() + rule.description[1:].rstrip(".")


def _first_that_passes(session: Session, controls: Iterable[_Control | None], cancel: Cancel) -> Needs:
    def passes(control: _Control, cancel: Cancel) -> bool:
        return session.oracle.is_cure(control.case, cancel, to_the_end=True)

    tried = []
    results = in_order(passes, islice(filter(None, controls), _MOST_PROBES), session.job.jobs, cancel, bool)
    with contextlib.closing(results):
        for control, passed in results:
            if passed:
                fact = Fact(f"passes {control.change}", control.case, control.is_about_support, control.label)
                return Needs([fact])
            tried.append(control.change)
    return Needs(tried=tried)
