"""The driver's subcommands as stages."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from reducer.core import Array, Case, Flag
from reducer.core.backends import Backends
from reducer.core.commands import Attachment, Command, Mode, Place, SameFailure
from reducer.core.repairs import Switch
from reducer.core.toolchain import FOR_OTHER_COMPILERS, Setup, Toolchain
from reducer.errors import BadInput
from reducer.options import Options
from reducer.stages import COMPILATION, IMPORT, INFERENCE, NUMERICS
from reducer.system import process
from reducer.system.process import Outcome, RunContext
from reducer.toolchains import gpus
from reducer.toolchains.migraphx import flags
from reducer.toolchains.migraphx.diagnostics import VAGUE, DriverDiagnostics
from reducer.toolchains.migraphx.flags import DRIVER, TARGETS, DriverLogs
from reducer.toolchains.migraphx.form import FORM
from reducer.toolchains.migraphx.harmless import HARMLESS
from reducer.toolchains.migraphx.runtime import LOAD, DriverRuntime, argument_files, as_argument

_SUBCOMMANDS = {IMPORT: "read", COMPILATION: "compile", INFERENCE: "run", NUMERICS: "verify"}
_TRACE = {"MIGRAPHX_TRACE_BENCHMARKING": "5"}
_PARSER_TRACE = {"MIGRAPHX_TRACE_ONNX_PARSER": "1"}  # names each node before it is parsed
_INSTRUCTION = re.compile(rb"(?:\S+:)?@\d+ = |\S+ = @param")  # the trace ends with thousands of these
_BY_ELEMENT = {"MIGRAPHX_VERIFY_ENABLE_ALLCLOSE": "1"}  # without it, --atol and --rtol do not count
_SWITCHES = ("DISABLE_REDUCE_FUSION", "DISABLE_POINTWISE_FUSION", "DISABLE_MLIR")  # narrowest first
_NOT_VERIFIED = ("--int8", "--fp8", "--int4-weights")  # `verify` takes these, and quantises nothing
_DUMPS = "mlir_dump"


class _DriverTargets(Backends):
    def role_of(self, flag: Flag) -> Literal["backend"] | None:
        return "backend" if flag.name in TARGETS else None

    def needs_gpu(self, options: Options) -> bool:
        return True  # even a compilation runs kernels, to tune them


class MIGraphX(Toolchain):
    name = "migraphx"
    formats = ("ONNX",)
    programs = (DRIVER,)
    variable_prefixes = ("MIGRAPHX_",)
    forms = (FORM,)
    backends = _DriverTargets()
    log_reader = DriverLogs()
    harmless = HARMLESS
    stages = tuple(_SUBCOMMANDS)
    diagnostics = DriverDiagnostics()
    needs_sizes = True
    size_flags = flags.SIZE_FLAGS
    ignored_options = (*FOR_OTHER_COMPILERS, "device", "provider", "expected", "expected_sets")

    def __init__(self, setup: Setup, traces: bool = False) -> None:
        super().__init__(setup)
        if self.environment.find(DRIVER) is None and setup.options.toolchain is None:
            folders = (*self.environment.folders, Path("/opt/rocm/bin"))
            self.environment = replace(self.environment, folders=folders)
        self._driver = self.environment.require(DRIVER)
        self._traces = traces
        self.target_flags = tuple(flag.name for flag in setup.flags if flag.name in TARGETS)
        unused = flags.of_no_stage(self._driver, setup.flags)
        self.flags = tuple(flag for flag in setup.flags if flag.name not in TARGETS and flag not in unused)
        self.notes = tuple(f"{flag.name} has no effect: no stage's subcommand takes it" for flag in unused)
        sets_sizes = any(flag.name in flags.SIZE_FLAGS for flag in self.flags)  # which ours might not have
        if LOAD in flags.flags_of(self._driver, "verify") and not sets_sizes:
            self.runtime = DriverRuntime(self._command)
        elif setup.options.inputs or setup.options.input_sets:
            reason = "the flags choose the sizes" if sets_sizes else f"this {DRIVER} has no {LOAD}"
            self.notes += (f"--input has no effect: {reason}",)

    def for_failure(self, message: str) -> Toolchain:
        return MIGraphX(self.setup, traces=True) if VAGUE in message else self

    def switches(self, case: Case, stage: str, context: RunContext) -> list[Switch]:
        if stage == IMPORT or "--ref" in self.target_flags:
            return []
        return [Switch("env", f"MIGRAPHX_{name}=1") for name in _SWITCHES]

    def blind_spot(self, case: Case) -> str | None:
        ignored = next((flag.name for flag in case.flags if flag.name in _NOT_VERIFIED), None)
        return ignored and (
            f"`{DRIVER} verify` ignores {ignored}, and has compared the model without it; "
            f"quantise the model beforehand, or use --stage {INFERENCE}"
        )

    def versions(self) -> dict[str, str]:
        found = re.search(r"Version:? *(\S+)", process.ask([self._driver, "--version"]).output, re.I)
        versions = {"migraphx": found[1].rstrip(".") if found else "unknown"}
        with contextlib.suppress(OSError):
            versions["rocm"] = (self._driver.parent.parent / ".info/version").read_text().strip()
        return versions

    def commands(self, case: Case, stage: str) -> list[Command]:
        """Each subcommand does the work of those before it, which are run only to tell the stages apart."""
        return [self._command(case, step) for step in self.upto(stage)]

    def probe_commands(self, case: Case, stage: str) -> list[Command]:
        return [self._command(case, stage)]

    def write(self, case: Case, folder: Path, expected: Sequence[Array] = ()) -> None:
        super().write(case, folder)
        for path, array in argument_files(case).values():
            (folder / path).write_bytes(as_argument(array))

    def implied_flags(self, case: Case) -> list[str]:
        return [] if case.needs_execution else flags.size_words(case, self.setup.options.dims)

    def _command(self, case: Case, stage: str) -> Command:
        subcommand, runs = _SUBCOMMANDS[stage], stage in (INFERENCE, NUMERICS)
        # List flags swallow the words after them, so the file comes first.
        argv = [DRIVER, subcommand, case.program.filename, *(() if stage == IMPORT else self.target_flags)]
        argv += flags.words_for(case, flags.flags_of(self._driver, subcommand))
        argv += flags.size_words(case, self.setup.options.dims)
        if loads := [word for name, (path, _) in argument_files(case).items() for word in (f"@{name}", path)]:
            argv += [LOAD, *loads] if runs else []
        tolerances = self._tolerances(case) if stage == NUMERICS else []
        env = (_TRACE if self._traces else {}) | (_BY_ELEMENT if tolerances else {})
        return Command(stage, (*argv, *tolerances), self.prefix if runs else (), env)

    def _tolerances(self, case: Case) -> list[str]:
        """Return the flags for --atol and --rtol. The RMS tolerance counts too, so it follows them."""
        options = self.setup.options
        given = {
            f"--{name}": getattr(options, name)
            for name in ("atol", "rtol")
            if getattr(options, name) is not None
        }
        given |= {"--rms-tol": max(given.values())} if given else {}
        theirs = {flag.name for flag in case.flags}
        return [word for name, value in given.items() if name not in theirs for word in (name, f"{value:g}")]

    def run(self, command: Command, context: RunContext, mode: Mode) -> Outcome:
        on_gpu = command.stage != IMPORT and not {"--cpu", "--ref"} & set(command.argv)
        if mode.fast and command.stage == IMPORT:
            command = replace(command, env={**command.env, **_PARSER_TRACE})
            context = replace(context, noise=_INSTRUCTION)
        launch = partial(gpus.run_on, "hip", self, super().run) if on_gpu else super().run
        outcome = launch(command, context, mode)
        if VAGUE in outcome.output and not self._traces:
            outcome = launch(replace(command, env={**command.env, **_TRACE}), context, mode)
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
