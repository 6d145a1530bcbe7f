"""report.md and report.json in the forms of AMD's e2e suite, and the comparison with an earlier report."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reducer.bundle import markdown as md
from reducer.errors import BadInput, first_line
from reducer.failures.slowdown.timing import SCALES
from reducer.options import Threshold
from reducer.stages import BENCHMARK, COMPILATION, TIMED_STAGES
from reducer.system import text
from reducer.toolchains import registry
from reducer.workflows.triage.rows import NOT_RUN, PASS, STATUSES, Bug, Row
from reducer.workflows.triage.tasks import SETUP

Report = dict[str, dict[str, Any]]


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
        stopped = sum(row.survey.failed is not None and _rank(row.status) <= _rank(last) for row in rows)
        not_run = max(len(rows) - passed - stopped, 0)
        failed = sum(row.survey.failed in stages for row in rows)
        steps.append(Step(label, passed, failed, not_run, arrived - not_run))
        arrived = passed + not_run
    return steps


def _rank(status: str) -> int:
    word = status.strip().lower()
    word = {"results-summary": "postprocessing", **dict.fromkeys(TIMED_STAGES, PASS.lower())}.get(word, word)
    known = [one.lower() for one in STATUSES]
    if word not in known:
        raise ValueError(f"there is no status {status!r}")
    return known.index(word)


def markdown_report(by_backend: Mapping[str, Sequence[Row]], bugs: Sequence[Bug], unfinished: str) -> str:
    values = {"by_backend": by_backend, "bugs": bugs, "funnel": funnel, "is_url": is_url}
    return (
        md.render(
            "workflows/triage/templates/report.md.j2", unfinished=unfinished, shared=shared_reasons, **values
        )
        + "\n"
    )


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
            "note": row.note,
            "stopped": any(bug.result.status == "stopped" for bug in row.bugs),
            "cause": (row.bug and row.bug.result.cause) or row.survey.cause,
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
        for name, entry in report.items():
            if not isinstance(entry.get("exit_status"), str):
                raise ValueError(f"{name!r} has no exit_status")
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


def slower(old: Report, new: Report, backend: str, threshold: Threshold) -> list[str]:
    """Return the models whose time has crossed the threshold since the earlier report."""
    found = []
    for name in (name for name in new if name in old):
        before, now = _milliseconds(old[name]), _milliseconds(new[name])
        if before is None or now is None or now - before < 1000 * SCALES[BENCHMARK].noise:
            continue
        limit = 1000 * threshold.seconds if threshold.seconds else before * (threshold.factor or 1)
        if 0 < before <= limit < now:
            found.append(f"{name} ({backend}): {before:.3g} ms -> {now:.3g} ms, {now / before:.1f} times")
    return found


def _milliseconds(entry: Mapping[str, Any]) -> float | None:
    """A report that another program wrote may have the time in quotes, or a word in its place."""
    try:
        return float(entry["time_ms"])
    except (KeyError, TypeError, ValueError):
        return None
