"""What a triage keeps in its folder between runs. docs/triage.md describes the format."""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from reducer.errors import BadInput, first_line
from reducer.system import folders, text
from reducer.triage.tasks import Task

T = TypeVar("T")
FORMAT = 1
JOURNAL, LINKS = "state.jsonl", "issues.toml"
_LINKS_HEAD = (
    "# Record the issue that you filed for a bug between its quotes. Later runs keep it, and put it in "
    "the table.\n"
)
_URL = re.compile(r"https?://[^\s()<>|\"\\]+")


class Journal:
    """Results by key, each appended as it comes, so that a stopped run loses only the jobs under way."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / JOURNAL
        self._entries: dict[str, Any] = {}
        if folder.exists() and not self._path.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise BadInput(f"{folder} holds something other than a triage; choose another folder with -o")
        if not self._path.exists():
            folders.write_whole(self._path, json.dumps({"format": FORMAT}))
        for line in self._path.read_bytes().splitlines():
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, KeyError):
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

    def put(self, key: str, value: object) -> None:
        self._entries[key] = msgspec.to_builtins(value)
        with self._path.open("ab") as file:
            file.write(b"\n" + msgspec.json.encode({"key": key, "value": value}))


def key_of(task: Task, toolchain: object) -> str:
    """Changes with the model, the files that its options name, the options and the toolchain."""
    options = replace(task.options, jobs=None, output=None, keep_going=False, workarounds=False, budget=None)
    named = [options.flagfile, options.from_log, *options.input_sets, *options.inputs.values()]
    named += (
        word.rpartition("=")[2]
        for word in (*options.flags, *str(options.oracle or "").split(), *(options.run_prefix or "").split())
    )
    files = [task.path, *(task.path.with_name(task.path.name + end) for end in (".data", "_data"))]
    files += (Path(name) for name in named if isinstance(name, str) and name and len(name) < 256)
    stamps = []
    for file in files:
        with contextlib.suppress(OSError, ValueError):
            inside = (
                sorted(file.rglob("*"))
                if file.is_dir() and (file == task.path or str(file) in options.input_sets)
                else [file]
            )
            stamps += [
                (str(one), one.stat().st_size, one.stat().st_mtime_ns) for one in inside if one.is_file()
            ]
    return hashlib.sha256(repr((str(task.path), stamps, options, task.cuts, toolchain)).encode()).hexdigest()[
        :32
    ]


def issue_links(folder: Path, bugs: Iterable[str]) -> dict[str, list[str]]:
    """The user's links by bug, from issues.toml and from what they typed into report.md's Notes.

    The file is only ever added to.
    """
    path = folder / LINKS
    content = text.read_text(path, "list of issue links") if path.exists() else _LINKS_HEAD
    try:
        recorded: Mapping[str, Any] = tomllib.loads(content)
    except tomllib.TOMLDecodeError as error:
        raise BadInput(
            f"{path} is not valid TOML ({first_line(error)}); put each link in double quotes"
        ) from None
    links = {
        bug: [str(one) for one in (value if isinstance(value, list) else [value]) if one]
        for bug, value in recorded.items()
    }
    content = (
        content.rstrip("\n") + "\n" + "".join(f'{json.dumps(bug)} = ""\n' for bug in bugs if bug not in links)
    )
    report = folder / "report.md"
    for line in text.read_text(report, "report").splitlines() if report.exists() else ():
        bug = re.search(r"\(bugs/([\w.-]+)", line)
        # Ours are written as [issue](...), and error messages in code spans; anything else was typed.
        typed = _URL.findall(re.sub(r"\[issue\]\([^)]*\)|(`+).*?\1", "", line)) if bug else []
        if bug and (new := [url for url in typed if url not in links.setdefault(bug[1], [])]):
            links[bug[1]] += new
            entry = f"{json.dumps(bug[1])} = {json.dumps(links[bug[1]])}"
            line_of_bug = rf'^"?{re.escape(bug[1])}"? *=.*$'
            content, count = re.subn(line_of_bug, entry.replace("\\", "\\\\"), content, flags=re.M)
            content += f"{entry}\n" * (not count)
    folders.write_whole(path, content)
    return links
