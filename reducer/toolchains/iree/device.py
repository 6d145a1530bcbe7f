"""The device that compiled modules run on: whether it is there, whose turn it is, and its health."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from reducer.core.commands import Command, Mode
from reducer.core.messages import GPU_FAULT, line_of
from reducer.errors import BadInput, first_line
from reducer.stages import INFERENCE
from reducer.system import folders, posix
from reducer.system.locks import gpu_turn
from reducer.system.process import Outcome, RunContext

_UNUSABLE = re.compile(
    r"\b(?:UNAVAILABLE|NOT_FOUND|INCOMPATIBLE|UNIMPLEMENTED|INVALID_ARGUMENT|FAILED_PRECONDITION); ([^;\n]*)"
)


_LIMIT = re.compile(
    r"\bINCOMPATIBLE; [^;\n]*|\bUNAVAILABLE; [^;\n]*"
    r"|\bRESOURCE_EXHAUSTED; [^;\n]*(?i:memory|exceed|alloc)[^;\n]*"
    r"|VK_ERROR_(OUT_OF_\w+_MEMORY|\w+_NOT_PRESENT)|hipErrorOutOfMemory|CUDA_ERROR_OUT_OF_MEMORY"
)


class Device:
    def __init__(
        self,
        name: str,
        prefix: tuple[str, ...],
        launch: Callable[[Command, RunContext, Mode], Outcome],
        compile_trivial: Callable[[Path], object],
    ) -> None:
        """`compile_trivial` leaves a repro.vmfb in the folder that it is given."""
        self.name = name
        self._is_gpu = not name.startswith("local")
        self._prefix = prefix
        self._launch = launch
        self._compile_trivial = compile_trivial

    def run(self, command: Command, context: RunContext, mode: Mode) -> Outcome:
        with self._turn():
            outcome = self._launch(command, context, mode)
            faulted = self._is_gpu and (outcome.timed_out or GPU_FAULT.search(outcome.output))
            if faulted and not self._run_trivial().ok:  # every later probe would fail, whatever it held
                raise BadInput(
                    f"device {self.name} no longer runs a trivial program after a fault; "
                    "reset it and run the same command to resume"
                )
        return outcome

    @cached_property
    def absence(self) -> str | None:
        """Why nothing can be run on it, with the remedy."""
        with self._turn():
            outcome = self._run_trivial()
        status = _UNUSABLE.search(outcome.output)
        if outcome.ok or not (status or self._prefix or posix.signal_of(outcome.status) == "SIGILL"):
            return None
        cause = status[1].rstrip(": ") if status else first_line(outcome.output or f"status {outcome.status}")
        return (
            f"device {self.name} cannot run a trivial program here ({cause}); "
            "install its driver, or check --device, --target and --run-prefix"
        )

    def limit_in(self, log: str) -> str | None:
        """Return the remedy, if a run has asked for a feature or for memory that the device lacks."""
        found = _LIMIT.search(log) if self._is_gpu else None
        if found is None or re.search(r"\b\d{13,}\b", line_of(found)):  # so large a size is a wrong one
            return None
        return (
            f"the model meets a limit of device {self.name} ({found[0][:160].strip()}); "
            "choose a --target that it supports, smaller sizes with --dim, or another --device"
        )

    def _turn(self) -> contextlib.AbstractContextManager[object]:
        return gpu_turn(self.name) if self._is_gpu else contextlib.nullcontext()

    @cached_property
    def _trivial_folder(self) -> Path:
        folder = folders.new_scratch()
        self._compile_trivial(folder)
        return folder

    def _run_trivial(self) -> Outcome:
        flags = ("--module=repro.vmfb", f"--device={self.name}", "--function=main", "--input=4xf32=1")
        command = Command(INFERENCE, ("iree-run-module", *flags), self._prefix)
        return self._launch(command, RunContext(self._trivial_folder), Mode(fast=True))
