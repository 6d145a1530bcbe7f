"""IREE's stages, in stock and in fast form."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from reducer.core import Array, Case, Flag, Hint
from reducer.core.commands import Command, Kernel, Mode, Place, SameFailure
from reducer.core.flags import words_of
from reducer.core.issue_form import IssueForm
from reducer.core.pipeline import Pipeline
from reducer.core.repairs import Switch
from reducer.core.toolchain import LowerForm, Setup, Toolchain
from reducer.errors import BadInput
from reducer.formats.mlir.format import MLIR
from reducer.formats.mlir.printing import with_inline_numbers
from reducer.formats.mlir.program import MlirProgram
from reducer.options import Options
from reducer.stages import (
    COMPILATION,
    IMPORT,
    INFERENCE,
    NATIVE,
    NEED_INPUTS,
    NUMERICS,
    PREPROCESSING,
    STAGES,
)
from reducer.system import folders, process, stamps
from reducer.system.environment import Environment
from reducer.system.process import Outcome, RunContext
from reducer.toolchains.iree import (
    detours,
    forms,
    installation,
    locating,
    lower_forms,
    parameters,
    passes,
    profiling,
    switches,
    targets,
    tensors,
)
from reducer.toolchains.iree.device import Device, amd_chip
from reducer.toolchains.iree.diagnostics import DUMP_SOURCES, PHASES_FOLDER, IreeDiagnostics
from reducer.toolchains.iree.harmless import IreeHarmless
from reducer.toolchains.iree.help import Help, read_help
from reducer.toolchains.iree.logs import IreeLogs
from reducer.toolchains.iree.releases import RELEASES
from reducer.toolchains.iree.runtime import IreeRuntime
from reducer.toolchains.iree.signature import converted
from reducer.toolchains.iree.suite import E2eSuite

_USUAL_LOWERING = (
    "torch-onnx-to-torch-backend-pipeline{backend-legal-ops=aten.flatten.using_ints,aten.unflatten.int}",
    "torch-backend-to-linalg-on-tensors-backend-pipeline",
)
# Bytes of MLIR. Past this, printing the program after each phase is dear, and threads pay for themselves.
_SMALL = 1 << 20


class Iree(Toolchain):
    name = "iree"
    programs = ("iree-compile", "iree-import-onnx", "iree-opt", "torch-mlir-opt", "iree-run-module")
    variable_prefixes = ("IREE_",)
    forms = (forms.IREE, forms.TORCH_MLIR)
    backends = targets.IreeBackends()
    log_reader = IreeLogs()
    harmless = IreeHarmless()
    suite = E2eSuite()
    releases = RELEASES
    large_model_flags = ("--large-model", "--externalize-params")
    ignored_options = ("provider",)
    has_lower_forms = True
    intermediates = ("repro.mlir",)
    compiled_file = "repro.vmfb"
    diagnostics = IreeDiagnostics()
    runtime: IreeRuntime

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        options, given = setup.options, setup.environment
        given.require("iree-compile")
        # A format with packages of its own brings its importer, and writes the MLIR itself.
        imports = self._imports = setup.format is not MLIR and not setup.format.packages
        borrows_importer = imports and given.find("iree-import-onnx") is None
        if borrows_importer or given.python is None:
            self.environment = given.with_own_tools()
        if borrows_importer:
            self.notes = (f"{given.label} has no iree-import-onnx, so the one installed with reduce is used",)
        if imports:
            installation.warm_importer(self.environment)

        lowers = options.torchtolinalg or options.stage == PREPROCESSING
        self._lowering = tuple(options.lowering) or (_USUAL_LOWERING if lowers else ())
        self._opt = "torch-mlir-opt" if given.find("torch-mlir-opt") else "iree-opt"
        if self._lowering and given.find(self._opt) is None:
            raise BadInput(
                f"{given.label} has neither torch-mlir-opt nor iree-opt; leave out the lowering, or use a "
                "later release"
            )
        optional = {IMPORT: setup.format is not MLIR, NATIVE: imports, PREPROCESSING: bool(self._lowering)}
        self.stages = tuple(stage for stage in STAGES if optional.get(stage, True))

        flags = self.translate(setup.flags) if setup.from_other_release else setup.flags
        self.flags = tuple(flag for flag in flags if not targets.is_target(flag))
        if any(flag.name in ("-o", "--o") for flag in self.flags if flag.kind != "run"):
            raise BadInput("-o among the tool's flags would move its output; leave it out")
        chosen = list({flag.words: flag for flag in flags if targets.is_target(flag)}.values())
        compiler = self._binary("iree-compile")
        target = targets.choose_target(compiler, chosen, options, self._amd_chip)
        targets.check_flags(compiler, target.flags, words_of(self.flags, "compile"))
        self.backend, self.target_flags = target.backend, tuple(target.flags)
        self.notes += tuple(target.notes)

        self._device = Device(
            options.device or target.device,
            self.prefix,
            os.environ | dict(options.env),
            self._launch,
            partial(installation.compile_trivial, compiler, (*self.target_flags, "-o", "repro.vmfb")),
        )
        self.runtime = IreeRuntime(self, self._device)
        self.diagnostics = IreeDiagnostics(lambda: self._help().phases)

    @classmethod
    def open(cls, setup: Setup) -> Toolchain:
        runs_passes = setup.format is MLIR and any(flag.name == passes.PIPELINE for flag in setup.flags)
        return _Passes(setup) if runs_passes else cls(setup)

    @classmethod
    def options_in(cls, model: Path, options: Options) -> Options:
        return passes.with_stored_pipeline(model, options)

    @classmethod
    def stamp(cls, environment: Environment) -> Sequence[object]:
        """In a build folder, a rebuild changes the compiler's library and not its executables."""
        libraries = environment.folders[0].parent.glob("lib/*IREECompiler*")
        return [*super().stamp(environment), *stamps.of_files(sorted(libraries))]

    def _amd_chip(self) -> str | None:
        """A job that only compiles does not wait for a --run-prefix, which may be a queue."""
        options = self.setup.options
        prefix = self.prefix if options.stage in (None, *NEED_INPUTS) else ()
        if not prefix and self.environment.find("iree-run-module") is None:
            return None
        command = Command(INFERENCE, ("iree-run-module", "--dump_devices=hip"), prefix)
        with folders.scratch() as folder:
            context = RunContext(folder, env=os.environ | dict(options.env))
            return amd_chip(options.device or "", self._launch(command, context, Mode(fast=True)).output)

    def _binary(self, tool: str) -> Path:
        return installation.binary(self.environment, tool)

    def _help(self) -> Help:
        return read_help(self._binary("iree-compile"), "--help-hidden")

    def versions(self) -> dict[str, str]:
        return installation.versions(self.environment)

    def translate(self, flags: Sequence[Flag]) -> tuple[Flag, ...]:
        return tuple(
            targets.translated(flag, self._help()) if flag.kind == "compile" else flag for flag in flags
        )

    def upgrade_flag(self, opset: int) -> Flag:
        return Flag("import", (f"--opset-version={opset}",), id=-1)

    def switches(self, case: Case, stage: str, context: RunContext) -> Iterable[Switch]:
        if stage == IMPORT:
            importer = self.environment.require("iree-import-onnx") if self._imports else None
            return switches.for_importer(read_help(importer), case.flags) if importer else []
        # One thread keeps the errors in order.
        run = partial(self.run, context=context, mode=Mode(fast=True, backtrace=False, one_thread=True))
        *earlier, last = self.commands(case, COMPILATION)
        is_lowered = all(run(command).ok for command in earlier)
        return switches.for_compiler(self._help(), self.backend, last, run, context) if is_lowered else []

    def optimisations(self, case: Case, stage: str, context: RunContext) -> Sequence[Switch]:
        return switches.all_of(self._help(), self.backend)

    def speedups(self, case: Case) -> Sequence[Switch]:
        return switches.for_speed(self._help(), self.backend, case.graph)

    def kernels(self, case: Case, context: RunContext) -> list[Kernel]:
        return profiling.kernels(self, case, context)

    def with_parameters(self, case: Case, model: Path) -> tuple[Case, list[str]]:
        return parameters.attached(case, model, self.setup.options.parameters)

    def commands(self, case: Case, stage: str) -> list[Command]:
        commands, source = [], "repro.mlir"
        if case.program.import_script:
            commands.append(Command(IMPORT, ("python", case.program.import_script)))
        elif self._imports:
            argv = ("iree-import-onnx", case.program.filename, *words_of(case.flags, "import"), "-o", source)
            commands.append(Command(IMPORT, argv))
        for number, pipeline in enumerate(self._lowering, 1):
            nested = pipeline if pipeline.startswith("builtin.module(") else f"builtin.module({pipeline})"
            lowered = f"lowered{number}.mlir"
            commands.append(
                Command(PREPROCESSING, (self._opt, source, f"--pass-pipeline={nested}", "-o", lowered))
            )
            source = lowered
        flags = [*self.target_flags, *words_of(case.flags, "compile")]
        is_dispatch = isinstance(case.program, MlirProgram) and case.program.is_executable
        if is_dispatch and not any(flag.startswith("--compile-mode") for flag in flags):
            flags.append("--compile-mode=hal-executable")
        commands.append(Command(COMPILATION, ("iree-compile", source, *flags, "-o", "repro.vmfb")))
        if stage in (INFERENCE, NUMERICS):
            outputs = [
                f"--output=@{path}" for path in tensors.output_paths(case, self.runtime.changed_dtypes(case))
            ]
            commands.append(self.runtime.command(case, outputs))
        return [command for command in commands if command.stage in self.upto(stage)]

    def write(self, case: Case, folder: Path, expected: Sequence[Array] = ()) -> None:
        dtypes = self.runtime.changed_dtypes(case)
        super().write(
            self.runtime.as_compiled(case), folder, [converted(array, dtypes) for array in expected]
        )
        if case.needs_execution:
            parameters.write(case.program, folder)

    def run(self, command: Command, context: RunContext, mode: Mode) -> Outcome:
        if command.stage in (INFERENCE, NUMERICS):
            return self._device.run(command, context, mode)
        if mode.fast and command.stage == IMPORT and (outcome := self._import_warm(command, context)):
            return outcome
        if not mode.backtrace:  # naming the frames of a crash takes seconds
            context = replace(context, env={**context.env, "LLVM_DISABLE_SYMBOLIZATION": "1"})
        if mode.fast and command.stage == COMPILATION:
            command = command.with_flags(*self._fast_flags(command, context.folder, mode))
        return self._launch(command, context, mode)

    def _import_warm(self, command: Command, context: RunContext) -> Outcome | None:
        if not self._imports:
            return self.setup.format.run_script(command.argv[1], context)
        importer = installation.warm_importer(self.environment)
        return importer.run(["-m", installation.IMPORTER, *command.argv[1:]], context) if importer else None

    def _fast_flags(self, command: Command, folder: Path, mode: Mode) -> list[str]:
        source = folder / command.argv[1]
        is_small = source.exists() and source.stat().st_size < _SMALL
        flags = []
        if self._help().phases and not targets.chooses_phases(command):
            if mode.stop_at:
                flags.append(f"--compile-to={mode.stop_at}")
            elif mode.find_phase and is_small:
                (folder / PHASES_FOLDER).mkdir(exist_ok=True)
                flags.append(f"--dump-compilation-phases-to={PHASES_FOLDER}")
        if mode.find_kernel and not targets.chooses_phases(command):
            flags += DUMP_SOURCES
        if mode.one_thread and is_small:
            flags.append("--mlir-disable-threading")
        return flags

    def _launch(self, command: Command, context: RunContext, mode: Mode) -> Outcome:
        if mode.fast and not command.prefix:
            return process.run([self._binary(command.argv[0]), *command.argv[1:]], context)
        return super().run(command, context, mode)

    def locate(self, case: Case, stage: str, context: RunContext, is_same: SameFailure) -> Place:
        return locating.locate(self, case, stage, context, is_same)

    def locate_slowdown(self, case: Case, stage: str, context: RunContext) -> tuple[Place, Hint | None]:
        return profiling.slowest_place(self, case, stage, context)

    def lower_forms(self, case: Case, stage: str, place: Place, context: RunContext) -> Iterator[LowerForm]:
        yield from lower_forms.pass_tests(self, case, stage, context)
        yield from lower_forms.dispatches(self, case, place, context)

    def pipeline(self, case: Case, context: RunContext) -> Pipeline | None:
        return detours.traced(self, case, context)

    def is_a_check(self, place: Place) -> bool:
        return bool(re.search("Check|Verify", place.compiler_pass or "")) and place.phase is not None

    def issue_form(self, stage: str, place: Place, key_lines: Sequence[str]) -> IssueForm:
        return forms.form_for(stage, place, key_lines)

    def readable(self, name: str, content: str) -> str:
        return with_inline_numbers(content) if name.endswith(".mlir") else content

    def is_before_backend(self, stage: str, phase: str | None) -> bool:
        return super().is_before_backend(stage, phase) or phase == "input"


class _Passes(passes.PassRunner):
    """For the user's own pipeline, which gets a test of one pass too."""

    has_lower_forms = True

    def lower_forms(self, case: Case, stage: str, place: Place, context: RunContext) -> Iterator[LowerForm]:
        return lower_forms.pass_tests(self, case, stage, context)
