"""`reduce MODEL`: the first bug's bundle, and then what the options ask for beyond it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from reducer.bundle import stored
from reducer.bundle.finding import Finding
from reducer.bundle.result import Result
from reducer.bundle.writer import write_bundle
from reducer.errors import BadInput
from reducer.explain import workarounds
from reducer.job import Job, prepare
from reducer.options import Options
from reducer.passes import PassOptions
from reducer.progress import Watcher
from reducer.system.process import cancelling
from reducer.toolchains import registry
from reducer.workflows import keep_going
from reducer.workflows.one_bug import announce, reduce_bug


def reduce(path: Path, options: Options, watcher: Watcher) -> Result:
    job = prepare_search(path, options, watcher)
    with stored.claimed_folder(options.output, path, job.identity, job.reporter.note) as folder:
        reduced = reduce_bug(job, folder, early=not stored.is_verified(folder))
        finding, wants_more = reduced.finding, options.workarounds or options.keep_going
        if finding is None or not finding.verified or finding.interrupted or not wants_more:
            return reduced.result
        if finding.lower_forms is None:
            announce(job, folder)
        return write_bundle(_with_more(job, finding, folder), folder)


def _with_more(job: Job, finding: Finding, folder: Path) -> Finding:
    """Return the finding with all that has been added to it by the end, or by Ctrl-C."""
    try:
        with cancelling() as cancel:
            if job.options.workarounds:
                finding = replace(finding, targets=workarounds.try_other_targets(finding.session, cancel))
                finding = replace(finding, workarounds=workarounds.find_workarounds(finding.session, cancel))
        if job.options.keep_going:
            finding = replace(finding, places=keep_going.places_of(job, finding))
            for longer in keep_going.further_blockers(job, finding, folder):
                finding = longer
    except KeyboardInterrupt:
        return replace(finding, interrupted=True)
    return finding


def prepare_search(path: Path, options: Options, watcher: Watcher) -> Job:
    """For a suite's folder, the stage to reduce is the one that failed there."""
    options.part(PassOptions).names()  # a wrong name should not wait for the model
    if path.is_dir() and options.stage is None:
        if (path / "result.json").is_file() and (path / "repro.sh").is_file():
            raise BadInput(f"{path} is a bundle; give its --stage and other options, or use `reduce verify`")
        options = options.but(stage=registry.suite().failed_stage(path))
    return prepare(path, options, watcher)
