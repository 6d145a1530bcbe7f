"""From what the user asked for to one task for each model and backend."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from reducer.formats.registry import DEFAULT
from reducer.options import Options
from reducer.progress import Progress, Watcher
from reducer.toolchains import registry
from reducer.toolchains.opening import notes_of, open_toolchain, tool_for
from reducer.triage import tables
from reducer.triage.discovery import Config
from reducer.triage.tasks import Task


def columns(base: Options, backends: Sequence[str], watcher: Watcher, is_local: bool) -> dict[str, Options]:
    """Return the options for each backend. A wrong flag or chip is refused here, not once in every row."""
    # Workers run in other folders, and several at once.
    base = base.with_paths(lambda path: os.path.abspath(path) if os.path.exists(path) else path)
    base = base.but(jobs=1, output=None)
    known, tool = registry.named(base.tool).backends, tool_for(base)
    names = list(dict.fromkeys(map(known.named, backends or filter(None, [base.backend]))))
    found = {}
    for backend in names or [""]:
        options = base.but(backend=backend or None)
        if len(names) > 1:  # --target and --device can suit only some of them
            options = options.but(
                target=base.target if known.suits_target(backend, base.target or "") else None,
                device=base.device if known.suits_device(backend, base.device or "") else None,
            )
        label = backend or tool.backends.default or tool.name
        if is_local:
            toolchain = open_toolchain(options, DEFAULT)
            if tool.backends.default:  # the flags may choose another
                label = backend or toolchain.backend
            for note in notes_of(toolchain):
                watcher(Progress(note=note))
        found[label] = options
    return found


def tasks_for(models: Mapping[str, Path], by_backend: Mapping[str, Options], config: Config) -> list[Task]:
    """In a matrix, a model that is given a backend of its own is run on that one only."""
    found = []
    for name, path in models.items():
        for label, column in by_backend.items():
            options = column.but(**config.changes(name))
            if (
                len(by_backend) == 1
                or registry.named(column.tool).backends.named(options.backend or label) == label
            ):
                found.append(Task(name, label, path, options))
    return found


def earlier_reports(path: Path | None, backends: Sequence[str]) -> dict[str, tables.Report]:
    """Read before anything is written, since the old report may be in this run's folder."""
    if path is None:
        return {}
    first = path / "report.json" if path.is_dir() else path
    others = {backend: first.with_name(f"report-{backend}.json") for backend in backends[1:]}
    return {
        backend: tables.read_report(file)
        for backend, file in ({backends[0]: first} | others).items()
        if file is first or file.exists()
    }
