"""Compile a whole model once, and then time, weigh and profile it on any inputs."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from reducer.core import Array, Case
from reducer.core.commands import Command, Kernel, Mode
from reducer.core.toolchain import Toolchain
from reducer.errors import BadInput, first_line
from reducer.job import Job, for_timing
from reducer.system import folders
from reducer.system.process import Cancel, Limits, Outcome, RunContext

Inputs = Mapping[str, Array]


class NotTimed(Exception):
    """The message says why, for the user."""


class Build:
    """`toolchain` has been opened for timing. `built` may hold what a compile of the case has made."""

    def __init__(
        self,
        toolchain: Toolchain,
        case: Case,
        limits: Limits,
        cancel: Cancel,
        built: folders.Temporary | None = None,
    ) -> None:
        self._toolchain, self._case, self._limits, self._cancel = toolchain, case, limits, cancel
        self._built = built if built and any(built.path.iterdir()) else None
        self._folders: dict[str, folders.Temporary] = {}  # one for each set of inputs

    def digest(self, inputs: Inputs) -> str:
        """Return what tells these runs from others, in the cache."""
        return repr((self._toolchain.key, self._fed(inputs).digest))

    def seconds(self, inputs: Inputs) -> float:
        """Return the time of one run, on one thread where that is a CPU."""
        return self._timed(inputs, Mode(fast=True))[0]

    def seconds_and_memory(self, inputs: Inputs) -> tuple[float, int | None]:
        """Like `seconds`, in a process of its own, whose peak bytes are returned too."""
        seconds, outcome = self._timed(inputs, Mode())
        return seconds, outcome.peak_memory

    def mean_milliseconds(self, inputs: Inputs) -> float:
        """Return the mean time of a run, on as many threads as the tool takes."""
        runtime = self._toolchain.runtime
        mean = runtime.benchmark(self._fed(inputs), self._context(inputs)) if runtime else None
        return 1000 * self.seconds(inputs) if mean is None else mean

    def kernels(self, inputs: Inputs) -> list[Kernel]:
        return self._toolchain.kernels(self._fed(inputs), self._context(inputs))

    def compiled_bytes(self, inputs: Inputs) -> int | None:
        name = self._toolchain.compiled_file
        return (self._context(inputs).folder / name).stat().st_size if name else None

    def _fed(self, inputs: Inputs) -> Case:
        return replace(self._case, inputs=inputs, needs_execution=True)

    def _timed(self, inputs: Inputs, mode: Mode) -> tuple[float, Outcome]:
        toolchain = self._toolchain
        timer = toolchain.runtime.timer(self._fed(inputs)) if toolchain.runtime else None
        if timer is None:
            raise NotTimed(f"{toolchain.name} cannot time a run here")
        context = replace(self._context(inputs), weighs_closely=not mode.fast)
        outcome = self._run(timer.command, context, mode)
        milliseconds = timer.milliseconds(outcome.output) if outcome.ok else None
        if not milliseconds:
            raise NotTimed(f"{timer.command.argv[0]} gives no time")
        return milliseconds / 1000, outcome

    def _context(self, inputs: Inputs) -> RunContext:
        toolchain, case = self._toolchain, self._fed(inputs)
        folder = self._folders.get(case.digest) or folders.Temporary()
        context = RunContext(folder.path, self._limits, self._cancel, toolchain.variables(case))
        if case.digest not in self._folders:
            toolchain.write(case, folder.path)
            if self._built is None:
                self._compile(case, context)
                self._built = folder
            for made in filter(os.path.isfile, self._built.path.iterdir()):
                if made.name != context.log.name and not (folder.path / made.name).exists():
                    _share(made, folder.path / made.name)
            self._folders[case.digest] = folder
        return context

    def _run(self, command: Command, context: RunContext, mode: Mode) -> Outcome:
        try:
            return self._toolchain.run(command, context, mode)
        except BadInput as error:  # the tool that times is not installed
            raise NotTimed(str(error)) from None

    def _compile(self, case: Case, context: RunContext) -> None:
        self._cancel.check_before_compile()
        for command in self._toolchain.probe_commands(case, self._toolchain.last_static_stage):
            outcome = self._run(command, context, Mode(fast=True, backtrace=False))
            if not outcome.ok:
                raise NotTimed(f"it fails at {command.stage}: {first_line(outcome.output)}")


def _share(file: Path, place: Path) -> None:
    try:
        os.link(file, place)
    except OSError:  # some file systems have no links
        shutil.copyfile(file, place)


def milliseconds(job: Job, case: Case, cancel: Cancel) -> float | None:
    """Return the mean time of a run on the case's own inputs, if it can be timed."""
    if not case.needs_execution:
        return None
    try:
        return Build(for_timing(job).toolchain, case, job.limits, cancel).mean_milliseconds(case.inputs)
    except NotTimed:
        return None
