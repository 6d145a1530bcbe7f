"""Run the original once through its stages: which one fails, and how."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from reducer.case import Case, Flag, can_generate, edits, sizes_of
from reducer.case.input_files import read_inputs
from reducer.engine.schedule import weightless
from reducer.errors import BadInput, first_line
from reducer.jobs.events import Progress
from reducer.jobs.job import Job
from reducer.options import IMPORT, INFERENCE, NATIVE, NUMERICS, PREPROCESSING, RUN_STAGES
from reducer.oracle import flakiness
from reducer.oracle.cache import Cache
from reducer.oracle.feeding import Feeder, with_generated
from reducer.oracle.oracle import needs_replays
from reducer.oracle.records import Failure, Observation
from reducer.oracle.reference import Unrunnable
from reducer.oracle.runner import Runner
from reducer.system import folders
from reducer.system.process import Cancel
from reducer.system.text import human_bytes
from reducer.toolchains.base import Mode

FIRST_LOOK = Mode(fast=True, find_phase=True)
_LARGE_MODEL_FLAGS = ("--large-model", "--externalize-params")
# An importer holds several copies of the weights. Below this share of its limit, they are not what fills it.
_SIZE_SHARE = 0.05


@dataclass(frozen=True)
class Finding:
    """`job` may differ from the one examined: a failure of the reference belongs to ONNX Runtime."""

    job: Job
    case: Case
    runner: Runner
    observation: Observation
    rate: float = 1.0
    not_run: str | None = None  # why the later stages could not run here
    too_large: bool = False
    dims: dict[str, int] = field(default_factory=dict)

    @property
    def failure(self) -> Failure | None:
        return self.observation.failure

    @property
    def stages(self) -> dict[str, str]:
        """Each stage as passes, fails or not run."""
        order = self.job.toolchain.stages
        last = order.index(self.failure.stage if self.failure else self.runner.stage)
        states = {stage: "passes" if index <= last else "not run" for index, stage in enumerate(order)}
        if (
            NATIVE in states
            and self.runner.stage != NATIVE
            and self.case.live
            and self.runner.reference is None
        ):
            states[NATIVE] = "not run"
        return states | ({self.failure.stage: "fails"} if self.failure else {})


def examine(
    job: Job, cancel: Cancel, cache: Cache | None = None, mode: Mode = FIRST_LOOK, past_stage: bool = True
) -> Finding:
    """Up to the stage asked for; with `past_stage` at least through compilation, to say what does fail."""
    toolchain, wanted = job.toolchain, job.options.stage
    job.watcher(Progress("running the original", job.original.nodes, job.original.bytes))
    if job.case.program.problem:
        job.note(
            "the original fails the ONNX checker, so the bug may be its exporter's: "
            f"{job.case.program.problem}"
        )
    runs = toolchain.takes_inputs and wanted in (None, *RUN_STAGES)
    live, obstacle = _with_inputs(job) if runs else (job.case, None)
    if wanted in (INFERENCE, NUMERICS) and runs and (obstacle := obstacle or toolchain.cannot_run()):
        raise BadInput(obstacle)
    with folders.scratch() as folder:
        first = wanted if wanted in (IMPORT, PREPROCESSING) and not past_stage else static_stage(job)
        finding = _look(job, job.case, job.runner(first or IMPORT), mode, cancel, folder, cache)
        if _is_killed_by_size(finding, cancel):
            helped = _with_large_model_flags(job, cancel, mode)
            if helped is None or wanted in (None, IMPORT):
                return replace(finding, too_large=True)
            return replace(examine(replace(job, case=helped), cancel, cache, mode, past_stage), job=job)
        if finding.failure or not runs:
            return finding
        if obstacle or (obstacle := toolchain.cannot_run() if wanted is None else None):
            return replace(finding, not_run=obstacle)
        dims = sizes_of(live.graph, live.inputs, job.options.dims)
        if assumed := {
            dim: size for dim, size in dims.items() if dim not in job.options.dims and not _is_given(job)
        }:
            job.note(
                f"assuming {', '.join(f'{dim}={size}' for dim, size in assumed.items())}; choose other "
                "sizes with --dim"
            )
        return replace(
            _run(job, with_generated(live, job.options.seed, job.options.dims), mode, cancel, folder),
            dims=dims,
        )


def static_stage(job: Job) -> str:
    """The last stage to run before we have to provide inputs."""
    toolchain, wanted = job.toolchain, job.options.stage
    if wanted == NATIVE or (wanted in RUN_STAGES and not toolchain.takes_inputs):
        return wanted or NATIVE
    return toolchain.last_static_stage if wanted or toolchain.takes_inputs else toolchain.stages[-1]


def _is_given(job: Job) -> bool:
    return bool(job.options.inputs or job.options.input_sets)


def _with_inputs(job: Job) -> tuple[Case, str | None]:
    """The case with the user's inputs, and what stands in the way of running it."""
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
    elif job.reference is None and options.stage == NUMERICS:
        obstacle = "MLIR has no reference of its own; name one with --reference-backend or --reference-flag"
    return replace(job.case, inputs=inputs, live=True), obstacle


