"""What changed since the known file or the earlier run, as the reports show it."""

from __future__ import annotations

from dataclasses import dataclass, field

from reducer.system.text import counted

FORMAT = 1
_NAMED_MODELS = 5


@dataclass(frozen=True)
class BugChange:
    id: str
    title: str
    models: list[str]
    issues: list[str]
    bundle: str | None = None
    reason: str = ""

    @property
    def where(self) -> str:
        rest = len(self.models) - _NAMED_MODELS
        named = ", ".join(self.models[:_NAMED_MODELS]) or "no model"
        return f"{named} and {rest} more" if rest > 0 else named


@dataclass
class Changes:
    """docs/nightly.md describes each key."""

    since: str
    format: int = FORMAT
    unknown: list[str] = field(default_factory=list)
    new_bugs: list[BugChange] = field(default_factory=list)
    gone_bugs: list[BugChange] = field(default_factory=list)
    unseen_bugs: list[BugChange] = field(default_factory=list)
    spread_bugs: list[BugChange] = field(default_factory=list)
    regressions: list[str] = field(default_factory=list)
    slowdowns: list[str] = field(default_factory=list)
    moved: list[str] = field(default_factory=list)
    fixes: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    @property
    def bug_lists(self) -> dict[str, list[BugChange]]:
        lists = {
            "New bugs": self.new_bugs,
            "Bugs that are gone, with the issues that can be closed": self.gone_bugs,
            "Bugs that no model shows now, but that may remain": self.unseen_bugs,
            "Known bugs in further models": self.spread_bugs,
        }
        return {heading: listed for heading, listed in lists.items() if listed}

    @property
    def model_lists(self) -> dict[str, list[str]]:
        lists = {
            "Failures that are not known": self.unknown,
            "Regressions": self.regressions,
            "No longer checked": self.unchecked,
            "Slower": self.slowdowns,
            "Moved on, but still failing": self.moved,
            "Fixes": self.fixes,
            "Models added": self.added,
            "Models missing": self.missing,
        }
        return {heading: lines for heading, lines in lists.items() if lines}

    @property
    def verdict(self) -> str:
        if self.unknown:
            rows = counted(len(self.unknown), "row")
            return f"Compared with {self.since}. Failures that are not known: {rows}."
        if self.bug_lists or self.model_lists:
            return f"Compared with {self.since}."
        return f"Nothing changed, compared with {self.since}."
