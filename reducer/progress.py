"""What a job tells whoever is watching."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """A `note` for the user, the line of one `probe` under --verbose, or else where the job stands."""

    activity: str = ""
    nodes: int | None = None
    bytes: int | None = None
    probes: int = 0
    note: str | None = None
    probe: str | None = None


Watcher = Callable[[Progress], None]


def ignore(progress: Progress) -> None:
    pass


class Reporter:
    """Passes progress on to a watcher, and keeps the notes for the result. No step reads what is in it."""

    def __init__(self, watcher: Watcher = ignore) -> None:
        self.show = watcher
        self.notes: list[str] = []

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)
            self.show(Progress(note=message))
