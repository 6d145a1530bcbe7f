"""Survey every model, reduce one for each bug, and write the reports."""

from __future__ import annotations

import contextlib
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from reducer.bundle import manifest, script, sections, stored, trust
from reducer.errors import BadInput
from reducer.options import Options, Threshold, parse_threshold
from reducer.oracle import keys
from reducer.passes import PassOptions
from reducer.progress import Progress, Watcher, ignore
from reducer.stages import TIMED_STAGES
from reducer.system import folders, locks, posix
from reducer.system.process import total_memory
from reducer.system.text import counted
from reducer.workflows.keep_going import MOST_BLOCKERS
from reducer.workflows.triage import dashboard, links, planning, state, tables, tasks
from reducer.workflows.triage.discovery import Config, find_models
from reducer.workflows.triage.pools import ClusterPool, InlinePool, LocalPool, Pool, Work
from reducer.workflows.triage.rows import PASS, Bug, Row
from reducer.workflows.triage.tasks import SETUP, Cut, Lost, Reduced, Survey, Task

_WORKER_MEMORY = 4 << 30  # what importing and compiling a usual model takes
_MODEL_NAMES = {"model names": "those that it blocks, in the issue; --anonymous leaves them out"}
_REPORT_SHARE = 30  # writing the reports so far takes at most one part in this many of the time


@dataclass(frozen=True)
class Request:
    paths: Sequence[Path]
    options: Options
    backends: Sequence[str] = ()
    only: str | None = None
    config: Path | None = None
    compare: Path | None = None
    benchmark: bool = False
    cluster: str | None = None
    flag_sets: Sequence[str] = ()  # each NAME=FLAGS


@dataclass
class Triaged:
    output: str
    models: int
    statuses: dict[str, dict[str, int]]
    bugs: list[dict[str, Any]]
    jobs_run: int
    jobs_reused: int
    regressions: list[str] = field(default_factory=list)
    fixes: list[str] = field(default_factory=list)
    slowdowns: list[str] = field(default_factory=list)


def triage(request: Request, watcher: Watcher = ignore) -> Triaged:
    folder = Path(request.options.output or "triage")
    with locks.output_folder(folder, lambda note: watcher(Progress(note=note))):
        return _triage_into(folder, request, watcher)


def _triage_into(folder: Path, request: Request, watcher: Watcher) -> Triaged:
    request.options.part(PassOptions).names()  # refuses a wrong name
    models = find_models(request.paths, folder, request.only)
    config = Config(request.config, list(models))
    for pattern in config.unused:
        watcher(Progress(note=f"[{pattern}] in {request.config} names no model"))
    columns = planning.columns(request.options, request.backends, watcher, is_local=not request.cluster)
    columns = planning.with_flag_sets(columns, request.flag_sets, is_local=not request.cluster)
    earlier = planning.earlier_reports(request.compare, list(columns))
    work = planning.tasks_for(models, columns, config)
    journal = state.Journal(folder)
    links.issue_links(folder, ())  # a mistake in that file should not wait until the end
    with contextlib.closing(_pool(request)) as pool:
        run = _Run(folder, journal, pool, watcher, list(columns))
        rows = run.everything(work)
        if request.benchmark or (request.compare and request.options.slower_than):
            run.benchmark([row for row in rows if row.status == PASS])
    return run.report(earlier, parse_threshold(request.options.slower_than))


