"""The time and memory that a fixed model takes on its target, beside the original's on its own runtime."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path

from reducer.core import Case, sizes_of
from reducer.errors import BadInput
from reducer.failures.slowdown.once import time_and_memory
from reducer.job import Job, on_native_tool
from reducer.repairs.meaning import Meaning
from reducer.system.process import Cancel
from reducer.workflows.fix.record import Fix


def measured(fix: Fix, job: Job, meaning: Meaning, case: Case, built: Path | None, cancel: Cancel) -> Fix:
    """Return the fix with the cost of a run on its largest sample. A target that is absent has none."""
    samples = meaning.samples_for(case)
    if not samples:
        return fix
    inputs = max((one.inputs for one in samples), key=lambda fed: sum(array.size for array in fed.values()))
    fed, runtime, runs = replace(case, inputs=inputs, needs_execution=True), job.toolchain.runtime, {}
    if runtime and not runtime.cannot_run():
        runs["target"] = time_and_memory(job, fed, cancel, built)
    if job.format.native_tool:
        with contextlib.suppress(BadInput):
            native = on_native_tool(replace(job, options=job.options.but(oracle=None, interesting=False)))
            for name, program in (("before", job.case.program), ("after", case.program)):
                runs[name] = time_and_memory(native, replace(fed, program=program, flags=()), cancel)
    return replace(
        fix,
        milliseconds={name: round(time, 4) for name, (time, _) in runs.items() if time is not None},
        memory={name: peak for name, (_, peak) in runs.items() if peak},
        measured_at=sizes_of(case.graph, inputs),
    )
