"""Make the candidate of one attempt, and have it judged."""

from __future__ import annotations

import time
from dataclasses import dataclass

from reducer.core import Case
from reducer.core.editing import EditFailed
from reducer.oracle.oracle import Answer, Checked, Oracle, Verdict
from reducer.search.attempts import Attempt
from reducer.system.process import Cancel
from reducer.system.threads import Once


@dataclass(frozen=True)
class Tried:
    verdict: Verdict | None  # None where making the candidate raised
    seconds: float
    error: str = ""
    is_better: bool = False


class Contender:
    """One attempt at beating the case `best`. Two threads may work on it; it is made and checked once."""

    def __init__(self, attempt: Attempt, best: Case, oracle: Oracle) -> None:
        self._attempt, self._best, self._oracle = attempt, best, oracle
        self._made: Once[Case | None] = Once()
        self._checked: Checked = Once()

    def run(self, cancel: Cancel) -> Tried | None:
        """Return None if the edits give no smaller case."""
        started = time.monotonic()
        try:
            candidate = self._candidate(cancel)
        except EditFailed as error:
            return Tried(None, time.monotonic() - started, str(error))
        if candidate is None:
            return None
        verdict = self._oracle.judge(candidate, self._attempt.base, cancel, self._checked)
        is_better = verdict.answer is Answer.SAME and verdict.case.size < self._best.size
        return Tried(verdict, time.monotonic() - started, is_better=is_better)

    def if_accepted(self, cancel: Cancel) -> Case | None:
        """Return the case that the search would go on from, with no compiler run; None if it cannot."""
        try:
            candidate = self._candidate(cancel)
        except EditFailed:
            return None
        return candidate and self._oracle.prepared(candidate, self._attempt.base, cancel, self._checked)

    def _candidate(self, cancel: Cancel) -> Case | None:
        def make() -> Case | None:
            candidate = self._oracle.edited(self._attempt.base, self._attempt.step, cancel)
            return candidate if candidate and candidate.size < self._best.size else None

        cancel.check()
        return self._made.result_of(make)
