"""The second step: run the original through its stages, to see which fails, and whose fault that is."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from reducer.core.commands import Mode
from reducer.core.sizes import unfeedable
from reducer.diagnose import causes, execution, large_models, sampling
from reducer.diagnose.observing import FIRST_LOOK, Baseline, Look
from reducer.diagnose.steadier import on_cpu_alone
from reducer.errors import BadInput
from reducer.failures import kinds
from reducer.failures.failure import Failure
from reducer.failures.kinds import runner_for
from reducer.inputs.decoders import samples_to_run
from reducer.inputs.references import references_of
from reducer.inputs.samples import Sample
from reducer.job import Job
from reducer.oracle.cache import Cache
from reducer.progress import Progress
from reducer.stages import (
    COMPILATION,
    IMPORT,
    INFERENCE,
    NATIVE,
    NEED_INPUTS,
    NUMERICS,
    PREPROCESSING,
    RUN_STAGES,
)
from reducer.system import folders
from reducer.system.process import Cancel
from reducer.system.threads import ahead


def run_baseline(
    job: Job,
    cancel: Cancel,
    cache: Cache | None = None,
    mode: Mode = FIRST_LOOK,
    past_stage: bool = True,
    controls: bool = True,
    samples: Sequence[Sample] = (),
    flaky: Mapping[str, float] | None = None,
    folder: Path | None = None,
) -> Baseline:
    """Run up to the stage asked for; with `past_stage`, at least through compilation, to say what fails.

    `samples` take the place of the job's own, and none are added to them. A stage that has been
    `flaky` passes only after the runs that would have shown a failure of that rate. An empty `folder`
    keeps what the compiler makes.
    """
    started = time.monotonic()
    job.reporter.show(Progress("running the original", job.original.nodes, job.original.bytes))
    if problem := job.case.program.problem:
        job.reporter.note(f"the original fails the {job.format.name} checker: {problem}")
    if job.toolchain.needs_sizes and controls:
        job = execution.with_fitting_sizes(job, cancel)
    is_early = bool(controls and cache and job.may_overlap_original and job.options.stage not in RUN_STAGES)
    control = ahead(partial(_control_into_cache, job, cache), cancel, is_early)
    with folders.scratch() as scratch, control as wait_for_control:
        look = Look(
            mode, cancel, folder or scratch, cache, controls, adds_samples=not samples, flaky=flaky or {}
        )
        owner = kinds.owner_of(job.options.stage)
        baseline = (
            _own_stage(job, owner, look, samples) if owner else _all_stages(job, look, past_stage, samples)
        )
        baseline = on_cpu_alone(baseline, look)
        if is_early and baseline.failure and not baseline.case.needs_execution:
            wait_for_control()
    if controls and baseline.runner.stage == NUMERICS and not (baseline.failure or baseline.not_run):
        reason = job.toolchain.blind_spot(baseline.case)
        baseline = sampling.unchecked(baseline, reason, None) if reason else baseline
    baseline = causes.attribute(baseline, cancel) if controls else baseline
    timings = {"loading": started - job.started, "original": time.monotonic() - started}
    return replace(baseline, timings=timings)


def _control_into_cache(job: Job, cache: Cache | None, cancel: Cancel) -> None:
    """The first control does not depend on how the original fails, so it can run beside that."""
    runner = replace(runner_for(job, static_stage(job)), record=cache.ahead().recorded if cache else None)
    causes.run_first_control(job, runner, cancel)


@contextlib.contextmanager
def as_first_look(cache: Cache) -> Iterator[None]:
    """Forget a run that ends in bad input: what is then put right need not show in the cache's key."""
    try:
        yield
    except BadInput:
        cache.store.discard()
        raise


def static_stage(job: Job) -> str:
    """Return the last stage to run before we have to provide inputs."""
    toolchain, wanted = job.toolchain, job.options.stage
    if wanted == NATIVE or (wanted in RUN_STAGES and toolchain.runtime is None):
        return wanted or NATIVE
    return toolchain.last_static_stage if wanted or toolchain.runtime else toolchain.stages[-1]


