"""What an installed tool's --help offers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from reducer.system import process


@dataclass(frozen=True)
class Help:
    """A tool that prints none is taken to be of today."""

    flags: frozenset[str]
    phases: tuple[str, ...] = ()
    switches: frozenset[str] = frozenset()  # the flags that take no value
    set_by_level: frozenset[str] = frozenset()  # the flags whose default follows a level such as O2

    def spelling(self, choices: Sequence[str]) -> str:
        return next((flag for flag in choices if flag in self.flags), choices[0])


@cache
def help_text(tool: Path, flag: str) -> str:
    return process.ask([tool, flag]).output


@cache
def read_help(tool: Path, flag: str = "--help") -> Help:
    output = help_text(tool, flag)
    phases = re.search(r"^ +--compile-to=.*\n((?: +=.*\n)+)", output, re.M)
    entries = re.findall(r"^ *(--[\w-]+)(.*(?:\n(?! *-).*)*)", output, re.M)
    return Help(
        frozenset(name for name, _ in entries),
        tuple(re.findall(r"^ +=([\w-]+)", phases[1], re.M)) if phases else (),
        frozenset(name for name, rest in entries if re.match(r" +- ", rest)),
        frozenset(name for name, rest in entries if "At optimization level" in rest),
    )
