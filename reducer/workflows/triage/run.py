"""Survey every model, find the bug of each that fails, say what changed, and write the reports."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace

from reducer.bundle import markdown, sections, stored
from reducer.errors import BadInput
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
from reducer.workflows.triage.known import Known
from reducer.workflows.triage.links import issue_links
from reducer.workflows.triage.past import Past
from reducer.workflows.triage.pools import InlinePool, LocalPool, Pool
from reducer.workflows.triage.rechecking import Rechecks
from reducer.workflows.triage.record import Links, Listed, Record
from reducer.workflows.triage.reports import Reports, withdraw_summary
from reducer.workflows.triage.request import Request, Triaged
from reducer.workflows.triage.review import Review
from reducer.workflows.triage.rows import PASS, Row
from reducer.workflows.triage.tasks import Task
from reducer.workflows.triage.titles import distinct_titles
from reducer.workflows.triage.verdict import JobVerdict

__all__ = ["Request", "Triaged", "triage"]

_WORKER_MEMORY = 4 << 30  # what importing and compiling a usual model takes
_MODEL_NAMES = {"model names": "those that it blocks, in the issue; --anonymous leaves them out"}
_REPORT_SHARE = 30  # writing the reports so far takes at most one part in this many of the time


def triage(request: Request, watcher: Watcher = ignore) -> Triaged:
    def note(words: str) -> None:
        watcher(Progress(note=words))

    with locks.output_folder(request.folder, note):
        withdraw_summary(request.folder, "This run has not finished.")
        try:
            return _triage(request, watcher, note)
        except BadInput as error:
            withdraw_summary(request.folder, f"This run did not finish: {error}")
            raise


def _triage(request: Request, watcher: Watcher, note: Callable[[str], None]) -> Triaged:
    request.check()
    found = find_models(request.paths, request.folder, note)
    models = matching(found, request.only)
    config = Config(request.config, list(models))
    for pattern in config.unused:
        note(f"[{pattern}] in {request.config} names no model")
    columns = planning.columns(request.options, request.backends, watcher, is_local=not request.cluster)
    columns = planning.with_flag_sets(columns, request.flag_sets, is_local=not request.cluster)
    work = planning.tasks_for(models, columns, config)
    past = Past(request, list(columns), note)
    pool = ClusterPool(request.cluster, work, note) if request.cluster else _local_pool(request)
    with contextlib.closing(pool):
        return _Triage(request, past, pool, watcher, work, list(columns)).everything(list(found))


def _local_pool(request: Request) -> Pool:
    if callable(request.options.oracle):
        return InlinePool()
    if request.options.stage in TIMED_STAGES:  # nothing else of ours may run meanwhile
        return LocalPool(1)
    return LocalPool(
        request.options.jobs or max(min(posix.usable_cores(), total_memory() // _WORKER_MEMORY), 1)
    )


class _Triage:
    def __init__(
        self,
        request: Request,
        past: Past,
        pool: Pool,
        watcher: Watcher,
        work: Sequence[Task],
        labels: list[str],
    ) -> None:
        self.request = request
        self.past = past
        self.watcher = watcher
        self.work = work
        self.labels = labels
        self.jobs = Jobs(past.journal, pool, self.show_progress)
        self.rechecks = Rechecks(self.jobs, past.bundles)
        self.grouping = Grouping(self.jobs, past, self.rechecks)
        self.reports = Reports(request.folder, labels, request.fix, past.bundles.results)
        self.rows: list[Row] = []
        self.next_report = 0.0

    def everything(self, names: Sequence[str]) -> Triaged:
        request, past = self.request, self.past
        rows = self.rows = self.jobs.survey(self.work, self.rows.append)
        self.grouping.find_bugs(rows)
        if request.fix:
            fixing.fix_rows(self.jobs, rows, request.folder)
        slower = self.slower_rows()
        review, links = self.reviewed(Zoo(rows, names, self.labels))
        record = Record.of(rows, self.labels, links)
        bugs = list(record.bugs(past.bundles.results).values())
        self.add_to_issues(bugs)
        for name in review.unseen_ids():  # the next run will want to try their reproducers again
            if name in past.bundles.results and past.bundles.suits(name, rows[0].task.options):
                past.bundles.take_up(name)

        verdict = JobVerdict(request, past, review, slower, links)
        changes = verdict.changes(rows) if past.since else None
        self.reports.write(record, changes)
        if request.junit:
            junit.write(
                request.junit, record, {(row.task.column, row.task.name): verdict.mark(row) for row in rows}
            )
        past.journal.finish(Record(record.rows, verdict.accepted(rows), record.had).after(past.record))
        return replace(
            self.outcome(record, bugs, changes),
            failed=any(map(verdict.fails_the_job, rows)),
            inconclusive=any(map(verdict.leaves_the_job_open, rows)),
        )

    def slower_rows(self) -> Mapping[Row, str]:
        """No other job of ours runs meanwhile."""
        request = self.request
        if not (request.benchmark or (request.compare and request.options.slower_than)):
            return {}
        passing = [row for row in self.rows if row.status == PASS]
        outcomes = {row: self.past.outcome_of(row) for row in passing if request.compare}
        earlier = {row: old.time_ms for row, old in outcomes.items() if old and old.time_ms}
        return timing.time_rows(self.jobs, passing, earlier, parse_threshold(request.options.slower_than))

    def reviewed(self, zoo: Zoo) -> tuple[Review, Links]:
        """Hold the rows against the known file as it is now, since the user may have edited it meanwhile."""
        past = self.past
        while True:
            review = Review(zoo, past, Fates(zoo, self.jobs, self.rechecks))
            links = self.links(review)
            if past.known is None or not past.known.was_edited:
                break
            past.known = Known(past.known.path, self.request.update_known)
        if past.known and self.request.update_known:
            past.known.write(*review.updated(links))
        return review, links

    def links(self, review: Review) -> Links:
        """A bug that was reduced differently gets the links of its former ids.

        The known file's links are not copied to issues.toml, so that taking one out of that file lasts.
        """
        folder = self.request.folder
        found = issue_links(folder, (name for name, seen in review.today.items() if seen.entry.reduced))
        former = review.former_ids()
        inherited = [(name, link) for name in former for old in former[name] for link in found.get(old, ())]
        found = issue_links(folder, (), inherited)
        for name in review.today:
            found[name] = list(dict.fromkeys([*review.known_links(name), *found.get(name, ())]))
        return found

    def show_progress(self, step: str, found: str) -> None:
        failing = sum(row.survey.failed is not None for row in self.rows)
        self.watcher(
            Progress(f"{step} ({failing} failing, {counted(len(self.grouping.bugs), 'bug')}): {found}")
        )
        if (now := time.monotonic()) >= self.next_report:
            record = Record.of(self.rows, self.labels, issue_links(self.request.folder, self.grouping.bugs))
            unfinished = f"This run has not finished: {len(self.rows)} of {len(self.work)} rows are in."
            self.reports.write(record, None, unfinished)
            self.next_report = now + _REPORT_SHARE * (time.monotonic() - now)

    def add_to_issues(self, bugs: Sequence[Listed]) -> None:
        titles = distinct_titles(list(self.grouping.bugs.values()))
        for bug in bugs:
            folder, recheck = self.request.folder / bug.folder, self.rechecks.found.get(bug.id)
            if bug.id in titles:
                stored.retitle(folder, bug.result, titles[bug.id])
            if not bug.result.replay.get("anonymous"):
                stored.add_section(folder, bug.result, "Models that this blocks", sections.names(bug.models))
            if recheck and recheck.outcome == "same" and recheck.versions != bug.result.versions:
                lines = (f"- {markdown.code(' '.join(pair))}" for pair in recheck.versions.items())
                stored.add_section(folder, bug.result, "Also fails with", "\n".join(lines))

    def outcome(self, record: Record, bugs: Sequence[Listed], changes: Changes | None) -> Triaged:
        folder = self.request.folder
        return Triaged(
            str(folder),
            len({row.task.name for row in self.rows}),
            {
                label: dict(Counter(row.exit_status for row in rows.values()))
                for label, rows in record.rows.items()
            },
            [
                {
                    "bundle": str(folder / bug.folder),
                    "title": bug.result.title,
                    "models": bug.models,
                    "remains": bug.result.remains
                    | ({} if bug.result.replay.get("anonymous") else _MODEL_NAMES),
                    "stopped": bug.result.status == "stopped",
                    "issues": bug.links,
                }
                for bug in bugs
            ],
            self.jobs.run,
            self.jobs.reused,
            self.grouping.searches,
            changes,
            [
                {"model": row.task.name, "column": row.task.column, **asdict(row.fix)}
                for row in self.rows
                if row.fix
            ],
        )
