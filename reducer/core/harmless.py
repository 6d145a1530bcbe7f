"""The part of a toolchain that lists what a stranger's log, bundle or recipe may give it.

What is not on the list is refused. docs/safety.md describes the rule.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from reducer.core.flags import Flag
from reducer.system.environment import Environment

# The installations whose --help counts. They are looked for only when a name does not settle the matter.
Installations: TypeAlias = Callable[[], Sequence[Environment]]

NOT_LISTED = "it is not on the list of harmless flags"
_ABOUT_FILES = re.compile(r"(?i)(^|[-_])(dump|save|path|dir|file|filename|cache|db|plugin)([-_]|$)")


@dataclass(frozen=True)
class Takes:
    """The values that a harmless flag may have. None can be a command, or a place outside the job."""

    description: str
    pattern: str  # for each value
    several: bool = False

    def objection(self, flag: Flag) -> str | None:
        """Check every word. One that a tool does not take as the value, it takes as a file."""
        values = flag.words[1:] or (flag.value,)
        has_stray_word = len(flag.words) > 1 and (self.allows("") or "=" in flag.words[0])
        if has_stray_word or (len(values) > 1 and not self.several):
            return f"it is followed by {flag.words[-1]}, which the tool would read as a file"
        return None if all(map(self.allows, values)) else f"its value is not {self.description}"

    def allows(self, value: str) -> bool:
        return re.fullmatch(self.pattern, value, re.ASCII) is not None


SWITCH = Takes("true or false", r"(?i:true|false|0|1|)")
NUMBER = Takes("a number", r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
SWITCH_OR_NUMBER = Takes("true, false or a number", f"{SWITCH.pattern}|{NUMBER.pattern}")
WORDS = Takes("a plain word, or a list of those", r"[\w+~!-][\w+~!.,:=@\[\]-]*")
DEVICE = Takes("a device", r"[\w-]+(://[\w,:.-]*)?")


def one_of(choices: Sequence[str]) -> Takes:
    choice = "|".join(map(re.escape, choices))
    return Takes(f"one of {', '.join(choices)}", f"({choice})(,({choice}))*")


def each(names: str, takes: Takes) -> dict[str, Takes]:
    return dict.fromkeys(names.split(), takes)


def is_about_files(name: str) -> bool:
    """Return whether a name says that even a number would be taken as a path."""
    return _ABOUT_FILES.search(name) is not None


@dataclass(frozen=True)
class Harmless:
    """A tool that lists nothing is given no flags, and of its own variables those that are numbers."""

    flags: Mapping[str, Takes] = field(default_factory=dict)
    variables: Mapping[str, Takes] = field(default_factory=dict)

    def objection_to_flag(self, flag: Flag, installations: Installations) -> str | None:
        """Return why a flag is not known to be harmless."""
        return self.flags[flag.name].objection(flag) if flag.name in self.flags else NOT_LISTED

    def objection_to_variable(self, variable: Flag) -> str | None:
        if variable.name in self.variables:
            return self.variables[variable.name].objection(variable)
        if is_about_files(variable.name):
            return "it is about files that the tool writes or loads"
        return SWITCH_OR_NUMBER.objection(variable)

    def objection_to_pipeline(self, pipeline: str, installations: Installations) -> str | None:
        return "the tool lists no passes"
