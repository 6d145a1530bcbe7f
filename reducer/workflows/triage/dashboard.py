"""A triage's report.html: the stage funnel, the matrix, and each bug."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from reducer.bundle import page, stored
from reducer.stages import TIMED_STAGES
from reducer.system import text
from reducer.workflows.triage.changes import Changes
from reducer.workflows.triage.rows import NOT_RUN, PASS, STATUSES, Bug, Row
from reducer.workflows.triage.tables import funnel, is_url, shared_reasons

_SORTED = (*STATUSES[:-1], *TIMED_STAGES, NOT_RUN, PASS)


def render(
    folder: Path,
    by_backend: Mapping[str, Sequence[Row]],
    bugs: Sequence[Bug],
    changes: Changes | None,
    with_fixes: bool,
    unfinished: str,
) -> str:
    return page.render(
        "workflows/triage/templates/report.html.j2",
        title="Model triage",
        names=sorted({row.task.name for rows in by_backend.values() for row in rows}),
        columns={backend: {row.task.name: row for row in rows} for backend, rows in by_backend.items()},
        funnels={backend: funnel(rows) for backend, rows in by_backend.items()},
        bugs=[(bug, text.read_text(folder / bug.folder / stored.ISSUE, "issue")) for bug in bugs],
        colours={PASS: "good", NOT_RUN: "good"},
        rank=_SORTED.index,
        changes=changes,
        with_fixes=with_fixes,
        is_url=is_url,
        unfinished=unfinished,
        shared={backend: shared_reasons(rows) for backend, rows in by_backend.items()},
    )
