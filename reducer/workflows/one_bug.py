"""From a job to the verified bundle of its first bug."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from reducer.bundle import replay, results
from reducer.bundle.finding import Finding
from reducer.bundle.remains import warning
from reducer.bundle.result import Result
from reducer.bundle.writer import write_bundle
from reducer.diagnose.expectations import is_reducible
from reducer.diagnose.observing import Baseline
from reducer.explain import lower_forms
from reducer.explain.explanation import explain
from reducer.explain.needs import SMALL_NODES
from reducer.job import Job
from reducer.oracle.cache import Cache
from reducer.passes import selected
from reducer.progress import Progress
from reducer.search.session import Session
from reducer.search.stripping import stripped
from reducer.system.process import Cancel, cancelling
from reducer.workflows.head_start import Confirmed, baseline_with_head_start
from reducer.workflows.saving import Saver, unverified

_ATTEMPTS = 3
# Stripping and verifying a stopped result are two runs. They may take this long, or this share of the budget.
_CLOSING_SECONDS, _CLOSING_SHARE = 10, 0.1


@dataclass(frozen=True)
class Reduced:
    result: Result
    finding: Finding | None = None  # None where there was nothing to reduce

    @property
    def is_finished(self) -> bool:
        lower = self.finding.lower_forms if self.finding else None
        return not (
            self.result.status == "stopped" or self.result.interrupted or (lower and lower.is_put_off)
        )


def reduce_bug(
    job: Job, folder: Path, cache: Cache, early: bool = False, known: Baseline | None = None
) -> Reduced:
    """Reduce a job into `folder`. Ctrl-C gives a result too, once there is a failing case to keep.

    With `early`, a long search writes a first verified bundle as soon as few nodes are left. `known` is
    the job's baseline, if the original has been run already.
    """
    saver = Saver(folder, early)
    try:
        with cancelling() as cancel:
            find = partial(_find, cache, saver)
            baseline, finding = (known, None) if known else baseline_with_head_start(job, cache, cancel, find)
            if not is_reducible(baseline):
                saver.discard()
                return Reduced(results.nothing_to_reduce(baseline))
            if baseline.failure and baseline.failure.excuse and baseline.failure.cause:
                job.reporter.note(f"in the original, {baseline.failure.headline}")
            finding = finding or find(baseline, lambda: baseline, cancel)
            finding = saver.timed(_with_culprit(finding, cancel))
            reduced = Reduced(write_bundle(finding, folder), finding)
    except KeyboardInterrupt:
        if saver.latest is None:
            raise
        return Reduced(saver.save(interrupted=True))
    if finding.verified and lower_forms.is_wanted(finding.session, finding.place):
        reduced = _with_lower_forms(reduced, finding, folder)
    return reduced


def announce(job: Job, folder: Path) -> None:
    job.reporter.show(Progress(note=f"the bundle is in {folder}; what follows only adds to it"))


def _find(cache: Cache, saver: Saver, baseline: Baseline, confirmed: Confirmed, cancel: Cancel) -> Finding:
    def finding_from(start: Session) -> Finding:
        session = _searched(start, saver, confirmed, cancel)
        if session.state.stopped and _is_too_dear_to_verify(session):
            session.job.reporter.note(
                "the budget ended before the model had shrunk, so the result is not verified; "
                "the same command goes on from here"
            )
            return unverified(session)
        return verify(stripped(session, cancel) if session.state.stopped else session, cancel)

    return with_steps_back(finding_from(Session.start(baseline, cache, cancel)), finding_from, cancel)


def with_steps_back(finding: Finding, finding_from: Callable[[Session], Finding], cancel: Cancel) -> Finding:
    """A result that does not replay is stepped back from, and searched again with more careful probes."""
    for _ in range(_ATTEMPTS - 1):
        if finding.verified or not finding.replay.was_run:
            break
        finding.job.reporter.note(
            "the result did not replay with stock tools, so the search steps back and takes no shortcuts"
        )
        finding = finding_from(finding.session.stepped_back(cancel))
    return finding


def _is_too_dear_to_verify(session: Session) -> bool:
    """Return whether verifying would go far past the budget, for a result that is of little use yet."""
    job, best = session.job, session.state.history[-1]
    seconds = best.seconds or max(session.oracle.prober.cache.seconds, default=0)
    is_large = best.case.program.nodes > min(SMALL_NODES, job.case.program.nodes // 2)
    return is_large and 2 * seconds > max(_CLOSING_SECONDS, _CLOSING_SHARE * (job.options.budget or 0))


def _searched(start: Session, saver: Saver, confirmed: Confirmed, cancel: Cancel) -> Session:
    schedule = selected(start.failure.schedule, start.job.options)
    first: Future[Finding] | None = None
    history = contextlib.closing(start.search(schedule, cancel))
    with ThreadPoolExecutor(1) as pool, cancelling() as until_the_end, history as sessions:
        for session in sessions:
            saver.keep(session)
            if not first and (original := confirmed()) and saver.early_bundle_is_due(session):
                first = pool.submit(_verify_early, replace(session, baseline=original), until_the_end)
            if first and (first.done() or start.job.jobs == 1):
                _write_first_bundle(saver.timed(first.result()), saver.folder)
                first = None
    return session


def _verify_early(session: Session, cancel: Cancel) -> Finding:
    return replace(verify(stripped(session, cancel), cancel), is_early=True)


def _write_first_bundle(finding: Finding, folder: Path) -> None:
    if finding.verified:
        result = write_bundle(finding, folder)
        held = f", and holds {warning(result.remains)}" if warning(result.remains) else ""
        note = f"a first verified bundle is in {folder} ({result.message}{held}); the search goes on"
        finding.job.reporter.show(Progress(note=note))


def verify(session: Session, cancel: Cancel) -> Finding:
    """Replay the smallest case with stock tools, and meanwhile look for its cause."""
    started, job, program = time.monotonic(), session.job, session.case.program
    job.reporter.show(Progress("verifying", program.nodes, program.bytes, session.probes - 1))
    rate, beside = replay.measured_rate(session, cancel), Cancel(cancel)
    with ThreadPoolExecutor(1) as pool:
        try:
            explaining = pool.submit(explain, session, beside)
            if job.jobs == 1:
                explaining.result()
            replayed = replay.replay(session, rate, cancel)
            return Finding(session, replayed, explaining.result(), time.monotonic() - started)
        finally:
            beside.set()


def _with_culprit(finding: Finding, cancel: Cancel) -> Finding:
    """--keep-going has to know what to cut out, also where --passes has left more in the reproducer."""
    session, options = finding.session, finding.job.options
    if not options.keep_going or not (options.passes or options.skip_passes) or session.state.stopped:
        return finding
    again = Session.start(session.baseline, session.oracle.prober.cache, cancel)
    return replace(finding, culprit=again.searched(session.failure.schedule, cancel).in_own_ops)


def _with_lower_forms(reduced: Reduced, finding: Finding, folder: Path) -> Reduced:
    announce(finding.job, folder)
    try:
        with cancelling() as cancel:
            found = lower_forms.reduce_lower_forms(finding.session, finding.place, cancel)
    except KeyboardInterrupt:
        return Reduced(replace(reduced.result, interrupted=True), replace(finding, interrupted=True))
    finding = replace(finding, lower_forms=found)
    return Reduced(write_bundle(finding, folder), finding)
