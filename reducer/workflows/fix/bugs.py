"""The bugs that a fix meets. Each is reduced only as far as the repair needs, and gets its bundle last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from reducer.bundle import manifest, stored
from reducer.bundle.result import Result
from reducer.bundle.writer import write_bundle
from reducer.core import Op, patterns
from reducer.diagnose.observing import Baseline
from reducer.errors import Cancelled, shortened
from reducer.experiments.change import Change
from reducer.explain.workarounds import rewritten_reproducer
from reducer.job import Job
from reducer.oracle import keys
from reducer.oracle.budget import Budget
from reducer.oracle.cache import Cache
from reducer.passes import Schedule, selected, strategies
from reducer.privacy import about_original, clean
from reducer.search.session import Session
from reducer.system.process import Cancel
from reducer.workflows.fix.record import Bug, Taken
from reducer.workflows.one_bug import verify, with_steps_back


class Reproducer:
    """The search for one bug, which goes on when more of it is asked for."""

    def __init__(self, baseline: Baseline, bug: Bug, cache: Cache, cancel: Cancel) -> None:
        assert baseline.failure is not None
        self.bug = bug
        self.schedule = selected(baseline.failure.schedule, baseline.job.options)
        self._baseline, self._cache, self._cancel = baseline, cache, cancel
        self._session: Session | None = None
        self._phases_done = 0

    def first_wrong_op(self) -> Op | None:
        """Return the op at which the numbers go wrong, if runs of the whole can tell. Nothing is reduced."""
        start = self._after(0)
        hint = start.oracle.prober.with_hint(start.failure, start.case, self._cancel).hint
        return next(iter(strategies.named(start.case.graph, hint)), None)

    def culprit(self) -> Session:
        """Return the search once it has found the ops at fault. They keep their sizes and attributes."""
        return self._after(len(list(takewhile(lambda phase: not phase.holds_cause, self.schedule))))

    def smallest(self) -> Session:
        return self._after(len(self.schedule))

    def _after(self, phases: int) -> Session:
        self._session = self._session or Session.start(self._baseline, self._cache, self._cancel)
        if phases > self._phases_done:
            self._session = _searched(self._session, self.schedule[self._phases_done : phases], self._cancel)
            self._phases_done = phases
        return self._session


class Reproducers:
    def __init__(self, job: Job, folder: Path, cache: Cache, cancel: Cancel) -> None:
        self._job, self._folder, self._cache, self._cancel = job, folder, cache, cancel
        self._budget = Budget(job, cache, cancel)
        self._job_key = keys.of_job(job), job.options.anonymous
        self._first: dict[tuple[str, str], Bug] = {}  # by signature and pattern
        self._bundled: dict[tuple[str, str], Bug] = {}  # the same, for the smallest cases
        self._written: dict[Bug, Bug] = {}
        self.met: dict[Bug, Reproducer] = {}

    def unreduced(self, baseline: Baseline, on_stand_in: bool) -> Reproducer:
        """Take note of a bug. Its title and its folder hold only once `write` has made its bundle."""
        failure, toolchain = baseline.failure, baseline.job.toolchain
        assert failure is not None
        part = keys.digest(baseline.case.digest, toolchain.name, toolchain.backend)
        name = f"{manifest.WORK}/{keys.digest(self._job_key, part)}"
        bug = Bug(clean(self._job, shortened(failure.headline, 300)), failure.stage, name, on_stand_in)
        return self.met.setdefault(bug, Reproducer(baseline, bug, self._cache.part(part), self._cancel))

    def with_culprit(self, baseline: Baseline, on_stand_in: bool) -> tuple[Bug, Reproducer]:
        """Return the reproducer, and the bug as it was first met."""
        reproducer = self.unreduced(baseline, on_stand_in)
        return self._first.setdefault(_likeness(reproducer.culprit()), reproducer.bug), reproducer

    def as_published(self, bug: Bug) -> Bug:
        """Return a bug with the bundle that it has so far, which may be none."""
        return self._written.get(bug, replace(bug, bundle=None) if bug in self.met else bug)

    def write(self, bug: Bug, avoided_by: Sequence[Taken]) -> None:
        """Write a bug's bundle into the work folder, or raise Cancelled if the budget ends first."""
        if bug not in self.met or bug.bundle is None:
            return
        session = self.met[bug].smallest()
        if twin := self._bundled.get(_likeness(session)):
            self._written[bug] = replace(twin, on_stand_in=bug.on_stand_in)
            return
        folder = self._folder / bug.bundle
        session, result = self._verified(session, self.met[bug].schedule, folder)
        self._written[bug] = self._bundled[_likeness(session)] = replace(bug, title=result.title or bug.title)
        if result.verified and avoided_by:
            change = Change.of(*(one.step for one in avoided_by))
            sentence = about_original(session.job, session.case, change.advice)
            stored.add_workaround(folder, sentence, rewritten_reproducer(session, change, self._budget))

    def _verified(self, session: Session, schedule: Schedule, folder: Path) -> tuple[Session, Result]:
        if self._cache.store.resumed and stored.is_verified(folder):
            earlier = stored.read_result(folder)
            if earlier.replay["digest"] == session.case.program.digest:
                return session, earlier
        in_time = self._budget.for_one_piece(2 * session.state.history[-1].seconds)
        finding = with_steps_back(
            verify(session, in_time),
            lambda start: verify(_searched(start, schedule, self._cancel), in_time),
            in_time,
        )
        manifest.discard(folder)
        return finding.session, write_bundle(finding, folder)


def _searched(start: Session, schedule: Schedule, cancel: Cancel) -> Session:
    """What the budget has stopped on its way is of no use yet."""
    session = start.searched(schedule, cancel)
    if session.state.stopped:
        raise Cancelled
    return session


def _likeness(session: Session) -> tuple[str, str]:
    return str(session.failure.signature), repr(patterns.pattern_of(session.case.program))
