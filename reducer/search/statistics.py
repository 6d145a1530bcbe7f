"""What each pass has tried and gained."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields

from reducer.core.edits import Edit
from reducer.system.text import counted, human_bytes

ACCEPTED, ERROR = "accepted", "error"
_OUTCOMES = {ACCEPTED: "accepted", "invalid": "invalid", ERROR: "errors"}  # any other counts as refused
_SHOWN_EDITS = 2


@dataclass(frozen=True)
class Probe:
    """One candidate that the search has judged."""

    strategy: str
    edit: str
    nodes: int
    bytes: int
    verdict: str  # an oracle's answer, or ACCEPTED, or ERROR where making the candidate raised
    seconds: float
    nodes_removed: int = 0
    error: str = ""

    def __str__(self) -> str:
        verdict = f"{self.verdict} ({self.error})" if self.error else self.verdict
        size = f"{counted(self.nodes, 'node')}, {human_bytes(self.bytes)}"
        return f"{self.strategy} | {self.edit} | {size} | {verdict} | {self.seconds:.2f} s"


def describe(step: Sequence[Edit]) -> str:
    """Return a step's first edits, and the number of the others."""
    shown = [f"{type(edit).__name__}({', '.join(_arguments(edit))})" for edit in step[:_SHOWN_EDITS]]
    if len(step) > _SHOWN_EDITS:
        shown.append(f"{len(step) - _SHOWN_EDITS} more")
    return ", ".join(shown)


def _arguments(edit: Edit) -> Iterator[str]:
    for field in fields(edit):
        value = getattr(edit, field.name)
        if isinstance(value, frozenset):
            yield counted(len(value), "op")
        elif value != field.default:
            yield field.name if value is True else str(value)[:60]


def by_pass(probes: Iterable[Probe]) -> dict[str, dict[str, float]]:
    """Return the `statistics` of result.json."""
    keys = ("candidates", "accepted", "refused", "invalid", "errors", "nodes_removed", "seconds")
    totals: dict[str, dict[str, float]] = {}
    for probe in probes:
        total = totals.setdefault(probe.strategy, dict.fromkeys(keys, 0))
        total["candidates"] += 1
        total[_OUTCOMES.get(probe.verdict, "refused")] += 1
        total["nodes_removed"] += probe.nodes_removed
        total["seconds"] += probe.seconds
    return {name: total | {"seconds": round(total["seconds"], 2)} for name, total in totals.items()}
