"""The second step: run the original through its stages, to see which one fails and how."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from reducer.core import Case, can_generate, edits, sizes_of
from reducer.core.commands import Mode
from reducer.core.reference import Reference, Unrunnable
from reducer.errors import BadInput, first_line
from reducer.formats.tensor_files import read_inputs
from reducer.oracle import flakiness
from reducer.oracle.cache import Cache
from reducer.oracle.input_provider import with_generated
from reducer.oracle.records import Failure, Observation
from reducer.oracle.runner import Runner
from reducer.pipeline import large_models
from reducer.pipeline.job import Job, on_native_tool
from reducer.pipeline.references import input_provider, references_of, runner_for
from reducer.progress import Progress
from reducer.stages import IMPORT, INFERENCE, NATIVE, NUMERICS, PREPROCESSING, RUN_STAGES
from reducer.system import folders
from reducer.system.process import Cancel

FIRST_LOOK = Mode(fast=True, find_phase=True)


@dataclass(frozen=True)
class Baseline:
    job: Job  # on the tool that fails, which may be the format's native one
    case: Case
    runner: Runner
    observation: Observation
    rate: float = 1.0  # the share of runs that show the failure
    not_run: str | None = None  # why the later stages could not run here
    too_large: str | None = None  # the evidence that only the model's size stops the importer
    dims: Mapping[str, int] = field(default_factory=dict)
    timings: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls, job: Job, case: Case, runner: Runner, observation: Observation, rate: float = 1.0
    ) -> Baseline:
        """Return the baseline of one observation. After a failure, its runner stops at the failing stage."""
        if failure := observation.failure:
            job = replace(job, toolchain=job.toolchain.for_failure(str(failure.signature)))
            runner = replace(runner, toolchain=job.toolchain, stage=failure.stage)
        return cls(job, case, runner, observation, rate)

    @property
    def failure(self) -> Failure | None:
        return self.observation.failure

    @property
    def stages(self) -> dict[str, str]:
        """Each stage as passes, fails or not run."""
        order = self.job.toolchain.stages
        last = order.index(self.failure.stage if self.failure else self.runner.stage)
        states = {stage: "passes" if index <= last else "not run" for index, stage in enumerate(order)}
        lacks_reference = self.case.needs_execution and self.runner.reference is None
        if NATIVE in states and self.runner.stage != NATIVE and lacks_reference:
            states[NATIVE] = "not run"
        if self.failure:
            states[self.failure.stage] = "fails"
        return states


def run_baseline(
    job: Job, cancel: Cancel, cache: Cache | None = None, mode: Mode = FIRST_LOOK, past_stage: bool = True
) -> Baseline:
    """Run up to the stage asked for; with `past_stage`, at least through compilation, to say what fails."""
    started = time.monotonic()
    job.reporter.show(Progress("running the original", job.original.nodes, job.original.bytes))
    if problem := job.case.program.problem:
        job.reporter.note(
            f"the original fails the {job.format.name} checker, so the bug may be its exporter's: {problem}"
        )
    with folders.scratch() as folder:
        baseline = _all_stages(job, _Look(mode, cancel, folder, cache), past_stage)
    timings = {"loading": started - job.started, "original": time.monotonic() - started}
    return replace(baseline, timings=timings)


def static_stage(job: Job) -> str:
    """Return the last stage to run before we have to provide inputs."""
    toolchain, wanted = job.toolchain, job.options.stage
    if wanted == NATIVE or (wanted in RUN_STAGES and toolchain.runtime is None):
        return wanted or NATIVE
    return toolchain.last_static_stage if wanted or toolchain.runtime else toolchain.stages[-1]


@dataclass(frozen=True)
class _Look:
    """How the original is run. In `folder`, later stages find what the earlier ones made."""

    mode: Mode
    cancel: Cancel
    folder: Path | None = None
    cache: Cache | None = None

    def at(self, job: Job, case: Case, runner: Runner) -> Baseline:
        observation, rate = self._observe(case, runner)
        if observation.unresolved:
            raise BadInput(f"{observation.unresolved.rstrip('.')}; check the flags and the toolchain")
        if observation.note:
            job.reporter.note(observation.note)
        if observation.failure and rate < 1:
            job.reporter.note(
                f"the failure is flaky: it showed in {rate:.0%} of the runs, so probes are repeated"
            )
        return Baseline.of(job, case, runner, observation, rate)

    def _observe(self, case: Case, runner: Runner) -> tuple[Observation, float]:
        key = f"original {case.digest}"
        if self.cache and (known := self.cache.get(key)):
            return known, 1.0
        with runner.trials(case, self.mode, self.cancel, folder=self.folder) as trials:
            observation = flakiness.past_stray_hang(next(trials), trials)
            if flakiness.needs_replays(runner, observation):
                return flakiness.replay(observation, trials)
        if self.cache and observation.failure:
            self.cache.put(key, observation)
        return observation, 1.0


def _all_stages(job: Job, look: _Look, past_stage: bool) -> Baseline:
    runtime, wanted = job.toolchain.runtime, job.options.stage
    runs = runtime is not None and wanted in (None, *RUN_STAGES)
    given, obstacle = _with_given_inputs(job) if runs else (job.case, None)
    if runtime and wanted in (INFERENCE, NUMERICS) and (obstacle := obstacle or runtime.cannot_run()):
        raise BadInput(obstacle)
    stops_early = wanted in (IMPORT, PREPROCESSING) and not past_stage
    baseline = look.at(
        job, job.case, runner_for(job, wanted if wanted and stops_early else static_stage(job))
    )
    if size := large_models.diagnose(job, baseline.failure, look.mode, look.cancel):
        if size.importable is None or wanted in (None, IMPORT):
            return replace(baseline, too_large=size.evidence)
        with folders.scratch() as folder:
            helped = _all_stages(replace(job, case=size.importable), replace(look, folder=folder), past_stage)
        return replace(helped, job=job)
    if baseline.failure or runtime is None or not runs:
        return baseline
    if obstacle or (obstacle := runtime.cannot_run() if wanted is None else None):
        return replace(baseline, not_run=obstacle)
    dims = sizes_of(given.graph, given.inputs, job.options.dims)
    assumed = [f"{dim}={size}" for dim, size in dims.items() if dim not in job.options.dims]
    if assumed and not given.inputs:
        job.reporter.note(f"assuming {', '.join(assumed)}; choose other sizes with --dim")
    case = with_generated(given, job.options.seed, job.options.dims)
    return replace(_run_stages(job, case, replace(look, cache=None)), dims=dims)


def _with_given_inputs(job: Job) -> tuple[Case, str | None]:
    """Return the case with the user's inputs, and what stands in the way of running it."""
    options, graph = job.options, job.case.graph
    inputs = read_inputs(graph, options.inputs, options.input_sets, options.dims)
    obstacle = None
    if odd := next((value for value in graph.inputs if not can_generate(value)), None):
        obstacle = (
            f"input {odd.name!r} is a {odd.type or 'value of no type'}, and only tensors of numbers can be "
            "fed; use --stage compilation"
        )
    elif job.case.program.entry is None:
        obstacle = "the file has no public function to run; use --stage compilation"
    elif options.stage == NUMERICS and not references_of(job):
        obstacle = (
            f"{job.format.name} has no reference of its own; name one with --reference-backend or "
            "--reference-flag"
        )
    return replace(job.case, inputs=inputs, needs_execution=True), obstacle


