"""The commands that work on one model."""

from __future__ import annotations

import itertools
from dataclasses import replace
from pathlib import Path

from reducer.core.commands import Mode
from reducer.errors import BadInput
from reducer.options import Options
from reducer.oracle import flakiness
from reducer.pipeline import below, blockers, causes, keys, results, workarounds
from reducer.pipeline.baseline import run_baseline
from reducer.pipeline.job import Job, prepare
from reducer.pipeline.reducing import reduce_job
from reducer.pipeline.reduction import Reduction, run_search, start_reduction
from reducer.progress import Progress, Watcher
from reducer.report import bundle, sections
from reducer.report.result import Result
from reducer.search import passes
from reducer.system import text
from reducer.system.process import Cancel
from reducer.toolchains import registry


def _prepare(path: Path, options: Options, watcher: Watcher) -> Job:
    """For a suite's folder, the stage to reduce is the one that failed there."""
    passes.select((), options.passes, options.skip_passes)  # a wrong name should not wait for the model
    if path.is_dir() and options.stage is None:
        if (path / "result.json").is_file() and (path / "repro.sh").is_file():
            raise BadInput(f"{path} is a bundle; give its --stage and other options, or use `reduce verify`")
        options = options.but(stage=registry.suite().failed_stage(path))
    return prepare(path, options, watcher)


def check(path: Path, options: Options, watcher: Watcher) -> Result:
    baseline = run_baseline(prepare(path, options, watcher), Cancel(), past_stage=False)
    return results.of_baseline(causes.with_plainest_form(baseline, Cancel()))


def reduce(path: Path, options: Options, watcher: Watcher) -> Result:
    job = _prepare(path, options, watcher)
    with bundle.claimed_folder(options.output, path, job.identity, job.reporter.note) as folder:
        return _reduce_into(folder, job)


def _reduce_into(folder: Path, job: Job) -> Result:
    options = job.options
    result, reduction = reduce_job(job, folder, early=not bundle.is_verified(folder))
    has_more = (options.workarounds or options.keep_going) and not result.interrupted
    if reduction is None or not result.verified or not has_more:
        return result
    if not below.is_wanted(reduction):
        below.announce(job, folder)
    added: dict[str, str] = {}
    try:
        if options.workarounds:
            result = replace(result, targets=workarounds.try_other_targets(reduction, Cancel()))
            result = replace(result, workarounds=workarounds.find_workarounds(reduction, Cancel()))
            added = sections.workarounds(result)
        for later in blockers.keep_going(job, result, folder) if options.keep_going else ():
            result = later
    except KeyboardInterrupt:
        result = replace(result, interrupted=True)
    bundle.add_sections(folder, result, added | sections.blockers(result))
    return result


def flags(path: Path, options: Options, watcher: Watcher) -> Result:
    job, cancel = _prepare(path, options, watcher), Cancel()
    schedule = passes.select(passes.strategies.FLAGS_ONLY, options.passes, options.skip_passes)
    cache = keys.open_cache(job)
    try:
        # A flag that breaks every model is an answer here, so there is no control.
        baseline = run_baseline(job, cancel, cache, controls=False)
        if results.is_reducible(baseline):
            result = _confirm_flags(
                run_search(start_reduction(baseline, cache, cancel), schedule, cancel), cancel
            )
        else:
            result = results.nothing_to_reduce(baseline)
    finally:
        cancel.set()
    if result.status != "stopped":
        cache.discard()
    return result


def _confirm_flags(reduction: Reduction, cancel: Cancel) -> Result:
    job, oracle, best = reduction.job, reduction.oracle, reduction.case
    job.reporter.show(Progress("verifying"))
    with oracle.runner.trials(best, Mode(), cancel) as trials:
        seen = itertools.islice(trials, flakiness.tries(oracle.prober.rate))
        verified = any(one.failure and oracle.failure.matches(one.failure) for one in seen)
    found = [] if reduction.state.stopped else workarounds.find_workarounds(reduction, cancel)
    commands = oracle.runner.replay_commands(best)
    given = len(reduction.baseline.case.flags)
    return replace(
        results.of_reduction(reduction),
        verified=verified,
        workarounds=found,
        commands=[text.pasteable(command.argv) for command in commands],
        message=f"the failure needs {len(best.flags)} of {given} optional flags and variables",
    )
