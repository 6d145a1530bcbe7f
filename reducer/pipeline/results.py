"""Turn the pipeline's records into results."""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from reducer.core import Case, Flag, Program
from reducer.core.commands import Command
from reducer.core.flags import variables_of, words_of
from reducer.oracle import frames
from reducer.oracle.records import Failure
from reducer.pipeline import slowdowns
from reducer.pipeline.job import Job
from reducer.pipeline.observing import Baseline
from reducer.pipeline.reduction import Reduction
from reducer.report.privacy import scrub
from reducer.report.result import Flags, Result, Size, Variables
from reducer.search import statistics
from reducer.system import text
from reducer.system.process import Outcome

_HEADLINE = 600
_NEAR_FRAMES = 3


def clean(job: Job, content: str) -> str:
    """Return text without this machine's paths and its user's name."""
    environment = job.toolchain.environment
    places = [job.path.absolute().parent, *(folder.parent for folder in environment.folders[:1])]
    toolchain = job.toolchain
    public = [
        toolchain.name,
        toolchain.backend,
        *toolchain.target_flags,
        *map(str, job.case.flags),
        *job.versions,
    ]
    own = (
        word
        for command in (job.options.oracle, job.options.run_prefix)
        if isinstance(command, str)
        for word in command.split()
    )
    places += (Path(word).parent for word in own if Path(word).is_absolute())
    return scrub(
        content, places, " ".join([*public, job.format.name, *toolchain.stages, *toolchain.programs])
    )


def of_reduction(reduction: Reduction) -> Result:
    timings = {**reduction.baseline.timings, "search": reduction.state.seconds}
    return replace(
        _described(reduction.job, reduction.status, reduction.failure, reduction.case),
        probes=reduction.probes,
        dims=dict(reduction.baseline.dims),
        cause=reduction.baseline.cause,
        reference=_reference_name(reduction.baseline),
        timings={name: round(seconds, 2) for name, seconds in timings.items()},
        slowdown=_slowdown(reduction),
        statistics=statistics.by_pass(reduction.state.probes),
    )


def _slowdown(reduction: Reduction) -> dict[str, Any] | None:
    runner, first = reduction.oracle.runner, reduction.oracle.first_slowdown
    found = slowdowns.described(runner, reduction.case, reduction.failure.slowdown)
    if found is None or first is None:
        return None
    return found | {"original_ratio": round(first.ratio, 2), "original_seconds": first.seconds}


def of_baseline(baseline: Baseline) -> Result:
    """Return the result of a look at the original: passes, fails or rounding."""
    failure = baseline.failure
    status = "passes" if failure is None else "rounding" if failure.is_rounding else "fails"
    result = _described(baseline.job, status, failure, baseline.job.case)
    return replace(
        result,
        stage=failure.stage if failure else baseline.runner.stage,
        message=_failing(baseline, failure, result.error) if failure else _passing(baseline),
        stages=baseline.stages,
        dims=dict(baseline.dims),
        failure_rate=baseline.rate,
        cause=baseline.cause,
        reference=_reference_name(baseline),
        probes=1,
        slowdown=slowdowns.described(
            baseline.runner, baseline.case, failure.slowdown if failure else baseline.observation.times
        ),
    )


def _reference_name(baseline: Baseline) -> str | None:
    reference = baseline.runner.reference
    return reference.name if reference else None


def _passing(baseline: Baseline) -> str:
    message = f"the model passes {baseline.runner.stage}"
    if times := baseline.observation.times:
        return f"{message}, with no clear slowdown: it {times}"
    if later := [stage for stage, state in baseline.stages.items() if state == "not run"]:
        message += f"; not run: {', '.join(later)} ({baseline.not_run or 'leave out --stage to run them'})"
    for sentence in baseline.disagreements:
        message += f"; but {sentence}"
    if baseline.job.log and baseline.job.log.output:
        message += "; the log's failure does not show, so check the release (--toolchain)"
    return message


def _failing(baseline: Baseline, failure: Failure, error: str | None) -> str:
    if failure.mismatch and failure.mismatch.rounding:
        return f"{error}, but only by rounding: {failure.mismatch.rounding}"
    message = f"the model fails at {failure.stage}: {baseline.too_large or error}"
    if baseline.cause == "model":
        message += f"; the model or its inputs are at fault: {baseline.objection}"
    if logged := _logged_otherwise(baseline):
        message += f"; the log shows another failure: {logged}"
    return message


def is_reducible(baseline: Baseline) -> bool:
    """Return whether the original fails, and does so as the user said."""
    failure, options = baseline.failure, baseline.job.options
    if failure is None or baseline.too_large or options.stage not in (None, failure.stage):
        return False
    if failure.is_rounding and not options.reduce_rounding:
        return False
    return not _lacks_match(baseline) and not _logged_otherwise(baseline)


