"""From what the user asked for to one task for each model and backend."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from reducer.jobs.events import Progress, Watcher
from reducer.jobs.job import open_toolchain
from reducer.options import Options, backend_named
from reducer.triage import tables
from reducer.triage.discovery import Config
from reducer.triage.tasks import Task

_PATH_OPTIONS = ("flagfile", "from_log", "toolchain", "good_toolchain")


def columns(base: Options, backends: Sequence[str], watcher: Watcher, is_local: bool) -> dict[str, Options]:
    """The options for each backend. A wrong flag or chip is refused here, and not once in every row."""
    # Workers run in other folders, and several at once.
    paths = {
        name: os.path.abspath(path)
        for name in _PATH_OPTIONS
        if os.path.exists(path := getattr(base, name) or "")
    }
    base = base.but(**paths, jobs=1, output=None)
    names = list(dict.fromkeys(map(backend_named, backends)))
    found = {}
    for backend in names or [base.backend or ""]:
        options = base.but(backend=backend or None)
        if len(names) > 1:  # --target and --device can suit only one of them
            target = base.target if backend == _backend_of_chip(base.target or "") else None
            options = options.but(
                target=target, device=base.device if _is_device_of(backend, base.device) else None
            )
        label = backend or (
            "command" if base.oracle else base.tool if base.tool not in (None, "iree") else None
        )
        if is_local:
            toolchain, _ = open_toolchain(options, is_mlir=False)
            label = label or toolchain.backend
            for note in toolchain.notes:
                watcher(Progress(note=note))
        found[label or "llvm-cpu"] = options
    return found


def tasks_for(models: Mapping[str, Path], by_backend: Mapping[str, Options], config: Config) -> list[Task]:
    """In a matrix, a model that is given a backend of its own is run on that one only."""
    found = []
    for name, path in models.items():
        changes = config.changes(name)
        for label, options in by_backend.items():
            if len(by_backend) == 1 or backend_named(changes.get("backend", label)) == label:
                found.append(Task(name, label, path, options.but(**changes)))
    return found


def _backend_of_chip(chip: str) -> str:
    return "rocm" if re.match(r"gfx|mi\d|[cr]dna", chip) else "cuda" if chip.startswith("sm_") else "llvm-cpu"


def _is_device_of(backend: str, device: str | None) -> bool:
    drivers = {"rocm": ("hip", "amdgpu"), "llvm-cpu": ("local",), "vmvx": ("local",)}
    return (device or "").startswith(drivers.get(backend, (backend.partition("-")[0],)))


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
