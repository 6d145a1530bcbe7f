"""Run the reproducers of earlier bugs on today's toolchain."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from reducer.bundle import stored, trust
from reducer.bundle.details import failure_of
from reducer.bundle.result import Result
from reducer.core.commands import Mode
from reducer.core.flags import variables_of
from reducer.errors import BadInput
from reducer.formats.registry import format_in
from reducer.options import Options
from reducer.oracle import keys
from reducer.progress import ignore
from reducer.system import folders
from reducer.system.process import Cancel
from reducer.toolchains.opening import open_toolchain
from reducer.workflows import verify
from reducer.workflows.triage.bundles import Bundles, write_files
from reducer.workflows.triage.jobs import Jobs
from reducer.workflows.triage.tasks import Lost, Task

# These say where and how tools are run, so today's take the place of the bundle's.
_TODAYS = ("oracle", "run_prefix", "device", "good_toolchain")


@dataclass(frozen=True)
class Recheck:
    outcome: str = "unknown"  # or same, different or passes
    versions: dict[str, str] = field(default_factory=dict)


class Rechecks:
    def __init__(self, jobs: Jobs, bundles: Bundles) -> None:
        self._jobs = jobs
        self._bundles = bundles
        self.found: dict[str, Recheck] = {}

    def run(self, wanted: Mapping[str, Task]) -> None:
        """Run each bug's reproducer, at most once, with the tools of the task that is given for it."""
        journal, work, entries = self._jobs.journal, [], {}
        for name, task in wanted.items():
            if name in self.found or name not in self._bundles.results:
                continue
            tools = keys.of_options(task.options), self._jobs.toolchains.of(task.options)
            entries[name] = f"recheck {keys.digest(name, tools)}"
            self.found[name] = journal.get(entries[name], Recheck) or Recheck()
            if self.found[name].outcome == "unknown" and (files := self._bundles.files(name)):
                work.append(replace(task, name=name, cuts=(), bundle=files))
        for task, result in self._jobs.results("checked", recheck, work):
            self.found[task.name] = Recheck() if isinstance(result, Lost) else result
            journal.put(entries[task.name], self.found[task.name])

    def outcome(self, name: str) -> str:
        return self.found.get(name, Recheck()).outcome


def recheck(task: Task) -> Recheck:
    options = task.options
    with folders.scratch() as folder:
        write_files(folder, task.bundle)
        try:
            known = stored.read_result(folder)
            known = replace(known, replay=known.replay | {"options": _options(folder, known, options)})
            job = verify.job_from(folder, known, options.toolchain, options.find_links, ignore, trusted=True)
            outcome, _ = verify.compare(job, failure_of(known), known.failure_rate, Mode(), Cancel())
        except BadInput:  # its models are then searched
            return Recheck()
        if outcome != "same" and not known.verified:  # it may never have failed
            return Recheck()
        return Recheck(outcome, job.versions)


def _options(folder: Path, known: Result, today: Options) -> dict[str, Any]:
    """A bundle may come from anywhere, so it may ask only for what is harmless or what the user gave too."""
    kept = trust.typed_options(known.replay["options"], "the bundle")
    kept = {name: value for name, value in kept.items() if name not in _TODAYS}
    toolchain = open_toolchain(today, format_in(folder))
    given, variables = toolchain.flags, variables_of(toolchain.flags)
    words = {*toolchain.target_flags, *(word for flag in given for word in flag.words)}
    further = {name: value for name, value in kept.items() if value != getattr(today, name, None)}
    for name in ("flags", "import_flags", "run_flags"):
        further[name] = [word for word in kept.get(name, ()) if word not in words]
    further["env"] = dict(kept.get("env", {}).items() - variables.items())
    trust.require_harmless(further | {"tool": kept.get("tool")}, (), "the bundle", today)
    for name, source in (pair for flag in given for pair in flag.files):
        if (folder / name).exists():
            shutil.copyfile(source, folder / name)
    return kept | {name: getattr(today, name) for name in _TODAYS if getattr(today, name)}
