"""Run a triage's jobs in its pool, unless its journal has their results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from reducer.oracle import keys
from reducer.system.text import counted
from reducer.workflows.triage import state, tasks
from reducer.workflows.triage.pools import Pool, Work
from reducer.workflows.triage.rows import Row
from reducer.workflows.triage.tasks import SETUP, Lost, Survey, Task, TaskResult

Observer = Callable[[str, str], None]  # is told how far the work is, and what the last job found


class Jobs:
    def __init__(self, journal: state.Journal, pool: Pool, observer: Observer) -> None:
        self.journal = journal
        self.pool = pool
        self.toolchains = state.ToolchainStamps(pool.toolchains)
        self.run = 0
        self.reused = 0
        self._observer = observer
        self._absences: dict[str, object] = {}  # by column

    def results(self, activity: str, work: Work, some: Sequence[Task]) -> Iterator[tuple[Task, Any]]:
        for done, (task, result) in enumerate(self.pool.run(work, some), 1):
            if isinstance(result, OSError):
                raise result
            self.run += 1
            yield task, result
            self._observer(f"{activity} {done} of {len(some)}", f"{task.name}{_outcome(result)}")

    def survey(self, work: Sequence[Task], add: Callable[[Row], object] = lambda row: None) -> list[Row]:
        """Return a row for each task. `add` is told of each as soon as it is known."""
        keyed = dict(zip(map(id, work), state.keys_of(work, self.toolchains), strict=True))
        rows: dict[int, Row] = {}

        def settle(task: Task, found: Survey) -> None:
            rows[id(task)] = Row(task, keys.digest(keyed[id(task)], found.files), found)
            add(rows[id(task)])

        for task in work:
            if (known := self.journal.survey(keyed[id(task)])) and self._still_holds(known, task):
                self.reused += 1
                settle(task, known)
        for task, result in self.results("surveyed", tasks.survey, [t for t in work if id(t) not in rows]):
            found = Survey(SETUP, note=result.reason) if isinstance(result, Lost) else result
            if found.failed != SETUP:  # its cause may be outside the model, and be put right
                self.journal.put(f"survey {keyed[id(task)]}", found)
            settle(task, found)
        return [rows[id(task)] for task in work]

    def _still_holds(self, known: Survey, task: Task) -> bool:
        """Stages that were not run are tried again, unless the same device is still missing."""
        if known.not_run is None or known.inconclusive:
            return known.not_run is None
        options = task.options
        which = repr((task.column, options.toolchain, options.target, options.device, options.run_prefix))
        if which not in self._absences:
            [(_, self._absences[which])] = self.pool.run(tasks.absence, [task])
        return self._absences[which] == known.not_run


def _outcome(result: object) -> str:
    if isinstance(result, Survey) and result.failed:
        return f" fails at {result.failed}"
    if isinstance(result, TaskResult) and (found := result.result) and found.before and found.after:
        return f" from {found.before.nodes:,} to {counted(found.after.nodes, found.replay['noun'])}"
    return ""
