"""Which steps the search leaves out for now: those that were refused, and the rest of a fruitless pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from reducer.core import Case, edits
from reducer.core.plans import Step
from reducer.search.attempts import Attempt

_PATIENCE = 8  # minor steps of one pass in a row, before the other passes get their turn


@dataclass(frozen=True)
class _Refusal:
    base: Case
    changes: int  # how many steps had been accepted by then, other than of sizes, numbers and flags
    is_lasting: bool  # such steps will not change the answer


class Refusals:
    """A refused step is seldom accepted later, so it is skipped until `reopen`."""

    def __init__(self) -> None:
        self._refused: dict[Step, _Refusal] = {}
        self._changes = 0
        self._patience = _PATIENCE
        self._has_put_off = False

    def refuse(self, attempt: Attempt, candidate: Case | None) -> None:
        """`candidate` is given if the tools ran it.

        What passes mostly does so at smaller sizes too. A step that removes ops is worth checking even so.
        """
        is_lasting = candidate is not None and candidate.program.nodes >= attempt.base.program.nodes
        self._refused[attempt.step] = _Refusal(attempt.base, self._changes, is_lasting)

    def accept(self, step: Step) -> None:
        self._changes += not all(
            isinstance(edit, edits.Resize | edits.Fill | edits.FlagEdit) for edit in step
        )
        self._has_put_off = False

    def wanted(self, coming: Iterator[Attempt]) -> Iterator[Attempt]:
        """Yield the attempts to probe. How far the probes run ahead does not decide which those are."""
        skipped, minor = set(self._refused), Counter[str]()
        for attempt in (attempt for attempt in coming if attempt.step not in skipped):
            minor[attempt.strategy] += attempt.minor
            if attempt.minor and minor[attempt.strategy] > self._patience:
                self._has_put_off = True
            else:
                yield attempt

    def be_more_patient(self) -> bool:
        """Return whether steps were put off since the last success. Twice as many are then allowed."""
        has_put_off, self._has_put_off = self._has_put_off, False
        self._patience *= 2 if has_put_off else 1
        return has_put_off

    def reopen(self, best: Case) -> bool:
        """Allow the steps again that may get another answer on `best`. Return whether there are any."""
        before = len(self._refused)
        self._refused = {
            step: refusal
            for step, refusal in self._refused.items()
            if refusal.base is best or (refusal.is_lasting and refusal.changes == self._changes)
        }
        return len(self._refused) < before
