"""--fix: run `reduce fix` on each row that fails."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reducer.errors import BadInput
from reducer.oracle import keys
from reducer.progress import ignore
from reducer.system import folders
from reducer.workflows.fix.folder import publish
from reducer.workflows.fix.record import RECORD, Fix
from reducer.workflows.fix.run import fix
from reducer.workflows.triage.bundles import write_files
from reducer.workflows.triage.jobs import Jobs
from reducer.workflows.triage.rows import Repair, Row, id_of
from reducer.workflows.triage.tasks import SETUP, Lost, Task, read_files


def fix_rows(jobs: Jobs, rows: Sequence[Row], folder: Path) -> None:
    work: dict[int, tuple[Task, Row]] = {}
    for row in (row for row in rows if row.survey.failed not in (None, SETUP)):
        row.fix = _known(jobs, row, folder)
        if row.fix:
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
            with folders.scratch() as scratch:
                write_files(scratch, files)
                found = publish(found, scratch, scratch, (folder / _home(row)).absolute())
        home = Path(found.folder).relative_to(folder.absolute()).as_posix()
        row.fix = Repair(found.status, found.message, home, found.stopped, found.remains)
        jobs.journal.put(_home(row), (_key(row), row.fix))


def _known(jobs: Jobs, row: Row, folder: Path) -> Repair | None:
    """Return the last fix in a row's folder, if it is for this very job and has its answer."""
    key, last = jobs.journal.get(_home(row), tuple[str, Repair]) or (None, None)
    if last is None or key != _key(row) or last.stopped or last.status == "inconclusive":
        return None
    return last if (folder / (last.folder or "") / RECORD).is_file() else None


def _home(row: Row) -> str:
    """A model that has changed gets another folder, as a fix never replaces that of another."""
    return "fixes/" + id_of(row.task.name, (row.task.name, row.task.column, row.survey.content))


def _key(row: Row) -> str:
    return keys.digest(row.key, row.task.options.anonymous)


def repair(task: Task) -> tuple[Fix, dict[str, bytes]] | Lost:
    """The files come back with the result, unless the options name a folder for them."""
    with folders.scratch() as scratch:
        try:
            found = fix(
                task.path, task.options.but(output=task.options.output or scratch), ignore, is_alone=False
            )
        except BadInput as error:
            return Lost(str(error))
        if found.interrupted:
            raise KeyboardInterrupt
        return found, read_files(scratch)
