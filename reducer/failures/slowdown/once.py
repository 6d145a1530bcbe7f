"""Time a run once, for a report and not for a verdict."""

from __future__ import annotations

from dataclasses import replace

from reducer.core import Case
from reducer.core.commands import Mode
from reducer.job import Job
from reducer.stages import BENCHMARK
from reducer.system.process import Cancel


def milliseconds(job: Job, case: Case, cancel: Cancel) -> float | None:
    """Some tools can time a run only if they are opened for that stage."""
    setup = job.toolchain.setup
    toolchain = job.toolchain.open(replace(setup, options=setup.options.but(stage=BENCHMARK)))
    if toolchain.runtime is None or not case.needs_execution:
        return None
    with toolchain.in_scratch(case, job.limits, cancel) as context:
        for command in toolchain.probe_commands(case, toolchain.last_static_stage):
            toolchain.run(command, context, Mode(fast=True))
        mean, timer = toolchain.runtime.benchmark(case, context), toolchain.runtime.timer(case)
        if mean is None and timer:
            return timer.milliseconds(toolchain.run(timer.command, context, Mode(fast=True)).output)
        return mean
