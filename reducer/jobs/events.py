"""What a job tells whoever is watching."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """Either a `note` for the user, or where the job stands."""

    activity: str = ""
    nodes: int | None = None
    bytes: int | None = None
    probes: int = 0
    note: str | None = None


Watcher = Callable[[Progress], None]


def ignore(progress: Progress) -> None:
    pass
