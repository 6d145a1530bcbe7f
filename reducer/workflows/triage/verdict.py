"""Which rows make the job fail, and how each shows as a test case."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from reducer.workflows.triage.changes import Changes
from reducer.workflows.triage.entries import entries_of
from reducer.workflows.triage.junit import Mark
from reducer.workflows.triage.past import Past
from reducer.workflows.triage.record import Accepted, Links
from reducer.workflows.triage.request import Request
from reducer.workflows.triage.review import Review
from reducer.workflows.triage.rows import PASS, Row


@dataclass(frozen=True)
class JobVerdict:
    request: Request
    past: Past
    review: Review
    slower: Mapping[Row, str]
    links: Links

    def fails_the_job(self, row: Row) -> bool:
        return self._is_unknown(row) or self._is_regression(row) or self._is_too_slow(row)

    def leaves_the_job_open(self, row: Row) -> bool:
        """Return whether the job was asked for a comparison, and cannot make it for this row."""
        is_held_to_known = self.request.known is not None and self._has_lost_evidence(row)
        old = self.past.outcome_of(row)  # the suite's run may be from a machine with a GPU
        has_moved = old is not None and old.passed is not None and "unchecked" in self.review.moves_of(row)
        return is_held_to_known or (self.request.compare is not None and has_moved)

    def _has_lost_evidence(self, row: Row) -> bool:
        accepted = self.past.accepted_of(row)
        if self.request.update_known or accepted is None or accepted.passed is None:
            return False
        return accepted.direction_to(row) == "unchecked"

    def _is_unknown(self, row: Row) -> bool:
        """A known bug is no excuse for a model that did better before."""
        if not self.request.known or self.request.update_known:
            return False
        return not self.review.is_known(row) or self._has_gone_back(row)

    def _has_gone_back(self, row: Row) -> bool:
        """Return whether a row has gone back, tonight or earlier, and nobody has accepted that."""
        if row.survey.failed is None or self._is_accepted(row):
            return False
        moves, accepted = self.review.moves_of(row), self.past.accepted_of(row)
        if "back" in moves and "further" not in moves:  # both, if its bug was behind one that is gone
            return True
        if accepted is None:  # with no earlier run, nothing shows that the model is new
            return self.request.known is not None and not self.past.record.rows
        direction = accepted.direction_to(row)
        return direction == "back" or (direction == "same" and accepted.is_left)

    def _is_regression(self, row: Row) -> bool:
        if not self.request.compare or self._is_accepted(row):
            return False
        return "back" in self.review.moves_of(row)

    def _is_accepted(self, row: Row) -> bool:
        return self.request.update_known or self.review.is_listed(row)

    def _is_too_slow(self, row: Row) -> bool:
        return row in self.slower and bool(self.request.options.slower_than)

    def accepted(self, rows: Sequence[Row]) -> dict[str, dict[str, Accepted]]:
        """Return what later runs are to hold each row to, by column and model."""
        found: dict[str, dict[str, Accepted]] = defaultdict(dict)
        outlived = self.review.outlived()
        for row in rows:
            now = Accepted(row.status, row.survey.passed, outlived=outlived.get(row, []))
            found[row.task.column][row.task.name] = self._accepted(row, now)
        return found

    def _accepted(self, row: Row, now: Accepted) -> Accepted:
        before = self.past.accepted_of(row)
        if self._has_gone_back(row):
            return msgspec.structs.replace(before or Accepted(PASS), is_left=True)
        ran_less = before is not None and row.status == PASS and before.is_beyond(now)
        return before if before and (ran_less or self._has_lost_evidence(row)) else now

    def changes(self, rows: Sequence[Row]) -> Changes:
        changes = self.review.changes(self.links)
        for row in rows:
            line = f"{row.task.name} ({row.task.column}): {row.status}"
            if self._is_unknown(row):
                is_known = self.review.is_known(row)
                changes.unknown.append(line + ", with a bug that is known only in other models" * is_known)
            if self.leaves_the_job_open(row) and "unchecked" not in self.review.moves_of(row):
                changes.unchecked.append(f"{line}: {row.survey.not_run}")
        changes.slowdowns = list(self.slower.values())
        return changes

    def mark(self, row: Row) -> Mark | None:
        if self._is_too_slow(row):
            return Mark("failure", self.slower[row])
        if self.leaves_the_job_open(row):
            return Mark("error", f"no longer checked: {row.survey.not_run}")
        if row.survey.failed is None:
            return Mark("skipped", f"inconclusive: {row.survey.not_run}") if row.survey.inconclusive else None
        failures = (" ".join([self.review.today[name].title, *self.links[name]]) for name in entries_of(row))
        message = f"{row.status}: {'; then '.join(failures)}"
        if self.request.known and not self.fails_the_job(row):
            return Mark("skipped", f"known failure at {message}")
        return Mark("failure", message)
