"""Whose fault a failure is, decided by control experiments. docs/verdicts.md describes them."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reducer.core import Case, Program, edits
from reducer.core.commands import Mode
from reducer.core.editing import EditFailed, editing
from reducer.core.reference import ExpectedOutputs
from reducer.diagnose.observing import Baseline
from reducer.errors import BadInput, shortened
from reducer.failures.failure import Failure, Observation
from reducer.failures.runner import Runner
from reducer.inputs.references import input_provider
from reducer.inputs.samples import given_inputs
from reducer.job import Job
from reducer.oracle import flakiness
from reducer.passes import strategies
from reducer.stages import IMPORT, INFERENCE, NATIVE
from reducer.system.process import Cancel

_PLAIN = ("float32",)
_CONTROL_SECONDS = 30
_REFUSAL = re.compile(
    r"(?i)unsupported|unimplemented|unknown op(erator|eration)?\b|not (yet )?(support|implement)|legalize"
)


class VersionTooNew(BadInput):
    """The tool reads no program in this version of the format."""


def attribute(baseline: Baseline, cancel: Cancel) -> Baseline:
    """Return the baseline with its cause. Raise BadInput if that is the environment, and nothing has run."""
    job, failure = baseline.job, baseline.failure
    if failure and failure.cause:
        return replace(baseline, cause=failure.cause, objection=failure.excuse)
    if failure is None or baseline.cause or job.toolchain.runs_in_process or failure.is_measured:
        return replace(baseline, cause=baseline.cause or ("bug" if failure else None))
    runtime = job.toolchain.runtime
    if failure.stage == INFERENCE and runtime and (limit := runtime.device_limit(failure.log)):
        return replace(_not_run(baseline, limit), has_no_target=True)
    if baseline.case.needs_execution and (limit := _precision_limit(baseline, failure, cancel)):
        return _not_run(baseline, limit)
    if failure.excuse:
        return baseline
    if blamed := _by_trivial_programs(baseline, failure, cancel):
        return blamed
    if _fails_on_any_kernel(baseline, failure, cancel):
        reason = (
            f"the device fails in the same way on a trivial program ({shortened(failure.headline)}); "
            "check that the tool and the target suit this GPU"
        )
        return replace(_not_run(baseline, reason), has_no_target=True)
    problem = baseline.case.program.problem
    if baseline.objection or not problem:
        return replace(baseline, cause="model" if baseline.objection else "bug")
    return _despite_checker(baseline, failure, problem, cancel)


def run_first_control(job: Job, runner: Runner, cancel: Cancel) -> None:
    """Make the run that `attribute` starts with after a failure to compile, for the runner to record."""
    unrun = Baseline(job, job.case, runner, Observation())
    _trivial_failure(unrun, _boundary_dtypes(job.case), job.case.program, cancel)


def _by_trivial_programs(baseline: Baseline, failure: Failure, cancel: Cancel) -> Baseline | None:
    """Return the baseline with its cause, if a program that only returns such inputs fails too."""
    job, dtypes, program = baseline.job, _boundary_dtypes(baseline.case), baseline.case.program
    alike = _trivial_failure(baseline, dtypes, program, cancel)
    if alike and failure.matches(_trivial_failure(baseline, _PLAIN, None, cancel)):
        subject = "--oracle" if job.toolchain.opaque else failure.stage
        remedy = (
            "check the command" if job.toolchain.opaque else "check the toolchain, its flags and the device"
        )
        raise BadInput(
            f"{subject} fails in the same way on a trivial model ({shortened(failure.headline)}); {remedy}"
        )
    if alike and baseline.case.needs_execution and failure.stage != NATIVE:
        bare = replace(baseline, case=replace(baseline.case, flags=()))
        if not baseline.case.flags or _trivial_failure(bare, dtypes, program, cancel):
            return _not_run(
                baseline,
                f"{job.toolchain.name} cannot be handed tensors of {' and '.join(dtypes)} here: a program "
                f"that only returns them fails ({shortened(alike.headline)}); cast them inside the model",
            )
    elif failure.matches(alike):
        if failure.matches(_trivial_failure(baseline, _PLAIN, program, cancel)):
            reader = "the importer" if failure.stage == IMPORT else job.toolchain.name
            raise VersionTooNew(
                f"{reader} reads no model of this version, opset {program.opset} "
                f"({shortened(failure.headline)}); use a newer toolchain, or export at an older opset"
            )
        return replace(baseline, cause="unsupported")
    return None


def _fails_on_any_kernel(baseline: Baseline, failure: Failure, cancel: Cancel) -> bool:
    """Return whether a GPU fails alike on programs of different ops, with none of the optional flags."""
    job, case = baseline.job, baseline.case
    if not (
        case.needs_execution and failure.stage != NATIVE and job.toolchain.backends.needs_gpu(job.options)
    ):
        return False
    variables = tuple(flag for flag in case.flags if flag.kind == "env")
    controls = [replace(one, flags=variables) for one in job.format.doublings(job.toolchain.environment)]
    return bool(controls) and all(failure.matches(_failure_of(one, baseline, cancel)) for one in controls)


def _despite_checker(baseline: Baseline, failure: Failure, complaint: str, cancel: Cancel) -> Baseline:
    """A complaint counts only if the reference refuses the model too, and the failure goes with it."""
    job, case = baseline.job, baseline.case
    given = case if case.needs_execution else replace(case, inputs=given_inputs(job))
    inputs = input_provider(job, given)
    if witness := inputs.witness(given, cancel):
        return replace(baseline, cause="bug", witness=witness)
    words = set(re.findall(r"[^\s,:()']+", complaint))
    ops = case.graph.top
    named = [op for op in ops if words & {op.label, op.location}] or [op for op in ops if op.kind in words]
    rest = None
    with contextlib.suppress(EditFailed), editing():
        rest = case.apply([edits.Delete(op.id) for op in named]) if named else None
    if rest and not rest.program.problem and not rest.needs_execution:
        seen = baseline.runner.observe(rest, Mode(fast=True), cancel)
        if failure.matches(seen.failure):
            return replace(baseline, cause="bug")
    return replace(baseline, cause="model", objection=complaint)


def _not_run(baseline: Baseline, reason: str) -> Baseline:
    """Return the baseline of a model that compiles, and that cannot be run as things are set up."""
    job = baseline.job
    if job.options.stage is not None:
        raise BadInput(reason)
    runner = replace(baseline.runner, stage=job.toolchain.last_static_stage, reference=None)
    passed = replace(baseline.observation, failure=None)
    return Baseline(job, job.case, runner, passed, not_run=reason, cause="environment")


def _precision_limit(baseline: Baseline, failure: Failure, cancel: Cancel) -> str | None:
    """Return the remedy, if the failure comes from a dtype that the tool narrows unless it is told not to."""
    case, runtime = baseline.case, baseline.job.toolchain.runtime
    if runtime is None or (found := runtime.precision_flag(case)) is None:
        return None
    flag, effect = found
    exact = baseline.runner.observe(replace(case, flags=(*case.flags, flag)), Mode(fast=True), cancel)
    if exact.unresolved or failure.matches(exact.failure):
        return None
    if exact.failure:
        return f"{effect}. With `-- {flag}` the model fails at {exact.failure.stage}; add that to reduce it"
    return f"{effect}; add `-- {flag}`"


def _boundary_dtypes(case: Case) -> list[str]:
    dtypes = {type_.dtype for type_ in case.graph.boundary_types().values() if type_}
    return sorted(dtype for dtype in dtypes if re.fullmatch(r"bool|(b?float|u?int)\d\w*", dtype)) or [*_PLAIN]


def _trivial_failure(
    baseline: Baseline, dtypes: Sequence[str], like: Program | None, cancel: Cancel
) -> Failure | None:
    """Return how a program that only returns its inputs fails under the baseline's commands, if it does."""
    job = baseline.job
    program = job.format.trivial(job.toolchain.environment, dtypes, like)
    case = Case(program, baseline.case.flags)
    if baseline.case.needs_execution:
        arrays = [np.array([1, 2, 4, 0 if dtype == "bool" else 8]).astype(dtype) for dtype in dtypes]
        inputs = {value.name: array for value, array in zip(program.graph.inputs, arrays, strict=True)}
        expected = dict(zip(program.graph.outputs, arrays, strict=True))
        case = replace(case, inputs=inputs, expected=expected, needs_execution=True)
    return _failure_of(case, baseline, cancel)


