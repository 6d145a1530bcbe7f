"""Render a baseline, a session or a finding as a Result."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

import msgspec

from reducer.bundle import drawing, issue
from reducer.bundle.details import Details
from reducer.bundle.finding import Blocker, Finding
from reducer.bundle.manifest import OTHERS
from reducer.bundle.published import replay_options
from reducer.bundle.remains import remains_of
from reducer.bundle.result import Flags, Result, Size, Variables
from reducer.core import Case, Flag, Program
from reducer.core.commands import Place
from reducer.core.flags import variables_of
from reducer.diagnose.expectations import lacks_match, logged_otherwise
from reducer.diagnose.observing import Baseline
from reducer.failures.failure import Failure
from reducer.job import Job
from reducer.oracle.oracle import Verdict
from reducer.privacy import about_original, clean
from reducer.search import statistics
from reducer.search.session import Session
from reducer.system import text

_HEADLINE = 600


def of_baseline(baseline: Baseline) -> Result:
    """Return the result of a look at the original: passes, fails, rounding or inconclusive."""
    failure, near_miss = baseline.failure, baseline.observation.near_miss
    result = _described(baseline, failure, baseline.job.case)
    result = replace(result, stages=baseline.stages, failure_rate=baseline.rate, probes=1)
    if baseline.is_inconclusive:
        message = (
            f"the model passes {baseline.runner.stage}, but its numbers are not checked: {baseline.not_run}"
        )
        if baseline.observation.unresolved:
            message = f"the run shows nothing: {baseline.not_run}"
        return replace(result, status="inconclusive", stage=baseline.runner.stage, message=message)
    if failure is None:
        keys = near_miss.result_keys() if near_miss else {}
        return replace(
            result, status="passes", stage=baseline.runner.stage, message=_passing(baseline), **keys
        )
    if failure.is_rounding:
        return replace(
            result, status="rounding", message=f"{result.error}, but only by rounding: {failure.excuse}"
        )
    message = f"the model fails at {failure.stage}: {baseline.too_large or result.error}"
    if baseline.cause == "model":
        message += f"; the model or its inputs are at fault: {baseline.objection}"
    if logged := logged_otherwise(baseline):
        message += f"; the log shows another failure: {logged[: 2 * _HEADLINE]}"
    return replace(result, message=message)


def _passing(baseline: Baseline) -> str:
    message = f"the model passes {baseline.runner.stage}"
    near_miss = baseline.observation.near_miss
    if near_miss and near_miss.is_measured:
        return f"{message}, with no clear slowdown: it {near_miss.headline}"
    if near_miss:
        message += f", but {near_miss.headline} (--stage {near_miss.stage} reduces that)"
    if later := [stage for stage, state in baseline.stages.items() if state == "not run"]:
        message += f"; not run: {', '.join(later)} ({baseline.not_run or 'leave out --stage to run them'})"
    for sentence in baseline.disagreements:
        message += f"; but {sentence}"
    if baseline.job.log and baseline.job.log.output:
        message += "; the log's failure does not show, so check the release (--toolchain)"
    return message


def nothing_to_reduce(baseline: Baseline) -> Result:
    """Return the answer for a baseline that is not reducible."""
    failure, options, result = baseline.failure, baseline.job.options, of_baseline(baseline)
    message = result.message
    if failure and options.stage not in (None, failure.stage) and not baseline.too_large:
        message = message.replace(": ", f", not at {options.stage}: ", 1)
        message += f"; to reduce that, use --stage {failure.stage}"
    elif result.status == "rounding":
        message += "; to reduce it anyway, add --reduce-rounding"
    elif lacks_match(baseline):
        baseline.job.reporter.note(f"--match {options.match!r} is not in the output")
    status = "different" if result.status == "fails" else result.status
    return replace(result, status=status, message=message, notes=list(baseline.job.reporter.notes))


def of_session(session: Session, failure: Failure | None = None) -> Result:
    timings = {**session.baseline.timings, "search": session.state.seconds}
    return replace(
        _described(session.baseline, failure or session.failure, session.case),
        status=session.status,
        probes=session.probes,
        timings={name: round(seconds, 2) for name, seconds in timings.items()},
        statistics=statistics.by_pass(session.state.probes),
    )


def of_finding(finding: Finding) -> Result:
    job, case, place = finding.job, finding.case, finding.place
    result, commands = of_session(finding.session, finding.failure), finding.replay.recipe.lines()
    if finding.seconds is not None:
        result.timings["verification"] = round(finding.seconds, 2)
    if finding.first_bundle_after is not None:
        result.timings["first_bundle"] = round(finding.first_bundle_after, 2)
    if finding.lower_forms:
        result.timings["pass_test"] = round(finding.lower_forms.seconds, 2)
    known = finding.session.state.known
    details, workarounds = _details(finding), finding.workarounds.sentences if finding.workarounds else ()
    return replace(
        result,
        message=f"reduced to {text.counted(case.program.nodes, case.program.noun)}",
        verified=finding.verified,
        interrupted=finding.interrupted,
        repository=finding.form.repository,
        title=clean(job, issue.title(finding)),
        cause=finding.cause,
        commands=commands,
        remains=remains_of(finding, details.options),
        needs=[fact.sentence for fact in finding.facts],
        origin=finding.origin,
        cure=known.words if known else None,
        place=place_keys(place),
        evidence=list(place.evidence),
        failure_rate=round(finding.replay.rate, 2),
        notes=[clean(job, note) for note in result.notes],
        others=[_other(job, folder, other) for folder, other in other_failures(finding).items()],
        pass_test=next(iter(finding.pass_test.files)) if finding.pass_test else None,
        workarounds=[about_original(job, case, sentence) for sentence in workarounds],
        targets=dict(finding.targets),
        places=list(finding.places),
        blockers=[_blocker(finding, blocker) for blocker in finding.blockers],
        rest=finding.rest,
        model=job.identity,
        replay=msgspec.to_builtins(details),
    )


def place_keys(place: Place) -> dict[str, str]:
    found = {"phase": place.phase, "pass": place.compiler_pass, "dispatch": place.dispatch}
    return {key: value for key, value in (found | {"summary": place.summary}).items() if value}


def other_failures(finding: Finding) -> dict[str, Verdict]:
    """Return the other failures that the search met, by their folders in the bundle."""
    others = sorted(finding.explanation.others, key=lambda other: other.case.size)
    return {f"{OTHERS}/{number}": other for number, other in enumerate(others, 1)}


def _blocker(finding: Finding, blocker: Blocker) -> dict[str, str]:
    """Another bug may need names and flags that this bundle's `remains` does not list."""
    public = partial(about_original, finding.job, finding.case)
    return asdict(replace(blocker, title=public(blocker.title), signature=public(blocker.signature)))


