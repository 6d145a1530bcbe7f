"""report.md and report.json in the forms of AMD's e2e suite."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from reducer.bundle import markdown as md
from reducer.toolchains import registry
from reducer.workflows.triage.changes import Changes
from reducer.workflows.triage.comparison import Report, rank
from reducer.workflows.triage.entries import entries_of
from reducer.workflows.triage.rows import NOT_RUN, Bug, Row
from reducer.workflows.triage.tasks import SETUP


def json_name(backend: str, position: int) -> str:
    return f"report-{backend}.json" if position else "report.json"


class Step(NamedTuple):
    """One row of the suite's summary tables."""

    label: str
    passed: int
    failed: int
    not_run: int  # of those that came so far
    attempted: int


def funnel(rows: Sequence[Row]) -> list[Step]:
    steps, arrived = [], len(rows)
    for label, stages in {"Setup": (SETUP,), **registry.suite().steps}.items():
        last = stages[-1]
        passed = sum(row.status != SETUP if last == SETUP else last in row.survey.passed for row in rows)
        stopped = sum(row.survey.failed is not None and rank(row.status) <= rank(last) for row in rows)
        not_run = max(len(rows) - passed - stopped, 0)
        failed = sum(row.survey.failed in stages for row in rows)
        steps.append(Step(label, passed, failed, not_run, arrived - not_run))
        arrived = passed + not_run
    return steps


def markdown_report(
    by_backend: Mapping[str, Sequence[Row]],
    bugs: Sequence[Bug],
    changes: Changes | None,
    with_fixes: bool,
    unfinished: str,
) -> str:
    return _render(
        "report",
        by_backend=by_backend,
        bugs=bugs,
        changes=changes,
        with_fixes=with_fixes,
        unfinished=unfinished,
        funnel=funnel,
        shared=shared_reasons,
    )


def short_report(by_backend: Mapping[str, Sequence[Row]], changes: Changes | None, unfinished: str) -> str:
    """Return the changes and the counts, for a CI job's summary. It links to no file."""
    counts = {backend: Counter(row.headline for row in rows) for backend, rows in by_backend.items()}
    return _render("summary", counts=counts, changes=changes, unfinished=unfinished)


def _render(name: str, **values: object) -> str:
    return md.render(f"workflows/triage/templates/{name}.md.j2", is_url=is_url, **values) + "\n"


def shared_reasons(rows: Sequence[Row]) -> dict[str, int]:
    """Return the reasons for not running a model that are not about the model, such as a missing device."""
    reasons = Counter(row.survey.not_run for row in rows if row.status == NOT_RUN and row.survey.not_run)
    return {reason: count for reason, count in reasons.items() if count > 1}


def is_url(link: str) -> bool:
    return bool(re.fullmatch(r"https?://[^\s()<>|]+", link))


def json_report(rows: Sequence[Row]) -> Report:
    return {
        row.task.name: {
            "exit_status": row.status,
            "time_ms": row.milliseconds,
            "bundle": row.bug.folder if row.bug else None,
            "bundles": [bug.folder for bug in row.bugs],
            "issues": [link for bug in row.bugs for link in bug.links],
            "passed": row.survey.passed,
            "inconclusive": row.survey.inconclusive,
            "note": row.note,
            "stopped": any(bug.result.status == "stopped" for bug in row.bugs),
            "cause": (row.bug and row.bug.result.cause) or row.survey.cause,
            "column": row.task.backend,
            "failures": msgspec.to_builtins(entries_of(row)),
            "not_alone": row.bugs_not_alone,
            "fix": msgspec.to_builtins(row.fix),
        }
        for row in rows
    }
