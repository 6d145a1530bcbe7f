"""Survey every model, reduce one for each bug, and write the reports."""

from __future__ import annotations

import contextlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from reducer.errors import BadInput
from reducer.options import Options
from reducer.pipeline import keys
from reducer.pipeline.blockers import MOST_BLOCKERS
from reducer.progress import Progress, Watcher, ignore
from reducer.report import bundle, bundle_files, script, sections
from reducer.search import passes
from reducer.system import folders, posix
from reducer.system.process import total_memory
from reducer.triage import dashboard, links, planning, state, tables, tasks
from reducer.triage.discovery import Config, find_models
from reducer.triage.pools import ClusterPool, InlinePool, LocalPool, Pool, Work
from reducer.triage.rows import PASS, Bug, Row
from reducer.triage.tasks import SETUP, Cut, Lost, Reduced, Survey, Task

_WORKER_MEMORY = 4 << 30  # what importing and compiling a usual model takes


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


def triage(request: Request, watcher: Watcher = ignore) -> Triaged:
    folder = Path(request.options.output or "triage")
    passes.select((), request.options.passes, request.options.skip_passes)  # refuses a wrong name
    models = find_models(request.paths, folder, request.only)
    config = Config(request.config, list(models))
    for pattern in config.unused:
        watcher(Progress(note=f"[{pattern}] in {request.config} names no model"))
    columns = planning.columns(request.options, request.backends, watcher, is_local=not request.cluster)
    earlier = planning.earlier_reports(request.compare, list(columns))
    work = planning.tasks_for(models, columns, config)
    journal = state.Journal(folder)
    links.issue_links(folder, ())  # a mistake in that file should not wait until the end
    with contextlib.closing(_pool(request)) as pool:
        run = _Run(folder, journal, pool, watcher)
        rows = run.everything(work)
        if request.benchmark:
            run.benchmark([row for row in rows if row.status == PASS])
    return run.report(
        {label: some for label in columns if (some := [r for r in rows if r.task.backend == label])}, earlier
    )


