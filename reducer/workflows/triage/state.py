"""What a triage keeps in its folder between runs. docs/triage.md describes the format."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from reducer.errors import BadInput
from reducer.inputs.samples import sample_files
from reducer.options import Options
from reducer.oracle import keys
from reducer.system import folders, stamps
from reducer.toolchains import opening, registry
from reducer.workflows.triage.record import Record
from reducer.workflows.triage.tasks import Survey, Task

T = TypeVar("T")
FORMAT = 1
JOURNAL = "state.jsonl"
_RECORD, _UNFINISHED = "record", "unfinished"


class Journal:
    """Results by key, each appended as it comes, so that a stopped run loses only the jobs under way."""

    def __init__(self, folder: Path, read_only: bool = False) -> None:
        self.folder = folder
        self._path = folder / JOURNAL
        self._entries: dict[str, Any] = {}
        if read_only and not self._path.exists():
            return
        is_empty = folder.is_dir() and all(one.name.startswith(f".{JOURNAL}.") for one in folder.iterdir())
        if folder.exists() and not (self._path.exists() or is_empty):
            raise BadInput(f"{folder} holds something other than a triage; choose another folder with -o")
        if not self._path.exists():
            folders.write_whole(self._path, json.dumps({"format": FORMAT}))
        for line in self._path.read_bytes().splitlines():
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, KeyError, TypeError):
                entry = msgspec.json.decode(line, type=dict[str, Any])
                if entry.get("format", FORMAT) > FORMAT:
                    raise BadInput(
                        f"{folder} holds a triage of format {entry['format']}; upgrade onnx-reduce to go "
                        "on with it"
                    )
                self._entries[entry["key"]] = entry["value"]

    def get(self, key: str, kind: type[T]) -> T | None:
        try:
            return msgspec.convert(self._entries[key], kind) if key in self._entries else None
        except msgspec.ValidationError:
            return None

    @property
    def record(self) -> Record | None:
        """That of the last finished run."""
        return self.get(_RECORD, Record)

    @property
    def is_unfinished(self) -> bool:
        return bool(self.get(_UNFINISHED, bool))

    def begin(self, record: Record) -> None:
        self.put(_RECORD, record)
        self.put(_UNFINISHED, True)

    def finish(self, record: Record) -> None:
        """Write the journal anew, without the lines that later ones have replaced."""
        self._entries |= {_RECORD: msgspec.to_builtins(record), _UNFINISHED: False}
        lines = [{"format": FORMAT}, *({"key": key, "value": value} for key, value in self._entries.items())]
        folders.write_whole(self._path, b"\n".join(map(msgspec.json.encode, lines)))

    def survey(self, key: str) -> Survey | None:
        """Return a survey, unless a file that its model names has changed since."""
        known = self.get(f"survey {key}", Survey)
        is_current = known and stamps.of_files(Path(path) for path, _, _ in known.files) == known.files
        return known if is_current else None

    def put(self, key: str, value: object) -> None:
        if self._entries.get(key) == msgspec.to_builtins(value):
            return
        self._entries[key] = msgspec.to_builtins(value)
        with folders.writing_to(self._path.parent), self._path.open("ab") as file:
            file.write(b"\n" + msgspec.json.encode({"key": key, "value": value}))


class ToolchainStamps:
    """What identifies the programs and the inherited variables that a job runs with, looked up once."""

    def __init__(self, remote: object = None) -> None:
        """`remote` identifies the toolchains of a cluster, where this machine does not have them."""
        self._remote = remote
        self._known: dict[object, object] = {}

    def of(self, options: Options) -> object:
        which = options.toolchain, options.good_toolchain, options.tool, options.oracle, options.run_prefix
        if which not in self._known:
            try:
                self._known[which] = _stamps_of(options)
            except BadInput:  # the model's row will say so
                self._known[which] = None
        return self._known[which], self._remote


def _stamps_of(options: Options) -> object:
    tool, environment = registry.named(options.tool), opening.find_environment(options)
    inherited = sorted(item for item in os.environ.items() if item[0].startswith(tool.variable_prefixes))
    found = [inherited, tool.stamp(environment), stamps.of_files(keys.programs_of(options, environment))]
    if options.good_toolchain:
        found.append(tool.stamp(opening.find_environment(options.but(toolchain=options.good_toolchain))))
    return found


def keys_of(work: Sequence[Task], toolchains: ToolchainStamps) -> list[str]:
    """Return keys that change with the model, the options, the files that they name and the tools."""
    parents = {task.path.parent for task in work}  # each is listed once: it may hold thousands of models
    samples = {folder: sample_files(folder) for folder in parents}
    return [_key_of(task, samples[task.path.parent], toolchains) for task in work]


def _key_of(task: Task, samples: Sequence[Path], toolchains: ToolchainStamps) -> str:
    files = [task.path / name for name in folders.files_in(task.path)] if task.path.is_dir() else [task.path]
    model = str(task.path), stamps.of_files([*files, *samples]), task.cuts, task.cure
    return keys.digest(model, keys.of_options(task.options), toolchains.of(task.options))
