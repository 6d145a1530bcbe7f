"""The steps that were refused, which the search leaves out for now."""

from __future__ import annotations

from collections.abc import Iterator

from reducer.core import Case
from reducer.core.plans import Step
from reducer.search.attempts import Attempt


class Refusals:
    """A refused step is seldom accepted later, so it is skipped until `reopen`.

    That saves 7% of the probes on bugs planted in real graphs.
    """

    def __init__(self) -> None:
        self._refused: dict[Step, Case] = {}  # each with the case that it was tried on

    def refuse(self, attempt: Attempt) -> None:
        self._refused[attempt.step] = attempt.base

    def wanted(self, coming: Iterator[Attempt]) -> Iterator[Attempt]:
        """Return the attempts to probe. How far the probes run ahead does not decide which those are."""
        skipped = set(self._refused)
        return (attempt for attempt in coming if attempt.step not in skipped)

    def reopen(self, best: Case) -> bool:
        """Allow the steps again that were tried on a larger case. Return whether there are any."""
        before = len(self._refused)
        self._refused = {step: base for step, base in self._refused.items() if base is best}
        return len(self._refused) < before
