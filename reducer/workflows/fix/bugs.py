"""Reduce each bug that a fix meets. Its bundle waits in the work folder until the fix is written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from reducer.bundle import manifest, stored
from reducer.bundle.result import Result
from reducer.bundle.writer import write_bundle
from reducer.diagnose.observing import Baseline
from reducer.errors import Cancelled
from reducer.experiments.change import Change
from reducer.explain.workarounds import rewritten_reproducer
from reducer.job import Job
from reducer.oracle import keys
from reducer.oracle.budget import Budget
from reducer.oracle.cache import Cache
from reducer.passes import selected
from reducer.privacy import about_original
from reducer.search.session import Session
from reducer.system.process import Cancel
from reducer.workflows.fix.record import Bug, Taken
from reducer.workflows.one_bug import verify, with_steps_back


@dataclass(frozen=True)
class Reproducer:
    session: Session
    bug: Bug
    is_verified: bool


class Reproducers:
    def __init__(self, job: Job, folder: Path, cache: Cache, cancel: Cancel) -> None:
        self._folder, self._cache, self._cancel = folder, cache, cancel
        self._budget = Budget(job, cache, cancel)
        self._job_key = keys.of_job(job), job.options.anonymous
        self.bugs: dict[tuple[str, str], Bug] = {}

    def of(self, baseline: Baseline, on_stand_in: bool) -> Reproducer:
        """A bug that has been met before keeps its first bundle."""
        session, result, name = self._reduced(baseline)
        bug = Bug(result.title or session.failure.headline, session.failure.stage, name, on_stand_in)
        bug = self.bugs.setdefault((str(result.signature), repr(result.replay["pattern"])), bug)
        return Reproducer(session, bug, result.verified)

    def _reduced(self, baseline: Baseline) -> tuple[Session, Result, str]:
        """Raise Cancelled if the budget ends first. What was stopped on its way is not worth verifying."""
        part = keys.digest(baseline.case.digest, baseline.job.toolchain.name, baseline.job.toolchain.backend)
        session = self._searched(Session.start(baseline, self._cache.part(part), self._cancel))
        name = f"{manifest.WORK}/{keys.digest(self._job_key, part)}"
        if result := self._verified_earlier(session, self._folder / name):
            return session, result, name
        in_time = self._budget.for_one_piece(2 * session.state.history[-1].seconds)
        finding = with_steps_back(
            verify(session, in_time), lambda start: verify(self._searched(start), in_time), in_time
        )
        manifest.discard(self._folder / name)
        return finding.session, write_bundle(finding, self._folder / name), name

    def add_workaround(self, reproducer: Reproducer, taken: Sequence[Taken]) -> None:
        session, change = reproducer.session, Change.of(*(one.step for one in taken))
        if reproducer.is_verified and reproducer.bug.bundle:
            sentence = about_original(session.job, session.case, change.advice)
            example = rewritten_reproducer(session, change, self._budget)
            stored.add_workaround(self._folder / reproducer.bug.bundle, sentence, example)

    def _searched(self, start: Session) -> Session:
        session = start.searched(selected(start.failure.schedule, start.job.options), self._cancel)
        if session.state.stopped:
            raise Cancelled
        return session

    def _verified_earlier(self, session: Session, folder: Path) -> Result | None:
        if not (self._cache.store.resumed and stored.is_verified(folder)):
            return None
        result = stored.read_result(folder)
        return result if result.replay["digest"] == session.case.program.digest else None
