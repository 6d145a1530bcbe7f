"""Survey every model, find the bug of each that fails, say what changed, and write the reports."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from reducer.bundle import markdown, sections, stored
from reducer.options import parse_threshold
from reducer.progress import Progress, Watcher, ignore
from reducer.stages import TIMED_STAGES
from reducer.system import locks, posix
from reducer.system.process import total_memory
from reducer.system.text import counted
from reducer.workflows.triage import fixing, junit, planning, timing
from reducer.workflows.triage.changes import Changes
from reducer.workflows.triage.cluster import ClusterPool
from reducer.workflows.triage.discovery import Config, find_models, matching
from reducer.workflows.triage.fates import Fates, Zoo
from reducer.workflows.triage.grouping import Grouping
from reducer.workflows.triage.jobs import Jobs
from reducer.workflows.triage.memory import Memory
from reducer.workflows.triage.pools import InlinePool, LocalPool, Pool
from reducer.workflows.triage.rechecking import Rechecks
from reducer.workflows.triage.reports import Reports, in_order
from reducer.workflows.triage.request import Request, Triaged
from reducer.workflows.triage.review import Review
from reducer.workflows.triage.rows import PASS, Bug, Row
from reducer.workflows.triage.tasks import Task
from reducer.workflows.triage.titles import distinct_titles
from reducer.workflows.triage.verdict import Verdict

__all__ = ["Request", "Triaged", "triage"]

_WORKER_MEMORY = 4 << 30  # what importing and compiling a usual model takes
_MODEL_NAMES = {"model names": "those that it blocks, in the issue; --anonymous leaves them out"}
_REPORT_SHARE = 30  # writing the reports so far takes at most one part in this many of the time


def triage(request: Request, watcher: Watcher = ignore) -> Triaged:
    def note(words: str) -> None:
        watcher(Progress(note=words))

    request.check()
    with locks.output_folder(request.folder, note):
        found = find_models(request.paths, request.folder)
        models = matching(found, request.only)
        config = Config(request.config, list(models))
        for pattern in config.unused:
            note(f"[{pattern}] in {request.config} names no model")
        columns = planning.columns(request.options, request.backends, watcher, is_local=not request.cluster)
        columns = planning.with_flag_sets(columns, request.flag_sets, is_local=not request.cluster)
        work = planning.tasks_for(models, columns, config)
        memory = Memory(request, list(columns), note)
        pool = ClusterPool(request.cluster, work, note) if request.cluster else _local_pool(request)
        with contextlib.closing(pool):
            return _Run(request, memory, pool, watcher, work).everything(list(found))


def _local_pool(request: Request) -> Pool:
    if callable(request.options.oracle):
        return InlinePool()
    if request.options.stage in TIMED_STAGES:  # nothing else of ours may run meanwhile
        return LocalPool(1)
    return LocalPool(
        request.options.jobs or max(min(posix.usable_cores(), total_memory() // _WORKER_MEMORY), 1)
    )


class _Run:
    def __init__(
        self, request: Request, memory: Memory, pool: Pool, watcher: Watcher, work: Sequence[Task]
    ) -> None:
        self.request = request
        self.memory = memory
        self.watcher = watcher
        self.work = work
        self.jobs = Jobs(memory.journal, pool, self.show_progress)
        self.rechecks = Rechecks(self.jobs, memory.bundles)
        self.grouping = Grouping(self.jobs, memory.bundles, self.rechecks, memory.history)
        self.reports = Reports(request.folder, memory.labels, request.fix)
        self.rows: list[Row] = []
        self.next_report = 0.0

    def everything(self, names: Sequence[str]) -> Triaged:
        request, memory = self.request, self.memory
        rows = self.rows = self.jobs.survey(self.work, self.rows.append)
        self.grouping.find_bugs(rows)
        if request.fix:
            fixing.fix_rows(self.jobs, rows, request.folder)
        zoo = Zoo(rows, names, memory.labels)
        review = Review(zoo, memory.past, Fates(zoo, self.jobs, self.rechecks))
        slower = self.slower_rows()  # last, so that nothing of ours disturbs the timing

        links = memory.link(review)
        bugs = in_order(self.grouping.bugs.values())
        titles = distinct_titles(bugs)
        for bug in bugs:
            bug.links = links[bug.id]
            if bug.id in titles:
                stored.retitle(request.folder / bug.folder, bug.result, titles[bug.id])
            self.add_to_issue(bug)
        verdict = Verdict(request, review, slower, links)
        changes = verdict.changes(rows) if memory.past.since else None
        self.reports.write(rows, bugs, changes)
        if request.junit:
            junit.write(request.junit, self.reports.by_backend(rows), verdict.mark)
        memory.finish(review, links, rows[0].task.options)
        outcome = self.outcome(bugs, changes, failed=any(map(verdict.fails_the_job, rows)))
        return replace(outcome, inconclusive=any(map(verdict.leaves_the_job_open, rows)))

    def slower_rows(self) -> Mapping[Row, str]:
        request = self.request
        if not (request.benchmark or (request.compare and request.options.slower_than)):
            return {}
        passing = [row for row in self.rows if row.status == PASS]
        earlier = self.memory.past.reports if request.compare else {}
        return timing.time_rows(self.jobs, passing, earlier, parse_threshold(request.options.slower_than))

    def show_progress(self, step: str, found: str) -> None:
        failing = sum(row.survey.failed is not None for row in self.rows)
        self.watcher(
            Progress(f"{step} ({failing} failing, {counted(len(self.grouping.bugs), 'bug')}): {found}")
        )
        if (now := time.monotonic()) >= self.next_report:
            bugs = in_order(self.grouping.bugs.values())
            links = self.memory.own_links([bug.id for bug in bugs])
            for bug in bugs:
                bug.links = links[bug.id]
            unfinished = f"This run has not finished: {len(self.rows)} of {len(self.work)} rows are in."
            self.reports.write(self.rows, bugs, None, unfinished)
            self.next_report = now + _REPORT_SHARE * (time.monotonic() - now)

    def add_to_issue(self, bug: Bug) -> None:
        folder, recheck = self.request.folder / bug.folder, self.rechecks.found.get(bug.id)
        if not bug.is_anonymous:
            stored.add_section(folder, bug.result, "Models that this blocks", sections.names(bug.models))
        if recheck and recheck.outcome == "same" and recheck.versions != bug.result.versions:
            lines = (f"- {markdown.code(f'{name} {version}')}" for name, version in recheck.versions.items())
            stored.add_section(folder, bug.result, "Also fails with", "\n".join(lines))

    def outcome(self, bugs: Sequence[Bug], changes: Changes | None, failed: bool) -> Triaged:
        folder = self.request.folder
        compared = changes if changes and self.request.compare else Changes("")
        return Triaged(
            str(folder),
            len({row.task.name for row in self.rows}),
            {
                backend: dict(Counter(row.status for row in rows))
                for backend, rows in self.reports.by_backend(self.rows).items()
            },
            [
                {
                    "bundle": str(folder / bug.folder),
                    "title": bug.result.title,
                    "models": bug.models,
                    "remains": bug.result.remains | ({} if bug.is_anonymous else _MODEL_NAMES),
                    "stopped": bug.result.status == "stopped",
                    "issues": bug.links,
                }
                for bug in bugs
            ],
            self.jobs.run,
            self.jobs.reused,
            compared.regressions,
            compared.fixes,
            compared.slowdowns,
            self.grouping.searches,
            changes,
            [
                {"model": row.task.name, "column": row.task.backend, **asdict(row.fix)}
                for row in self.rows
                if row.fix
            ],
            failed,
        )
