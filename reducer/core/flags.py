"""The optional flags and environment variables of a case."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from reducer.core.edits import DropFlag, DropItem, Edit, FlagEdit

Kind: TypeAlias = Literal["compile", "import", "run", "env"]
FLAG_OPTIONS: Mapping[str, Kind] = {"flags": "compile", "import_flags": "import", "run_flags": "run"}


@dataclass(frozen=True)
class Flag:
    """`words` is ("--a=b",), ("--a", "b") or, for a variable, ("NAME=value",)."""

    kind: Kind
    words: tuple[str, ...]
    id: int = 0  # tells repeats apart
    files: tuple[tuple[str, str], ...] = ()  # (path in the bundle, path of the user's file)

    @property
    def name(self) -> str:
        return self.words[0].partition("=")[0]

    @property
    def value(self) -> str:
        return self.words[-1] if len(self.words) > 1 else self.words[0].partition("=")[2]

    def with_value(self, value: str) -> Flag:
        words = (*self.words[:-1], value) if len(self.words) > 1 else (f"{self.name}={value}",)
        return replace(self, words=words)

    def with_name(self, name: str) -> Flag:
        return replace(self, words=(name + self.words[0].removeprefix(self.name), *self.words[1:]))

    def with_inputs(self, names: Mapping[str, str]) -> Flag:
        """Return a flag that names inputs, as `@name` or `name`, with their new names."""
        spelt = {f"@{old}": f"@{new}" for old, new in names.items()}
        spelt |= {old: new for old, new in names.items() if not old.isdecimal()}
        return replace(self, words=(self.words[0], *(spelt.get(word, word) for word in self.words[1:])))

    def lower_levels(self) -> list[Flag]:
        """If this flag sets an optimisation level: the flag at each lower one, highest first."""
        found = re.fullmatch(r"(O?)([0-3])", self.value)
        if found is None or not re.search(r"opt\w*[-_]level", self.name, re.I):
            return []
        return [self.with_value(f"{found[1]}{level}") for level in reversed(range(int(found[2])))]

    def items(self) -> list[str]:
        """The parts of a list or a nested pipeline, each before those inside it."""
        items = [] if self.files else list(dict.fromkeys(_walk(self.value)))
        return items if "," in self.value else items[1:]  # a value that is no list is not its own item

    def __str__(self) -> str:
        return " ".join(self.words)


def group_words(kind: Kind, words: Iterable[str]) -> list[Flag]:
    """Join each flag with the values that follow it."""
    groups: list[list[str]] = []
    for word in words:
        if groups and "=" not in groups[-1][0] and not re.match(r"--?[A-Za-z]", word):
            groups[-1].append(word)
        else:
            groups.append([word])
    return [Flag(kind, tuple(group)) for group in groups]


def words_of(flags: Iterable[Flag], kind: Kind) -> list[str]:
    return [word for flag in flags if flag.kind == kind for word in flag.words]


def as_options(flags: Sequence[Flag]) -> dict[str, Any]:
    """Return the options that would give these flags and variables."""
    return {name: words_of(flags, kind) for name, kind in FLAG_OPTIONS.items()} | {"env": variables_of(flags)}


def variables_of(flags: Iterable[Flag]) -> dict[str, str]:
    return {flag.name: flag.value for flag in flags if flag.kind == "env"}


def edit_flags(flags: tuple[Flag, ...], edits: Iterable[Edit]) -> tuple[Flag, ...]:
    by_id = {flag.id: flag for flag in flags}
    for edit in edits:
        if not isinstance(edit, FlagEdit) or (flag := by_id.get(edit.flag)) is None:
            continue
        if isinstance(edit, DropFlag):
            del by_id[flag.id]
        elif isinstance(edit, DropItem) and (rest := _without(flag.value, edit.item)):
            by_id[flag.id] = flag.with_value(rest)  # never empty: to some tools that means the default
    return tuple(by_id.values())


def split_outside(text: str, separator: str = ",", brackets: Sequence[str] = ("({[", ")}]")) -> list[str]:
    """Split at the separators that are outside all brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in brackets[0]) - (character in brackets[1])
        if character == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


def _nest(item: str) -> re.Match[str] | None:
    return re.fullmatch(r"([\w.-]+)\((.*)\)", item, re.DOTALL)


def _walk(text: str) -> Iterator[str]:
    for item in split_outside(text):
        yield item
        if nest := _nest(item):
            yield from _walk(nest[2])


def _without(text: str, unwanted: str) -> str:
    kept = []
    items = split_outside(text)
    if unwanted in items:
        items.remove(unwanted)
    for item in items:
        if (nest := _nest(item)) is None:
            kept.append(item)
        elif inner := _without(nest[2], unwanted):
            kept.append(f"{nest[1]}({inner})")
    return ",".join(kept)
