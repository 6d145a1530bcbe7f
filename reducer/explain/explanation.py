"""Look at a reproducer more closely: what its bug needs, where it is, and whose fault it is."""

from __future__ import annotations

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from reducer.core import Case, edits, sizes_of
from reducer.core.commands import Place
from reducer.diagnose.causes import may_be_unsupported
from reducer.diagnose.observing import Baseline, Cause
from reducer.explain.needs import Fact, needs_of
from reducer.failures.failure import Failure
from reducer.oracle.oracle import Verdict
from reducer.search.session import Session
from reducer.system.process import Cancel

SMALL_NODES = 200  # past this a reproducer is not explained or drawn; the search was cut short


@dataclass(frozen=True)
class Explanation:
    failure: Failure  # with the evidence that its kind has gathered
    objection: str | None = None  # what is wrong with the reproducer itself
    facts: Sequence[Fact] | None = None  # None where the reproducer's neighbours were not tried
    place: Place = Place()
    others: Sequence[Verdict] = ()  # the legal programs among those that fail in other ways

    def cause(self, baseline: Baseline, case: Case) -> Cause:
        """Return the cause as the reproducer shows it."""
        if self.objection:
            return "model"
        if self.facts is None or not may_be_unsupported(baseline):
            return "unsupported" if baseline.cause == "unsupported" else "bug"
        if re.search("(?i)unknown op", self.failure.headline):  # whatever its bodies hold
            return "unsupported"
        is_dynamic = case.program.supports(edits.MakeStatic) and sizes_of(case.graph, {})
        is_plainest = case.program.nodes <= 1 and not case.flags and not is_dynamic
        return "unsupported" if is_plainest and all(fact.is_about_support for fact in self.facts) else "bug"


def without_runs(session: Session) -> Explanation:
    """A model that the checker refuses may still have a legal part that shows a bug."""
    baseline, case = session.baseline, session.case
    at_run_time = baseline.objection if case.needs_execution else None
    if at_run_time == baseline.case.program.problem:
        at_run_time = None
    return Explanation(session.failure, case.program.problem or at_run_time)


def explain(session: Session, cancel: Cancel) -> Explanation:
    oracle, case, failure, jobs = session.oracle, session.case, session.failure, session.job.jobs
    if session.state.stopped or case.program.nodes > SMALL_NODES:
        return _checked_by_references(session, cancel)
    with ThreadPoolExecutor(1 if jobs == 1 else 3) as pool:
        facts = pool.submit(needs_of, oracle, case, jobs, cancel)
        place = pool.submit(failure.locate, oracle.runner, case, cancel)
        checked = pool.submit(_checked_by_references, session, cancel)
        examined = pool.submit(failure.examined, oracle.runner, case, cancel)
        try:
            return replace(
                checked.result(), failure=examined.result(), facts=facts.result(), place=place.result()
            )
        except BaseException:
            cancel.set()
            raise


def _checked_by_references(session: Session, cancel: Cancel) -> Explanation:
    oracle, case, known = session.oracle, session.case, without_runs(session)
    objection = known.objection
    if objection is None and not case.needs_execution:
        objection = oracle.inputs.rejection(case, cancel)
    others = []
    for other in session.state.others:
        legal = oracle.legal(other.case, case, cancel)
        if legal and (legal.ran or not case.ran):
            others.append(replace(other, case=legal))
    return replace(known, objection=objection, others=others)
