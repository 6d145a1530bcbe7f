"""--benchmark: time the rows that pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from reducer.failures.slowdown.timing import SCALES
from reducer.options import Threshold
from reducer.stages import BENCHMARK
from reducer.workflows.triage import tasks
from reducer.workflows.triage.jobs import Jobs
from reducer.workflows.triage.rows import Row
from reducer.workflows.triage.tasks import Lost

_SECOND_LOOKS = 3  # a disturbance only ever adds time, so the lowest of these counts


def time_rows(
    jobs: Jobs, rows: Sequence[Row], earlier: Mapping[Row, float], threshold: Threshold
) -> dict[Row, str]:
    """Time one at a time, and return a line for each row that is slower than earlier in every timing."""

    def slower() -> dict[Row, str]:
        return {row: line for row, before in earlier.items() if (line := _slowdown(row, before, threshold))}

    for row in rows:
        row.milliseconds = jobs.journal.get(f"time {row.key}", float)
        if row.milliseconds is None:
            _time(jobs, row)
    for _ in range(_SECOND_LOOKS):
        for row in slower():
            _time(jobs, row)
    return slower()


def _slowdown(row: Row, before: float, threshold: Threshold) -> str | None:
    now = row.milliseconds
    limit = 1000 * threshold.seconds if threshold.seconds else before * (threshold.factor or 1)
    if now is None or now - before < 1000 * SCALES[BENCHMARK].noise or not 0 < before <= limit < now:
        return None
    return f"{row.task.name} ({row.task.column}): {before:.3g} ms -> {now:.3g} ms, {now / before:.1f} times"


def _time(jobs: Jobs, row: Row) -> None:
    for _, mean in jobs.results("timed", tasks.benchmark, [row.task]):
        if mean is not None and not isinstance(mean, Lost):
            row.milliseconds = mean if row.milliseconds is None else min(mean, row.milliseconds)
            jobs.journal.put(f"time {row.key}", row.milliseconds)
