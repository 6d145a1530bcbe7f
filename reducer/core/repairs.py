"""The records in which a format offers its rewrites, and a toolchain the flags that may avoid a bug."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from reducer.core.flags import Kind

if TYPE_CHECKING:
    from reducer.core.program import Program


@dataclass(frozen=True)
class RuleInfo:
    """A rewrite that keeps a program's meaning, and its inputs and outputs."""

    name: str
    description: str
    kinds: tuple[str, ...] = ()  # of the ops that it is for; none means any
    is_local: bool = True  # it changes only the ops that it is given
    is_plain: bool = False  # the graph stays the same, and is only written in another way
    widens: bool = False  # it computes with more precision, and so may end a difference by rounding
    is_for_speed: bool = False  # and so is never tried against a failure
    avoids: str = ""  # for a rule that keeps the ops themselves: what it takes away, as a title would say


class NotApplicable(Exception):
    """A change cannot be made to this program. The message says why, for the user."""


@dataclass(frozen=True)
class Rewritten:
    program: Program
    places: list[str]


@dataclass(frozen=True)
class Switch:
    """A flag or a variable to add."""

    kind: Kind
    word: str
    avoids: str = ""  # the one thing that it switches off, as a title would say
    is_a_pass: bool = False  # `avoids` is the name of one
    stops_threads: bool = False  # so its cost does not show in a time that is taken on one thread
