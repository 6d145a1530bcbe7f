"""What a triage knows before its work: the record of earlier runs, their bundles, and the user's files."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping

import msgspec

from reducer.bundle.filing import LINKS
from reducer.errors import BadInput
from reducer.workflows.triage import earlier, links
from reducer.workflows.triage.bundles import Bundles
from reducer.workflows.triage.entries import Entry
from reducer.workflows.triage.known import Known
from reducer.workflows.triage.record import Accepted, Record, RowRecord
from reducer.workflows.triage.request import Request
from reducer.workflows.triage.rows import Row
from reducer.workflows.triage.state import Journal


class Past:
    """`record` has the rows of --compare, or else those of the last finished run in this folder."""

    def __init__(self, request: Request, labels: list[str], note: Callable[[str], None]) -> None:
        """A mistake in any of the user's files shows here, before the work."""
        self.known = Known(request.known, request.update_known) if request.known else None
        folder, other = request.folder, request.compared_folder
        others_journal = Journal(other, read_only=True) if other else None
        compared = None
        if request.compare and others_journal:
            compared = earlier.in_columns(earlier.read_record(request.compare, others_journal), labels, True)
        self.journal = Journal(folder)
        links.issue_links(folder, ())
        self._own = earlier.in_columns(self._begin(request), labels)
        remembered = self._own.after(compared or Record())
        self.record = Record((compared or self._own).rows, remembered.accepted, remembered.had)
        self.reported = self.record.entries()
        self.bundles = Bundles(self.journal, others_journal)
        self._old_bugs = set(self.bundles.results)
        for label in labels if compared else ():
            if label not in self.record.rows:
                note(f"{request.compare} has no column {label}, so that one is compared with nothing")
        if other:  # a report that was copied away from its folder still has the links of its day
            theirs = {name: entry.issues for name, entry in self.reported.items()}
            theirs = links.links_of(other) if (other / LINKS).exists() else theirs
            links.issue_links(folder, (), [(name, link) for name, its in theirs.items() for link in its])
        sources = [request.known.name] if request.known else []
        if self.record.rows or compared:
            sources.append("the earlier run" if compared else "the last run")
        self.since = " and ".join(sources)

    def _begin(self, request: Request) -> Record:
        """Return the folder's own record. It is in the journal from now on, as the reports will change."""
        record = Record()
        with contextlib.suppress(BadInput):
            record = earlier.read_record(request.folder, self.journal)
        self.journal.begin(record)
        (request.folder / earlier.ASIDE).unlink(missing_ok=True)
        return record

    def outcome_of(self, row: Row) -> RowRecord | None:
        return self.record.rows.get(row.task.column, {}).get(row.task.name)

    def accepted_of(self, row: Row) -> Accepted | None:
        return self.record.accepted.get(row.task.column, {}).get(row.task.name)

    def outcomes_of(self, row: Row) -> list[RowRecord]:
        own = self._own.rows.get(row.task.column, {}).get(row.task.name)
        return list(filter(None, [own, self.outcome_of(row)]))

    def speaks_against(self, bug: str, row: Row) -> bool:
        """Return whether a model may have got past its failing stage while this bug was there already."""
        known = self.known.entries if self.known else {}
        if any(bug in outcome.failures for outcome in self.outcomes_of(row)):
            return False
        if befores := list(filter(None, [self.accepted_of(row), self.outcome_of(row)])):
            is_old = bug in self._old_bugs or bug in known
            return is_old and any(before.direction_to(row) == "back" for before in befores)
        return not self.record.rows and bug in known and row.task.name not in known[bug].models

    def without_outlived(self, entries: Mapping[str, Entry]) -> dict[str, Entry]:
        """Return the entries without the models that have got past them since they were listed."""
        columns = self.record.accepted.values()
        outlived = {
            (bug, model) for column in columns for model, one in column.items() for bug in one.outlived
        }
        return {
            bug: msgspec.structs.replace(
                entry, models=[one for one in entry.models if (bug, one) not in outlived]
            )
            for bug, entry in entries.items()
        }

    def with_bundles(self) -> dict[str, Entry]:
        """Return the bugs of any earlier run that still have a bundle."""
        found = {name: Entry.of(self.bundles.results[name]) for name in self._old_bugs}
        for model, names in self.record.had.items():
            for name in found.keys() & names:
                found[name].models.append(model)
        return found
