"""The fourth step: replay a reproducer with stock tools, and meanwhile look for its cause."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from reducer.core.commands import Attachment, Command, Place
from reducer.core.reference import Unrunnable
from reducer.pipeline.reduction import Reduction
from reducer.pipeline.replay import replay, write_reproducer
from reducer.progress import Progress
from reducer.report.script import Recipe
from reducer.search.ablation import Fact, explain
from reducer.system import folders
from reducer.system.process import Cancel, Outcome, RunContext

T = TypeVar("T")
SMALL_NODES = 200  # past this a reproducer is not explained or drawn; the search was cut short
_LOWEST_RATE = 0.02


@dataclass(frozen=True)
class Verification:
    folder: Path  # holds the reproducer, its script and what the replay made of it
    recipe: Recipe
    log: str
    rate: float
    verified: bool = False
    facts: Sequence[Fact] = ()
    place: Place = Place()
    attachments: Sequence[Attachment] = ()
    seconds: float | None = None  # None where nothing was run


def without_replay(reduction: Reduction, folder: Path) -> Verification:
    """Write the reproducer into the empty `folder` at once, without running anything."""
    rate = reduction.oracle.prober.rate
    return Verification(folder, write_reproducer(reduction, folder, (), rate), reduction.failure.log, rate)


def verify(reduction: Reduction, folder: Path, cancel: Cancel) -> Verification:
    """Write the reproducer into the empty `folder`, and replay it from its zip."""
    started, job, case, prober = time.monotonic(), reduction.job, reduction.case, reduction.oracle.prober
    job.reporter.show(Progress("verifying", case.program.nodes, case.program.bytes, reduction.probes - 1))
    rate = max(prober.measure_rate(case, cancel), _LOWEST_RATE) if prober.rate < 1 else 1.0
    try:
        expected = prober.runner.expected(case, cancel)
    except Unrunnable:
        expected = []
    recipe = write_reproducer(reduction, folder, expected, min(rate, prober.rate))
    looks_closer = not reduction.state.stopped and case.program.nodes <= SMALL_NODES
    side = Cancel(cancel)
    with folders.scratch() as work, ThreadPoolExecutor(2) as pool:

        def beside(task: Callable[[], T], default: T) -> Future[T]:
            """Start a task that runs during the replay, or before it if only one thing may run at a time."""
            future = pool.submit(task if looks_closer else lambda: default)
            if job.jobs == 1:
                wait([future])
            return future

        try:
            explaining: Future[list[Fact]] = beside(
                lambda: explain(reduction.oracle, case, job.jobs, side), []
            )
            locating = beside(lambda: _locate(reduction, side), Place())
            verified, log = replay(reduction, recipe, folder, work, cancel)
            facts, place = explaining.result(), locating.result()
        finally:
            side.set()
        for made in (work / name for name in job.toolchain.intermediates):
            if made.is_file() and made.stat().st_size:
                shutil.copyfile(made, folder / made.name)
        runtime = job.toolchain.runtime
        test = runtime.regression_test(case, expected, work) if runtime else None
    attachments = [attachment for attachment in (place.attachment, test) if attachment]
    seconds = time.monotonic() - started
    return Verification(folder, recipe, log, rate, verified, facts, place, attachments, seconds)


def _locate(reduction: Reduction, cancel: Cancel) -> Place:
    failure, runner, case = reduction.failure, reduction.oracle.runner, reduction.case
    if failure.signature.kind in ("hang", "memory"):  # every look would cost a whole time-out
        return Place(phase=reduction.oracle.prober.mode.stop_at)

    def is_same(command: Command, outcome: Outcome) -> bool:
        other = runner.failure(case, command, outcome)
        return other is not None and failure.signature.matches(other.signature)

    with folders.scratch() as folder:
        runner.toolchain.write(case, folder)
        context = RunContext(folder, runner.limits, cancel, runner.toolchain.variables(case))
        return runner.toolchain.locate(case, failure.stage, context, is_same)
