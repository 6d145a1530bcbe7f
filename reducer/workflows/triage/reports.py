"""Write a triage's tables and its page."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from reducer.bundle.result import to_json
from reducer.system import folders
from reducer.workflows.triage import dashboard, tables
from reducer.workflows.triage.changes import Changes
from reducer.workflows.triage.rows import Bug, Row


def in_order(bugs: Iterable[Bug]) -> list[Bug]:
    return sorted(bugs, key=lambda bug: (-len(bug.models), bug.id))


@dataclass(frozen=True)
class Reports:
    folder: Path
    labels: Sequence[str]
    with_fixes: bool

    def by_backend(self, rows: Sequence[Row]) -> dict[str, list[Row]]:
        columns = {label: [row for row in rows if row.task.backend == label] for label in self.labels}
        return {label: sorted(its, key=lambda row: row.task.name) for label, its in columns.items() if its}

    def write(
        self, rows: Sequence[Row], bugs: Sequence[Bug], changes: Changes | None, unfinished: str = ""
    ) -> None:
        folder, by_backend = self.folder, self.by_backend(rows)
        for backend, its in by_backend.items():
            name = tables.json_name(backend, self.labels.index(backend))
            folders.write_whole(folder / name, json.dumps(tables.json_report(its), indent=2) + "\n")
        # The first column may have had another place in an earlier run.
        (folder / tables.json_name(self.labels[0], 1)).unlink(missing_ok=True)
        shown = by_backend, bugs, changes, self.with_fixes, unfinished
        folders.write_whole(folder / "report.md", tables.markdown_report(*shown))
        folders.write_whole(folder / "report.html", dashboard.render(folder, *shown))
        folders.write_whole(folder / "summary.md", tables.short_report(by_backend, changes, unfinished))
        if changes:
            folders.write_whole(folder / "changes.json", to_json(changes))
        else:
            (folder / "changes.json").unlink(missing_ok=True)
