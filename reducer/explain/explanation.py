"""Look at a reproducer more closely: what its bug needs, where it is, and whose fault it is."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from reducer.core.commands import Place
from reducer.diagnose.causes import may_be_unsupported
from reducer.experiments import catalogue
from reducer.experiments.bench import Bench, Trial
from reducer.explain import switched_off
from reducer.explain.needs import SMALL_NODES, find_needs, seems_unsupported
from reducer.failures.failure import Cause, Failure
from reducer.inputs.references import input_provider
from reducer.oracle.oracle import Verdict
from reducer.search.session import Session
from reducer.system.process import Cancel


@dataclass(frozen=True)
class Explanation:
    failure: Failure  # with the evidence that its kind has gathered
    objection: str | None = None  # what is wrong with the reproducer itself
    witness: str | None = None  # the reference that runs it, although the format's checker objects
    trials: Sequence[Trial] | None = None  # of what the bug needs; None where that was not looked into
    place: Place = Place()
    agreeing_backend: str | None = None  # a second one with the same wrong result
    others: Sequence[Verdict] = ()  # the legal programs among those that fail in other ways

    def cause(self, session: Session) -> Cause:
        """Return the cause as the reproducer shows it."""
        if self.failure.cause or self.objection:
            return self.failure.cause or "model"
        if self.trials is None or not may_be_unsupported(session.baseline):
            return "unsupported" if session.baseline.cause == "unsupported" else "bug"
        return "unsupported" if seems_unsupported(session, self.trials) else "bug"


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
    with ThreadPoolExecutor(1 if jobs == 1 else 6) as pool:
        cures = pool.submit(switched_off.cures_of, session, Bench(oracle, 1, cancel, oracle.strict_runner))
        needs = pool.submit(
            find_needs, session, lambda: switched_off.as_trials(session, cures.result()), cancel
        )
        located = pool.submit(failure.locate, oracle.runner, case, cancel)
        checked = pool.submit(_checked_by_references, session, cancel)
        examined = pool.submit(failure.examined, oracle.runner, case, cancel)
        backend = pool.submit(_backend_that_agrees, session, cancel)
        try:
            place = switched_off.place_of(session, cures.result()) or located.result()
            if backend.result() and not cures.result():  # no optimisation is at work, and no backend
                place = Place(lowering_of=case.graph.top[0].kind)
            return replace(
                checked.result(),
                failure=examined.result(),
                trials=needs.result(),
                place=place,
                agreeing_backend=backend.result(),
            )
        except BaseException:
            cancel.set()
            raise


def _backend_that_agrees(session: Session, cancel: Cancel) -> str | None:
    """Return a second backend on which a lone op with no flags gives the same wrong result."""
    job, case, failure, oracle = session.job, session.case, session.failure, session.oracle
    if not failure.depends_on_reference or failure.excuse or case.program.nodes != 1 or case.flags:
        return None
    trials = Bench(oracle, 1, cancel, oracle.runner).run_all(catalogue.other_cpu_backends(job), case)
    return next((trial.change.label for trial in trials if failure.gives_same_result(trial.failure)), None)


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
