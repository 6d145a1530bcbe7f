"""From what the user asked for to one task for each model and backend."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from reducer.core.toolchain import Toolchain
from reducer.errors import BadInput
from reducer.formats.registry import default_format
from reducer.options import Options
from reducer.progress import Progress, Watcher
from reducer.system import text
from reducer.toolchains import registry
from reducer.toolchains.opening import notes_of, open_toolchain, tool_for
from reducer.workflows.triage.discovery import Config
from reducer.workflows.triage.tasks import Task, backend_of


def columns(base: Options, backends: Sequence[str], watcher: Watcher, is_local: bool) -> dict[str, Options]:
    """Return the options for each backend. A wrong flag or chip is refused here, not once in every row."""
    # Workers run in other folders, and several at once.
    base = base.with_paths(lambda path: os.path.abspath(path) if os.path.exists(path) else path)
    base = base.but(jobs=1, output=None)
    known, tool = registry.named(base.tool).backends, tool_for(base)
    names = {known.named(name): name for name in backends or filter(None, [base.backend])}
    found = {}
    for backend in names or [""]:
        options = base.but(backend=names.get(backend))  # as it was given, since that may choose a driver
        if len(names) > 1:  # --target and --device can suit only some of them
            options = options.but(
                target=base.target if known.suits_target(backend, base.target or "") else None,
                device=base.device if known.suits_device(backend, base.device or "") else None,
            )
        label = backend or tool.backends.default or tool.name
        if toolchain := _opened(options, is_local):
            if tool.backends.default:  # the flags may choose another
                label = backend or toolchain.backend
            for note in notes_of(toolchain):
                watcher(Progress(note=note))
        found[label] = options
    return found


def _opened(options: Options, is_local: bool) -> Toolchain | None:
    """A cluster's workers may have a toolchain that this machine lacks."""
    try:
        return open_toolchain(options, default_format())
    except BadInput:
        if is_local:
            raise
        return None


def with_flag_sets(by_backend: dict[str, Options], sets: Sequence[str], is_local: bool) -> dict[str, Options]:
    """Return a column for each backend and each set of flags, labelled BACKEND+NAME."""
    found = {}
    for backend, options in by_backend.items():
        for entry in sets:
            name, has_flags, flags = entry.partition("=")
            if not has_flags or not re.fullmatch(r"\w[\w.-]*", name) or f"{backend}+{name}" in found:
                raise BadInput(f"--flag-set {entry} needs a plain name of its own; write NAME=FLAGS")
            words = text.split_command(flags, "--flag-set") if flags.strip() else []
            column = found[f"{backend}+{name}"] = options.but(flags=[*options.flags, *words])
            _opened(column, is_local)  # a wrong flag is refused here
    return found or by_backend


def tasks_for(models: Mapping[str, Path], by_backend: Mapping[str, Options], config: Config) -> list[Task]:
    """In a matrix, a model that is given a backend of its own is run on that one only."""
    found, backends = [], {backend_of(label) for label in by_backend}
    for name, path in models.items():
        for label, column in by_backend.items():
            changes = config.changes(name)
            if "flags" in changes and "+" in label:  # or they would take the place of the column's
                changes["flags"] = [*changes["flags"], *column.flags]
            options = column.but(**changes)
            backend, known = backend_of(label), registry.named(column.tool).backends
            if len(backends) == 1 or known.named(options.backend or backend) == backend:
                found.append(Task(name, label, path, options))
    if not found:
        raise BadInput("--config gives every model a backend that is no column; add it with --backend")
    return found
