"""Write the whole bundle of a finding, verified or not."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

from reducer.bundle import issue, manifest, results, stored, trust
from reducer.bundle.finding import Finding
from reducer.bundle.result import Result
from reducer.core import files
from reducer.job import Job
from reducer.oracle.oracle import Verdict
from reducer.privacy import clean
from reducer.system import folders, text

_SHOWN_BYTES = 1 << 20


def write_bundle(finding: Finding, folder: Path) -> Result:
    """Return the result. A bundle that is not verified is marked so. None replaces a better one."""
    result = results.of_finding(finding)
    home = stored.HOMES.home_for(folder, stored.standing_of(result))
    with manifest.staging(home) as new:
        _write_programs(finding, new)
        folders.write_whole(new / "error.log", clean(finding.job, finding.replay.log))
        quick = not finding.replay.was_run
        if beside_zip := stored.write_summary(new, result, issue.render(finding, result), quick):
            stored.write_summary(new, result, issue.render(finding, result, beside_zip), quick)
        trust.remember(new, result)
    manifest.discard(home / manifest.UNFINISHED)
    return replace(result, bundle=str(home))


def _write_programs(finding: Finding, folder: Path) -> None:
    program = finding.case.program
    for name in folders.files_in(finding.replay.folder.path):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(finding.replay.folder.path / name, folder / name)
    if program.listing_name != program.filename:
        folders.write_whole(folder / program.listing_name, program.text())
    attachments = finding.attachments
    if lower := finding.lower_forms:  # these come last, as one may be a reduced form of an earlier file
        attachments += filter(None, [*lower.others, lower.test])
    for attachment in attachments:
        for name, content in attachment.files.items():
            folders.write_whole(folder / name, content)
    example = finding.workarounds.example if finding.workarounds else None
    for role, case in (("passing", finding.passing), ("workaround", example.case if example else None)):
        if case:
            folders.write_whole(folder / files.name_for(program, role), files.content_of(case.program))
    for name, other in results.other_failures(finding).items():
        _write_other(finding.job, other, folder / name)


def _write_other(job: Job, other: Verdict, folder: Path) -> None:
    case, failure = other.case, other.failure
    assert failure is not None
    folder.mkdir(parents=True)
    job.toolchain.write(case, folder)
    if case.ran and sum(array.nbytes for array in case.inputs.values()) <= _SHOWN_BYTES:
        for path, array in files.input_paths(replace(case, needs_execution=True)):
            files.save_array(array, folder / path)
    commands = job.toolchain.replay_commands(case, failure.stage)
    lines = [*(f"+ {text.pasteable(one.argv)}" for one in commands), failure.log or failure.headline]
    folders.write_whole(folder / "error.log", clean(job, "\n".join(lines)))
