"""IREE's stages, in stock and in fast form."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from reducer.case import Array, Case, Flag, Hint
from reducer.case.flags import words_of
from reducer.case.mlir import MlirProgram
from reducer.errors import BadInput
from reducer.options import COMPILATION, IMPORT, INFERENCE, NATIVE, NUMERICS, PREPROCESSING, Options
from reducer.system import process
from reducer.system.process import Outcome, Setting
from reducer.toolchains import files
from reducer.toolchains.base import (
    Command,
    Comparison,
    Mode,
    Place,
    SameFailure,
    Toolchain,
)
from reducer.toolchains.environment import Environment
from reducer.toolchains.iree import installation, locating, reading, running, targets
from reducer.toolchains.iree.device import Device

_USUAL_LOWERING = (
    "torch-onnx-to-torch-backend-pipeline{backend-legal-ops=aten.flatten.using_ints,aten.unflatten.int}",
    "torch-backend-to-linalg-on-tensors-backend-pipeline",
)
_PHASES = "phases"
# Bytes of MLIR. Past this, printing the program after each phase is dear, and threads pay for themselves.
_SMALL = 1 << 20


def _is_small(command: Command, folder: Path) -> bool:
    return (folder / command.argv[1]).stat().st_size < _SMALL


class Iree(Toolchain):
    name = "iree"
    variable_prefixes = ("IREE_",)
    takes_inputs = True
    alarm = "^ERROR: "

    def __init__(self, environment: Environment, options: Options, is_mlir: bool) -> None:
        environment.require("iree-compile")
        borrowed = not is_mlir and environment.find("iree-import-onnx") is None
        super().__init__(
            environment.with_own_tools() if borrowed or environment.python is None else environment, options
        )
        if borrowed:
            self.notes.append(
                f"{environment.label} has no iree-import-onnx, so the one installed with reduce is used"
            )
        self._is_mlir = is_mlir
        self.backend = options.backend or "llvm-cpu"
        lowers = options.torchtolinalg or options.stage == PREPROCESSING
        self._lowering = tuple(options.lowering) or (_USUAL_LOWERING if lowers else ())
        front = [IMPORT] * (not is_mlir) + [PREPROCESSING] * bool(self._lowering)
        self.stages = (*front, COMPILATION, *[NATIVE] * (not is_mlir), INFERENCE, NUMERICS)
        self._opt = "torch-mlir-opt" if environment.find("torch-mlir-opt") else "iree-opt"
        if self._lowering and environment.find(self._opt) is None:
            raise BadInput(
                f"{environment.label} has neither torch-mlir-opt nor iree-opt; leave out the lowering, or "
                "use a later release"
            )

    def _binary(self, tool: str) -> Path:
        return installation.binary(self.environment, tool)

    @cached_property
    def _help(self) -> targets.Help:
        return targets.read_help(self._binary("iree-compile"), "--help-hidden")

    @cached_property
    def _device(self) -> Device:
        name = self.options.device or targets.DEVICES.get(self.backend, "local-task")
        flags = (*self.target_flags, "-o", "repro.vmfb")
        return Device(
            name,
            self.prefix,
            self._launch,
            partial(installation.compile_trivial, self._binary("iree-compile"), flags),
        )

    def start(self) -> None:
        if not self._is_mlir:
            installation.warm_importer(self.environment)

    def versions(self) -> dict[str, str]:
        return installation.versions(self.environment)

    # Flags.

    def translate(self, flags: Sequence[Flag]) -> list[Flag]:
        return [self._help.translate(flag) if flag.kind == "compile" else flag for flag in flags]

    def adopt(self, flags: Sequence[Flag]) -> list[Flag]:
        chosen = list({flag.words: flag for flag in flags if targets.is_target(flag)}.values())
        optional = [flag for flag in flags if not targets.is_target(flag)]
        if any(flag.name in ("-o", "--o") for flag in optional if flag.kind != "run"):
            raise BadInput("-o among the tool's flags would move its output; leave it out")
        compiler = self._binary("iree-compile")
        target = targets.choose_target(compiler, chosen, self.options.backend, self.options.target)
        self.backend, self.target_flags = target.backend, target.flags
        self.notes += target.notes
        targets.check_flags(compiler, target.flags, words_of(optional, "compile"))
        return optional

    def complaint(self, outcome: Outcome) -> str | None:
        return reading.complaint(outcome.output)

    # Stages.

    def commands(self, case: Case, stage: str) -> list[Command]:
        commands, source = [], "repro.mlir"
        if not self._is_mlir:
            commands.append(
                Command(
                    IMPORT, ("iree-import-onnx", "repro.onnx", *words_of(case.flags, "import"), "-o", source)
                )
            )
        for number, pipeline in enumerate(self._lowering, 1):
            nested = pipeline if pipeline.startswith("builtin.module(") else f"builtin.module({pipeline})"
            lowered = f"lowered{number}.mlir"
            commands.append(
                Command(PREPROCESSING, (self._opt, source, f"--pass-pipeline={nested}", "-o", lowered))
            )
            source = lowered
        flags = [*self.target_flags, *words_of(case.flags, "compile")]
        if isinstance(case.program, MlirProgram) and case.program.is_executable:
            flags += ["--compile-mode=hal-executable"] * all("compile-mode" not in flag for flag in flags)
        commands.append(Command(COMPILATION, ("iree-compile", source, *flags, "-o", "repro.vmfb")))
        if stage in (INFERENCE, NUMERICS):
            commands.append(
                self._run_command(case, [f"--output=@{path}" for path in running.output_paths(case)])
            )
        return [command for command in commands if command.stage in self.upto(stage)]

    def _run_command(self, case: Case, outputs: Sequence[str], tool: str = "iree-run-module") -> Command:
        inputs = [f"--input={running.tensor_argument(*pair)}" for pair in files.input_paths(case)]
        argv = (
            tool,
            "--module=repro.vmfb",
            f"--device={self._device.name}",
            f"--function={case.program.entry}",
        )
        return Command(INFERENCE, (*argv, *words_of(case.flags, "run"), *inputs, *outputs), self.prefix)

    def benchmark(self, case: Case, setting: Setting) -> float | None:
        command = self._run_command(
            case, ["--benchmark_format=json", "--time_unit=ms"], "iree-benchmark-module"
        )
        found = re.search(r'"real_time": ([-+.\de]+)', self.run(command, setting, Mode(fast=True)).output)
        return float(found[1]) if found else None

    def other_targets(self) -> list[tuple[str, str | None]]:
        ours = {word.partition("=")[2] for word in self.target_flags}
        return [(backend, chip) for backend, chip in targets.COMMON if (chip or backend) not in ours]

    def run(self, command: Command, setting: Setting, mode: Mode) -> Outcome:
        if command.stage in (INFERENCE, NUMERICS):
            return self._device.run(command, setting, mode)
        if (
            mode.fast
            and command.stage == IMPORT
            and (importer := installation.warm_importer(self.environment))
        ):
            return importer.run(["-m", installation.IMPORTER, *command.argv[1:]], setting)
        if mode.fast and command.stage == COMPILATION:
            threads = ("--mlir-disable-threading",) * (mode.one_thread and _is_small(command, setting.folder))
            extra = self._phase_flags(command, setting.folder, mode) + threads
            command = replace(command, argv=command.argv + extra)
        if not mode.backtrace:  # naming the frames of a crash takes seconds
            setting = replace(setting, env={**setting.env, "LLVM_DISABLE_SYMBOLIZATION": "1"})
        return self._launch(command, setting, mode)

    def _phase_flags(self, command: Command, folder: Path, mode: Mode) -> tuple[str, ...]:
        if not self._help.phases or any(word.startswith("--compile-") for word in command.argv):
            return ()
        if mode.stop_at:
            return (f"--compile-to={mode.stop_at}",)
        if mode.find_phase and _is_small(command, folder):
            (folder / _PHASES).mkdir(exist_ok=True)
            return (f"--dump-compilation-phases-to={_PHASES}",)
        return ()

    def _launch(self, command: Command, setting: Setting, mode: Mode) -> Outcome:
        if mode.fast and not command.prefix:
            return process.run([self._binary(command.argv[0]), *command.argv[1:]], setting)
        return super().run(command, setting, mode)

    def cannot_run(self) -> str | None:
        if not self.prefix and self.environment.find("iree-run-module") is None:
            return f"{self.environment.label} has no iree-run-module; install iree-base-runtime there"
        return self._device.absence

    def outputs(self, case: Case, folder: Path, expected: Sequence[Array]) -> list[Array]:
        return running.read_outputs(case, folder, expected)

    def comparison(
        self, case: Case, expected: Sequence[Array], rtol: float, atol: float, scale: float
    ) -> Comparison:
        known = targets.read_help(self._binary("iree-run-module")).flags
        relative = "--expected_rtol" in known
        threshold = atol if relative else atol + rtol * scale
        used = {running.tensor_type(array).rpartition("x")[2] for array in expected}
        names = [f"--expected_{name}_threshold" for name in ("f16", "bf16", "f32", "f64") if name in used]
        flags = [
            f"--expected_output={running.tensor_argument(*pair)}" for pair in files.expected_paths(expected)
        ]
        flags += [f"{name}={threshold:g}" for name in names if name in known or not known]
        flags += [f"--expected_rtol={rtol:g}"] * relative
        compare = replace(self._run_command(case, flags), stage=NUMERICS)
        return Comparison([*self.commands(case, COMPILATION), compare], running.MISMATCH_PATTERNS)

    def regression_test(self, case: Case, expected: Sequence[Array], folder: Path) -> dict[str, bytes]:
        mlir = folder / "repro.mlir"
        return running.onnx_ops_case(case, expected, mlir.read_bytes()) if expected and mlir.exists() else {}

    # Reading failures.

    def hint(self, case: Case, outcome: Outcome, folder: Path) -> Hint | None:
        return reading.hint(outcome.output, folder, self._is_mlir) or super().hint(case, outcome, folder)

    def phase(self, folder: Path) -> str | None:
        if not (folder / _PHASES).is_dir():
            return None
        done = {file.stem.rpartition(".")[2] for file in (folder / _PHASES).iterdir()} | {"start"}
        phases = self._help.phases
        last = max((index for index, phase in enumerate(phases) if phase in done), default=0)
        return phases[min(last + 1, len(phases) - 1)]

    def locate(self, case: Case, stage: str, setting: Setting, is_same: SameFailure) -> Place:
        return locating.locate(self, case, stage, setting, is_same)

    def repository(self, stage: str, place: Place) -> str:
        # IREE's own passes over torch IR carry other names, such as FuncConversion and BindSymbolicShapes.
        theirs = re.search(
            r"^ConvertTorch(Onnx)?To(?!Flow)|DecomposeComplexOps|ScalarizeShapes|BackendContract",
            place.compiler_pass or "",
        )
        return "llvm/torch-mlir" if stage in (IMPORT, PREPROCESSING) or theirs else "iree-org/iree"
