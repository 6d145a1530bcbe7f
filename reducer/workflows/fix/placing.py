"""How the model is shared between an accelerator and the CPU, before and after a fix."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from reducer.core import Case
from reducer.core.placement import CPU
from reducer.job import Job
from reducer.system.process import Cancel
from reducer.system.text import counted


def measured(job: Job, case: Case, cancel: Cancel) -> dict[str, dict[str, Any]]:
    """Return `placement` of fix.json. A model that the tool cannot load is left out."""
    found: dict[str, dict[str, Any]] = {}
    original = Case(job.original, job.case.flags)
    for when, one in (("before", original), ("after", case)):
        if when == "after" and found and (one.program, one.flags) == (original.program, original.flags):
            found[when] = found["before"]
        elif split := job.toolchain.split(one, job.limits, cancel):
            found[when] = {"parts": split[1], "nodes": split[0].counts}
    return found


def sentences(placement: Mapping[str, Mapping[str, Any]]) -> list[str]:
    lines = []
    for when, split in placement.items():
        sides = (f"{sum(kinds.values()):,} on {side}" for side, kinds in split["nodes"].items())
        left = f" ({', '.join(split['nodes'][CPU])})" if split["nodes"][CPU] else ""
        lines.append(
            f"{when.capitalize()}: {counted(split['parts'], 'part')}; nodes: {', '.join(sides)}{left}."
        )
    return lines