def _run_stages(job: Job, case: Case, look: _Look) -> Baseline:
    wanted, afresh = job.options.stage, replace(look, folder=None)
    reference, problem = (None, None) if wanted == NATIVE else _first_that_runs(job, case, look.cancel)
    if problem and job.format.native_tool is None:
        raise BadInput(
            f"the reference cannot run the program ({problem}); choose another with --reference-backend"
        )
    if wanted == NATIVE or (problem and wanted != INFERENCE):
        theirs = on_native_tool(job)
        baseline = afresh.at(theirs, replace(case, flags=theirs.case.flags), runner_for(theirs, NATIVE))
        if baseline.failure and not (job.options.inputs or job.options.input_sets):
            job.reporter.note("the inputs were generated; if they are to blame, give real ones with --input")
        if baseline.failure or problem is None:
            return baseline
    if problem and wanted == NUMERICS:
        raise BadInput(f"there is no reference to compare with ({problem}); use --stage compiled_inference")
    if problem:
        job.reporter.note(f"the reference cannot run the model ({problem}), so results are not compared")
    stage = INFERENCE if reference is None else wanted or NUMERICS
    if stage == NUMERICS and case.program.random_ops:
        baseline = look.at(job, case, runner_for(job, INFERENCE, reference))
        steady = None if baseline.failure else _without_random_ops(job, case, reference, look.cancel)
        return afresh.at(job, steady, runner_for(job, NUMERICS, reference)) if steady else baseline
    baseline = look.at(job, case, runner_for(job, stage, reference))
    if stage != NUMERICS and wanted is None and baseline.failure is None:
        needs = f"{job.format.name} needs --reference-backend or --reference-flag"
        return replace(baseline, not_run=problem or needs)
    return baseline


def _first_that_runs(job: Job, case: Case, cancel: Cancel) -> tuple[Reference | None, str | None]:
    """Return the reference to use, or else why the first cannot run the case."""
    references = references_of(job)
    tries_all = job.options.stage == NUMERICS and job.toolchain.name != job.format.native_tool
    problem = None
    for reference in references if tries_all else references[:1]:
        try:
            reference.outputs(case, cancel)
        except Unrunnable as error:
            problem = problem or first_line(re.sub(r"^[\w.]+\.(?=\w+:)", "", str(error)))
            continue
        if problem:
            job.reporter.note(
                f"{references[0].name} cannot run the model, so {reference.name} is the reference"
            )
        return reference, None
    return None, problem


def _without_random_ops(job: Job, case: Case, reference: Reference | None, cancel: Cancel) -> Case | None:
    """Two right answers of a random op differ, so both sides are given the same draw as an input."""
    inputs = input_provider(job, case, reference)
    steady = case.apply([edits.Delete(op) for op in case.program.random_ops], inputs.observer(case, cancel))
    if steady is None or steady.program.random_ops:
        job.reporter.note("the outputs are random, so they are not compared")
        return None
    job.reporter.note("random ops are replaced by one recorded draw before results are compared")
    return inputs.provide(steady, case, cancel)
