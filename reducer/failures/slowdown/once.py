"""Time a run once, for a report and not for a verdict."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from reducer.core import Case
from reducer.core.commands import Mode
from reducer.core.toolchain import Toolchain
from reducer.job import Job
from reducer.stages import BENCHMARK
from reducer.system.process import Cancel, Limits, RunContext


def milliseconds(job: Job, case: Case, cancel: Cancel) -> float | None:
    """Return the mean time of a run, on as many threads as the tool takes."""
    toolchain = _for_timing(job)
    if toolchain.runtime is None or not case.needs_execution:
        return None
    with _compiled(toolchain, case, job.limits, cancel) as context:
        mean, timer = toolchain.runtime.benchmark(case, context), toolchain.runtime.timer(case)
        if mean is None and timer:
            return timer.milliseconds(toolchain.run(timer.command, context, Mode(fast=True)).output)
        return mean


def time_and_memory(
    job: Job, case: Case, cancel: Cancel, built: Path | None = None
) -> tuple[float | None, int | None]:
    """Return the milliseconds of a run, on one thread of a CPU, and the peak bytes of its process.

    `built` is a folder in which the program may have been compiled already.
    """
    toolchain = _for_timing(job)
    timer = toolchain.runtime.timer(case) if toolchain.runtime else None
    if timer is None:
        return None, None
    with _compiled(toolchain, case, job.limits, cancel, built) as context:
        outcome = toolchain.run(timer.command, replace(context, weighs_closely=True), Mode())
    return (timer.milliseconds(outcome.output), outcome.peak_memory) if outcome.ok else (None, None)


def _for_timing(job: Job) -> Toolchain:
    """Some tools can time a run only if they are opened for that stage."""
    setup = job.toolchain.setup
    return job.toolchain.open(replace(setup, options=setup.options.but(stage=BENCHMARK)))


@contextlib.contextmanager
def _compiled(
    toolchain: Toolchain, case: Case, limits: Limits, cancel: Cancel, built: Path | None = None
) -> Iterator[RunContext]:
    if built and any(built.iterdir()):
        toolchain.write(case, built)
        yield RunContext(built, limits, cancel, toolchain.variables(case))
        return
    with toolchain.in_scratch(case, limits, cancel) as context:
        for command in toolchain.probe_commands(case, toolchain.last_static_stage):
            toolchain.run(command, context, Mode(fast=True))
        yield context
