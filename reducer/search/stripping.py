"""Take names and metadata out of a result whose search was stopped before it got to that."""

from __future__ import annotations

import contextlib
import time
from dataclasses import replace

from reducer.core import Case, masking
from reducer.core.editing import EditFailed, editing
from reducer.errors import Cancelled
from reducer.failures.signature import Signature
from reducer.oracle.oracle import Answer, Verdict
from reducer.passes import selected, strategies
from reducer.privacy import lost_names, without_words
from reducer.search.search import SearchState, search
from reducer.search.session import Session
from reducer.system.process import Cancel

_RUNS, _SLACK = 4, 5.0  # it gets the time of this many runs of the original, and these seconds


def stripped(session: Session, cancel: Cancel) -> Session:
    """Return the session without what its failure does not need. That mostly takes one probe."""
    job, state = session.job, session.state
    schedule = selected(strategies.STRIP_ONLY, job.options.but(passes=()))
    in_time = Cancel(cancel, time.monotonic() + _RUNS * session.baseline.observation.seconds + _SLACK)
    if schedule[0].passes:
        with contextlib.suppress(Cancelled):
            state = _wholly_stripped(state, in_time) or [*search(state, schedule, job.jobs, in_time)][-1]
    return replace(session, state=replace(state, stopped=True))


def _without_text(case: Case) -> Case | None:
    with contextlib.suppress(EditFailed), editing():
        return case.apply(strategies.strippings(case))
    return None


def _wholly_stripped(state: SearchState, cancel: Cancel) -> SearchState | None:
    """Names cannot make a program larger or illegal, so this saves the search's checks of a huge one."""
    plain = _without_text(state.best)
    failure = state.oracle.shown_by(plain, cancel) if plain else None
    if plain is None or failure is None:
        return None
    verdict = Verdict(Answer.SAME, plain, failure)
    return replace(state, oracle=state.oracle.after(verdict), history=(*state.history, verdict))


def stripped_unchecked(session: Session) -> Session:
    """Return the session stripped without a run, for a bundle that is marked as not verified."""
    case, failure = session.case, session.failure
    plain = _without_text(case) or case
    # What the tool printed is about the old names.
    signature = _without_names(failure.signature, lost_names(session.job.original, plain.program))
    failure = replace(failure, signature=signature, headline=str(signature), log=f"{signature}\n")
    last = Verdict(Answer.SAME, plain, failure.renamed(case.program))
    oracle = replace(session.oracle, prober=replace(session.oracle.prober, failure=failure))
    return replace(session, state=replace(session.state, oracle=oracle, history=(last,), stopped=True))


def _without_names(signature: Signature, names: set[str]) -> Signature:
    """A name that is a plain word stays in a signature until a run has shown that it can change."""
    if not signature.marks:
        return signature
    return replace(
        signature,
        parts=tuple(without_words(part, names, "*") for part in signature.parts),
        marks=tuple(without_words(mark, names, masking.ANY) for mark in signature.marks),
    )