def _other(job: Job, folder: str, other: Verdict) -> dict[str, str]:
    assert other.failure is not None
    return {
        "stage": other.failure.stage,
        "signature": clean(job, str(other.failure.signature)),
        "folder": folder,
    }


def _details(finding: Finding) -> Details:
    job, program = finding.job, finding.case.program
    return Details(
        options=replay_options(job, finding.case, finding.failure.stage),
        signature=finding.failure.stored_signature(partial(clean, job)),
        digest=program.digest,
        pattern=finding.pattern,
        sketch=drawing.sketch(finding.case.graph) if finding.is_small else [],
        function=job.toolchain.runs_in_process,
        listing=program.listing_name,
        noun=program.noun,
        anonymous=job.options.anonymous,
        opaque=finding.hides_stage,
        shapes={path: list(shape) for path, shape in finding.replay.shapes.items()},
    )


def _described(baseline: Baseline, failure: Failure | None, kept: Case) -> Result:
    """Return what every result says. `kept` is the case that the job ended with."""
    job, reference = baseline.job, baseline.runner.reference
    ids = {flag.id for flag in kept.flags}
    removed = [flag for flag in job.case.flags if flag.id not in ids]
    if any(len(flag.words) > 1 for flag in removed):
        names = job.case.input_names_in(kept.program)
        removed = [flag.with_inputs(names) for flag in removed]
    result = Result(
        status="fails",
        before=_size(job.original),
        after=_size(job.original if kept is job.case else kept.program),
        flags=Flags(_spelt(kept.flags), _spelt(removed)),
        env=Variables(variables_of(kept.flags), variables_of(removed)),
        versions=job.versions,
        dims=dict(baseline.dims),
        cause=baseline.cause,
        reference=reference.name if reference else None,
        same_compiler=baseline.reference_is_same_compiler,
        compared=msgspec.to_builtins(list(baseline.compared)),
        placement=placement.counts if (placement := baseline.observation.placement) else {},
        notes=list(job.reporter.notes),
        seconds=round(time.monotonic() - job.started, 2),
    )
    if failure is None:
        return result
    signature, error = clean(job, str(failure.signature)), clean(job, failure.headline[:_HEADLINE])
    return replace(result, stage=failure.stage, signature=signature, error=error, **failure.result_keys())


def _size(program: Program) -> Size:
    return Size(program.nodes, program.bytes)


def _spelt(flags: Sequence[Flag]) -> list[str]:
    return [str(flag) for flag in flags if flag.kind != "env"]
