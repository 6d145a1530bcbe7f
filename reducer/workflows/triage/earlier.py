"""Read the record of an earlier run: ours from its journal, and any other from its reports."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any

import msgspec

from reducer.bundle import stored
from reducer.errors import BadInput, first_line
from reducer.system import text
from reducer.workflows.triage.entries import Entry
from reducer.workflows.triage.record import Reach, Record, RowRecord
from reducer.workflows.triage.rows import folder_of
from reducer.workflows.triage.state import Journal

REPORT = "report.json"
UNNAMED = ""  # the column of a report that does not name its own
# Where a folder with no record in its journal has the past, beside its reports.
ASIDE, _FORMER_BUGS = ".last-finished.json", "former bugs"
_OWN_KEYS = ("exit_status", "passed", "column", "bundles", "issues", "not_alone", "failures")


def read_record(path: Path, journal: Journal) -> Record:
    """`path` is a triage's folder or a report, and `journal` that of its folder."""
    first = path / REPORT if path.is_dir() else path
    is_folders_own, record = first.name == REPORT, journal.record
    # A run writes over the reports as it goes, so they count only once it has finished.
    if record and is_folders_own and (path.is_dir() or journal.is_unfinished):
        return record
    reports = _reports_beside(first) if is_folders_own else _by_its_column(_read_report(first))
    older = record or Record(had=journal.get(_FORMER_BUGS, dict[str, list[str]]) or {})
    found = Record.of_outcomes(reports)
    return Record(reports, older.accepted, older.had).after(found) if is_folders_own else found


def _reports_beside(first: Path) -> dict[str, dict[str, RowRecord]]:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        reports = json.loads(first.with_name(ASIDE).read_bytes())["reports"]
        return {label: _outcomes(report, first.parent) for label, report in reports.items()}
    found = {}
    for file in sorted(first.parent.glob("report-*.json")):
        with contextlib.suppress(BadInput):  # it may be any file of the user's
            found[file.stem.removeprefix("report-")] = _read_report(file)
    return found | _by_its_column(_read_report(first))


def _by_its_column(report: dict[str, RowRecord]) -> dict[str, dict[str, RowRecord]]:
    return {next((row.column for row in report.values()), UNNAMED): report}


def _read_report(path: Path) -> dict[str, RowRecord]:
    """Ours, or the suite's in any of its forms."""
    try:
        return _outcomes(json.loads(text.read_text(path, "earlier report")), path.parent)
    except (ValueError, AttributeError, KeyError, TypeError) as error:
        raise BadInput(
            f"{path} is not a report.json ({first_line(error)}); give --compare one from an earlier run"
        ) from None


def _outcomes(report: dict[str, Any], folder: Path) -> dict[str, RowRecord]:
    found = {}
    for name, given in report.items():
        row = given if isinstance(given, dict) else {"exit_status": given}
        if not isinstance(row.get("exit_status"), str):
            raise ValueError(f"{name!r} has no exit_status")
        outcome = found[name] = msgspec.convert({key: row[key] for key in _OWN_KEYS if key in row}, RowRecord)
        outcome.is_beyond(Reach(outcome.exit_status))  # which refuses a word that is no status
        with contextlib.suppress(KeyError, TypeError, ValueError):  # it may be in quotes, or be a word
            outcome.time_ms = float(row["time_ms"])
        if "failures" not in row:  # an older report only names their bundles, and the suite's none
            outcome.failures = {bug: _entry_of(bug, outcome, row, folder) for bug in outcome.bugs}
    return found


def _entry_of(bug: str, outcome: RowRecord, row: dict[str, Any], folder: Path) -> Entry:
    entry = Entry(outcome.exit_status.lower(), signature=[str(row.get("note"))])
    with contextlib.suppress(BadInput):
        entry = Entry.of(stored.read_result(folder / folder_of(bug)))
    return msgspec.structs.replace(entry, issues=outcome.issues if len(outcome.bugs) == 1 else [])


def in_columns(record: Record, labels: list[str], across: bool = False) -> Record:
    """Match a record's columns with these by name. With `across`, one is also matched with any other one."""
    rows = {label: record.rows[label] for label in labels if label in record.rows}
    unmatched = [label for label in labels if label not in rows]
    if UNNAMED in record.rows and unmatched:
        rows[unmatched[0]] = record.rows[UNNAMED]
    elif across and unmatched and len(record.rows) == len(labels) == 1:
        [column] = record.rows.values()  # its bugs are another backend's, so only the stages count
        stages = {name: RowRecord(one.exit_status, one.passed, one.time_ms) for name, one in column.items()}
        rows[labels[0]] = stages
    return Record(rows, record.accepted, record.had).after(Record.of_outcomes(rows))
