"""report.html: one file that loads nothing. All text is escaped, and only the page's own script may run."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from html import escape
from importlib.resources import files

from reducer.report import drawing
from reducer.report.result import Result
from reducer.system.text import counted, human_bytes


def document(title: str, body: str) -> str:
    style, script = (
        files(__package__).joinpath(f"page.{kind}").read_text(encoding="utf-8") for kind in ("css", "js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" '
        f"content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'\">\n"
        f"<title>{escape(title)}</title>\n<style>{style}</style>\n"
        f"<h1>{escape(title)}</h1>\n{body}\n<script>{script}</script></html>\n"
    )


def bundle_page(result: Result, issue: str) -> str:
    return document(result.title or "Reproducer", bug_details(result, issue))


def bug_details(result: Result, issue: str, more: Sequence[str] = ()) -> str:
    """`more` are further lines of HTML."""
    assert result.before is not None and result.after is not None
    sizes = " to ".join(
        f"{counted(size.nodes, 'node')} ({human_bytes(size.bytes)})" for size in (result.before, result.after)
    )
    state = (
        '<span class="good">verified</span>' if result.verified else '<span class="bad">not verified</span>'
    )
    lines = [f"Fails at <b>{escape(result.stage or '')}</b>. Reduced from {sizes}; {state}.", *more]
    needs = "".join(f"<li>{escape(need)}</li>" for need in result.needs)
    commands = escape("\n".join(result.commands))
    copy = '<button class="copy">Copy</button>'
    return (
        "".join(f"<p>{line}</p>" for line in lines)
        + f'<div class="sides"><div>{drawing.draw(result.replay.get("sketch", []))}</div><div>'
        + f"<b>Error</b><pre>{escape(result.error or '')}</pre>"
        + f"<b>What it needs</b><ul>{needs}</ul>" * bool(needs)
        + (f'<div class="copyable"><b>Commands</b>{copy}<pre>{commands}</pre></div>')
        + f'<details class="copyable"><summary>Issue text{copy}</summary><pre>{escape(issue)}</pre></details>'
        + "</div></div>"
    )
