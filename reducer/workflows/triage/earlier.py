"""What earlier runs reported: the last one in this folder, and the one that --compare names."""

from __future__ import annotations

import contextlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from reducer.bundle.result import Result
from reducer.errors import BadInput
from reducer.system import folders
from reducer.workflows.triage.comparison import Report, read_report
from reducer.workflows.triage.entries import Entry
from reducer.workflows.triage.state import Journal
from reducer.workflows.triage.tasks import Task

FORMAT = 1
_ASIDE = ".last-finished.json"  # holds the last finished reports while a run writes over them
_UNNAMED = ""  # the column of a report that does not name its own
_FORMER = "former bugs"

Reports = dict[str, Report]  # by column


class _Aside(msgspec.Struct):
    reports: Reports
    format: int = FORMAT


def read_reports(path: Path) -> Reports:
    """Return the reports of the last finished run, from its folder or its first report."""
    first = path / "report.json" if path.is_dir() else path
    if first.name == "report.json":
        with contextlib.suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(first.with_name(_ASIDE).read_bytes(), type=_Aside).reports
    found = {}
    for file in sorted(first.parent.glob("report-*.json")) if first.name == "report.json" else ():
        with contextlib.suppress(BadInput):  # it may be any file of the user's
            found[file.stem.removeprefix("report-")] = read_report(file)
    report = read_report(first)
    return found | {next((row.get("column", _UNNAMED) for row in report.values()), _UNNAMED): report}


def set_aside(folder: Path) -> Reports:
    """Return the folder's own last reports, and keep them until `finish`, in case this run is stopped."""
    try:
        reports = read_reports(folder)
    except BadInput:
        reports = {}
    folders.write_whole(folder / _ASIDE, json.dumps({"format": FORMAT, "reports": reports}))
    return reports


def finish(folder: Path) -> None:
    (folder / _ASIDE).unlink(missing_ok=True)


def by_column(reports: Reports, labels: Sequence[str], across: bool = False) -> Reports:
    """Match reports with columns by name. With `across`, one column is also compared with any other one."""
    found = {label: reports[label] for label in labels if label in reports}
    unmatched = [label for label in labels if label not in found]
    if _UNNAMED in reports and unmatched:
        found[unmatched[0]] = reports[_UNNAMED]
    elif across and unmatched and len(reports) == len(labels) == 1:
        [report] = reports.values()  # its bugs are another backend's, so only the stages count
        found[labels[0]] = {name: row | {"failures": {}, "bundles": []} for name, row in report.items()}
    return found


def failures_of(row: Mapping[str, Any], bundles: Mapping[str, Result]) -> dict[str, Entry]:
    """Return a reported row's failures. An older report only names their bundles, and the suite's none."""
    if "failures" in row:
        return msgspec.convert(row["failures"], dict[str, Entry])
    found = {}
    for name in _bundles(row):
        noted = Entry(row["exit_status"].lower(), signature=[str(row.get("note"))])
        found[name] = Entry.of(bundles[name]) if name in bundles else noted
        found[name].issues = list(row.get("issues", ())) if len(_bundles(row)) == 1 else []
    return found


def entries_in(reports: Reports, bundles: Mapping[str, Result]) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for column, report in reports.items():
        for model, row in report.items():
            for name, entry in failures_of(row, bundles).items():
                entry = found.setdefault(name, entry)
                entry.columns = sorted({*entry.columns, column})
                entry.models = sorted({*entry.models, model})
    return found


def _bundles(row: Mapping[str, Any]) -> list[str]:
    return [Path(bundle).name for bundle in row.get("bundles", ())]


class History:
    """The bugs that each model was under. The journal keeps what the reports of later runs forget."""

    def __init__(self, journal: Journal, runs: Sequence[Reports]) -> None:
        self._bugs = journal.get(_FORMER, dict[str, list[str]]) or {}
        self._not_alone: dict[tuple[str, str], set[str]] = defaultdict(set)
        for column, report in (item for reports in runs for item in reports.items()):
            for model, row in report.items():
                if _bundles(row):
                    self._bugs[model] = sorted({*self._bugs.get(model, ()), *_bundles(row)})
                self._not_alone[model, column].update(row.get("not_alone", ()))
        if self._bugs:
            journal.put(_FORMER, self._bugs)

    def bugs_of(self, model: str) -> set[str]:
        return set(self._bugs.get(model, ()))

    def not_alone(self, task: Task) -> set[str]:
        return set(self._not_alone[task.name, task.backend])

    def entries(self, bundles: Mapping[str, Result]) -> dict[str, Entry]:
        found = {name: Entry.of(result) for name, result in bundles.items()}
        for model, names in self._bugs.items():
            for name in found.keys() & names:
                found[name].models.append(model)
        return found
