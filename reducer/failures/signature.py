"""What identifies a bug: the same as the program shrinks, and not another bug's."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from reducer.core import masking

Cleaner = Callable[[str], str]  # takes this machine's paths out of a text


@dataclass(frozen=True)
class Signature:
    """`parts` are for people. A message or a crash is known by `marks`, or by `pattern` if there is one."""

    kind: str  # the `name` of a kind of failure
    parts: tuple[str, ...]
    pattern: str | None = None
    runaway: bool = False  # it keeps taking memory, so chance decides which limit it meets
    marks: tuple[str, ...] = ()  # the marked lines or frames. The first bundles have only `parts`
    lines: tuple[str, ...] = ()  # as they were printed; a bundle does not store these
    numbers: tuple[str, ...] = ()  # the bare numbers that the marks leave open

    def __str__(self) -> str:
        return " | ".join(filter(None, self.parts)) or "interesting to the oracle"

    @property
    def patterns(self) -> list[str]:
        """The regular expressions that a log with this failure has, for the search and repro.sh alike."""
        return [masking.as_pattern(mark) for mark in self.marks]

    @property
    def has_only_parts(self) -> bool:
        return not self.marks and not self.pattern

    def finds(self, other: Signature) -> bool:
        """Return whether these patterns find the other's lines, as far as both go."""
        return bool(other.lines) and all(map(re.search, self.patterns, other.lines))

    def for_bundle(self, clean: Cleaner) -> Signature:
        return replace(self, parts=tuple(map(clean, self.parts)), lines=(), numbers=())
