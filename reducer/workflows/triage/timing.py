"""--benchmark: time the rows that pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from reducer.options import Threshold
from reducer.workflows.triage import comparison, tasks
from reducer.workflows.triage.jobs import Jobs
from reducer.workflows.triage.rows import Row
from reducer.workflows.triage.tasks import Lost

_SECOND_LOOKS = 3  # a disturbance only ever adds time, so the lowest of these counts


def time_rows(
    jobs: Jobs, rows: Sequence[Row], earlier: Mapping[str, comparison.Report], threshold: Threshold
) -> dict[Row, str]:
    """Time one at a time, and return a line for each row that is slower than earlier in every timing."""

    def slower() -> dict[Row, str]:
        found = {}
        for row in rows:
            column, now = row.task.backend, {row.task.name: {"time_ms": row.milliseconds}}
            for line in comparison.slower(earlier.get(column, {}), now, column, threshold):
                found[row] = line
        return found

    for row in rows:
        row.milliseconds = jobs.journal.get(f"time {row.key}", float)
        if row.milliseconds is None:
            _time(jobs, row)
    for _ in range(_SECOND_LOOKS):
        for row in slower():
            _time(jobs, row)
    return slower()


def _time(jobs: Jobs, row: Row) -> None:
    for _, mean in jobs.results("timed", tasks.benchmark, [row.task]):
        if mean is not None and not isinstance(mean, Lost):
            row.milliseconds = mean if row.milliseconds is None else min(mean, row.milliseconds)
            jobs.journal.put(f"time {row.key}", row.milliseconds)
