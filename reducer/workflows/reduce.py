"""`reduce MODEL`: the first bug's bundle, and then what the options ask for beyond it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from reducer.bundle import manifest, script, stored
from reducer.bundle.finding import Finding
from reducer.bundle.result import RESULT, Result
from reducer.bundle.writer import write_bundle
from reducer.errors import BadInput, Cancelled
from reducer.explain import workarounds
from reducer.job import Job, prepare
from reducer.options import Options
from reducer.oracle import keys
from reducer.oracle.budget import Budget
from reducer.oracle.cache import Cache
from reducer.passes import selected
from reducer.progress import Watcher
from reducer.system.process import cancelling
from reducer.toolchains import registry
from reducer.workflows import keep_going
from reducer.workflows.one_bug import announce, reduce_bug


def reduce(path: Path, options: Options, watcher: Watcher) -> Result:
    job = prepare_search(path, options, watcher)
    with stored.HOMES.claimed(options.output, path, job.identity, job.reporter.note) as folder:
        # A bundle is written several times as it grows. A finished one stays until its successor is whole.
        work = folder / manifest.UNFINISHED if stored.is_finished(folder) else folder
        cache = keys.open_cache(job, "reduce")
        reduced = reduce_bug(job, work, cache, early=not stored.is_verified(folder))
        result, finding, is_finished = reduced.result, reduced.finding, reduced.is_finished
        wants_more = options.workarounds or options.keep_going
        if finding and finding.verified and not finding.interrupted and wants_more:
            if finding.lower_forms is None:
                announce(job, work)
            finding, has_all = _with_more(job, finding, work, cache)
            result, is_finished = write_bundle(finding, work), is_finished and has_all
        if is_finished and finding and finding.verified and work != folder:
            result = _moved(finding, work, folder)
        if is_finished:
            cache.store.discard()
        return result


def _moved(finding: Finding, work: Path, folder: Path) -> Result:
    for blocker in finding.blockers:
        manifest.copy(work / blocker.folder, folder / blocker.folder)
    result = write_bundle(finding, folder)
    manifest.discard_all(folder / manifest.BLOCKERS, but=[folder / one.folder for one in finding.blockers])
    return result


def _with_more(job: Job, finding: Finding, folder: Path, cache: Cache) -> tuple[Finding, bool]:
    """Return the finding with all that has been added to it, and whether that got to its end."""
    try:
        with cancelling() as cancel:
            if job.options.workarounds:
                session, budget = finding.session, Budget(job, cache, cancel)
                finding = replace(finding, targets=workarounds.try_other_targets(session, budget))
                finding = replace(finding, workarounds=workarounds.find_workarounds(session, budget))
            if job.options.keep_going:
                finding = replace(finding, places=keep_going.places_of(job, finding))
                for longer in keep_going.further_blockers(job, finding, folder, cache, cancel):
                    finding = longer
    except KeyboardInterrupt:
        return replace(finding, interrupted=True), False
    except Cancelled:
        wanted = "blockers" if job.options.keep_going else "workarounds"
        job.reporter.note(f"the budget ended before all {wanted} were looked for; the same command goes on")
        return replace(finding, rest=keep_going.OUT_OF_BUDGET if job.options.keep_going else None), False
    return finding, True


def prepare_search(path: Path, options: Options, watcher: Watcher) -> Job:
    """For a suite's folder, the stage to reduce is the one that failed there."""
    selected((), options)  # a wrong name should not wait for the model
    if path.is_dir() and options.stage is None:
        if (path / RESULT).is_file() and (path / script.NAME).is_file():
            raise BadInput(f"{path} is a bundle; give its --stage and other options, or use `reduce verify`")
        options = options.but(stage=registry.suite().failed_stage(path))
    return prepare(path, options, watcher)
