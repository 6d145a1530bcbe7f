"""Which rows make the job fail, and how each shows as a test case."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reducer.workflows.triage.changes import Changes
from reducer.workflows.triage.entries import entries_of
from reducer.workflows.triage.junit import Mark
from reducer.workflows.triage.request import Request
from reducer.workflows.triage.review import Review
from reducer.workflows.triage.rows import Row


@dataclass(frozen=True)
class Verdict:
    request: Request
    review: Review
    slower: Mapping[Row, str]
    links: Mapping[str, list[str]]  # by bug

    def fails_the_job(self, row: Row) -> bool:
        return self._is_unknown(row) or self._is_regression(row) or self._is_too_slow(row)

    def leaves_the_job_open(self, row: Row) -> bool:
        """Return whether the job was asked for a comparison, and cannot make it for this row."""
        return bool(self.request.compare) and self.review.has_lost_evidence(row)

    def _is_unknown(self, row: Row) -> bool:
        return bool(self.request.known) and not self.request.update_known and not self.review.is_known(row)

    def _is_regression(self, row: Row) -> bool:
        """One that the known file lists has been accepted."""
        if not self.request.compare or self.request.update_known or self.review.is_listed(row):
            return False
        return "back" in self.review.moves_of(row)

    def _is_too_slow(self, row: Row) -> bool:
        return row in self.slower and bool(self.request.options.slower_than)

    def changes(self, rows: Sequence[Row]) -> Changes:
        changes = self.review.changes(self.links)
        changes.unknown = [
            f"{row.task.name} ({row.task.backend}): {row.status}" for row in rows if self._is_unknown(row)
        ]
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
