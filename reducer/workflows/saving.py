"""Follow a search's history, so that a job which ends early has something to show."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path

from reducer.bundle import manifest, replay
from reducer.bundle.finding import Finding
from reducer.bundle.result import Result
from reducer.bundle.writer import write_bundle
from reducer.core import Case
from reducer.explain.explanation import without_runs
from reducer.search.session import Session
from reducer.search.stripping import stripped_unchecked

_FEW_NODES = 10
_EARLY_NODES = 16  # a search that stays above `_FEW_NODES` gets its early bundle at this size
_EARLY_SECONDS = 10  # an early bundle costs a few seconds, which a shorter job would feel
_ORIGINAL_BYTES = 8 << 20  # a larger original is not saved: it is on disk already
_SAVED_BYTES = 256 << 20  # a larger case is little more than that
_SAVED_NODES = 10_000
_SAVE_SHARE = 20  # saving takes at most one part in this many of the time


class Saver:
    def __init__(self, folder: Path, owes_first_bundle: bool) -> None:
        self.folder = folder
        self.latest: Session | None = None
        self._owed_nodes = _EARLY_NODES if owes_first_bundle else 0  # the most that an early bundle may have
        self._first_bundle_after: float | None = None
        self._small_after: float | None = None  # the seconds that the job took to get down to few nodes
        self._saved: Case | None = None
        self._home: Path | None = None
        self._next_save = 0.0

    def keep(self, session: Session) -> None:
        """Remember the session, and now and then save its best case as an unverified bundle."""
        self.latest, program, now = session, session.case.program, time.monotonic()
        is_start = len(session.state.history) == 1  # the original, if perhaps without its weights
        size, limit = (
            (session.job.case.program.bytes, _ORIGINAL_BYTES) if is_start else (program.bytes, _SAVED_BYTES)
        )
        is_cheap = size < limit and program.nodes < _SAVED_NODES
        if session.case is not self._saved and now >= self._next_save and is_cheap:
            self.save()
            self._saved, self._next_save = session.case, now + _SAVE_SHARE * (time.monotonic() - now)

    def early_bundle_is_due(self, session: Session) -> bool:
        """This is true at most once for each of the two sizes."""
        nodes, seconds = session.case.program.nodes, time.monotonic() - session.job.started
        if not 1 < nodes <= self._owed_nodes:
            return False
        self._small_after = self._small_after or seconds
        if nodes > _FEW_NODES:
            is_due = seconds - self._small_after >= 3 * _EARLY_SECONDS
        else:  # a job that got down to few nodes quickly may end at any time
            is_due = self._small_after >= _EARLY_SECONDS or seconds >= 1.5 * _EARLY_SECONDS
        if is_due:
            self._owed_nodes = _FEW_NODES if nodes > _FEW_NODES else 0
        return is_due

    def timed(self, finding: Finding) -> Finding:
        """Return a finding that is about to be written, with the time to the first small, verified one."""
        if self._first_bundle_after is None and finding.verified and finding.case.program.nodes <= _FEW_NODES:
            self._first_bundle_after = time.monotonic() - finding.job.started
        return replace(finding, first_bundle_after=self._first_bundle_after)

    def save(self, interrupted: bool = False) -> Result:
        assert self.latest is not None
        finding = replace(unverified(self.latest), interrupted=interrupted, is_early=not interrupted)
        result = write_bundle(finding, self.folder)
        self._home = Path(result.bundle or self.folder)
        return result

    def discard(self) -> None:
        if self._home is not None:
            manifest.discard(self._home)


def unverified(session: Session) -> Finding:
    """Return the finding of a stopped search, with no further run."""
    session = stripped_unchecked(session)
    return Finding(session, replay.without_run(session), without_runs(session))
