"""What was checked about a fix, and what it costs."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from reducer.core import Case
from reducer.diagnose.observing import Baseline
from reducer.errors import BadInput
from reducer.failures.slowdown.once import milliseconds
from reducer.job import Job, on_native_tool
from reducer.repairs.meaning import Meaning
from reducer.stages import NUMERICS
from reducer.system.process import Cancel
from reducer.workflows.fix.fixer import State


def checks(job: Job, meaning: Meaning, state: State, by_stock_tools: bool) -> list[str]:
    """Return a sentence for each check, and for each that could not be made."""
    checked, samples = state.checked, meaning.samples_for(state.case)
    found = []
    if samples and state.case.program is not job.case.program:
        found.append(
            f"The reference gives the original's outputs for the new model. It is {meaning.reference}."
        )
    if samples:
        names = "; ".join(sample.name for sample in samples)
        found.append(
            f"Outputs are compared at rtol {job.options.rtol:g} and atol {job.options.atol:g}, on: {names}."
        )
    if samples and job.case.program.random_ops:
        found.append("Random ops are given the same draws on both sides of each comparison.")
    if not samples and job.case.program.rules:
        found.append(f"Only flags and plain rewrites were tried, since {meaning.obstacle}.")
    if checked.passes:
        tools = "stock tools" if by_stock_tools else "our own probes"
        found += (_of_run(baseline, tools) for baseline in (checked.target, checked.stand_in) if baseline)
    return found


def _of_run(baseline: Baseline, tools: str) -> str:
    toolchain = baseline.job.toolchain
    where = " for ".join(filter(None, [toolchain.name, toolchain.backend]))
    if baseline.failure and baseline.failure.excuse:
        return (
            f"With {tools}, {where} gives the original's outputs but for rounding. On generated inputs, "
            f"{baseline.failure.headline}: {baseline.failure.excuse}. Check it on your own with --input."
        )
    if baseline.failure:
        return f"On {where} it fails at {baseline.failure.stage}, so no compiled numbers were checked."
    if baseline.runner.stage == NUMERICS and toolchain.runtime and not toolchain.runtime.judges_itself:
        return f"With {tools}, {where} gives the original's outputs."
    rest = f" The later stages were not run: {baseline.not_run}." if baseline.not_run else ""
    return f"With {tools}, {where} passes {baseline.runner.stage}.{rest}"


def run_times(job: Job, meaning: Meaning, case: Case, cancel: Cancel) -> dict[str, float]:
    """Time both models on the format's own runtime. The original mostly does not run on the tool."""
    samples = meaning.samples_for(case)
    if not samples or case.program is job.case.program or job.format.native_tool is None:
        return {}
    times = {}
    with contextlib.suppress(BadInput):
        native = on_native_tool(replace(job, options=job.options.but(oracle=None, interesting=False)))
        for name, program in (("before", job.case.program), ("after", case.program)):
            fed = Case(program, (), samples[0].inputs, needs_execution=True)
            if (measured := milliseconds(native, fed, cancel)) is not None:
                times[name] = round(measured, 4)
    return times if len(times) == 2 else {}
