"""The jobs of a triage. They run in other processes, perhaps far away, so only plain data goes in and out."""

from __future__ import annotations

import contextlib
import errno
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from reducer.bundle import results
from reducer.bundle.result import Result
from reducer.core.patterns import pattern_of
from reducer.core.repairs import NotApplicable
from reducer.diagnose.baseline import run_baseline
from reducer.diagnose.expectations import is_reducible
from reducer.diagnose.observing import Baseline
from reducer.errors import BadInput, first_line, own_fault
from reducer.experiments.catalogue import with_switches
from reducer.experiments.steps import apply_all
from reducer.failures.signature import Signature
from reducer.failures.slowdown.builds import milliseconds
from reducer.formats.registry import default_format
from reducer.job import Job, prepare
from reducer.options import Options
from reducer.oracle import keys
from reducer.privacy import clean
from reducer.progress import Progress
from reducer.stages import NUMERICS
from reducer.system import folders, stamps, text
from reducer.system.process import Cancel
from reducer.toolchains import registry
from reducer.toolchains.opening import open_toolchain
from reducer.workflows.keep_going import without_culprit
from reducer.workflows.one_bug import reduce_bug

SETUP = "setup"  # the suite's stage for obtaining a model
_BYTES_PER_NODE = 100_000  # a node costs a compiler about what this much of weights does


@dataclass(frozen=True)
class Cut:
    pattern: list[list[str]]
    origin: list[str]


@dataclass(frozen=True)
class Task:
    name: str
    column: str  # its label: BACKEND, or BACKEND+NAME for a set of flags
    path: Path
    options: Options
    cuts: Sequence[Cut] = ()  # bugs that were found in this model already
    bundle: Mapping[str, bytes] = field(default_factory=dict)  # to be run in place of the model
    cure: Sequence[str] | None = None  # the optimisations to switch off; an empty list is all of them

    @property
    def backend(self) -> str:
        """A bug that needs none of a column's flags is one bug in all the columns of this backend."""
        return backend_of(self.column)


def backend_of(column: str) -> str:
    """Return a column's label without the name of its set of flags."""
    return column.partition("+")[0]


@dataclass(frozen=True)
class Survey:
    """`failed` is the first stage that fails; `passed` are those before it that were run."""

    failed: str | None = None
    passed: list[str] = field(default_factory=list)
    not_run: str | None = None
    rounding: bool = False
    reducible: bool = False
    note: str = ""
    signature: Signature | None = None
    digest: str = ""
    flags: list[str] = field(default_factory=list)
    traits: list[list[str]] = field(default_factory=list)
    cost: float = 0.0
    before_backend: bool = False  # the failure is the same for every backend
    files: list[stamps.Stamp] = field(default_factory=list)  # those that only the model itself names
    cause: str | None = None
    uncut: bool = False  # the task's last cut could not be made, or leaves nothing to run
    content: str = ""  # the digest of the model as it was loaded
    inconclusive: bool = False  # the later stages were not run, although there is a device for them


@dataclass(frozen=True)
class TaskResult:
    result: Result
    files: dict[str, bytes]


def _open(task: Task) -> Job | None:
    def log_probe(progress: Progress) -> None:
        with contextlib.suppress(BrokenPipeError):
            if progress.probe:
                print(text.printable(f"probe: {task.name}: {progress.probe}"), file=sys.stderr)

    job: Job | None = prepare(task.path, task.options, log_probe)
    for cut in task.cuts:
        job = job and without_culprit(job, cut.pattern, cut.origin)
    return _switched_off(job, task.cure) if job and task.cure is not None else job


def _switched_off(job: Job, cure: Sequence[str]) -> Job:
    with job.toolchain.in_scratch(job.case, job.limits, Cancel()) as context:
        offered = job.toolchain.optimisations(job.case, NUMERICS, context)
    change = with_switches(job.case, [one for one in offered if one.word in cure or not cure])
    with contextlib.suppress(NotApplicable):
        if applied := apply_all(change.steps, job.case):
            return replace(job, case=applied[-1][1].case)
    return job


def survey(task: Task) -> Survey:
    """A model that cannot be read is a row like any other."""
    try:
        job = _open(task)
        if job is None:
            return Survey(uncut=True)
        baseline = run_baseline(job, Cancel(), past_stage=False)
    except BadInput as error:
        return Survey(SETUP, note=str(error).replace(str(task.path), task.path.name))
    found = _surveyed(baseline)
    logged = registry.suite().failed_stage(task.path) if task.path.is_dir() and not task.cuts else None
    if logged not in (None, found.failed):
        return replace(found, note=f"{found.note} (in the suite's run it failed at {logged})".strip())
    return found


def absence(task: Task) -> str | None:
    """Return why this machine cannot run what the task's toolchain compiles, if it cannot."""
    with contextlib.suppress(BadInput):
        runtime = open_toolchain(task.options, default_format()).runtime
        return runtime.cannot_run() if runtime else None
    return None


def _surveyed(baseline: Baseline) -> Survey:
    job, failure, program = baseline.job, baseline.failure, baseline.case.program
    found = Survey(
        passed=[stage for stage, state in baseline.stages.items() if state == "passes"],
        not_run=baseline.not_run,
        inconclusive=baseline.is_inconclusive,
        cause=baseline.cause,
        files=stamps.of_files(job.original.files),
    )
    if failure is None:
        return found
    message = results.of_baseline(baseline).message.removeprefix(f"the model fails at {failure.stage}: ")
    return replace(
        found,
        failed=failure.stage,
        signature=failure.signature,
        before_backend=job.toolchain.is_before_backend(failure.stage, failure.phase),
        rounding=failure.is_rounding,
        reducible=is_reducible(baseline),
        note=clean(job, message)[:400],
        digest=baseline.case.digest,
        content=job.original.digest,
        flags=list(map(str, baseline.case.flags)),
        traits=pattern_of(program),
        cost=program.nodes + program.bytes / _BYTES_PER_NODE,
    )


def reduce(task: Task) -> TaskResult | Lost:
    with folders.scratch() as scratch:
        try:
            job = _open(task)
            result = _reduced(job, scratch / "bundle") if job else Result(status="passes")
        except BadInput as error:
            return Lost(str(error))
        if result.interrupted:
            raise KeyboardInterrupt
        if result.bundle is None:
            return Lost(f"on a second run {result.message}")
        return TaskResult(result, read_files(Path(result.bundle)))


def _reduced(job: Job, folder: Path) -> Result:
    cache = keys.open_cache(job, "reduce")
    result = reduce_bug(job, folder, cache).result
    if result.status != "stopped":
        cache.store.discard()
    return result


def read_files(folder: Path) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in folders.files_in(folder)}


def benchmark(task: Task) -> float | None:
    job = prepare(task.path, task.options)
    return milliseconds(job, run_baseline(job, Cancel()).case, Cancel())


@dataclass(frozen=True)
class Lost:
    """In place of a job's result: it has none, raised, or took its process with it."""

    reason: str


def guarded(work: Callable[[Task], object], task: Task) -> object:
    """One model never ends the run. A full disk does, since every later row would be wrong."""
    try:
        return work(task)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return error
        return Lost(first_line(error))
    except Exception as error:
        return Lost(own_fault(error))
