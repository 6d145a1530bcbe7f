"""Hold this run's failures against the known file and the earlier run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import msgspec

from reducer.workflows.triage.changes import BugChange, Changes
from reducer.workflows.triage.entries import Entry, Seen, entries_of, recognise
from reducer.workflows.triage.fates import Fates, Zoo
from reducer.workflows.triage.past import Past
from reducer.workflows.triage.record import Reach
from reducer.workflows.triage.rows import Row, folder_of, rank
from reducer.workflows.triage.tasks import SETUP


class Review:
    def __init__(self, zoo: Zoo, past: Past, fates: Fates) -> None:
        self._zoo = zoo
        self._past = past
        self._recorded = past.known.entries if past.known else past.reported
        self.today = zoo.failures()
        absent = {
            name: one for name, one in {**past.reported, **self._recorded}.items() if name not in self.today
        }
        self._fixed = fates.recheck(absent)
        # A new bug may resemble an old one that its model no longer had.
        self._current = past.without_outlived(self._recorded)
        self._as_recorded = recognise(self.today, self._current, self._fixed)
        self._as_reported = recognise(self.today, past.reported, self._fixed)
        shown = {
            name
            for found in (self._as_recorded, self._as_reported)
            for names in found.values()
            for name in names
        }
        self._fates = {
            name: fate
            for name, entry in absent.items()
            if name not in shown and (fate := fates.of(name, entry))
        }

    def former_ids(self) -> dict[str, list[str]]:
        """Return the ids that each failure had in earlier runs, its own among them."""
        older = recognise(self.today, self._past.with_bundles(), self._fixed)
        return {name: [name, *older[name], *self._as_reported[name]] for name in self.today}

    def unseen_ids(self) -> list[str]:
        return [name for name, fate in self._fates.items() if not fate.is_gone]

    def known_links(self, name: str) -> list[str]:
        if self._past.known is None:
            return []
        return [link for old in self._as_recorded[name] for link in self._recorded[old].issues]

    def is_known(self, row: Row) -> bool:
        return self._past.known is not None and all(self._as_recorded[name] for name in entries_of(row))

    def is_listed(self, row: Row) -> bool:
        """Return whether the known file has each of a row's failures for that very model and column."""
        return self.is_known(row) and all(self._lists(name, row) for name in entries_of(row))

    def _lists(self, name: str, row: Row) -> bool:
        entries = ((self._recorded if old == name else self._current)[old] for old in self._as_recorded[name])
        return any(self._zoo.has(entry, row) for entry in entries)

    def outlived(self) -> dict[Row, list[str]]:
        """Return the known bugs that list a row, although it passes their stage."""
        found = defaultdict(list)
        for name, entry in self._recorded.items() if self._past.known else ():
            for row in self._zoo.rows_of(entry, entry.models):
                if entry.stage in row.survey.passed:
                    found[row].append(name)
        return found

    def changes(self, links: Mapping[str, list[str]]) -> Changes:
        """`links` has the issues of each bug, past or present."""
        changes = Changes(self._past.since)
        self._add_bugs(changes, links)
        lists = {"back": changes.regressions, "further": changes.moved, "fixed": changes.fixes}
        lists["unchecked"] = changes.unchecked
        for row in self._zoo.rows:
            for direction, line in self.moves_of(row).items():
                lists[direction].append(line)
        before = {model for column in self._past.record.rows.values() for model in column}
        if before:
            changes.added = sorted({row.task.name for row in self._zoo.rows} - before)
        for entry in self._recorded.values():
            if not entry.columns or self._zoo.labels.intersection(entry.columns):
                before.update(entry.models)
        changes.missing = sorted(before - self._zoo.names)
        return changes

    def _add_bugs(self, changes: Changes, links: Mapping[str, list[str]]) -> None:
        """A failure with no reproducer counts as a bug only once it has an issue."""
        for name, seen in self.today.items():
            rows = [row for row in seen.rows if not (self._lists(name, row) or self._may_have_had_any(row))]
            if seen.entry.reduced and rows:
                listed = changes.spread_bugs if self._as_recorded[name] else changes.new_bugs
                models = sorted({row.task.name for row in rows})
                listed.append(BugChange(name, seen.title, models, links[name], folder_of(name)))
        for name in sorted(self._fates.keys() & self._recorded.keys()):
            entry, fate = self._recorded[name], self._fates[name]
            issues = list(dict.fromkeys([*entry.issues, *links.get(name, ())]))
            if entry.reduced or issues:
                listed = changes.gone_bugs if fate.is_gone else changes.unseen_bugs
                listed.append(BugChange(name, entry.title, entry.models, issues, reason=fate.reason))

    def _may_have_had_any(self, row: Row) -> bool:
        """Return whether all that is recorded of a row is that it failed at this stage, as by the suite."""
        old = self._past.outcome_of(row)
        return (
            not self._past.known and old is not None and not old.failures and old.direction_to(row) == "same"
        )

    def moves_of(self, row: Row) -> dict[str, str]:
        """Return a line for each way in which a row has moved: back, further, fixed or unchecked."""
        task = row.task
        old: Reach | None = self._past.outcome_of(row)
        entries, recognised = self._past.reported, self._as_reported
        if old is None:
            entries, recognised = self._recorded, self._as_recorded
        had = {name: entry for name, entry in entries.items() if self._zoo.has(entry, row)}
        if old is None and not had:
            return {}
        old = old or Reach(min((entry.stage for entry in had.values()), key=rank))
        who = f"{task.name} ({task.column})"
        line = f"{who}: {old.exit_status} -> {row.status}"
        direction = old.direction_to(row)
        if direction == "unchecked":
            lead = f"{who}: fewer stages are run" if old.exit_status == row.status else line
            return {direction: f"{lead}: {row.survey.not_run}"}
        if direction != "same":
            return {direction: line} if direction else {}
        first, moves = next(iter(entries_of(row))), {}
        may_be_a_bug = row.status != SETUP and not row.survey.rounding
        if may_be_a_bug and had and had.keys().isdisjoint(recognised[first]):
            moves["back"] = f"{line}, with another bug: {first}"
        if any(self._is_gone(name) and entry.stage == row.survey.failed for name, entry in had.items()):
            moves["further"] = f"{line}, now with {first}"
        return moves

    def _is_gone(self, name: str) -> bool:
        return name in self._fates and self._fates[name].is_gone

    def updated(self, links: Mapping[str, list[str]]) -> tuple[dict[str, Entry], dict[str, str]]:
        """Return the entries for the known file, and the old names of those that are renamed."""
        entries: dict[str, Entry] = {}
        old_names: dict[str, str] = {}
        for name, seen in self.today.items():
            old = next((one for one in self._as_recorded[name] if one not in old_names.values()), name)
            old_names[name] = old
            entries[name] = self._merged(seen, self._recorded.get(old), links[name])
        for name, entry in self._recorded.items():
            if name in old_names.values() or self._is_gone(name):
                continue
            models = [model for model in entry.models if self._may_still_have(entry, model)]
            issues = list(dict.fromkeys([*entry.issues, *links.get(name, ())]))
            if models or issues:
                entries[name] = msgspec.structs.replace(entry, models=models, issues=issues)
        return entries, old_names

    def _merged(self, seen: Seen, old: Entry | None, issues: list[str]) -> Entry:
        """What this run left out stays as it was."""
        entry = msgspec.structs.replace(seen.entry, issues=issues)
        if old is not None and (kept := self._zoo.left_out(old)):
            entry.models = sorted({*entry.models, *kept})
            entry.columns = sorted({*entry.columns, *old.columns})
        return entry

    def _may_still_have(self, entry: Entry, model: str) -> bool:
        rows = self._zoo.rows_of(entry, [model])
        return model in self._zoo.left_out(entry) or any(entry.stage not in row.survey.passed for row in rows)
