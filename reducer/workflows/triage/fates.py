"""Whether a recorded bug that no model shows any more is gone, or only out of sight."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from reducer.workflows.triage.entries import Entry, Seen, entries_of
from reducer.workflows.triage.jobs import Jobs
from reducer.workflows.triage.rechecking import Rechecks
from reducer.workflows.triage.record import Record
from reducer.workflows.triage.rows import Row
from reducer.workflows.triage.tasks import SETUP


class Fate(NamedTuple):
    is_gone: bool
    reason: str


class Zoo:
    """The rows of this run. `names` also has the models that --filter left out."""

    def __init__(self, rows: Sequence[Row], names: Collection[str], labels: Collection[str]) -> None:
        self.rows = rows
        self.names = set(names)
        self.labels = set(labels)
        self._by_model: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            self._by_model[row.task.name].append(row)

    def failures(self) -> dict[str, Seen]:
        """Return the failures of this run by their ids."""
        titles = {bug.id: bug.result.title for row in self.rows for bug in row.bugs}
        entries = Record.of(self.rows, self.labels, {}).entries()
        found = {
            name: Seen(entries[name], titles.get(name) or entries[name].title, []) for name in sorted(entries)
        }
        for row in self.rows:
            for name in entries_of(row):
                found[name].rows.append(row)
        return found

    def rows_of(self, entry: Entry, models: Sequence[str]) -> list[Row]:
        rows = (row for model in models for row in self._by_model[model])
        return [row for row in rows if row.task.column in entry.columns or not entry.columns]

    def has(self, entry: Entry, row: Row) -> bool:
        """Return whether an entry lists a row's model and its column."""
        return row.task.name in entry.models and row in self.rows_of(entry, [row.task.name])

    def left_out(self, entry: Entry) -> list[str]:
        """Return those of an entry's models on which this run cannot speak."""
        if not self.labels.issuperset(entry.columns):
            return entry.models
        return [model for model in entry.models if model in self.names and not self._by_model[model]]


class Fates:
    def __init__(self, zoo: Zoo, jobs: Jobs, rechecks: Rechecks) -> None:
        self._zoo = zoo
        self._jobs = jobs
        self._rechecks = rechecks

    def recheck(self, entries: Mapping[str, Entry]) -> set[str]:
        """Run the reproducers of those that this run is about, and return the ones that pass."""
        wanted = {}
        for name, entry in entries.items():
            rows = self._zoo.rows_of(entry, entry.models)
            if not rows and not self._zoo.left_out(entry):  # its models are no longer in the zoo
                rows = [row for row in self._zoo.rows if row.task.column in entry.columns]
            if rows:
                wanted[name] = rows[0].task
        self._rechecks.run(wanted)
        return {name for name in entries if self._rechecks.outcome(name) == "passes"}

    def of(self, name: str, entry: Entry) -> Fate | None:
        """Return None for a bug that this run is not about."""
        outcome, rows = self._rechecks.outcome(name), self._zoo.rows_of(entry, entry.models)
        if self._zoo.left_out(entry):
            return None
        if outcome == "passes":
            return Fate(True, "its reproducer passes")
        if outcome == "same":
            return Fate(False, "its reproducer still fails")
        if not rows:
            return Fate(False, "its models are missing")
        if any(entry.stage in row.survey.passed for row in rows):
            return Fate(True, f"a model that had it passes {entry.stage}")
        if not entry.reduced and any(entry.stage in (SETUP, row.survey.failed) for row in rows):
            return Fate(True, "the model no longer fails in that way")
        if outcome == "different":
            return Fate(False, "its reproducer fails in another way")
        if self._passes_without_its_new_bug(entry, rows):
            return Fate(True, f"a model that had it passes {entry.stage} once its present bug is cut out")
        return Fate(False, f"none of its models passes {entry.stage}")

    def _passes_without_its_new_bug(self, entry: Entry, rows: Sequence[Row]) -> bool:
        for row in rows:
            if row.bug and entry.ops and set(entry.ops).isdisjoint(Entry.of(row.bug.result).ops):
                [rest] = self._jobs.survey([row.bug.cut_from(row)])
                if entry.stage in rest.survey.passed:
                    return True
        return False
