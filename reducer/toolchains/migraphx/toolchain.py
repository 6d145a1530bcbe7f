"""The driver's subcommands as stages. Written from its source and docs; it has not met a real driver."""

from __future__ import annotations

import contextlib
import re
from dataclasses import replace
from pathlib import Path

from reducer.core import Case
from reducer.core.backends import Backends
from reducer.core.commands import Attachment, Command, Mode, Place, SameFailure
from reducer.core.toolchain import Setup, Toolchain
from reducer.errors import BadInput
from reducer.options import Options
from reducer.stages import COMPILATION, IMPORT, INFERENCE, NUMERICS
from reducer.system import locks, process
from reducer.system.process import Outcome, RunContext
from reducer.toolchains.migraphx.diagnostics import VAGUE, DriverDiagnostics
from reducer.toolchains.migraphx.flags import DRIVER, TARGETS, DriverLogs, words_for
from reducer.toolchains.migraphx.form import FORM

_SUBCOMMANDS = {IMPORT: "read", COMPILATION: "compile", INFERENCE: "run", NUMERICS: "verify"}
_TRACE = {"MIGRAPHX_TRACE_BENCHMARKING": "5"}
_DUMPS = "mlir_dump"


class _Backends(Backends):
    def needs_gpu(self, options: Options) -> bool:
        return True  # even a compilation runs kernels, to tune them


class MIGraphX(Toolchain):
    name = "migraphx"
    formats = ("ONNX",)
    programs = (DRIVER,)
    variable_prefixes = ("MIGRAPHX_",)
    forms = (FORM,)
    backends = _Backends()
    log_reader = DriverLogs()
    stages = tuple(_SUBCOMMANDS)
    diagnostics = DriverDiagnostics()

    def __init__(self, setup: Setup, traces: bool = False) -> None:
        super().__init__(setup)
        if self.environment.find(DRIVER) is None and setup.options.toolchain is None:
            folders = (*self.environment.folders, Path("/opt/rocm/bin"))
            self.environment = replace(self.environment, folders=folders)
        self._driver = self.environment.require(DRIVER)
        self._traces = traces
        self.target_flags = tuple(flag.name for flag in setup.flags if flag.name in TARGETS)
        self.flags = tuple(flag for flag in setup.flags if flag.name not in TARGETS)

    def for_failure(self, message: str) -> Toolchain:
        return MIGraphX(self.setup, traces=True) if VAGUE in message else self

    def versions(self) -> dict[str, str]:
        found = re.search(r"Version:? *(\S+)", process.ask([self._driver, "--version"]).output, re.I)
        versions = {"migraphx": found[1] if found else "unknown"}
        with contextlib.suppress(OSError):
            versions["rocm"] = (self._driver.parent.parent / ".info/version").read_text().strip()
        return versions

    def commands(self, case: Case, stage: str) -> list[Command]:
        """Each subcommand does the work of those before it, which are run only to tell the stages apart."""
        return [self._command(case, step) for step in self.upto(stage)]

    def probe_commands(self, case: Case, stage: str) -> list[Command]:
        return [self._command(case, stage)]

    def _command(self, case: Case, stage: str) -> Command:
        target = () if stage == IMPORT else self.target_flags
        prefix = self.prefix if stage in (INFERENCE, NUMERICS) else ()
        # List flags swallow the words after them, so the file comes first.
        argv = (DRIVER, _SUBCOMMANDS[stage], case.program.filename, *target, *words_for(case, stage))
        return Command(stage, argv, prefix, _TRACE if self._traces else {})

    def run(self, command: Command, context: RunContext, mode: Mode) -> Outcome:
        on_gpu = command.stage != IMPORT and not {"--cpu", "--ref"} & set(command.argv)
        with locks.gpu_turn("hip") if on_gpu else contextlib.nullcontext():
            outcome = super().run(command, context, mode)
            if VAGUE in outcome.output and not self._traces:
                outcome = super().run(replace(command, env={**command.env, **_TRACE}), context, mode)
        if re.search(r"no ROCm-capable device|hipErrorNoDevice|No device\b", outcome.output):
            raise BadInput("migraphx-driver finds no GPU; check the ROCm driver, or pass `-- --ref`")
        return outcome

    def locate(self, case: Case, stage: str, context: RunContext, is_same: SameFailure) -> Place:
        if not self._traces:
            return Place()
        (context.folder / _DUMPS).mkdir()
        command = self._command(case, stage)
        self.run(replace(command, env={**command.env, "MIGRAPHX_MLIR_DUMP": _DUMPS}), context, Mode())
        dumps = sorted(file for file in (context.folder / _DUMPS).iterdir() if file.is_file())
        files = {f"{_DUMPS}/{file.name}": file.read_bytes() for file in dumps}
        description = f"`{_DUMPS}/` has the rocMLIR modules, from `MIGRAPHX_MLIR_DUMP`."
        return Place(attachment=Attachment(files, description) if files else None)
