"""report.md and report.json in the forms of AMD's e2e suite, and the comparison with an earlier report."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reducer.errors import BadInput, first_line
from reducer.options import COMPILATION, IMPORT, INFERENCE, NATIVE, NUMERICS, PREPROCESSING
from reducer.report import markdown as md
from reducer.system import text
from reducer.triage.rows import NOT_RUN, PASS, STATUSES, Bug, Row
from reducer.triage.tasks import SETUP

_STEPS = {
    "Setup": (SETUP,),
    "IREE Compilation": (IMPORT, PREPROCESSING, COMPILATION),
    "Gold Inference": (NATIVE,),
    "IREE Inference Invocation": (INFERENCE,),
    "Inference Comparison (PASS)": (NUMERICS,),
}
Report = dict[str, dict[str, Any]]


def json_name(backend: str, position: int) -> str:
    return f"report-{backend}.json" if position else "report.json"


def funnel(rows: Sequence[Row]) -> list[tuple[str, int, int]]:
    """For each of the suite's steps: how many passed it, and how many that came so far were not run."""
    steps = []
    for label, stages in _STEPS.items():
        passed = [
            row
            for row in rows
            if (row.status != SETUP if stages == (SETUP,) else stages[-1] in row.survey.passed)
        ]
        stopped = sum(
            row.survey.failed is not None and _rank(row.status) <= _rank(stages[-1]) for row in rows
        )
        steps.append((label, len(passed), max(len(rows) - len(passed) - stopped, 0)))
    return steps


def _rank(status: str) -> int:
    word = status.strip().lower()
    word = {"results-summary": "postprocessing", "benchmark": PASS.lower()}.get(word, word)
    known = [one.lower() for one in STATUSES]
    if word not in known:
        raise ValueError(f"there is no status {status!r}")
    return known.index(word)


def markdown_report(by_backend: Mapping[str, Sequence[Row]], bugs: Sequence[Bug]) -> str:
    parts = []
    for backend, rows in by_backend.items():
        total, previous, passing = len(rows), len(rows), []
        for label, count, not_run in funnel(rows):
            attempted = previous - not_run
            share = f"{count / attempted:.1%}" if attempted > 0 else "not run"
            passing.append(
                (label, f"{count}" + f" ({not_run} not run)" * bool(not_run), f"{count / total:.1%}", share)
            )
            previous = count + not_run
        failing = [
            (label, sum(row.survey.failed in stages for row in rows)) for label, stages in _STEPS.items()
        ]
        parts += [
            f"# {md.escape(backend)}",
            f"## Passing Summary\n\n**TOTAL TESTS = {total}**",
            md.table(("Stage", "# Passing", "% of Total", "% of Attempted"), passing),
            f"## Fail Summary\n\n**TOTAL TESTS = {total}**",
            md.table(
                ("Stage", "# Failed at Stage", "% of Total"),
                [(label.removesuffix(" (PASS)"), str(n), f"{n / total:.1%}") for label, n in failing],
            ),
            "## Test Run Detail",
            md.table(("Test", "Exit Status", "Mean Benchmark Time (ms)", "Notes"), map(_detail, rows)),
        ]
    if bugs:
        ranked = [(str(len(bug.models)), _link(bug), md.escape(bug.result.stage or "")) for bug in bugs]
        parts += [
            "# Bugs, by the models that they block",
            md.table(("Models", "Reproducer", "Stage"), ranked),
        ]
    return "\n\n".join(parts) + "\n"


def _link(bug: Bug) -> str:
    title = re.sub(r"(?<!\\)[\[\]]", r"\\\g<0>", md.escape(bug.result.title or bug.id))
    issues = "".join(
        f" [issue]({link})" if re.fullmatch(r"https?://[^\s()<>|]+", link) else f" {md.escape(link)}"
        for link in bug.links
    )
    return f"[{title}]({bug.folder}/issue.md){'' if bug.result.verified else ' (not verified)'}{issues}"


def _detail(row: Row) -> tuple[str, ...]:
    note = md.code(row.note).replace("|", "\\|") if row.note and not row.bug else ""
    notes = "; then ".join(map(_link, row.bugs)) or f"{'rounding only: ' * row.survey.rounding}{note}"
    return (
        md.escape(row.task.name),
        row.status,
        "None" if row.milliseconds is None else f"{row.milliseconds:.4g}",
        notes,
    )


def json_report(rows: Sequence[Row]) -> Report:
    return {
        row.task.name: {
            "exit_status": row.status,
            "time_ms": row.milliseconds,
            "bundle": row.bug.folder if row.bug else None,
            "bundles": [bug.folder for bug in row.bugs],
            "issues": [link for bug in row.bugs for link in bug.links],
            "passed": row.survey.passed,
            "note": row.note,
        }
        for row in rows
    }


def read_report(path: Path) -> Report:
    """Ours, or the suite's in any of its forms."""
    try:
        content = json.loads(text.read_text(path, "earlier report"))
        report = {
            name: entry if isinstance(entry, dict) else {"exit_status": entry}
            for name, entry in content.items()
        }
        for entry in report.values():
            _reached(entry)
    except (ValueError, AttributeError, KeyError, TypeError) as error:
        raise BadInput(
            f"{path} is not a report.json ({first_line(error)}); give --compare one from an earlier run"
        ) from None
    return report


def _reached(entry: Mapping[str, Any]) -> tuple[int, bool]:
    """How far a model got, and whether it then failed."""
    status, passed = entry["exit_status"], entry.get("passed")
    if status in (PASS, NOT_RUN) and passed:
        return max(map(_rank, passed)) + 1, False
    if status == NOT_RUN:
        return _rank(COMPILATION) + 1, False
    rank = _rank(status)
    return rank, rank != _rank(PASS)


def compare(old: Report, new: Report, backend: str) -> tuple[list[str], list[str]]:
    """Regressions and fixes. A stage that one side did not run is neither."""
    regressions, fixes = [], []
    for name in (name for name in new if name in old):
        (was, failed), (now, fails) = _reached(old[name]), _reached(new[name])
        line = f"{name} ({backend}): {old[name]['exit_status']} -> {new[name]['exit_status']}"
        if fails and now < was:
            regressions.append(line)
        elif failed and now > was:
            fixes.append(line)
    return regressions, fixes