def _look(
    job: Job,
    case: Case,
    runner: Runner,
    mode: Mode,
    cancel: Cancel,
    folder: Path | None = None,
    cache: Cache | None = None,
) -> Finding:
    key, rate = f"original {case.digest}", 1.0
    observation = cache.get(key) if cache else None
    if observation is None:
        with runner.trials(case, mode, cancel, folder=folder) as trials:
            observation = flakiness.past_stray_hang(next(trials), trials)
            if needs_replays(runner, observation):
                observation, rate = flakiness.replay(observation, trials)
            elif cache and observation.failure:
                cache.put(key, observation)
    if observation.refusal:
        raise BadInput(f"{observation.refusal.rstrip('.')}; check the flags and the toolchain")
    if observation.note:
        job.note(observation.note)
    if observation.failure and rate < 1:
        job.note(f"the failure is flaky: it showed in {rate:.0%} of the runs, so probes are repeated")
    failure = observation.failure
    return Finding(job, case, replace(runner, stage=failure.stage) if failure else runner, observation, rate)


def _run(job: Job, case: Case, mode: Mode, cancel: Cancel, compiled: Path) -> Finding:
    wanted = job.options.stage
    problem = None if wanted == NATIVE else _reference_problem(job, case, cancel)
    if problem and job.is_mlir:
        raise BadInput(
            f"the reference cannot run the program ({problem}); choose another with --reference-backend"
        )
    if wanted == NATIVE or (problem and wanted != INFERENCE):
        theirs = job.on_onnx_runtime()
        finding = _look(theirs, replace(case, flags=theirs.case.flags), theirs.runner(NATIVE), mode, cancel)
        if finding.failure and not _is_given(job):
            job.note("the inputs were generated; if they are to blame, give real ones with --input")
        if finding.failure or problem is None:
            return finding
    if problem:
        job.note(f"the reference cannot run the model ({problem}), so results are not compared")
    if problem and wanted == NUMERICS:
        raise BadInput(f"there is no reference to compare with ({problem}); use --stage compiled_inference")
    stage = INFERENCE if problem or job.reference is None else wanted or NUMERICS
    if stage == NUMERICS and (random := case.program.random_ops):
        finding = _look(job, case, job.runner(INFERENCE), mode, cancel, compiled)
        steady = None if finding.failure else _without(job, case, random, cancel)
        return _look(job, steady, job.runner(NUMERICS), mode, cancel) if steady else finding
    finding = _look(job, case, job.runner(stage, not problem), mode, cancel, compiled)
    unjudged = stage != NUMERICS and wanted is None and finding.failure is None
    return (
        replace(finding, not_run=problem or "MLIR needs --reference-backend or --reference-flag")
        if unjudged
        else finding
    )


def _reference_problem(job: Job, case: Case, cancel: Cancel) -> str | None:
    if job.reference is None:
        return None
    try:
        job.reference.outputs(case, cancel)
    except Unrunnable as error:
        if (
            job.options.stage == NUMERICS
            and job.toolchain.name == "iree"
            and job.onnx_reference
            and not job.onnx_reference.evaluator
        ):
            job.onnx_reference.evaluator = True
            if _reference_problem(job, case, cancel) is None:
                job.note("ONNX Runtime cannot run the model, so onnx's reference evaluator is the reference")
                return None
        return first_line(re.sub(r"^[\w.]+\.(?=\w+:)", "", str(error)))
    return None


def _without(job: Job, case: Case, random: list[str], cancel: Cancel) -> Case | None:
    """Two right answers of a random op differ, so both sides are given the same draw as an input."""
    feeder = Feeder(job.onnx_reference, case, job.options.seed, job.options.dims)
    steady = case.apply([edits.Delete(op) for op in random], feeder.observer(case, cancel))
    if steady is None or steady.program.random_ops:
        job.note("the outputs are random, so they are not compared")
        return None
    job.note("random ops are replaced by one recorded draw before results are compared")
    return feeder.fed(steady, case, cancel)


def _is_killed_by_size(finding: Finding, cancel: Cancel) -> bool:
    job, failure = finding.job, finding.failure
    if (
        not failure
        or failure.stage != IMPORT
        or failure.signature.kind != "memory"
        or job.toolchain.name != "iree"
    ):
        return False
    light = (
        job.case.apply(weightless(job.case)) if job.original.bytes > _SIZE_SHARE * job.limits.memory else None
    )
    return light is not None and finding.runner.observe(light, FIRST_LOOK, cancel).failure is None


def _with_large_model_flags(job: Job, cancel: Cancel, mode: Mode) -> Case | None:
    """The case with the importer's flags for large models, if it imports with those."""
    missing = [name for name in _LARGE_MODEL_FLAGS if all(flag.name != name for flag in job.case.flags)]
    added = (Flag("import", (name,), -2 - number) for number, name in enumerate(missing))
    helped = replace(job.case, flags=(*job.case.flags, *added))
    observation = job.runner(IMPORT).observe(helped, mode, cancel) if missing else None
    works = observation is not None and observation.failure is None and observation.refusal is None
    flags = " ".join(f"--import-flag={name}" for name in _LARGE_MODEL_FLAGS)
    job.note(
        f"the importer runs out of memory ({human_bytes(job.limits.memory)}) because of the model's size "
        f"({human_bytes(job.original.bytes)}): it imports without its weights"
        + (f", and with {flags}" if works else f". {flags} does not help; raise --memory-limit")
    )
    return helped if works else None