def _all_stages(job: Job, look: Look, past_stage: bool, samples: Sequence[Sample] = ()) -> Baseline:
    """Compile the original, and then run it on each sample, as far as that is wanted and possible."""
    runtime, wanted = job.toolchain.runtime, job.options.stage
    is_to_run = runtime is not None and wanted in (None, *RUN_STAGES)
    obstacle = _obstacle(job) if is_to_run else None
    if is_to_run and not obstacle:
        samples = samples or samples_to_run(job, look.cancel)
    if is_to_run and wanted in (INFERENCE, NUMERICS):
        _get_ready_to_run(job, samples, obstacle)

    stage = wanted if wanted in (IMPORT, PREPROCESSING) and not past_stage else static_stage(job)
    will_compare = runtime and wanted is None and not (obstacle or runtime.cannot_run())
    compiled = _compiled(job, look, stage, samples if will_compare else ())
    if size := large_models.diagnose(job, compiled.failure, look.mode, look.cancel):
        if size.importable is None or wanted in (None, IMPORT):
            return replace(compiled, too_large=size.evidence, cause="environment")
        with folders.scratch() as folder:  # a later stage was asked for, and flags get the model there
            importable, afresh = replace(job, case=size.importable), replace(look, folder=folder)
            return replace(_all_stages(importable, afresh, past_stage, samples), job=job)
    if compiled.failure or compiled.not_run or not is_to_run:
        return compiled
    return _not_runnable(compiled, obstacle) or sampling.run_samples(compiled, samples, look)


def _compiled(job: Job, look: Look, stage: str, to_compare: Sequence[Sample]) -> Baseline:
    """With random ops, the comparisons need a second compile, which runs beside the first."""
    if not (to_compare and job.case.program.random_ops and job.may_overlap_original):
        return look.at(job, job.case, runner_for(job, stage))
    second = partial(execution.compile_with_one_draw, job, to_compare[0], look)
    with ahead(second, look.cancel, is_early=True) as wait_for_second:
        compiled = look.at(job, job.case, runner_for(job, stage))
        if not compiled.failure:
            wait_for_second()
    return compiled


def _get_ready_to_run(job: Job, samples: Sequence[Sample], obstacle: str | None) -> None:
    """The user has asked for a run, so an obstacle is bad input, and is said before the compile."""
    runtime, compares = job.toolchain.runtime, job.options.stage == NUMERICS
    if compares and not obstacle and not samples[0].expected and not references_of(job):
        raise BadInput(
            f"{job.format.name} has no reference of its own; name one with --reference-backend, "
            "--reference-flag, --good-toolchain or --expected"
        )
    if reason := obstacle or (runtime and runtime.cannot_run()):
        raise BadInput(reason)
    for interpreter in job.interpreters if compares else ():
        interpreter.start()  # it loads during the compile


def _not_runnable(compiled: Baseline, obstacle: str | None) -> Baseline | None:
    """Return the baseline with the reason, if the device or the program allows no run."""
    job, runtime = compiled.job, compiled.job.toolchain.runtime
    absence = runtime.cannot_run() if runtime and job.options.stage is None else None
    if not (absence or obstacle):
        return None
    has_no_target = bool(absence) or job.case.program.entry is None
    return replace(compiled, not_run=absence or obstacle, has_no_target=has_no_target)


def _own_stage(job: Job, kind: type[Failure], look: Look, samples: Sequence[Sample]) -> Baseline:
    """Observe a stage that one kind has to itself. A run is first seen to work, on fitting inputs."""
    afresh = replace(look, folder=None)
    if job.options.stage not in NEED_INPUTS:
        return afresh.at(job, job.case, kind.runner_for(job, job.case, runner_for(job, COMPILATION)))
    plain = replace(job, options=job.options.but(stage=INFERENCE, good_toolchain=None))
    ran = _all_stages(plain, replace(look, adds_samples=False), past_stage=False, samples=samples)
    if ran.not_run:
        raise BadInput(ran.not_run)
    if ran.failure:
        return replace(ran, job=job)
    seen = afresh.at(job, ran.case, kind.runner_for(job, ran.case, ran.runner))
    return replace(seen, dims=ran.dims)


def failing_with(baseline: Baseline, near_miss: Failure) -> Baseline:
    """Return the baseline that the stage of a near miss would have had, where that is the failure."""
    job, kind = baseline.job, type(near_miss)
    runner = kind.runner_for(job, job.case, runner_for(job, COMPILATION))
    seen = replace(baseline.observation, failure=near_miss, near_miss=None, unresolved=None)
    return replace(Baseline.of(job, job.case, runner, seen), cause=near_miss.cause)


def _obstacle(job: Job) -> str | None:
    """Return what in the program stands in the way of running it."""
    if odd := unfeedable(job.case.graph):
        return f"{odd}, and a run takes and gives only tensors of whole-byte numbers; use --stage compilation"
    if missing := [weight.key for weight in job.case.program.external_weights if weight.read is None]:
        return f"no archive beside the model has its parameter {missing[0]!r}; give one with --parameters"
    if job.case.program.entry is None:
        return "the file has no public function to run; use --stage compilation"
    return None
