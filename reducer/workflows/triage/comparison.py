"""Compare the rows of a report with those of an earlier one."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from reducer.errors import BadInput, first_line
from reducer.failures.slowdown.timing import SCALES
from reducer.options import Threshold
from reducer.stages import BENCHMARK, COMPILATION, TIMED_STAGES
from reducer.system import text
from reducer.workflows.triage.entries import Entry
from reducer.workflows.triage.rows import NOT_RUN, PASS, STATUSES

Report = dict[str, dict[str, Any]]


class _Row(msgspec.Struct):
    """The keys that only our own reports have, for checking their types."""

    column: str = ""
    bundles: Sequence[str] = ()
    issues: Sequence[str] = ()
    not_alone: Sequence[str] = ()
    failures: dict[str, Entry] = {}


def rank(status: str) -> int:
    word = status.strip().lower()
    word = {"results-summary": "postprocessing", **dict.fromkeys(TIMED_STAGES, PASS.lower())}.get(word, word)
    known = [one.lower() for one in STATUSES]
    if word not in known:
        raise ValueError(f"there is no status {status!r}")
    return known.index(word)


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
            msgspec.convert(entry, _Row)
    except (ValueError, AttributeError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise BadInput(
            f"{path} is not a report.json ({first_line(error)}); give --compare one from an earlier run"
        ) from None
    return report


def _reached(entry: Mapping[str, Any]) -> tuple[int, bool]:
    """How far a model got, and whether it then failed."""
    status, passed = entry["exit_status"], entry.get("passed")
    if status in (PASS, NOT_RUN) and passed:
        return max(map(rank, passed)) + 1, False
    if status == NOT_RUN:
        return rank(COMPILATION) + 1, False
    return rank(status), rank(status) != rank(PASS)


def direction(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    """Return how a row's stage has changed: back, fixed, further, or same if it fails where it did.

    It is unchecked if a stage that was run before could not be run now.
    """
    (was, failed), (now, fails) = _reached(old), _reached(new)
    if fails and now < was:
        return "back"
    if failed and now > was:
        return "further" if fails else "fixed"
    if new["exit_status"] == NOT_RUN and now < was + failed:
        return "unchecked"
    return "same" if failed and fails else None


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