def _pool(request: Request) -> Pool:
    if request.cluster:
        return ClusterPool(request.cluster)
    if callable(request.options.oracle):
        return InlinePool()
    return LocalPool(
        request.options.jobs or max(min(posix.usable_cores(), total_memory() // _WORKER_MEMORY), 1)
    )


def _entry(row: Row, stopped: bool = False) -> str:
    """Return where the journal names a row's bug.

    A search that was stopped is reused only under the same budget, and any only with the same passes.
    """
    options = row.task.options
    steering = options.passes, options.skip_passes, options.budget if stopped else "finished"
    return f"bug {keys.digest(row.key, steering)}"


class _Run:
    def __init__(self, folder: Path, journal: state.Journal, pool: Pool, watcher: Watcher) -> None:
        self.folder = folder
        self.journal = journal
        self.pool = pool
        self.watcher = watcher
        self.bugs: dict[str, Bug] = {}
        self.toolchains = state.ToolchainStamps()
        self.jobs: Counter[str] = Counter()

    def everything(self, work: Sequence[Task]) -> list[Row]:
        rows = level = self.survey(work)
        for _ in range(MOST_BLOCKERS):
            self.group([row for row in level if row.survey.reducible])
            blocked = [
                (row, row.bug.result)
                for row in level
                if row.bug and row.task.options.keep_going and row.bug.result.status != "stopped"
            ]
            level = self.survey(
                [
                    replace(row.task, cuts=[*row.task.cuts, Cut(found.replay["pattern"], found.origin)])
                    for row, found in blocked
                ]
            )
            for (row, _), rest in zip(blocked, level, strict=True):
                row.next = rest
        return rows

    def results(self, activity: str, work: Work, some: Sequence[Task]) -> Iterator[tuple[Task, Any]]:
        for done, (task, result) in enumerate(self.pool.run(work, some), 1):
            if isinstance(result, OSError):
                raise result
            self.jobs["run"] += 1
            self.watcher(Progress(f"{activity} {done} of {len(some)}: {task.name}"))
            yield task, result

    def survey(self, work: Sequence[Task]) -> list[Row]:
        keyed = {id(task): state.key_of(task, self.toolchains) for task in work}
        found = {key: known for key in keyed.values() if (known := self.journal.survey(key))}
        self.jobs["reused"] += len(found)
        for task, result in self.results(
            "surveyed", tasks.survey, [task for task in work if keyed[id(task)] not in found]
        ):
            key = keyed[id(task)]
            found[key] = Survey(SETUP, note=result.reason) if isinstance(result, Lost) else result
            if found[key].failed != SETUP:  # its cause may be outside the model, and be put right
                self.journal.put(f"survey {key}", result)
        surveys = ((task, keyed[id(task)], found[keyed[id(task)]]) for task in work)
        return [Row(task, keys.digest(key, survey.files), survey) for task, key, survey in surveys]

    def group(self, rows: list[Row]) -> None:
        """Reduce the cheapest model of each signature, hand its bug to those that it explains, and repeat."""
        rows = sorted(rows, key=lambda row: (row.survey.cost, row.task.name))
        while rows := [row for row in rows if not self.explained(row)]:
            cheapest = {(row.survey.failed, str(row.survey.signature)): row for row in reversed(rows)}
            self.reduce(list(cheapest.values()))

    def explained(self, row: Row) -> bool:
        if row.bug is None and not row.problem:
            row.bug = next((bug for _, bug in sorted(self.bugs.items()) if bug.explains(row)), None)
            if row.bug is not None:
                row.bug.rows.append(row)
        return bool(row.bug or row.problem)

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
            result = bundle.read_result(self.folder / "bugs" / name) if name else None
        except BadInput:
            return False
        if result is not None:
            self.jobs["reused"] += 1
            self.assign(row, Bug(result, row.task.backend, row.survey.before_backend))
        return result is not None

    def store(self, row: Row, reduced: Reduced) -> None:
        assert reduced.result is not None
        bug = Bug(reduced.result, row.task.backend, row.survey.before_backend)
        if bug.id not in self.bugs:
            with bundle_files.staging(self.folder / bug.folder) as new:
                for name, content in reduced.files.items():
                    folders.write_whole(new / name, content)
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
            for _, time in self.results(
                "timed", tasks.benchmark, [row.task] if row.milliseconds is None else []
            ):
                row.milliseconds = None if isinstance(time, Lost) else time
                self.journal.put(f"time {row.key}", row.milliseconds)

    def report(self, by_backend: dict[str, list[Row]], earlier: dict[str, tables.Report]) -> Triaged:
        bugs = sorted(self.bugs.values(), key=lambda bug: (-len(bug.models), bug.id))
        recorded = links.issue_links(self.folder, [bug.id for bug in bugs])
        for bug in bugs:
            bug.links = recorded.get(bug.id, [])
            bundle.add_sections(self.folder / bug.folder, bug.result, sections.blocked_models(bug.models))
        outcome = Triaged(
            str(self.folder),
            len({row.task.name for rows in by_backend.values() for row in rows}),
            {backend: dict(Counter(row.status for row in rows)) for backend, rows in by_backend.items()},
            [
                {"bundle": str(self.folder / bug.folder), "title": bug.result.title, "models": bug.models}
                for bug in bugs
            ],
            self.jobs["run"],
            self.jobs["reused"],
        )
        for position, (backend, rows) in enumerate(by_backend.items()):
            report = tables.json_report(rows)
            folders.write_whole(
                self.folder / tables.json_name(backend, position), json.dumps(report, indent=2) + "\n"
            )
            regressions, fixes = tables.compare(earlier.get(backend, {}), report, backend)
            outcome.regressions += regressions
            outcome.fixes += fixes
        folders.write_whole(self.folder / "report.md", tables.markdown_report(by_backend, bugs))
        folders.write_whole(self.folder / "report.html", dashboard.render(self.folder, by_backend, bugs))
        return outcome