def nothing_to_reduce(baseline: Baseline) -> Result:
    """Return the answer for a baseline that is not reducible."""
    failure, options, result = baseline.failure, baseline.job.options, of_baseline(baseline)
    message, notes = result.message, result.notes
    if failure and options.stage not in (None, failure.stage) and not baseline.too_large:
        message = message.replace(": ", f", not at {options.stage}: ", 1)
        message += f"; to reduce that, use --stage {failure.stage}"
    elif result.status == "rounding":
        message += "; to reduce it anyway, add --reduce-rounding"
    elif _lacks_match(baseline):
        baseline.job.reporter.note(f"--match {options.match!r} is not in the output")
        notes = list(baseline.job.reporter.notes)
    status = "different" if result.status == "fails" else result.status
    return replace(result, status=status, message=message, notes=notes)


def _lacks_match(baseline: Baseline) -> bool:
    failure = baseline.failure
    return (
        baseline.job.options.match is not None and failure is not None and failure.signature.kind != "match"
    )


def _logged_otherwise(baseline: Baseline) -> str | None:
    """Return the failure in the pasted log, if the model does not fail in that way."""
    log, failure = baseline.job.log, baseline.failure
    if not (log and log.output and failure) or failure.signature.kind in ("match", "numerics", "slow"):
        return None
    outcome = Outcome(log.status or 1, log.output)
    logged = baseline.runner.failure(baseline.case, Command(failure.stage, ()), outcome)
    if logged is None or failure.signature.resembles(logged.signature):
        return None
    if failure.signature.kind != "crash" or not re.search("Assertion|UNREACHABLE", logged.headline):
        return logged.headline[:_HEADLINE]
    if _places_agree(failure.log, log.output, baseline.job.toolchain.diagnostics.plumbing_frames):
        baseline.job.reporter.note("the log shows an assertion where this build, which has none, crashes")
        return None
    return (
        f"{logged.headline[:_HEADLINE]}. This build checks no assertions, so its crash may be the same "
        "bug: name the log's build with --toolchain, or cut the error out of the log to reduce the crash"
    )


def _places_agree(crash: str, assertion: str, plumbing: Sequence[str]) -> bool:
    """Return whether a crash is in the function or the file of an assertion, or under one of its frames."""
    ours = frames.telling(crash, plumbing)[:_NEAR_FRAMES]
    theirs = {name for name, _ in frames.telling(assertion, plumbing)[:_NEAR_FRAMES]}
    line = next(line for line in assertion.splitlines() if re.search("Assertion|UNREACHABLE", line))
    files = set(re.findall(r"[\w+-]+\.(?:cpp|cc)\b", line))
    return any(
        name in theirs
        or f"{'::'.join(name.split('::')[-2:])}(" in line
        or any(file in text for file in files)
        for name, text in ours
    )


def _described(job: Job, status: str, failure: Failure | None, kept: Case) -> Result:
    """Return what every result says. `kept` is the case that the job ended with."""
    ids = {flag.id for flag in kept.flags}
    removed = [flag for flag in job.case.flags if flag.id not in ids]
    if any(len(flag.words) > 1 for flag in removed):
        names = job.case.input_names_in(kept.program)
        removed = [flag.with_inputs(names) for flag in removed]
    return Result(
        status,
        stage=failure.stage if failure else None,
        signature=clean(job, str(failure.signature)) if failure else None,
        error=clean(job, failure.headline[:_HEADLINE]) if failure else None,
        mismatch=msgspec.to_builtins(failure.mismatch) if failure else None,
        before=_size(job.original),
        after=_size(job.original if kept is job.case else kept.program),
        flags=Flags(_spelt(kept.flags), _spelt(removed)),
        env=Variables(variables_of(kept.flags), variables_of(removed)),
        versions=job.versions,
        notes=list(job.reporter.notes),
        seconds=round(time.monotonic() - job.started, 2),
    )


def _size(program: Program) -> Size:
    return Size(program.nodes, program.bytes)


def _spelt(flags: Sequence[Flag]) -> list[str]:
    return [str(flag) for flag in flags if flag.kind != "env"]


def replay_options(job: Job, case: Case) -> dict[str, Any]:
    """Return the options with which a bundle's reproducer is run again."""
    options, toolchain = job.options, job.toolchain
    stored = options.selected(lambda option: option.stored) | {
        "flags": [*toolchain.target_flags, *words_of(case.flags, "compile"), *toolchain.implied_flags(case)],
        "import_flags": words_of(case.flags, "import"),
        "run_flags": words_of(case.flags, "run"),
        "env": variables_of(case.flags),
        "run_prefix": shlex.join(toolchain.prefix),
    }
    if isinstance(options.oracle, str):
        stored["oracle"] = shlex.join(text.split_command(options.oracle, "--oracle"))
    empty: tuple[object, ...] = (None, "", (), [], {})
    return {name: value for name, value in stored.items() if value not in empty and value is not False}
