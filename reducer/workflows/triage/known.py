"""The file of known failures, which the user commits. docs/nightly.md describes it."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from reducer.errors import BadInput, first_line
from reducer.system import folders, text
from reducer.workflows.triage.entries import Entry
from reducer.workflows.triage.known_text import HEADING, listed, rewritten
from reducer.workflows.triage.rows import rank

FORMAT = 1
_HEAD = f"""\
# Known failures, for `reduce triage --known`. Put the links to each bug's issues in its `issues`.
# `--update-known` rewrites the rest, and keeps comments.
format = {FORMAT}
"""
_LISTS = ("signature", "ops", "columns", "models", "issues")


class Known:
    def __init__(self, path: Path, may_be_new: bool) -> None:
        if not may_be_new and not path.exists():
            raise BadInput(f"{path}: no such file; check the path, or add --update-known to write it")
        self.path = path
        self._text = self._read()
        try:
            tables = tomllib.loads(self._text)
        except tomllib.TOMLDecodeError as error:
            raise BadInput(f"{path} is not valid TOML ({first_line(error)}); correct it") from None
        self._has_format = "format" in tables
        if (number := str(tables.pop("format", FORMAT))) != str(FORMAT):
            raise BadInput(f"{path} has format {number}, not {FORMAT}; upgrade onnx-reduce to read it")
        self.entries = {name: self._entry(name, table) for name, table in tables.items()}
        if [found["name"] for found in HEADING.finditer(self._text)] != list(tables):
            raise BadInput(f"{path} has a bug without a heading of its own; write each under a line [NAME]")

    def _read(self) -> str:
        return text.read_text(self.path, "list of known failures") if self.path.exists() else ""

    @property
    def was_edited(self) -> bool:
        """Whether the file has changed since it was read."""
        return self._read() != self._text

    def _entry(self, name: str, table: Any) -> Entry:
        if isinstance(table, dict):
            table = {key: listed(value) if key in _LISTS else value for key, value in table.items()}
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
        """`old_names` has the names in the file of those that are renamed."""
        tables = {
            name: msgspec.structs.asdict(entry) | {"reduced": None if entry.reduced else False}
            for name, entry in entries.items()
        }
        content = rewritten(self._text, "" if self._has_format else _HEAD, tables, old_names)
        if content != self._text:
            _replace(self.path.resolve(), content)


def _replace(path: Path, content: str) -> None:
    mode = path.stat().st_mode if path.exists() else None
    folders.write_whole(path, content)
    if mode is not None:
        path.chmod(mode)
