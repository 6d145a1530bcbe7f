"""The commands that work on one model."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reducer.case import patterns
from reducer.engine.schedule import FLAGS_ONLY
from reducer.jobs import results, suite, workarounds
from reducer.jobs.events import Progress, Watcher
from reducer.jobs.examine import examine
from reducer.jobs.job import Job, prepare
from reducer.jobs.reduction import Reduction
from reducer.options import Options
from reducer.oracle import flakiness
from reducer.oracle.feeding import Feeder
from reducer.report import bundle, markdown
from reducer.report.result import Result
from reducer.system import text
from reducer.system.process import Cancel
from reducer.toolchains.base import Mode

MOST_BLOCKERS = 20


def _prepare(path: Path, options: Options, watcher: Watcher) -> Job:
    if path.is_dir() and options.stage is None:
        options = options.but(stage=suite.failed_stage(path))
    return prepare(path, options, watcher)


def check(path: Path, options: Options, watcher: Watcher) -> Result:
    job = prepare(path, options, watcher)
    return results.checked(examine(job, Cancel(), past_stage=False))


def reduce(path: Path, options: Options, watcher: Watcher) -> Result:
    job = _prepare(path, options, watcher)
    folder = bundle.choose_folder(options.output, path, job.identity)
    reduction = Reduction(job, folder)
    result = reduction.run()
    if not result.verified or not (options.workarounds or options.keep_going):
        return result
    watcher(Progress(note=f"the bundle is in {folder}; what follows only adds to it"))
    sections: dict[str, str] = {}
    try:
        if options.workarounds and (hunt := reduction.hunt):
            original, best = hunt.search.history[0].case, hunt.search.best
            result.targets = workarounds.try_other_targets(hunt.finding, best, Cancel())
            result.workarounds = workarounds.find_workarounds(hunt.finding, original, best, Cancel())
            sections |= workarounds.sections(result)
        if options.keep_going:
            _keep_going(job, result, folder)
    except KeyboardInterrupt:
        result.interrupted = True
    if result.blockers:
        sections["The same model is also blocked by"] = markdown.bullets(
            markdown.escape(one["title"]) for one in result.blockers
        )
    bundle.add_sections(folder, result, sections)
    return result


def without_culprit(job: Job, pattern: patterns.Pattern, origin: Sequence[str]) -> Job | None:
    """The job with a known bug cut out of its model, if anything else is left."""
    case, options = job.case, job.options
    observe = Feeder(job.onnx_reference, case, options.seed, options.dims).observer(case, Cancel())
    rest = case.apply(patterns.cut_out(case.program, pattern, origin), observe)
    if rest is None or not 0 < rest.program.nodes < case.program.nodes:
        return None
    names = {value.name for value in rest.graph.inputs}
    inputs = {name: value for name, value in options.inputs.items() if name in names}
    return replace(job, case=rest, options=options.but(inputs=inputs, input_sets=()), log=None)


def _keep_going(job: Job, first: Result, folder: Path) -> None:
    # A later blocker may be at a later stage, but compile failures do not call for a run.
    stage = job.options.stage
    remaining: Job | None = job
    last, seen = first, {(first.signature, first.replay["digest"])}
    for _ in range(MOST_BLOCKERS):
        # A search that was stopped has not found its culprit, so there is none to cut out.
        if time.monotonic() > job.deadline:
            job.note("the budget ended before all blockers were looked for; raise --budget to find more")
            first.notes.append(job.notes[-1])
            return
        remaining = remaining and without_culprit(remaining, last.replay["pattern"], last.origin)
        if remaining is None:
            return
        finding = examine(replace(remaining, options=remaining.options.but(stage=stage)), Cancel())
        if finding.failure is None or finding.failure.is_rounding:
            return
        home = folder / "blockers" / str(len(first.blockers) + 2)
        last = Reduction(
            replace(remaining, options=remaining.options.but(stage=finding.failure.stage)), home
        ).run()
        if last.interrupted:
            raise KeyboardInterrupt
        if last.bundle is None:
            return
        if (last.signature, last.replay["digest"]) in seen:
            bundle.discard(home)
            continue
        seen.add((last.signature, last.replay["digest"]))
        entry = {"stage": last.stage or "", "signature": last.signature or "", "title": last.title or ""}
        first.blockers.append(entry | {"folder": home.relative_to(folder).as_posix()})


def flags(path: Path, options: Options, watcher: Watcher) -> Result:
    reduction = Reduction(_prepare(path, options, watcher), None, FLAGS_ONLY)
    try:
        result = reduction.search() or _confirm_flags(reduction)
    finally:
        reduction.cancel.set()
    reduction.finish()
    return result


def _confirm_flags(reduction: Reduction) -> Result:
    assert reduction.hunt is not None
    finding, oracle, best = reduction.hunt.finding, reduction.hunt.oracle, reduction.hunt.search.best
    job, cancel = finding.job, reduction.cancel
    job.watcher(Progress("verifying"))
    with finding.runner.trials(best, Mode(), cancel) as trials:
        seen = (
            observation.failure
            for _, observation in zip(range(flakiness.tries(oracle.rate)), trials, strict=False)
        )
        verified = any(failure and oracle.failure.matches(failure) for failure in seen)
    found = [] if reduction.stopped else workarounds.find_workarounds(finding, finding.case, best, cancel)
    result = results.describe(job, "stopped" if reduction.stopped else "reduced", finding.failure, best)
    result.verified, result.workarounds, result.probes = verified, found, oracle.probes + 1
    result.commands = [
        text.pasteable(command.argv) for command in job.toolchain.replay_commands(best, oracle.failure.stage)
    ]
    result.message = (
        f"the failure needs {len(best.flags)} of {len(finding.case.flags)} optional flags and variables"
    )
    return result
