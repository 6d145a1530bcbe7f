"""The device that compiled modules run on: whether it is there, whose turn it is, and its health."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path

from reducer.core.commands import Command, Mode
from reducer.core.messages import line_of
from reducer.errors import first_line
from reducer.stages import INFERENCE
from reducer.system import folders, posix
from reducer.system.process import Outcome, RunContext
from reducer.toolchains import gpus

_UNUSABLE = re.compile(
    r"\b(?:UNAVAILABLE|NOT_FOUND|INCOMPATIBLE|UNIMPLEMENTED|INVALID_ARGUMENT|FAILED_PRECONDITION|INTERNAL); "
    r"([^;\n]*)"
)
_FAST = Mode(fast=True)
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
        env: Mapping[str, str],
        launch: gpus.Launch,
        compile_trivial: Callable[[Path], object],
    ) -> None:
        """`compile_trivial` leaves a repro.vmfb in the folder that it is given. `env` is that of its runs."""
        self.name = name
        self._is_gpu = not name.startswith("local")
        self._prefix = prefix
        self._env = env
        self._launch = launch
        self._compile_trivial = compile_trivial

    def run(self, command: Command, context: RunContext, mode: Mode) -> Outcome:
        with gpus.turn(_gpus_of(command), command, context):
            outcome = self._launch(command, context, mode)
            if self._is_gpu:
                gpus.require_health(self.name, outcome, lambda: self._launch(*self._trivial, _FAST).ok)
        return outcome

    @cached_property
    def absence(self) -> str | None:
        """Why nothing can be run on it, with the remedy. A GPU may lack a kernel for the target's chip."""
        command, context = self._trivial
        with gpus.turn(_gpus_of(command), command, context):
            outcome = self._launch(command, context, _FAST)
        status, is_foreign = _UNUSABLE.search(outcome.output), posix.signal_of(outcome.status) == "SIGILL"
        if outcome.ok or not (status or self._prefix or self._is_gpu or is_foreign):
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

    @cached_property
    def _trivial(self) -> tuple[Command, RunContext]:
        """How to run a program that launches one kernel, and to check its result."""
        folder = folders.new_scratch()
        self._compile_trivial(folder)
        flags = ("--module=repro.vmfb", f"--device={self.name}", "--function=main", "--input=4xf32=1")
        argv = ("iree-run-module", *flags, "--expected_output=4xf32=2")
        return Command(INFERENCE, argv, self._prefix), RunContext(folder, env=self._env)


def _gpus_of(command: Command) -> list[str]:
    devices = (word.removeprefix("--device=") for word in command.argv if word.startswith("--device="))
    return [device for device in devices if not device.startswith("local")]


def amd_chip(device: str, listing: str) -> str | None:
    """Return a device's chip, given what `iree-run-module --dump_devices=hip` prints.

    The amdgpu driver lists no chips, so its devices are looked up there too.
    """
    entries = re.split(r"^# --device=hip://", listing, flags=re.M)[1:]
    place = device.partition("://")[2] or "0"
    named = [one for number, one in enumerate(entries) if place in (str(number), one.split()[0])]
    chips = {chip for entry in named or entries for chip in re.findall(r"gpu-arch-name: (gfx\w+)", entry)}
    return chips.pop() if len(chips) == 1 else None
