"""What a strategy is told, and the three ways in which it can ask for its edits to be tried."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from reducer.core.edits import Edit

Step = tuple[Edit, ...]


@dataclass(frozen=True)
class Hint:
    """Where the tool's output points, in whichever of these terms it allows."""

    kind: str = ""  # with `ordinal`: the n-th op of this kind, from 0
    ordinal: int = 0
    location: str = ""  # "file:line:column"
    names: tuple[str, ...] = ()  # of ops or values
    words: tuple[str, ...] = ()  # parts of an op's kind, in lower case
    sizes: tuple[int, ...] = ()
    wrong_output: str = ""
    fused: tuple[Hint, ...] = ()  # one for each op that the compiler has put in the kernel at fault
    busy: tuple[Hint, ...] = ()  # for a slowdown, the ops of all kernels that take much of the time


@dataclass(frozen=True)
class Chunks:
    """Independent edits, of which as many as possible are wanted: tried all at once, then in halves.

    Past `finest` parts, halving goes on only while it gains something, which leaves the dearer small steps
    to a later plan. From `singly` edits down it goes straight to single ones, as most will be refused,
    which saves 6% of the probes on bugs planted in real graphs.
    """

    key: str
    edits: Sequence[Edit]
    finest: int | None = None
    singly: int = 0


@dataclass(frozen=True)
class Choices:
    """Alternatives, best first. The first that keeps the failure is taken."""

    key: str
    steps: Iterable[Step]


@dataclass(frozen=True)
class Ladder:
    """Alternatives from boldest to mildest, where a step that works implies that milder ones do: bisected.

    `ends_first` is for ladders on which mostly the boldest step works, or none: two probes then settle it.
    That saves 6% of the probes on shared_memory.
    """

    key: str
    steps: Sequence[Step]
    ends_first: bool = False


Plan = Chunks | Choices | Ladder
