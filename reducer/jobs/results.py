"""Turn findings into results."""

from __future__ import annotations

import shlex
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from reducer.case import Case, Flag, Program
from reducer.case.flags import variables_of
from reducer.jobs.examine import Finding
from reducer.jobs.job import Job
from reducer.options import COMPILATION
from reducer.oracle.records import Failure
from reducer.report.privacy import scrub
from reducer.report.result import Flags, Result, Size, Variables
from reducer.system import text
from reducer.system.process import Outcome
from reducer.toolchains.base import Command

_HEADLINE = 600


def size_of(program: Program) -> Size:
    return Size(program.nodes, program.bytes)


def clean(job: Job, content: str) -> str:
    environment = job.toolchain.environment
    places = [job.path.absolute().parent, *(folder.parent for folder in environment.folders[:1])]
    return scrub(content, places)


def describe(job: Job, status: str, failure: Failure | None, kept: Case | None = None) -> Result:
    """What every result says. `kept` is the case that the search ended with."""
    given, left = job.case.flags, (kept or job.case).flags
    ids = {flag.id for flag in left}
    removed = [flag for flag in given if flag.id not in ids]
    result = Result(
        status,
        before=size_of(job.original),
        after=size_of(kept.program if kept else job.original),
        flags=Flags(_spelt(left), _spelt(removed)),
        env=Variables(variables_of(left), variables_of(removed)),
        versions=job.versions,
        notes=list(job.notes),
        seconds=round(time.monotonic() - job.started, 2),
    )
    if failure is not None:
        result.stage, result.signature = failure.stage, clean(job, str(failure.signature))
        result.error = clean(job, failure.headline[:_HEADLINE])
        result.mismatch = msgspec.to_builtins(failure.mismatch)
    return result


def _spelt(flags: Sequence[Flag]) -> list[str]:
    return [str(flag) for flag in flags if flag.kind != "env"]


def checked(finding: Finding) -> Result:
    """The result of a look at the original: passes, fails or rounding."""
    job, failure = finding.job, finding.failure
    status = "passes" if failure is None else "rounding" if failure.is_rounding else "fails"
    result = describe(job, status, failure)
    result.stages, result.dims, result.failure_rate, result.probes = (
        finding.stages,
        finding.dims,
        finding.rate,
        1,
    )
    if failure is None:
        result.stage = finding.runner.stage
        later = [stage for stage, state in result.stages.items() if state == "not run"]
        reason = finding.not_run or "leave out --stage to run them"
        result.message = (
            f"the model passes {result.stage}" + f"; not run: {', '.join(later)} ({reason})" * bool(later)
        )
    elif failure.mismatch and failure.mismatch.rounding:
        result.message = f"{result.error}, but only by rounding: {failure.mismatch.rounding}"
    elif finding.too_large:
        result.message = f"the model fails at {failure.stage}: {job.notes[-1]}"
    else:
        result.message = f"the model fails at {failure.stage}: {result.error}"
    if failure is not None and (logged := logged_otherwise(finding)):
        result.message += f"; the log shows another failure: {logged}"
    elif failure is None and job.log and job.log.output:
        result.message += "; the log's failure does not show, so check the release (--toolchain)"
    return result


def nothing_to_reduce(finding: Finding) -> Result | None:
    """The answer, if the original does not fail as the user said."""
    failure, options = finding.failure, finding.job.options
    elsewhere = failure is not None and options.stage not in (None, failure.stage)
    rounds = failure is not None and failure.is_rounding and not options.reduce_rounding
    if failure and not (elsewhere or rounds or finding.too_large or logged_otherwise(finding)):
        if options.match is None or failure.signature.kind == "match":
            return None
        finding.job.note(f"--match {options.match!r} is not in the output")
    result = checked(finding)
    if result.status == "fails":
        result.status = "different"
    if elsewhere and failure and not finding.too_large:
        result.message = (
            result.message.replace(": ", f", not at {options.stage}: ", 1)
            + f"; to reduce that, use --stage {failure.stage}"
        )
    elif result.status == "rounding":
        result.message += "; to reduce it anyway, add --reduce-rounding"
    return result


def logged_otherwise(finding: Finding) -> str | None:
    """The failure in the pasted log, if the model does not fail in that way."""
    log, failure = finding.job.log, finding.failure
    if (
        log is None
        or log.output is None
        or failure is None
        or failure.signature.kind in ("match", "numerics")
    ):
        return None
    logged = finding.runner.failure(
        finding.case, Command(COMPILATION, ()), Outcome(log.status or 1, log.output)
    )
    return (
        None
        if logged is None or failure.signature.resembles(logged.signature)
        else logged.headline[:_HEADLINE]
    )


def replay_options(job: Job, case: Case) -> dict[str, Any]:
    """The options with which a bundle's reproducer is run again."""
    options, toolchain = job.options, job.toolchain
    same = (
        "tool device provider torchtolinalg lowering rtol atol match interesting seed reduce_rounding "
        "reference_backend reference_flags timeout memory_limit"
    )
    words = {
        kind: [word for flag in case.flags if flag.kind == kind for word in flag.words]
        for kind in ("compile", "import", "run")
    }
    stored = {name: getattr(options, name) for name in same.split()} | {
        "flags": [*toolchain.target_flags, *words["compile"]],
        "import_flags": words["import"],
        "run_flags": words["run"],
        "env": variables_of(case.flags),
        "run_prefix": shlex.join(toolchain.prefix),
        "oracle": isinstance(options.oracle, str)
        and shlex.join(text.split_command(options.oracle, "--oracle")),
    }
    return {
        name: value
        for name, value in stored.items()
        if value not in (None, "", (), [], {}) and value is not False
    }
