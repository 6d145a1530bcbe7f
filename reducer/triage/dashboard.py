"""A triage's report.html: the stage funnel, the matrix, and each bug."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

from reducer.report import page
from reducer.system import text
from reducer.triage.rows import NOT_RUN, PASS, STATUSES, Bug, Row
from reducer.triage.tables import funnel

_LISTED_MODELS = 30


def render(folder: Path, by_backend: Mapping[str, Sequence[Row]], bugs: Sequence[Bug]) -> str:
    names = list(dict.fromkeys(row.task.name for rows in by_backend.values() for row in rows))
    parts = [
        f"<p>{text.counted(len(names), 'model')}, {text.counted(len(bugs), 'bug')}.</p>",
        f'<h2>Stages</h2><div class="funnels">{"".join(_funnel(*pair) for pair in by_backend.items())}</div>',
        '<h2>Models</h2><input id="filter" type="search" placeholder="Filter by name, status or bug" '
        'aria-label="Filter">',
        _matrix(sorted(names), by_backend),
        "<h2>Bugs, by the models that they block</h2>" * bool(bugs),
        *(_bug(folder, bug) for bug in bugs),
    ]
    return page.document("Model triage", "\n".join(parts))


def _funnel(backend: str, rows: Sequence[Row]) -> str:
    bars = (
        f'<span>{escape(label)}</span><div class="bar"><div '
        f'style="width:{100 * count / len(rows):.1f}%"></div></div>'
        f"<span>{count} of {len(rows)}"
        + f' <span class="idle">({not_run} not run)</span>' * bool(not_run)
        + "</span>"
        for label, count, not_run in funnel(rows)
    )
    return f'<div class="funnel"><h3>{escape(backend)}</h3>{"".join(bars)}</div>'


def _matrix(names: Sequence[str], by_backend: Mapping[str, Sequence[Row]]) -> str:
    columns = [{row.task.name: row for row in rows} for rows in by_backend.values()]
    head = "".join(f"<th><button>{escape(heading)}</button></th>" for heading in ("Model", *by_backend))
    body = "\n".join(
        f"<tr><td>{escape(name)}</td>{''.join(_cell(column.get(name)) for column in columns)}</tr>"
        for name in names
    )
    return f'<table id="matrix"><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>'


def _cell(row: Row | None) -> str:
    if row is None:
        return "<td></td>"
    colour = {PASS: "good", NOT_RUN: "idle"}.get(row.status, "bad")
    rank = STATUSES.index(row.status) if row.status in STATUSES else len(STATUSES) - 1.5
    notes = [f'<a href="#{bug.id}">{escape(bug.result.title or bug.id)}</a>' for bug in row.bugs] or [
        escape(row.note[:200])
    ]
    time = "" if row.milliseconds is None else f" {row.milliseconds:.4g} ms"
    return (
        f'<td data-rank="{rank * 2:.0f}"><b '
        f'class="{colour}">{row.status}</b>{time}{"".join(f"<small>{note}</small>" for note in notes)}</td>'
    )


def _bug(folder: Path, bug: Bug) -> str:
    models = escape(", ".join(bug.models[:_LISTED_MODELS])) + ", ..." * (len(bug.models) > _LISTED_MODELS)
    links = [f'<a href="{bug.folder}/repro.zip">repro.zip</a>']
    links += (
        f'<a href="{escape(link)}">{escape(link)}</a>'
        if link.startswith(("https://", "http://"))
        else escape(link)
        for link in bug.links
    )
    more = [f"Blocks {text.counted(len(bug.models), 'model')}: {models}.", " &middot; ".join(links)]
    details = page.bug_details(bug.result, text.read_text(folder / bug.folder / "issue.md", "issue"), more)
    return (
        f'<section class="bug" id="{bug.id}"><h3>{escape(bug.result.title or bug.id)}</h3>{details}</section>'
    )
