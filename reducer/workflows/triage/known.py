"""The file of known failures, which the user commits. docs/nightly.md describes it."""

from __future__ import annotations

import bisect
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomlkit
from tomlkit.items import Array

from reducer.errors import BadInput, first_line
from reducer.system import folders, text
from reducer.workflows.triage.comparison import rank
from reducer.workflows.triage.entries import Entry

FORMAT = 1
_HEAD = f"""\
# Known failures, for `reduce triage --known`. Put the links to each bug's issues in its `issues`.
# `--update-known` rewrites the rest, and keeps comments.
format = {FORMAT}
"""
_LISTS = ("signature", "ops", "columns", "models", "issues")
# A table's heading, with the comments right above it.
_HEADING = re.compile(r"""^(?:[ \t]*#.*\n)*[ \t]*\[[ \t]*(["']?)(?P<name>[^"'\]\n]+?)\1[ \t]*\]""", re.M)


class Known:
    def __init__(self, path: Path, may_be_new: bool) -> None:
        if not may_be_new and not path.exists():
            raise BadInput(f"{path}: no such file; check the path, or add --update-known to write it")
        self.path = path
        self._text = text.read_text(path, "list of known failures") if path.exists() else ""
        try:
            tables = tomllib.loads(self._text)
        except tomllib.TOMLDecodeError as error:
            raise BadInput(f"{path} is not valid TOML ({first_line(error)}); correct it") from None
        self._has_format = "format" in tables
        if (number := str(tables.pop("format", FORMAT))) != str(FORMAT):
            raise BadInput(f"{path} has format {number}, not {FORMAT}; upgrade onnx-reduce to read it")
        self.entries = {name: self._entry(name, table) for name, table in tables.items()}
        if [found["name"] for found in _HEADING.finditer(self._text)] != list(tables):
            raise BadInput(f"{path} has a bug without a heading of its own; write each under a line [NAME]")

    def _entry(self, name: str, table: Any) -> Entry:
        if isinstance(table, dict):
            table = {key: _listed(value) if key in _LISTS else value for key, value in table.items()}
        try:
            entry = msgspec.convert(table, Entry)
            rank(entry.stage)
        except (msgspec.ValidationError, ValueError) as error:
            raise BadInput(
                f"{self.path}: [{name}] is not a known failure ({first_line(error)}); correct it. Its keys "
                f"are {', '.join(Entry.__struct_fields__)}, and anything else goes in a comment"
            ) from None
        return msgspec.structs.replace(entry, stage=entry.stage.strip().lower())

    def write(self, entries: Mapping[str, Entry], old_names: Mapping[str, str]) -> None:
        """Write these entries, sorted. `old_names` has the names in the file of those that are renamed.

        A comment inside a table, or right above it, belongs to it.
        """
        headings = list(_HEADING.finditer(self._text))
        bounds = [*(found.start() for found in headings), len(self._text)]
        blocks = {
            found["name"]: self._text[found.start() : end]
            for found, end in zip(headings, bounds[1:], strict=True)
        }
        parts = [self._text[: bounds[0]] + ("" if self._has_format else f"\n{_HEAD}")]
        for name in sorted(entries):
            block = blocks.get(old_names.get(name, name), f"[{name}]\n")
            parts.append(_updated(block, name, entries[name]))
        content = "\n".join(part.strip("\n") + "\n" for part in parts)
        if content != self._text:
            _replace(self.path.resolve(), content)


def _listed(value: object) -> object:
    if isinstance(value, str):
        return [value] if value else []
    return value


def _updated(block: str, name: str, entry: Entry) -> str:
    heading = _HEADING.match(block)
    assert heading is not None
    block = block[: heading.start("name")] + name + block[heading.end("name") :]
    document = tomlkit.parse(block.rstrip("\n") + "\n")
    table: Any = document[name]
    for key, value in msgspec.structs.asdict(entry).items():
        if key == "models":
            _update_models(table, value)
        elif key == "reduced" and value:
            table.pop(key, None)
        elif _listed(table.get(key)) != _listed(value):
            table[key] = value
    return tomlkit.dumps(document)


def _update_models(table: Any, models: list[str]) -> None:
    """One a line, changed in place: each may have a comment."""
    if not isinstance(table.get("models"), Array) or not (table["models"] and models):
        table["models"] = tomlkit.item(sorted(models)).multiline(True)
        return
    listed = table["models"]
    for model in sorted(set(models) - set(listed)):
        listed.insert(bisect.bisect(listed, model), model)
    for model in [one for one in listed if one not in models]:
        listed.remove(model)


def _replace(path: Path, content: str) -> None:
    mode = path.stat().st_mode if path.exists() else None
    folders.write_whole(path, content)
    if mode is not None:
        path.chmod(mode)
