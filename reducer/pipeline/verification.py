"""The fourth step: replay a reproducer with stock tools, and meanwhile look for its cause."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from reducer.core import files
from reducer.core.commands import Attachment, Command, Place
from reducer.core.reference import Unrunnable
from reducer.oracle.opinions import second_opinion
from reducer.oracle.oracle import Verdict
from reducer.pipeline import causes, slowdowns
from reducer.pipeline.observing import Cause
from reducer.pipeline.reduction import Reduction
from reducer.pipeline.replay import replay, write_reproducer
from reducer.progress import Progress
from reducer.report.script import SUBJECT, Recipe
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
    cause: Cause = "bug"
    objection: str | None = None  # what is wrong with the reproducer itself
    opinions: Sequence[str] = ()  # of the other references
    others: Sequence[Verdict] = ()  # the legal programs among those that fail in other ways
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)  # of the tensor files without a header
    growth: Mapping[str, Any] = field(default_factory=dict)  # of a slow compile's time with a size


def without_replay(reduction: Reduction, folder: Path) -> Verification:
    """Write the reproducer into the empty `folder` at once, without running anything."""
    rate = reduction.oracle.prober.rate
    recipe, objection = write_reproducer(reduction, folder, (), rate), _known_objection(reduction)
    cause = causes.of_reproducer(reduction.baseline, reduction.case, None, objection)
    return Verification(folder, recipe, reduction.failure.log, rate, cause=cause, objection=objection)


def _known_objection(reduction: Reduction) -> str | None:
    """A model that the checker refuses may still have a legal part that shows a bug."""
    at_run_time = reduction.baseline.objection if reduction.case.needs_execution else None
    is_the_checkers = at_run_time == reduction.baseline.case.program.problem
    return reduction.case.program.problem or (None if is_the_checkers else at_run_time)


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
    with folders.scratch() as work, ThreadPoolExecutor(3) as pool:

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
            growing: Future[dict[str, Any]] = beside(lambda: _growth(reduction, side), {})
            judging = pool.submit(_ask_references, reduction, side)
            if job.jobs == 1:
                wait([judging])
            verified, log = replay(reduction, recipe, folder, work, cancel)
            objection, opinions, others = judging.result()
            facts, place = explaining.result(), locating.result()
        finally:
            side.set()
        where = work / SUBJECT if recipe.timing else work
        for made in (where / name for name in job.toolchain.intermediates):
            if made.is_file() and made.stat().st_size:
                shutil.copyfile(made, folder / made.name)
        runtime = job.toolchain.runtime
        test = runtime.regression_test(case, expected, work) if runtime else None
    attachments = [attachment for attachment in (place.attachment, test) if attachment]
    tensors = files.input_paths(case) + files.expected_paths(expected)
    return Verification(
        folder,
        recipe,
        log,
        rate,
        verified,
        facts,
        place,
        attachments,
        time.monotonic() - started,
        causes.of_reproducer(reduction.baseline, case, facts if looks_closer else None, objection),
        objection,
        opinions,
        others,
        {path: array.shape for path, array in tensors if not path.endswith(".npy")},
        growing.result(),
    )


def _ask_references(reduction: Reduction, cancel: Cancel) -> tuple[str | None, list[str], list[Verdict]]:
    """Return any objection to the reproducer, the opinions on its results, and the legal side failures."""
    oracle, case, runner = reduction.oracle, reduction.case, reduction.oracle.runner
    objection = _known_objection(reduction)
    if not (objection or case.needs_execution):
        objection = oracle.inputs.rejection(case, cancel)
    opinions = []
    if reduction.failure.mismatch and runner.reference and case.program.nodes <= SMALL_NODES:
        interpreters = (one for one in reduction.job.interpreters if one.name != runner.reference.name)
        asked = (second_opinion(runner.numerics, case, runner.reference, one, cancel) for one in interpreters)
        opinions = [opinion.sentence for opinion in asked if opinion]
    checked = ((other, oracle.legal(other.case, case, cancel)) for other in reduction.state.others)
    others = [replace(other, case=legal) for other, legal in checked if legal and (legal.ran or not case.ran)]
    return objection, opinions, others


def _growth(reduction: Reduction, cancel: Cancel) -> dict[str, Any]:
    found = reduction.failure.slowdown
    return slowdowns.growth(reduction.oracle.runner, reduction.case, found, cancel) if found else {}


def _locate(reduction: Reduction, cancel: Cancel) -> Place:
    failure, runner, case = reduction.failure, reduction.oracle.runner, reduction.case
    if failure.slowdown:
        return slowdowns.where_the_time_goes(runner, case, cancel)[0]
    if failure.signature.kind in ("hang", "memory"):  # every look would cost a whole time-out
        return Place(phase=reduction.oracle.prober.mode.stop_at)

    def is_same(command: Command, outcome: Outcome) -> bool:
        other = runner.failure(case, command, outcome)
        return other is not None and failure.signature.matches(other.signature)

    with folders.scratch() as folder:
        runner.toolchain.write(case, folder)
        context = RunContext(folder, runner.limits, cancel, runner.toolchain.variables(case))
        return runner.toolchain.locate(case, failure.stage, context, is_same)
