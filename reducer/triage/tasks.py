"""The jobs of a triage. They run in other processes, perhaps far away, so only plain data goes in and out."""

from __future__ import annotations

import errno
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from reducer.case.patterns import traits
from reducer.errors import BadInput, first_line
from reducer.jobs import results, suite
from reducer.jobs.commands import without_culprit
from reducer.jobs.examine import examine
from reducer.jobs.job import Job, prepare
from reducer.jobs.reduction import Reduction
from reducer.options import Options
from reducer.oracle.signature import Signature
from reducer.report.result import Result
from reducer.system import folders
from reducer.system.process import Cancel, Setting
from reducer.toolchains.base import Mode
from reducer.toolchains.files import write_case

SETUP = "setup"  # the suite's stage for obtaining a model


@dataclass(frozen=True)
class Cut:
    pattern: list[list[str]]
    origin: list[str]


@dataclass(frozen=True)
class Task:
    name: str
    backend: str
    path: Path
    options: Options
    cuts: Sequence[Cut] = ()  # bugs that were found in this model already


@dataclass
class Survey:
    """`failed` is the first stage that fails; `passed` are those before it that were run."""

    failed: str | None = None
    passed: list[str] = field(default_factory=list)
    not_run: str | None = None
    rounding: bool = False
    reducible: bool = False
    note: str = ""
    signature: Signature | None = None
    phase: str | None = None
    digest: str = ""
    flags: list[str] = field(default_factory=list)
    traits: list[list[str]] = field(default_factory=list)
    cost: float = 0.0


@dataclass
class Reduced:
    result: Result | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    problem: str = ""


def _open(task: Task) -> Job | None:
    job: Job | None = prepare(task.path, task.options)
    for cut in task.cuts:
        job = job and without_culprit(job, cut.pattern, cut.origin)
    return job


def survey(task: Task) -> Survey:
    """A model that cannot be read is a row like any other."""
    try:
        job = _open(task)
        if job is None:
            return Survey()
        finding = examine(job, Cancel(), past_stage=False)
    except BadInput as error:
        return Survey(SETUP, note=str(error).replace(str(task.path), task.path.name))
    failure, program = finding.failure, finding.case.program
    found = Survey(
        passed=[stage for stage, state in finding.stages.items() if state == "passes"],
        not_run=finding.not_run,
    )
    if failure is not None:
        found.failed, found.signature, found.phase = failure.stage, failure.signature, failure.phase
        found.rounding = failure.is_rounding
        found.reducible = not finding.too_large and (not found.rounding or task.options.reduce_rounding)
        found.note = results.clean(
            job, results.checked(finding).message.removeprefix(f"the model fails at {failure.stage}: ")
        )[:400]
        found.digest, found.flags = finding.case.digest, list(map(str, finding.case.flags))
        found.traits = sorted(map(sorted, set(traits(program).values())))
        found.cost = (
            program.nodes + program.bytes / 100_000
        )  # a node costs a compiler about what 100 KB of weights do
    logged = suite.failed_stage(task.path) if task.path.is_dir() and not task.cuts else None
    if logged not in (None, found.failed):
        found.note = f"{found.note} (in the suite's run it failed at {logged})".strip()
    return found


def reduce(task: Task) -> Reduced:
    with folders.scratch() as scratch:
        try:
            job = _open(task)
            result = Reduction(job, scratch / "bundle").run() if job else Result("passes")
        except BadInput as error:
            return Reduced(problem=str(error))
        if result.interrupted:
            raise KeyboardInterrupt
        if result.bundle is None:
            return Reduced(problem=f"on a second run {result.message}")
        home = Path(result.bundle)
        files = {
            file.relative_to(home).as_posix(): file.read_bytes() for file in home.rglob("*") if file.is_file()
        }
    return Reduced(result, files)


def benchmark(task: Task) -> float | None:
    job = prepare(task.path, task.options)
    finding = examine(job, Cancel())
    with folders.scratch() as folder:
        write_case(job.toolchain, finding.case, folder)
        setting = Setting(folder, job.limits, env=job.toolchain.variables(finding.case))
        for command in job.toolchain.commands(finding.case, job.toolchain.last_static_stage):
            job.toolchain.run(command, setting, Mode(fast=True))
        return job.toolchain.benchmark(finding.case, setting) if finding.case.live else None


@dataclass(frozen=True)
class Lost:
    """In place of a job's result: it raised, or took its process with it."""

    reason: str


def guarded(work: Callable[[Task], object], task: Task) -> object:
    """One model never ends the run. A full disk does, since every later row would be wrong."""
    try:
        return work(task)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            return error
        return Lost(first_line(error))
    except Exception as error:
        return Lost(f"{type(error).__name__}: {first_line(error)}")
