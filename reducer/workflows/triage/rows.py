"""Rows and bugs: what the reports show."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from reducer.bundle.details import Details, details_of
from reducer.bundle.manifest import BUGS
from reducer.bundle.result import Result
from reducer.core.patterns import kinds_only, occurs
from reducer.failures.kinds import is_like
from reducer.stages import (
    COMPILATION,
    FURTHER_STAGES,
    IMPORT,
    INFERENCE,
    NATIVE,
    NUMERICS,
    PREPROCESSING,
    RUN_STAGES,
)
from reducer.workflows.triage.tasks import SETUP, Cut, Survey, Task

PASS, NOT_RUN = "PASS", "Not run"
# The suite's words, in the order of its stages.
STATUSES = (
    SETUP,
    IMPORT,
    PREPROCESSING,
    COMPILATION,
    "construct_inputs",
    NATIVE,
    INFERENCE,
    "postprocessing",
    "Numerics",
    PASS,
)


def rank(status: str) -> int:
    word = status.strip().lower()
    word = {"results-summary": "postprocessing", **dict.fromkeys(FURTHER_STAGES, PASS.lower())}.get(
        word, word
    )
    known = [one.lower() for one in STATUSES]
    if word not in known:
        raise ValueError(f"there is no status {status!r}")
    return known.index(word)


def id_of(words: str, content: object) -> str:
    """Return a name that is fit for a folder: some words to read, and a hash that tells it from others."""
    start = re.sub("[^a-z0-9]+", "-", words.lower())[:40].strip("-") or "bug"
    return f"{start}-{hashlib.sha256(repr(content).encode()).hexdigest()[:8]}"


def folder_of(bug: str) -> str:
    """Return where a bug's bundle is, from the folder of its triage."""
    return f"{BUGS}/{bug}"


@dataclass(frozen=True)
class Repair:
    """What `reduce fix` makes of a row. The status is that of fix.json, or `error`."""

    status: str
    message: str
    folder: str | None = None  # from that of the triage
    stopped: bool = False
    remains: dict[str, dict[str, str]] = field(default_factory=dict)  # in each of its bundles

    @property
    def kinds(self) -> list[str]:
        """Those of what remains in any of its bundles."""
        return list(dict.fromkeys(kind for remains in self.remains.values() for kind in remains))


@dataclass(eq=False)
class DistinctBug:
    result: Result
    backend: str
    is_portable: bool  # it fails before the backend has any say
    rows: list[Row] = field(default_factory=list)

    @cached_property
    def details(self) -> Details:
        return details_of(self.result)

    @cached_property
    def id(self) -> str:
        """The same for the same canonical reproducer, in this run and in later ones."""
        result, target = self.result, "" if self.is_portable else self.backend
        content = result.stage, result.signature, self.details.digest, result.flags.kept, result.env.kept
        return id_of("-".join(self.details.kinds[-3:]), (*content, target))

    @property
    def is_anonymous(self) -> bool:
        return self.details.anonymous

    def is_from(self, row: Row) -> bool:
        """Return whether the row has the very case of this bug's first row."""
        return any(row.survey.digest == other.survey.digest for other in self.rows[:1])

    def was_in(self, row: Row) -> bool:
        """Return whether an earlier run found this bug in the row's model, which may still hold it."""
        is_its_origin = row.survey.content == self.result.model.get("content")
        has_its_ops = occurs(kinds_only(self.details.pattern), row.survey.traits)
        return self.id in row.had and (is_its_origin or has_its_ops)

    def cut_from(self, row: Row) -> Task:
        """Return the row's task without this bug. A search may have changed the ops' types and attributes."""
        pattern = self.details.pattern
        if not occurs(pattern, row.survey.traits):
            pattern = kinds_only(pattern)
        return replace(row.task, cuts=[*row.task.cuts, Cut(pattern, self.result.origin)])

    def is_confirmed_by(self, row: Row, rest: Survey) -> bool:
        """Return whether the row's failure has moved on in `rest`, its survey without this bug's pattern.

        Where there is no rest to run, only an earlier run's finding speaks for the bug.
        """
        if rest.uncut:
            return self.was_in(row)
        before = row.survey
        is_same = (
            rest.failed == before.failed
            and before.signature
            and rest.signature
            and is_like(before.signature, rest.signature)
        )
        return before.failed in rest.passed or (rest.failed == before.failed and not is_same)

    @property
    def cure(self) -> list[str] | None:
        """The switches that cure it, if that tells it from other bugs. With an empty list, none does."""
        return self.result.cure if self.result.stage in RUN_STAGES else None

    def shares_cure(self, switched: Survey) -> bool:
        """Return whether a row, in its survey with this bug's cure, behaves as this bug does."""
        is_cured = switched.failed is None and self.result.stage in switched.passed
        return is_cured == bool(self.cure)

    def may_explain(self, row: Row) -> bool:
        """A message may cover several bugs, so the reproducer's pattern and flags have to be there too."""
        result, survey = self.result, row.survey
        needed = {*result.flags.kept, *(f"{name}={value}" for name, value in result.env.kept.items())}
        return (
            self.id not in row.refuted
            and survey.failed == result.stage
            and survey.signature is not None
            and is_like(self.details.signature, survey.signature)
            and (self.is_portable or row.task.backend == self.backend)
            and (self.is_anonymous or not row.task.options.anonymous)
            and (
                (needed.issubset(survey.flags) and occurs(self.details.pattern, survey.traits))
                or (self.was_in(row) and _names(needed) <= _names(survey.flags))
                or self.is_from(row)
            )
        )


def _names(flags: Iterable[str]) -> set[str]:
    """A search may have changed a flag's value."""
    return {re.split("[= ]", flag)[0] for flag in flags}


@dataclass(eq=False)
class Row:
    """One model on one backend; or, with cuts in its task, what is left of it without its earlier bugs."""

    task: Task
    key: str
    survey: Survey
    bug: DistinctBug | None = None
    problem: str = ""  # why there is no reproducer
    next: Row | None = None
    milliseconds: float | None = None
    fix: Repair | None = None
    had: set[str] = field(default_factory=set)  # the model's bugs in earlier runs
    refuted: set[str] = field(default_factory=set)  # bugs that were suspected in vain
    unmoved: set[str] = field(default_factory=set)  # those of them whose pattern was cut out to no effect
    # Those that a search then found in it. A second fault with the same signature kept the model failing.
    not_alone: set[str] = field(default_factory=set)

    @property
    def status(self) -> str:
        if self.survey.failed is None:
            return NOT_RUN if self.survey.not_run else PASS
        return "Numerics" if self.survey.failed == NUMERICS else self.survey.failed

    @property
    def bugs(self) -> list[DistinctBug]:
        """Every blocker, in the order in which they were found."""
        later = self.next.bugs if self.next else []
        return list(dict.fromkeys([self.bug, *later] if self.bug else later))

    @property
    def bugs_not_alone(self) -> list[str]:
        own = [self.bug.id] if self.bug and self.bug.id in self.not_alone else []
        return own + (self.next.bugs_not_alone if self.next else [])

    @property
    def note(self) -> str:
        survey = self.survey
        if self.status == NOT_RUN:
            return f"passes {survey.passed[-1]}; later stages not run: {survey.not_run}"
        if self.status == PASS and NUMERICS not in survey.passed and survey.passed:
            return f"run up to {survey.passed[-1]}"
        return f"{survey.note} (not reduced: {self.problem})" if self.problem else survey.note
