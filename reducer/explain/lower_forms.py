"""What follows the first bundle: the pass at fault, and the failure in its forms further down."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from reducer import privacy
from reducer.core.commands import Attachment, Mode, Place
from reducer.core.toolchain import LowerForm
from reducer.diagnose.observing import first_look
from reducer.errors import BadInput, Cancelled
from reducer.explain import whereabouts
from reducer.failures.failure import Failure
from reducer.failures.kinds import runner_for
from reducer.job import Job, on_release
from reducer.options import Options
from reducer.oracle.budget import Budget
from reducer.passes import strategies
from reducer.progress import Progress, Reporter
from reducer.search.session import Session
from reducer.search.stripping import stripped
from reducer.stages import COMPILATION, PREPROCESSING
from reducer.system.process import Cancel

_COMPILING = (PREPROCESSING, COMPILATION)
_LEAST_SECONDS = 5
_SEARCH_SHARE = 0.5  # of the time that is left, for each form; the rest is for stripping and the next one
_MOST_BYTES = 1 << 20


@dataclass(frozen=True)
class LowerForms:
    place: Place
    test: Attachment | None  # of one pass
    others: Sequence[Attachment]
    seconds: float
    is_put_off: bool = False  # the budget has left no time for the test


def is_wanted(session: Session, place: Place) -> bool:
    job, failure = session.job, session.failure
    is_an_error = failure.stage in _COMPILING and not failure.meets_limit
    can_do = job.toolchain.has_lower_forms and session.case.program.bytes < _MOST_BYTES
    is_skipped = job.options.no_pass_test or session.state.stopped
    return (is_an_error or whereabouts.can_be_found(session, place)) and can_do and not is_skipped


def reduce_lower_forms(session: Session, place: Place, cancel: Cancel) -> LowerForms:
    """Return the forms that fail alike. This takes about as long as the job has, at most."""
    job, started, cache = session.job, time.monotonic(), session.oracle.prober.cache
    is_searched = whereabouts.can_be_found(session, place)
    least = whereabouts.LEAST_SECONDS if is_searched else _LEAST_SECONDS
    usual = started + max(started - job.started, cache.store.earlier_seconds, least)
    deadline = min(usual, Budget(job, cache, cancel).spent_at)
    test, others = None, []
    with contextlib.suppress(Cancelled):
        if is_searched:
            good = on_release(job, job.options.good_toolchain) if job.options.good_toolchain else None
            place, test = whereabouts.find(session, place, good, deadline, cancel)
        # No fix would make a test of a check pass.
        for form, attachment in _reduced_forms(session, place, not is_searched, deadline, cancel):
            if form.is_test:
                test = attachment
            else:
                others.append(attachment)
    is_late = test is None and time.monotonic() > deadline
    is_put_off = is_late and deadline < usual
    if is_put_off:
        job.reporter.note("the budget ended before the test of one pass; the same command goes on from here")
    elif test is None:
        reason = (
            "no pass could be singled out" if is_searched else "no single pass fails alike with stock tools"
        )
        job.reporter.note(f"there is no test of one pass: {'time ran out' if is_late else reason}")
    return LowerForms(place, test, others, time.monotonic() - started, is_put_off)


def _reduced_forms(
    session: Session, place: Place, with_test: bool, deadline: float, cancel: Cancel
) -> Iterator[tuple[LowerForm, Attachment]]:
    job, case, done = session.job, session.case, set()
    if session.failure.stage not in _COMPILING:
        return
    job.reporter.show(Progress("reducing under one pass"))
    scratch = job.toolchain.in_scratch(case, job.limits, Cancel(cancel, deadline))
    with contextlib.suppress(BadInput), scratch as context:  # the IR in between may not parse
        for form in job.toolchain.lower_forms(case, session.failure.stage, place, context):
            is_due = form.name not in done and (with_test or not form.is_test)
            if is_due and (reduced := _reduce(session, form, deadline, cancel)):
                done.add(form.name)
                yield form, reduced


def _reduce(of: Session, form: LowerForm, deadline: float, cancel: Cancel) -> Attachment | None:
    """Return the reduced form, if stock tools fail on it as they do on the reproducer."""
    parent, failure, cache = of.job, of.failure, of.oracle.prober.cache.part(form.name)
    now, given = time.monotonic(), parent.options
    if now > deadline:
        raise Cancelled
    options = Options(
        match=given.match, timeout=given.timeout, memory_limit=given.memory_limit, jobs=given.jobs
    )
    options = options.but(budget=_SEARCH_SHARE * (deadline - now))
    job = Job(parent.path, options, form.toolchain, form.case.program, form.case, Reporter(), now)
    runner = runner_for(job, COMPILATION)

    def is_alike(seen: Failure | None) -> bool:
        return seen is not None and failure.is_like(seen)

    first = first_look(job, form.case, runner, Mode(fast=True), Cancel(cancel, deadline))
    if not is_alike(first.failure):
        return None
    session = Session.start(first, cache, cancel)
    session = session.searched(strategies.LOWER_FORMS, cancel)
    best = (stripped(session, cancel) if session.state.stopped else session).case
    if best.program.bytes >= _MOST_BYTES:  # too long to be a test, or to be shown whole
        return None
    if not form.is_test:  # the issue has its command already
        best = replace(best, flags=form.case.flags)
    attachment = form.finish(best)
    content = attachment.files[form.name].decode()
    is_clean = privacy.is_clean(parent, content)  # a pass may write a path of this machine
    return attachment if is_clean and is_alike(session.oracle.with_stock_tools(best, cancel)) else None
