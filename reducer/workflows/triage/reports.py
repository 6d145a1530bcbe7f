"""Render a triage's record as its reports. report.md and report.json have the forms of AMD's e2e suite."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from reducer.bundle import markdown as md
from reducer.bundle import page, stored
from reducer.bundle.remains import warning
from reducer.bundle.result import Result, to_json
from reducer.stages import FURTHER_STAGES
from reducer.system import folders, text
from reducer.toolchains import registry
from reducer.workflows.triage.changes import Changes
from reducer.workflows.triage.links import URL
from reducer.workflows.triage.record import Record, RowRecord
from reducer.workflows.triage.rows import NOT_RUN, PASS, STATUSES, rank
from reducer.workflows.triage.state import JOURNAL
from reducer.workflows.triage.tasks import SETUP

_SUMMARY, _CHANGES = "summary.md", "changes.json"
_TEMPLATES = "workflows/triage/templates"
_SORTED = (*STATUSES[:-1], *FURTHER_STAGES, NOT_RUN, PASS)


@dataclass(frozen=True)
class Reports:
    folder: Path
    labels: list[str]
    with_fixes: bool
    results: Mapping[str, Result]  # of the bundles, by bug

    def write(self, record: Record, changes: Changes | None, unfinished: str = "") -> None:
        folder, bugs = self.folder, record.bugs(self.results)
        for label, column in record.rows.items():
            name = f"report-{label}.json" if label != self.labels[0] else "report.json"
            folders.write_whole(folder / name, json.dumps(msgspec.to_builtins(column), indent=2) + "\n")
        # The first column may have had another place in an earlier run.
        (folder / f"report-{self.labels[0]}.json").unlink(missing_ok=True)
        shown = {
            "columns": record.rows,
            "bugs": bugs,
            "changes": changes,
            "with_fixes": self.with_fixes,
            "unfinished": unfinished,
            "funnel": _funnel,
            "shared": {label: _shared_reasons(column.values()) for label, column in record.rows.items()},
            "is_url": URL.fullmatch,
        }
        for name in ("report.md", _SUMMARY):  # the summary is for a CI job, and links to no file
            content = md.render(f"{_TEMPLATES}/{name}.j2", Counter=Counter, warning=warning, **shown)
            folders.write_whole(folder / name, content + "\n")
        content = page.render(
            f"{_TEMPLATES}/report.html.j2",
            title="Model triage",
            names=sorted({name for column in record.rows.values() for name in column}),
            issues={
                id: text.read_text(folder / bug.folder / stored.ISSUE, "issue") for id, bug in bugs.items()
            },
            colours={PASS: "good", NOT_RUN: "good"},
            rank=_SORTED.index,
            **shown,
        )
        folders.write_whole(folder / "report.html", content)
        if changes:
            folders.write_whole(folder / _CHANGES, to_json(changes))
        else:
            (folder / _CHANGES).unlink(missing_ok=True)


def withdraw_summary(folder: Path, reason: str) -> None:
    """What an earlier run left for a CI job to post must not pass for this one's."""
    if (folder / JOURNAL).is_file():
        folders.write_whole(folder / _SUMMARY, f"**{md.escape(reason)}**\n")
        (folder / _CHANGES).unlink(missing_ok=True)


class _Step(NamedTuple):
    """One row of the suite's summary tables."""

    label: str
    passed: int
    failed: int
    not_run: int  # of those that came so far
    attempted: int


def _funnel(rows: Collection[RowRecord]) -> list[_Step]:
    steps, arrived = [], len(rows)
    for label, stages in {"Setup": (SETUP,), **registry.suite().steps}.items():
        last = stages[-1]
        passed = sum(row.failed != SETUP if last == SETUP else last in (row.passed or ()) for row in rows)
        stopped = sum(row.failed is not None and rank(row.failed) <= rank(last) for row in rows)
        not_run = max(len(rows) - passed - stopped, 0)
        failed = sum(row.failed in stages for row in rows)
        steps.append(_Step(label, passed, failed, not_run, arrived - not_run))
        arrived = passed + not_run
    return steps


def _shared_reasons(rows: Collection[RowRecord]) -> dict[str, int]:
    """Return the reasons for not running a model that are not about the model, such as a missing device."""
    reasons = Counter(row.not_run for row in rows if row.exit_status == NOT_RUN and row.not_run)
    return {reason: count for reason, count in reasons.items() if count > 1}
