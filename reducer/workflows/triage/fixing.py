"""--fix: run `reduce fix` on each row that fails."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reducer.bundle import manifest
from reducer.errors import BadInput
from reducer.oracle import keys
from reducer.progress import ignore
from reducer.system import folders
from reducer.workflows.fix.record import RECORD
from reducer.workflows.fix.run import fix
from reducer.workflows.triage.bundles import write_files
from reducer.workflows.triage.jobs import Jobs
from reducer.workflows.triage.rows import Repair, Row, slug
from reducer.workflows.triage.tasks import SETUP, Lost, Task, read_files


def fix_rows(jobs: Jobs, rows: Sequence[Row], folder: Path) -> None:
    work: dict[int, tuple[Task, Row]] = {}
    for row in (row for row in rows if row.survey.failed not in (None, SETUP)):
        known = jobs.journal.get(_entry(row), Repair)
        if (
            known
            and known.status != "inconclusive"
            and (folder / _home(row) / RECORD).is_file()
            and _holds(jobs, row)
        ):
            row.fix = known
            jobs.reused += 1
            continue
        output = None if jobs.pool.is_remote else (folder / _home(row)).absolute()
        task = replace(row.task, options=row.task.options.but(output=output, keep_going=False))
        work[id(task)] = task, row
    for task, result in jobs.results("repaired", repair, [task for task, _ in work.values()]):
        row = work[id(task)][1]
        if isinstance(result, Lost):
            row.fix = Repair("error", result.reason)
            continue
        found, files = result
        if files:
            with manifest.staging(folder / _home(row)) as new:
                write_files(new, files)
        row.fix = replace(found, folder=_home(row))
        jobs.journal.put(_entry(row), row.fix)
        jobs.journal.put(_home(row), _entry(row))


def _holds(jobs: Jobs, row: Row) -> bool:
    """Return whether the row's folder has not been written over since, by a run on another toolchain."""
    return jobs.journal.get(_home(row), str) == _entry(row)


def _home(row: Row) -> str:
    which = repr((row.task.name, row.task.backend))
    return f"fixes/{slug(row.task.name)}-{hashlib.sha256(which.encode()).hexdigest()[:8]}"


def _entry(row: Row) -> str:
    options = row.task.options
    return f"fix {keys.digest(row.key, row.task.backend, options.budget, options.anonymous)}"


def repair(task: Task) -> tuple[Repair, dict[str, bytes]] | Lost:
    """The files come back with the result, unless the options name a folder for them."""
    with folders.scratch() as scratch:
        try:
            found = fix(task.path, task.options.but(output=task.options.output or scratch), ignore)
        except BadInput as error:
            return Lost(str(error))
        if found.interrupted:
            raise KeyboardInterrupt
        return Repair(found.status, found.message), read_files(scratch)
