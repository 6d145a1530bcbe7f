"""The record of a triage: what each row came to. The reports show it, and the next run is held against it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec

from reducer.bundle.result import Result
from reducer.stages import COMPILATION, INFERENCE, NUMERICS
from reducer.workflows.triage.entries import Entry, entries_of
from reducer.workflows.triage.rows import NOT_RUN, PASS, Repair, Row, folder_of, rank

Links = Mapping[str, list[str]]  # to the issues of each bug


class Reach(msgspec.Struct):
    """How far a model got."""

    exit_status: str
    passed: list[str] | None = None  # the stages, in a run of ours

    @property
    def _place(self) -> tuple[int, bool]:
        """The first stage that it did not pass, and whether it failed there."""
        if self.exit_status in (PASS, NOT_RUN) and self.passed:
            return max(map(rank, self.passed)) + 1, False
        if self.exit_status == NOT_RUN:
            return rank(COMPILATION) + 1, False
        return rank(self.exit_status), rank(self.exit_status) != rank(PASS)

    def is_beyond(self, other: Reach) -> bool:
        return self._place[0] > other._place[0]

    def direction_to(self, row: Row) -> str | None:
        """Return how a row's stage has changed: back, fixed, further, or same if it fails where it did.

        It is unchecked if a stage that was run before could not be run now.
        """
        (was, failed), (now, fails) = self._place, Reach(row.status, row.survey.passed)._place
        if fails and now < was:
            return "back"
        if failed and now > was:
            return "further" if fails else "fixed"
        if row.status == NOT_RUN and now < was + failed:
            return "unchecked"
        return "same" if failed and fails else None


class Accepted(Reach):
    """Where a model last stood with nothing against it."""

    is_left: bool = False  # it has gone back since, and nobody has accepted that
    outlived: list[str] = []  # the known bugs that still listed it when it passed their stage


class RowRecord(Reach):
    """One model in one column, which is also a row of report.json."""

    time_ms: float | None = None
    bundle: str | None = None
    bundles: list[str] = []
    issues: list[str] = []
    inconclusive: bool = False
    not_run: str | None = None
    rounding: bool = False
    note: str = ""
    stopped: bool = False
    cause: str | None = None
    column: str = ""
    failures: dict[str, Entry] = {}
    not_alone: list[str] = []
    fix: Repair | None = None

    @classmethod
    def of(cls, row: Row, links: Links) -> RowRecord:
        survey, failures = row.survey, entries_of(row)
        for bug in row.bugs:
            failures[bug.id].issues = links.get(bug.id, [])
        return cls(
            row.status,
            survey.passed,
            row.milliseconds,
            folder_of(row.bug.id) if row.bug else None,
            [folder_of(bug.id) for bug in row.bugs],
            [link for entry in failures.values() for link in entry.issues],
            survey.inconclusive,
            survey.not_run,
            survey.rounding,
            row.note,
            any(bug.result.status == "stopped" for bug in row.bugs),
            (row.bug and row.bug.result.cause) or survey.cause,
            row.task.column,
            failures,
            row.bugs_not_alone,
            row.fix,
        )

    @property
    def failed(self) -> str | None:
        """The stage."""
        if self.exit_status in (PASS, NOT_RUN):
            return None
        return NUMERICS if self.exit_status.lower() == NUMERICS else self.exit_status

    @property
    def bugs(self) -> list[str]:
        """Their ids, in the order in which they were found."""
        return [PurePosixPath(bundle).name for bundle in self.bundles]

    @property
    def headline(self) -> str:
        """The status for people. A model whose run stages could not run has still got as far as it can."""
        if self.exit_status != NOT_RUN:
            return self.exit_status
        if self.inconclusive:
            return "Inconclusive"
        return "Runs" if INFERENCE in (self.passed or ()) else "Compiles"


class Listed(NamedTuple):
    """A bug as the reports list it."""

    id: str
    folder: str
    result: Result
    models: list[str]
    links: list[str]


class Record(msgspec.Struct):
    rows: dict[str, dict[str, RowRecord]] = {}  # by column and model
    # These two outlast a run that leaves a model out.
    accepted: dict[str, dict[str, Accepted]] = {}  # by column and model
    had: dict[str, list[str]] = {}  # the bugs that each model was ever under

    @classmethod
    def of(cls, rows: Sequence[Row], labels: Collection[str], links: Links) -> Record:
        columns: dict[str, dict[str, RowRecord]] = {label: {} for label in labels}
        for row in sorted(rows, key=lambda row: row.task.name):
            columns[row.task.column][row.task.name] = RowRecord.of(row, links)
        return cls.of_outcomes({label: column for label, column in columns.items() if column})

    @classmethod
    def of_outcomes(cls, rows: dict[str, dict[str, RowRecord]]) -> Record:
        """Return the record of one run, in which each model is accepted where it stands."""
        record = cls(rows)
        for label, column in rows.items():
            record.accepted[label] = {
                name: Accepted(one.exit_status, one.passed) for name, one in column.items()
            }
            record = record.after(cls(had={name: one.bugs for name, one in column.items() if one.bugs}))
        return record

    def after(self, older: Record) -> Record:
        """Return this record with what only an older one knows."""
        labels, models = older.accepted | self.accepted, older.had | self.had
        accepted = {label: older.accepted.get(label, {}) | self.accepted.get(label, {}) for label in labels}
        had = {name: sorted({*older.had.get(name, ()), *self.had.get(name, ())}) for name in models}
        return Record(self.rows, accepted, had)

    def entries(self) -> dict[str, Entry]:
        """Return each failure by its id, with all the rows that have it."""
        found: dict[str, Entry] = {}
        for label, column in self.rows.items():
            for model, outcome in column.items():
                for name, entry in outcome.failures.items():
                    first = found.setdefault(name, msgspec.structs.replace(entry, columns=[], models=[]))
                    first.columns.append(label)
                    first.models.append(model)
        for entry in found.values():
            entry.columns, entry.models = sorted(set(entry.columns)), sorted(set(entry.models))
        return found

    def bugs(self, results: Mapping[str, Result]) -> dict[str, Listed]:
        """Return the bugs by their ids. Those that block the most models come first."""
        reduced = ((name, entry) for name, entry in self.entries().items() if entry.reduced)
        bugs = (
            Listed(name, folder_of(name), results[name], entry.models, entry.issues)
            for name, entry in reduced
        )
        return {bug.id: bug for bug in sorted(bugs, key=lambda bug: (-len(bug.models), bug.id))}
