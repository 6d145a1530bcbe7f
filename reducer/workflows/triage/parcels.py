"""A task with what it takes from the client's machine: small files, and the tools' variables."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reducer.core.flags import as_options
from reducer.errors import BadInput
from reducer.formats.registry import format_of
from reducer.inputs.samples import sample_files
from reducer.options import Options, map_text
from reducer.oracle import keys
from reducer.system import folders, text
from reducer.toolchains import flag_sources, registry
from reducer.toolchains.opening import find_environment
from reducer.workflows.triage.pools import Work
from reducer.workflows.triage.tasks import Task, guarded

MOST_BYTES = 8_000_000  # for one job; Dask warns of more, since it all goes through the scheduler


@dataclass(frozen=True)
class File:
    path: Path
    status: os.stat_result
    content: bytes | None  # None where it is too large to send

    def is_here(self) -> bool:
        try:
            is_as_long = self.path.stat().st_size == self.status.st_size
            return is_as_long and (self.content is None or self.path.read_bytes() == self.content)
        except OSError:
            return False


@dataclass(frozen=True)
class Parcel:
    task: Task
    groups: Mapping[Path, list[File]]  # for each path in the task, the files that have to stay around it
    variables: Mapping[str, str]
    has_neighbour: bool  # another model is in its folder, so the expected outputs there may not be its own


def pack(task: Task, with_model: bool) -> Parcel:
    task = replace(task, path=task.path.absolute(), options=_from_anywhere(task.options))
    named = [path for path in keys.files_of(task.options) if path.is_absolute()]
    groups = {path: [path] for path in named}
    for folder in map(Path, (*task.options.input_sets, *task.options.expected_sets)):
        if folder.is_dir():
            groups = {path: files for path, files in groups.items() if path.parent != folder}
            groups[folder] = sorted(folder.iterdir())
    if with_model:
        groups[task.path] = _model_files(task)
    room, packed = MOST_BYTES, {}
    for anchor, paths in groups.items():
        statuses = {path: path.stat() for path in paths if path.is_file() and os.access(path, os.R_OK)}
        size = sum(status.st_size for status in statuses.values())
        fits = size <= room
        room -= size if fits else 0
        packed[anchor] = [
            File(path, status, path.read_bytes() if fits else None) for path, status in statuses.items()
        ]
    neighbours = (path for path in task.path.parent.glob(f"*{task.path.suffix}") if path != task.path)
    return Parcel(task, packed, _tool_variables(), with_model and any(neighbours))


def _from_anywhere(options: Options) -> Options:
    """Return options that mean the same in any working folder."""
    options = options.with_paths(_absolute)
    with contextlib.suppress(BadInput):  # the job will say so
        flags = flag_sources.gather(options, (), Path())
        for number, flag in enumerate(flags):
            for name, source in flag.files:
                flags[number] = flag.with_value(flag.value.replace(name, source))
        options = options.but(flagfile=None, **as_options(flags))
        for name in ("oracle", "run_prefix"):
            if command := getattr(options, name):
                options = options.but(**{name: shlex.join(text.split_command(command, name))})
    return options


def _absolute(value: str) -> str:
    """The value may be a path, or NAME=PATH."""
    if os.path.exists(value):
        return os.path.abspath(value)
    name, _, path = value.partition("=")
    return f"{name}={os.path.abspath(path)}" if os.path.exists(path) else value


def _model_files(task: Task) -> list[Path]:
    path = task.path
    if path.is_dir():
        return [path / name for name in folders.files_in(path)]
    files = [path, *sample_files(path.parent)]
    with contextlib.suppress(BadInput, OSError):  # the job will say so
        if path.stat().st_size <= MOST_BYTES:
            files += format_of(path).load(path, find_environment(task.options)).files
    return [file.absolute() for file in files]


def _tool_variables() -> dict[str, str]:
    prefixes = tuple(prefix for tool in registry.installed() for prefix in tool.variable_prefixes)
    return {name: value for name, value in os.environ.items() if name.startswith(prefixes)}


def deliver(work: Work, parcel: Parcel) -> object:
    """Do the work on a worker. A file that it does not see as the client does is taken from the parcel."""
    with folders.scratch() as scratch, _VARIABLES.set_to(parcel.variables):
        moved = {}
        for number, (anchor, files) in enumerate(parcel.groups.items()):
            if all(file.is_here() for file in files):
                continue
            if any(file.content is None for file in files):
                return BadInput(
                    f"a worker cannot see {anchor}, which is too large to send; "
                    "put it on storage that all workers share, under the same path"
                )
            moved[str(anchor)] = str(_unpack(anchor, files, scratch / str(number)))
        task = parcel.task
        task = replace(
            task, path=Path(moved.get(str(task.path), task.path)), options=_renamed(task.options, moved)
        )
        if parcel.has_neighbour and task.path != parcel.task.path:
            task.path.with_stem(f"{task.path.stem}-neighbour").touch()
        back = {os.path.dirname(there): os.path.dirname(here) for here, there in moved.items()}
        return _renamed(guarded(work, task), back)


def _unpack(anchor: Path, files: list[File], folder: Path) -> Path:
    """Write the files as they lie to each other, and return the place of `anchor` among them."""
    top = os.path.commonpath([anchor.parent, *(file.path for file in files)])
    for file in files:
        copy = folder / file.path.relative_to(top)
        folders.write_whole(copy, file.content or b"")
        copy.chmod(file.status.st_mode)
        os.utime(copy, ns=(file.status.st_atime_ns, file.status.st_mtime_ns))
    return folder / anchor.relative_to(top)


def _renamed(value: Any, paths: Mapping[str, str]) -> Any:
    """Return plain data with some paths replaced, wherever they are in it."""
    if not paths:
        return value
    any_path = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
    pattern = re.compile(rf"(?:{any_path})(?![\w.-])")
    return map_text(value, lambda words: pattern.sub(lambda found: paths[found[0]], words))


class _SharedEnvironment:
    """A worker's threads share one environment, so jobs that want other variables take turns."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._jobs = 0
        self._own: Mapping[str, str] = {}

    @contextlib.contextmanager
    def set_to(self, wanted: Mapping[str, str]) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs == 0 or _tool_variables() == wanted)
            if self._jobs == 0:
                self._own = _swap_variables(wanted)
            self._jobs += 1
        try:
            yield
        finally:
            with self._changed:
                self._jobs -= 1
                if self._jobs == 0:
                    _swap_variables(self._own)
                self._changed.notify_all()


def _swap_variables(wanted: Mapping[str, str]) -> dict[str, str]:
    before = _tool_variables()
    for name in before:
        del os.environ[name]
    os.environ.update(wanted)
    return before


_VARIABLES = _SharedEnvironment()