def _pool(request: Request) -> Pool:
    if request.cluster:
        return ClusterPool(request.cluster)
    if callable(request.options.oracle):
        return InlinePool()
    if request.options.stage in TIMED_STAGES:  # nothing else of ours may run meanwhile
        return LocalPool(1)
    return LocalPool(
        request.options.jobs or max(min(posix.usable_cores(), total_memory() // _WORKER_MEMORY), 1)
    )


def _entry(row: Row, stopped: bool = False) -> str:
    """Return where the journal names a row's bug.

    A search that was stopped is reused only under the same budget, and any only with the same passes.
    """
    options = row.task.options
    steering = (
        options.passes,
        options.skip_passes,
        options.anonymous,
        options.no_pass_test,
        options.budget if stopped else "finished",
    )
    return f"bug {keys.digest(row.key, steering)}"


def _without(row: Row, bug: Bug) -> Task:
    return replace(row.task, cuts=[*row.task.cuts, Cut(bug.details.pattern, bug.result.origin)])


def _outcome(result: object) -> str:
    if isinstance(result, Survey) and result.failed:
        return f" fails at {result.failed}"
    if isinstance(result, Reduced) and (found := result.result) and found.before and found.after:
        return f" from {found.before.nodes:,} to {counted(found.after.nodes, found.replay['noun'])}"
    return ""


class _Run:
    def __init__(
        self, folder: Path, journal: state.Journal, pool: Pool, watcher: Watcher, labels: list[str]
    ) -> None:
        self.labels = labels
        self.folder = folder
        self.journal = journal
        self.pool = pool
        self.watcher = watcher
        self.bugs: dict[str, Bug] = {}
        self.toolchains = state.ToolchainStamps()
        self.jobs: Counter[str] = Counter()
        self.rows: list[Row] = []
        self.failing = 0
        self.former = links.former_bugs(folder, journal)
        self.planned = 0
        self.next_report = 0.0

    def everything(self, work: Sequence[Task]) -> list[Row]:
        self.planned = len(work)
        rows = level = self.survey(work, self.add_row)
        for _ in range(MOST_BLOCKERS):
            self.group([row for row in level if row.survey.reducible])
            blocked = [
                (row, row.bug)
                for row in level
                if row.bug and row.task.options.keep_going and row.bug.result.status != "stopped"
            ]
            level = self.survey([_without(row, bug) for row, bug in blocked])
            for (row, _), rest in zip(blocked, level, strict=True):
                row.next = rest
        self.rows = rows
        return rows

    def add_row(self, row: Row) -> None:
        self.rows.append(row)
        self.failing += row.survey.failed is not None

    def results(self, activity: str, work: Work, some: Sequence[Task]) -> Iterator[tuple[Task, Any]]:
        for done, (task, result) in enumerate(self.pool.run(work, some), 1):
            if isinstance(result, OSError):
                raise result
            self.jobs["run"] += 1
            yield task, result
            tally = f"{self.failing} failing, {counted(len(self.bugs), 'bug')}"
            self.watcher(
                Progress(f"{activity} {done} of {len(some)} ({tally}): {task.name}{_outcome(result)}")
            )
            if (now := time.monotonic()) >= self.next_report:
                self.write_reports(finished=False)
                self.next_report = now + _REPORT_SHARE * (time.monotonic() - now)

    def survey(self, work: Sequence[Task], add: Callable[[Row], object] = lambda row: None) -> list[Row]:
        """Return a row for each task. `add` is told of each as soon as it is known."""
        keyed = dict(zip(map(id, work), state.keys_of(work, self.toolchains), strict=True))
        rows: dict[int, Row] = {}

        def settle(task: Task, found: Survey) -> None:
            rows[id(task)] = Row(task, keys.digest(keyed[id(task)], found.files), found)
            add(rows[id(task)])

        for task in work:
            if known := self.journal.survey(keyed[id(task)]):
                self.jobs["reused"] += 1
                settle(task, known)
        for task, result in self.results("surveyed", tasks.survey, [t for t in work if id(t) not in rows]):
            found = Survey(SETUP, note=result.reason) if isinstance(result, Lost) else result
            if found.failed != SETUP:  # its cause may be outside the model, and be put right
                self.journal.put(f"survey {keyed[id(task)]}", found)
            settle(task, found)
        return [rows[id(task)] for task in work]

    def group(self, rows: list[Row]) -> None:
        """Reduce the cheapest model of each signature, hand its bug to those that it explains, and repeat."""
        rows = sorted(rows, key=lambda row: (row.survey.cost, row.task.name))
        while rows := [row for row in rows if not (row.bug or row.problem)]:
            bugs = [bug for _, bug in sorted(self.bugs.items())]
            pairs = ((row, next((bug for bug in bugs if bug.may_explain(row)), None)) for row in rows)
            if suspected := [(row, bug) for row, bug in pairs if bug]:
                self.confirm(suspected)
            else:
                cheapest = {(row.survey.failed, str(row.survey.signature)): row for row in reversed(rows)}
                self.reduce(list(cheapest.values()))

    def confirm(self, suspected: Sequence[tuple[Row, Bug]]) -> None:
        """Put each row under its bug if its failure moves on once that bug's pattern is cut out."""
        to_run = [(row, bug) for row, bug in suspected if not bug.is_from(row)]
        for (row, bug), rest in zip(to_run, self.survey([_without(*pair) for pair in to_run]), strict=True):
            if not bug.is_confirmed_by(row, rest.survey):
                row.refuted.add(bug.id)
        for row, bug in suspected:
            if bug.id not in row.refuted:
                self.assign(row, bug)

    def reduce(self, rows: Sequence[Row]) -> None:
        fresh = {id(row.task): row for row in rows if not self.recall(row)}
        for task, reduced in self.results("reduced", tasks.reduce, [row.task for row in fresh.values()]):
            row = fresh[id(task)]
            if isinstance(reduced, Lost) or reduced.result is None:
                row.problem = reduced.reason if isinstance(reduced, Lost) else reduced.problem
            else:
                self.store(row, reduced)

    def recall(self, row: Row) -> bool:
        name = self.journal.get(_entry(row), str) or self.journal.get(_entry(row, stopped=True), str)
        try:
            result = stored.read_result(self.folder / "bugs" / name) if name else None
        except BadInput:
            return False
        if result is not None and row.task.options.anonymous != bool(result.replay.get("anonymous")):
            return False  # a run with the other setting has written to the same folder since
        if result is not None:
            self.jobs["reused"] += 1
            self.assign(row, Bug(result, row.task.target, row.survey.before_backend))
        return result is not None

    def store(self, row: Row, reduced: Reduced) -> None:
        assert reduced.result is not None
        bug = Bug(reduced.result, row.task.target, row.survey.before_backend)
        if bug.id not in self.bugs:
            with manifest.staging(self.folder / bug.folder) as new:
                for name, content in reduced.files.items():
                    folders.write_whole(new / name, content)
            trust.remember(new.parent, reduced.result)
            if (new.parent / script.NAME).exists():
                (new.parent / script.NAME).chmod(0o755)
        self.journal.put(_entry(row, stopped=bug.result.status == "stopped"), bug.id)
        self.assign(row, bug)

    def assign(self, row: Row, bug: Bug) -> None:
        row.bug = self.bugs.setdefault(bug.id, bug)
        row.bug.rows.append(row)

    def benchmark(self, rows: Sequence[Row]) -> None:
        """One at a time, and after all else, so that nothing of ours disturbs the timing."""
        for row in rows:
            row.milliseconds = self.journal.get(f"time {row.key}", float)
            if row.milliseconds is not None:
                continue
            for _, mean in self.results("timed", tasks.benchmark, [row.task]):
                row.milliseconds = None if isinstance(mean, Lost) else mean
                self.journal.put(f"time {row.key}", row.milliseconds)

    def by_backend(self) -> dict[str, list[Row]]:
        columns = {label: [row for row in self.rows if row.task.backend == label] for label in self.labels}
        return {label: sorted(rows, key=lambda row: row.task.name) for label, rows in columns.items() if rows}

    def write_reports(self, finished: bool) -> list[Bug]:
        """Write the tables and the page as things stand, and return the bugs in their order there."""
        bugs = sorted(self.bugs.values(), key=lambda bug: (-len(bug.models), bug.id))
        by_backend = self.by_backend()
        recorded = links.issue_links(
            self.folder, [bug.id for bug in bugs], links.successors(self.folder, self.former, bugs)
        )
        for bug in bugs:
            bug.links = recorded.get(bug.id, [])
            if finished and not bug.is_anonymous:
                section = sections.names(bug.models)
                stored.add_section(self.folder / bug.folder, bug.result, "Models that this blocks", section)
        for backend, rows in by_backend.items():
            name = tables.json_name(backend, self.labels.index(backend))
            folders.write_whole(self.folder / name, json.dumps(tables.json_report(rows), indent=2) + "\n")
        unfinished = (
            "" if finished else f"This run has not finished: {len(self.rows)} of {self.planned} rows are in."
        )
        folders.write_whole(self.folder / "report.md", tables.markdown_report(by_backend, bugs, unfinished))
        folders.write_whole(
            self.folder / "report.html", dashboard.render(self.folder, by_backend, bugs, unfinished)
        )
        return bugs

    def report(self, earlier: dict[str, tables.Report], threshold: Threshold) -> Triaged:
        bugs, by_backend = self.write_reports(finished=True), self.by_backend()
        outcome = Triaged(
            str(self.folder),
            len({row.task.name for row in self.rows}),
            {backend: dict(Counter(row.status for row in rows)) for backend, rows in by_backend.items()},
            [
                {
                    "bundle": str(self.folder / bug.folder),
                    "title": bug.result.title,
                    "models": bug.models,
                    "remains": bug.result.remains | ({} if bug.is_anonymous else _MODEL_NAMES),
                    "stopped": bug.result.status == "stopped",
                }
                for bug in bugs
            ],
            self.jobs["run"],
            self.jobs["reused"],
        )
        for backend, rows in by_backend.items():
            regressions, fixes = tables.compare(earlier.get(backend, {}), tables.json_report(rows), backend)
            outcome.regressions += regressions
            outcome.fixes += fixes
            outcome.slowdowns += tables.slower(
                earlier.get(backend, {}), tables.json_report(rows), backend, threshold
            )
        return outcome
