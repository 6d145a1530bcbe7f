"""A failure as the known file and report.json record it, and how it is recognised on another night."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import msgspec

from reducer.bundle.details import details_of
from reducer.bundle.result import Result
from reducer.core.patterns import kind_of
from reducer.failures.kinds import KINDS, is_like
from reducer.failures.signature import Signature
from reducer.privacy import scrub
from reducer.workflows.triage.rows import Row, id_of
from reducer.workflows.triage.tasks import backend_of


class Entry(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    stage: str
    kind: str = ""
    signature: list[str] = []
    ops: list[str] = []  # those of its reproducer
    reduced: bool = True  # it has a reproducer
    columns: list[str] = []
    models: list[str] = []
    issues: list[str] = []

    @classmethod
    def of(cls, result: Result) -> Entry:
        details = details_of(result)
        ops = sorted({kind_of(traits) for traits in details.pattern})
        return cls(result.stage or "", details.signature.kind, list(details.signature.parts), ops)

    @property
    def title(self) -> str:
        words = " | ".join(filter(None, self.signature)) or self.kind
        return f"{' + '.join(self.ops) or self.stage}: {words}"


@dataclass
class Seen:
    """A failure of this run: a bug, or a model that fails and has no reproducer."""

    entry: Entry
    title: str
    rows: list[Row]

    def resembles(self, old: Entry) -> bool:
        """Return whether a model fails as it did then. A message may cover several bugs, so ops count too."""
        new = self.entry
        if old.stage != new.stage or set(old.models).isdisjoint(new.models):
            return False
        if old.columns and _backends(old).isdisjoint(_backends(new)):
            return False
        has_its_ops = set(old.ops) <= set(new.ops) or set(new.ops) <= set(old.ops)
        if new.reduced and not (old.reduced and has_its_ops):
            return False
        if (old.kind, old.signature) == (new.kind, new.signature):
            return True
        if not old.kind:  # an older report has only its note
            return any(old.signature == [row.survey.note] for row in self.rows)
        if not old.signature or not {old.kind, new.kind} <= {kind.name for kind in KINDS}:
            return False
        signatures = filter(None, (row.survey.signature for row in self.rows))
        return any(is_like(Signature(old.kind, tuple(old.signature)), one) for one in signatures)


def _backends(entry: Entry) -> set[str]:
    return {backend_of(column) for column in entry.columns}


def entries_of(row: Row) -> dict[str, Entry]:
    """Return a row's failures by their ids, in the order in which they were met."""
    survey = row.survey
    if row.bugs or survey.failed is None:
        return {bug.id: Entry.of(bug.result) for bug in row.bugs}
    kind, parts = (
        (survey.signature.kind, survey.signature.parts) if survey.signature else ("", (survey.note,))
    )
    entry = Entry(
        survey.failed, "rounding" if survey.rounding else kind, list(map(scrub, parts)), reduced=False
    )
    return {id_of(row.task.name, (row.task.name, entry.stage, entry.kind, entry.signature)): entry}


def recognise(
    today: Mapping[str, Seen], entries: Mapping[str, Entry], fixed: Collection[str]
) -> dict[str, list[str]]:
    """Return for each failure the entries that stand for it: its own id, or ids from other searches.

    An entry whose reproducer is among the `fixed` stands for nothing else.
    """
    unclaimed = {name: entry for name, entry in entries.items() if name not in today and name not in fixed}
    found = {}
    for name, seen in today.items():
        found[name] = [name] if name in entries else []
        found[name] += (other for other, entry in unclaimed.items() if seen.resembles(entry))
    return found