def _failure_of(case: Case, baseline: Baseline, cancel: Cancel) -> Failure | None:
    """Return how a control fails under the baseline's commands, if it does."""
    job = baseline.job
    runner = replace(baseline.runner, reference=ExpectedOutputs() if case.needs_execution else None)
    # A runtime may deadlock now and then after an error, which should not cost a whole time-out.
    seconds = (
        None if job.toolchain.prefix or job.toolchain.opaque else min(runner.limits.seconds, _CONTROL_SECONDS)
    )
    with runner.trials(case, Mode(fast=True, one_thread=True), cancel, seconds) as trials:
        return flakiness.past_stray_hang(next(trials), trials).failure


def is_refusal(failure: Failure) -> bool:
    return bool(_REFUSAL.search(failure.headline))


def may_be_unsupported(baseline: Baseline) -> bool:
    """A crash, a hang or a wrong result is a bug even in the plainest program."""
    failure = baseline.failure
    if failure is None or baseline.case.needs_execution or not failure.is_diagnostic:
        return False
    if baseline.job.options.oracle is not None:  # it may run and compare too, so only its words can tell
        return is_refusal(failure)
    if not (
        is_refusal(failure) or baseline.job.format.has_plainest_forms
    ):  # no control shows that the op is lacking
        return False
    return not re.search(r"Stack dump|Assertion|UNREACHABLE", failure.log)


def with_plainest_form(baseline: Baseline, cancel: Cancel) -> Baseline:
    """Return the baseline as unsupported if the op that the error names fails in its plainest form too."""
    failure = baseline.failure
    if baseline.cause != "bug" or failure is None or not may_be_unsupported(baseline):
        return baseline
    plain = None
    with contextlib.suppress(EditFailed), editing():
        plain = strategies.plainest_form(baseline.case, failure.hint)
    if plain is None or plain.program.problem:
        return baseline
    seen = baseline.runner.observe(plain, Mode(fast=True, one_thread=True), cancel).failure
    return replace(baseline, cause="unsupported") if failure.matches(seen) else baseline
