"""Look at a reproducer more closely: what its bug needs, where it is, and whose fault it is."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from reducer.core import edits, sizes_of
from reducer.core.commands import Place
from reducer.diagnose.causes import is_refusal, may_be_unsupported
from reducer.diagnose.observing import Cause
from reducer.explain import controls
from reducer.explain.needs import SMALL_NODES, Needs, by_neighbours
from reducer.failures.failure import Failure
from reducer.inputs.references import input_provider
from reducer.oracle.oracle import Verdict
from reducer.search.session import Session
from reducer.system.process import Cancel


@dataclass(frozen=True)
class Explanation:
    failure: Failure  # with the evidence that its kind has gathered
    objection: str | None = None  # what is wrong with the reproducer itself
    witness: str | None = None  # the reference that runs it, although the format's checker objects
    needs: Needs | None = None  # None where the reproducer's neighbours were not tried
    place: Place = Place()
    agreeing_backend: str | None = None  # a second one with the same wrong result
    others: Sequence[Verdict] = ()  # the legal programs among those that fail in other ways

    def cause(self, session: Session) -> Cause:
        """Return the cause as the reproducer shows it."""
        if self.objection:
            return "model"
        if self.needs is None or not may_be_unsupported(session.baseline):
            return "unsupported" if session.baseline.cause == "unsupported" else "bug"
        return "unsupported" if _seems_unsupported(session, self.needs) else "bug"


def _seems_unsupported(session: Session, needs: Needs) -> bool:
    """Return whether a lone op fails in its plainest use, and no run has shown a use in which it passes."""
    case, failure = session.case, session.failure
    is_vague = session.job.toolchain.diagnostics.is_vague(failure.signature.parts)
    refuses_any_body = len(case.graph.top) == 1 and is_refusal(failure) and not is_vague
    is_dynamic = case.program.supports(edits.MakeStatic) and sizes_of(case.graph, {})
    is_plainest = (case.program.nodes <= 1 or refuses_any_body) and not case.flags and not is_dynamic
    return (
        is_plainest and may_be_unsupported(session.baseline) and all(f.is_about_support for f in needs.facts)
    )


def without_runs(session: Session) -> Explanation:
    """A model that the checker refuses may still have a legal part that shows a bug."""
    witness = session.baseline.witness if session.case.program.problem else None
    return Explanation(session.failure, _objection(session, witness), witness)


def _objection(session: Session, witness: str | None) -> str | None:
    baseline, case = session.baseline, session.case
    at_run_time = baseline.objection if case.needs_execution else None
    if at_run_time == baseline.case.program.problem:
        at_run_time = None
    return (None if witness else case.program.problem) or at_run_time


def explain(session: Session, cancel: Cancel) -> Explanation:
    oracle, case, failure, jobs = session.oracle, session.case, session.failure, session.job.jobs
    if session.state.stopped or case.program.nodes > SMALL_NODES:
        return _checked_by_references(session, cancel)
    with ThreadPoolExecutor(1 if jobs == 1 else 5) as pool:
        needs = pool.submit(_needs, session, cancel)
        located = pool.submit(failure.locate, oracle.runner, case, cancel)
        checked = pool.submit(_checked_by_references, session, cancel)
        examined = pool.submit(failure.examined, oracle.runner, case, cancel)
        backend = pool.submit(controls.backend_that_agrees, session, cancel)
        try:
            place = Place(lowering_of=case.graph.top[0].kind) if backend.result() else located.result()
            return replace(
                checked.result(),
                failure=examined.result(),
                needs=needs.result(),
                place=place,
                agreeing_backend=backend.result(),
            )
        except BaseException:
            cancel.set()
            raise


def _needs(session: Session, cancel: Cancel) -> Needs:
    """The controls cost further probes, so each runs only while there is something left for it to tell."""
    needs = by_neighbours(session, cancel)
    if session.failure.is_measured:
        return needs
    topics = {fact.topic for fact in needs.facts}
    may_be_its_form = _seems_unsupported(session, needs) and "opset" not in topics
    if not needs.telling or may_be_its_form or "constant" in topics:  # it may be in how that is stored
        forms = controls.by_other_forms(session, cancel)
        needs = forms.plus(needs)
    if not needs.telling or session.job.is_on_native_tool:  # whose probes take milliseconds
        needs = controls.by_switches(session, cancel).plus(needs)
    if not needs.facts and not _seems_unsupported(session, needs):
        needs = needs.plus(controls.by_definitions(session, cancel))
    return needs


def _checked_by_references(session: Session, cancel: Cancel) -> Explanation:
    oracle, case = session.oracle, session.case
    inputs = input_provider(session.job, case)
    witness = inputs.witness(case, cancel) if case.program.problem else None
    objection = _objection(session, witness)
    if objection is None and not case.needs_execution:
        objection = oracle.inputs.rejection(case, cancel)
    others = []
    for other in session.state.others:
        legal = oracle.legal(other.case, case, cancel)
        if legal and inputs.is_vouched_for(legal, cancel):
            others.append(replace(other, case=legal))
    return Explanation(session.failure, objection, witness, others=others)
