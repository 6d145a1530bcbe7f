"""What each flag and each option of a pass takes, as the tools' --help says."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

from reducer.core.harmless import NUMBER, SWITCH, WORDS, Takes, one_of
from reducer.toolchains.iree.help import help_text

Types: TypeAlias = Mapping[str, Takes | None]  # by name. None is for free text, such as a path

_BY_PLACEHOLDER = {
    **dict.fromkeys("int uint long ulong number N x seed ElementCount".split(), NUMBER),
    "power of two byte size": Takes("a size", r"(?i:\d+([kmg]i?b?)?)"),
    "optimization level": Takes("an optimisation level", r"O?[0-3sz]"),
    "pass-arg": WORDS,
    "pass-name": WORDS,
}
_ENTRY = re.compile(r"^( +)(--?\w[\w-]*)(?:(?:\[?=| )<([^>]*)>)?.*((?:\n(?! *--?\w).*)*)", re.M)
_PASSES = re.compile(r"^ {4}Passes:\n(?:(?! {2}-).*\n)*", re.M)
_PASS_INDENT = 6  # its options have more


class _HelpEntry(NamedTuple):
    indent: int
    name: str
    takes: Takes | None


def _entries(text: str) -> Iterator[_HelpEntry]:
    for found in _ENTRY.finditer(text):
        indent, name, placeholder, further_lines = found.groups()
        yield _HelpEntry(len(indent), name, _takes(name, placeholder, further_lines))


def _takes(name: str, placeholder: str | None, further_lines: str) -> Takes | None:
    if placeholder is None:
        return SWITCH
    if "|" in placeholder:
        return one_of(placeholder.split("|"))
    if placeholder != "value":
        return _BY_PLACEHOLDER.get(placeholder)
    if choices := re.findall(r"^ +=([\w.-]+)", further_lines, re.M):
        return one_of(choices)
    # LLVM's own flags say <value> for numbers and paths alike. IREE's say <string> for paths.
    return NUMBER if name.startswith("--iree-") else None


@cache
def of_flags(tool: Path) -> Types:
    """For iree-compile and iree-opt."""
    text = _PASSES.sub("", help_text(tool, "--help-hidden"))
    types: dict[str, Takes | None] = {}
    for _, name, takes in _entries(text):
        if takes and types.get(name) is SWITCH:  # one whose value may be left out is listed twice
            takes = replace(takes, pattern=f"{takes.pattern}|")
        types[name] = takes
    return types


@cache
def of_passes(opt: Path) -> Mapping[str, Types]:
    """Return the options of each pass and each named pipeline."""
    passes: dict[str, dict[str, Takes | None]] = {}
    options: dict[str, Takes | None] = {}
    for entry in _entries("".join(_PASSES.findall(help_text(opt, "--help-hidden")))):
        if entry.indent == _PASS_INDENT:
            options = passes.setdefault(entry.name.removeprefix("--"), {})
        else:
            options[entry.name.removeprefix("--")] = entry.takes
    return passes


@cache
def of_runtime_flags(tool: Path) -> Types:
    """The runtime's help shows each flag with its default, and puts text in quotes."""
    types: dict[str, Takes | None] = {}
    for name, default in re.findall(r"^(?:# )?(--\w+)=(.*)", help_text(tool, "--help"), re.M):
        if default in ("true", "false"):
            types[name] = SWITCH
        else:
            types[name] = NUMBER if NUMBER.allows(default) else None
    return types
