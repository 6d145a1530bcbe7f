"""Put each failing row under its bug. A search is the last resort."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from reducer.oracle import keys
from reducer.workflows.keep_going import MOST_BLOCKERS
from reducer.workflows.triage import tasks
from reducer.workflows.triage.jobs import Jobs
from reducer.workflows.triage.past import Past
from reducer.workflows.triage.rechecking import Rechecks
from reducer.workflows.triage.rows import DistinctBug, Row
from reducer.workflows.triage.tasks import Lost, TaskResult

Suspicion = tuple[Row, DistinctBug]


class Grouping:
    def __init__(self, jobs: Jobs, past: Past, rechecks: Rechecks) -> None:
        self._jobs = jobs
        self._past = past
        self._bundles = past.bundles
        self._rechecks = rechecks
        self._earlier: dict[tuple[str, bool], dict[str, DistinctBug]] = {}
        self._unusable: set[str] = set()  # bundles that lack a file, or whose search can now go on
        # Old bugs that a search has found in a model which did better before.
        self._spreading: set[str] = set()
        self.bugs: dict[str, DistinctBug] = {}
        self.searches = 0

    def find_bugs(self, rows: Sequence[Row]) -> None:
        """Give each row its bug, and with --keep-going those behind it."""
        for _ in range(MOST_BLOCKERS):
            self._group([row for row in rows if row.survey.reducible])
            blocked = [
                (row, row.bug)
                for row in rows
                if row.bug and row.task.options.keep_going and row.bug.result.status != "stopped"
            ]
            rows = self._jobs.survey([bug.cut_from(row) for row, bug in blocked])
            for (row, _), rest in zip(blocked, rows, strict=True):
                row.next = rest

    def _group(self, rows: list[Row]) -> None:
        """Reduce the cheapest model of each signature, hand its bug to those that it explains, and repeat."""
        rows = sorted(rows, key=lambda row: (row.survey.cost, row.task.name))
        for row in rows:
            row.had = set(self._past.record.had.get(row.task.name, ()))
            row.not_alone = {bug for outcome in self._past.outcomes_of(row) for bug in outcome.not_alone}
            self._recall(row)
        while rows := [row for row in rows if not (row.bug or row.problem)]:
            if suspected := [(row, bug) for row in rows if (bug := self._suspect(row))]:
                self._confirm(self._with_the_same_cure(self._still_failing(suspected)))
            else:
                cheapest = {(row.survey.failed, str(row.survey.signature)): row for row in reversed(rows)}
                self._search(list(cheapest.values()))

    def _earlier_bugs(self, row: Row) -> dict[str, DistinctBug]:
        """Return the bugs that have a bundle and are for this row's backend, which is part of their ids."""
        where = row.task.backend, row.survey.before_backend
        if where not in self._earlier:
            bugs = {name: DistinctBug(result, *where) for name, result in self._bundles.results.items()}
            self._earlier[where] = {name: bug for name, bug in bugs.items() if bug.id == name}
        return self._earlier[where]

    def _can_reuse(self, name: str, row: Row) -> bool:
        return name not in self._unusable and self._bundles.suits(name, row.task.options)

    def _recall(self, row: Row) -> None:
        """Take the bug that the journal has for this very model, options and toolchain."""
        name = self._jobs.journal.get(_entry(row), str) or ""
        bug = self._earlier_bugs(row).get(name)
        if bug and bug.result.status == "stopped":
            self._unusable.add(name)
        elif bug and self._can_reuse(name, row) and self._assign(row, bug):
            self._jobs.reused += 1

    def _suspect(self, row: Row) -> DistinctBug | None:
        """Return a bug that may explain a row: one that it had before, one of this run, or an earlier one."""
        bugs = (bug for bug in (self._earlier_bugs(row) | self.bugs).values() if bug.may_explain(row))
        suspects = (bug for bug in bugs if bug.id in self.bugs or self._can_reuse(bug.id, row))
        suspects = (bug for bug in suspects if not self._takes_a_search(row, bug))
        return min(suspects, key=lambda bug: (bug.id not in row.had, not bug.rows, bug.id), default=None)

    def _takes_a_search(self, row: Row, bug: DistinctBug) -> bool:
        """A model that passed with an old bug's ops in it more likely has a new bug, with the same words."""
        is_shown = bug.id in self._spreading or bug.is_from(row)
        return not is_shown and self._past.speaks_against(bug.id, row)

    def _still_failing(self, suspected: Sequence[Suspicion]) -> list[Suspicion]:
        """Rule out the earlier bugs whose reproducers no longer fail as they did."""
        self._rechecks.run({bug.id: row.task for row, bug in suspected if bug.id not in self.bugs})
        for row, bug in suspected:
            if bug.id not in self.bugs and self._rechecks.outcome(bug.id) != "same":
                row.refuted.add(bug.id)
        return [(row, bug) for row, bug in suspected if bug.id not in row.refuted]

    def _with_the_same_cure(self, suspected: Sequence[Suspicion]) -> list[Suspicion]:
        """Rule out the bugs that another switch cures. Two miscompiles may be of the very same ops."""
        unsure = [(row, bug) for row, bug in suspected if bug.cure is not None and not bug.is_from(row)]
        switched = self._jobs.survey([replace(row.task, cure=bug.cure) for row, bug in unsure])
        for (row, bug), seen in zip(unsure, switched, strict=True):
            if not bug.shares_cure(seen.survey):
                row.refuted.add(bug.id)
        return [(row, bug) for row, bug in suspected if bug.id not in row.refuted]

    def _confirm(self, suspected: Sequence[Suspicion]) -> None:
        """Put each row under its bug if its failure moves on once that bug's pattern is cut out."""
        to_cut = [(row, bug) for row, bug in suspected if not (bug.is_from(row) or bug.id in row.not_alone)]
        rests = self._jobs.survey([bug.cut_from(row) for row, bug in to_cut])
        for (row, bug), rest in zip(to_cut, rests, strict=True):
            if not bug.is_confirmed_by(row, rest.survey):
                row.refuted.add(bug.id)
                row.unmoved.add(bug.id)
        for row, bug in suspected:
            if bug.id not in row.refuted:
                self._assign(row, bug)

    def _search(self, rows: Sequence[Row]) -> None:
        by_task = {id(row.task): row for row in rows}
        for task, reduced in self._jobs.results("reduced", tasks.reduce, [row.task for row in rows]):
            row = by_task[id(task)]
            self.searches += 1
            if isinstance(reduced, Lost):
                row.problem = reduced.reason
            else:
                self._store(row, reduced)

    def _store(self, row: Row, reduced: TaskResult) -> None:
        bug = DistinctBug(reduced.result, row.task.backend, row.survey.before_backend)
        twin = self.bugs.get(bug.id)
        if twin is None or (bug.is_anonymous and not twin.is_anonymous):
            bug.result = self._bundles.store(bug.id, bug.result, reduced.files, row.task.options)
            self._unusable.discard(bug.id)
            self.bugs[bug.id] = bug
            for other in twin.rows if twin else ():
                self._assign(other, bug)
        if self._past.speaks_against(bug.id, row):
            self._spreading.add(bug.id)
        if bug.id in row.unmoved:
            row.not_alone.add(bug.id)
        self._assign(row, bug)

    def _assign(self, row: Row, bug: DistinctBug) -> bool:
        """Return whether it could be done, which takes a whole bundle."""
        if bug.id not in self.bugs and not self._bundles.take_up(bug.id):
            self._unusable.add(bug.id)
            return False
        row.bug = self.bugs.setdefault(bug.id, bug)
        row.bug.rows.append(row)
        self._jobs.journal.put(_entry(row), bug.id)
        return True


def _entry(row: Row) -> str:
    """Return where the journal names a row's bug. It is reused only with the same passes."""
    options = row.task.options
    steering = options.passes, options.skip_passes, options.anonymous, options.no_pass_test
    return f"bug {keys.digest(row.key, steering)}"
