"""IREE's stages, in stock and in fast form."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from reducer.case import Array, Case, Flag, Hint
from reducer.case.flags import words_of
from reducer.case.mlir import MlirProgram
from reducer.errors import BadInput, first_line
from reducer.options import COMPILATION, IMPORT, INFERENCE, NATIVE, NUMERICS, PREPROCESSING, Options
from reducer.system import folders, posix, process
from reducer.system.process import Outcome, Setting
from reducer.system.warm import warm
from reducer.toolchains import files
from reducer.toolchains.base import (
    GPU_FAULT,
    Command,
    Comparison,
    Mode,
    Place,
    SameFailure,
    Toolchain,
    gpu_turn,
)
from reducer.toolchains.environment import Environment
from reducer.toolchains.iree import locating, reading, running, targets

_IMPORTER = "iree.compiler.tools.import_onnx"
_USUAL_LOWERING = (
    "torch-onnx-to-torch-backend-pipeline{backend-legal-ops=aten.flatten.using_ints,aten.unflatten.int}",
    "torch-backend-to-linalg-on-tensors-backend-pipeline",
)
_USUAL_TARGETS = {"rocm": "gfx942", "llvm-cpu": "host"}
_PACKAGES = ("iree-base-compiler", "iree-base-runtime", "iree-compiler", "iree-runtime", "onnx")
_TRIVIAL = """func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = arith.addf %a, %a : tensor<4xf32>
  return %0 : tensor<4xf32>
}
"""
_PHASES = "phases"
_MOST_DUMPED = 1 << 20  # finding the phase prints the program after each, which weights make dear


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
                f"{environment.label} has neither torch-mlir-opt nor iree-opt; leave out the lowering, or use a later release"
            )

    # What the tools are, and how to call them quickly.

    def _binary(self, tool: str) -> Path:
        """The program behind a wheel's Python wrapper. Anyone else's wrapper is there for a reason."""
        script = self.environment.require(tool)
        for folder in _packages_behind(script):
            for found in (
                f
                for part in ("compiler/_mlir_libs", "_runtime_libs")
                for f in (folder / "iree" / part).glob(tool + "*")
            ):
                if found.stem == tool:
                    return found
        return script

    @cached_property
    def _importer_python(self) -> Path | None:
        script = self.environment.require("iree-import-onnx")
        return (
            Environment((script.parent,), None, "").find(f"python{script.suffix or '3'}")
            if _packages_behind(script)
            else None
        )

    @cached_property
    def _help(self) -> targets.Help:
        return targets.read_help(self._binary("iree-compile"), "--help-hidden")

    def start(self) -> None:
        if not self._is_mlir and self._importer_python:
            warm(self._importer_python, f"{_IMPORTER}.__main__")

    def versions(self) -> dict[str, str]:
        versions = self.environment.package_versions(*_PACKAGES)
        if self.environment.require("iree-compile").parent != self.environment.require("python").parent:
            # The compiler is from a build, and the packages only lend it an importer.
            versions = {
                f"{name} (importer)" if "compiler" in name else name: v
                for name, v in versions.items()
                if "runtime" not in name
            }
        found = re.search(r"version (.+)", process.ask([self._binary("iree-compile"), "--version"]).output)
        return versions | ({"iree-compile": found[1].strip()} if found else {})

    # Flags.

    def translate(self, flags: Sequence[Flag]) -> list[Flag]:
        return [self._help.translate(flag) if flag.kind == "compile" else flag for flag in flags]

    def adopt(self, flags: Sequence[Flag]) -> list[Flag]:
        chosen = list({flag.words: flag for flag in flags if targets.is_target(flag)}.values())
        optional = [flag for flag in flags if not targets.is_target(flag)]
        if any(flag.name in ("-o", "--o") for flag in optional if flag.kind != "run"):
            raise BadInput("-o among the tool's flags would move its output; leave it out")
        self.target_flags = self._complete_target(chosen)
        self._check(words_of(optional, "compile"))
        return optional

    def _complete_target(self, chosen: list[Flag]) -> list[str]:
        named, chip = targets.backend_of(chosen), self.options.target
        if named and self.options.backend not in (None, named):
            self.notes.append(f"the flags choose {named}, so --backend {self.options.backend} is not used")
        implied = (b for b, names in targets.CHIP_FLAGS.items() if any(flag.name in names for flag in chosen))
        self.backend = named or self.options.backend or next(implied, "llvm-cpu")
        spellings = targets.CHIP_FLAGS.get(self.backend, ())
        words = [f"--iree-hal-target-backends={self.backend}"] * (named is None)
        words += (f"{flag.name}={flag.value}" for flag in chosen)
        if chip and not spellings:
            raise BadInput(f"{self.backend} has no chips to choose from; leave out --target")
        assumed = None
        if not any(flag.name in spellings for flag in chosen):
            assumed = None if chip or (named and named != "rocm") else _USUAL_TARGETS.get(self.backend)
            words += [f"{self._help.spelling(spellings)}={chip or assumed}"] if chip or assumed else []
        host = "--iree-llvmcpu-target-cpu=host"
        if host in words:  # "host" would mean another CPU on the maintainer's machine
            name = re.search(
                r'\bcpu = "([^"]+)"', _compile_trivial(self._binary("iree-compile"), tuple(words)).output
            )
            words[words.index(host)] = host.replace("host", name[1]) if name else host
        if assumed:
            self.notes.append(
                f"assuming the target {words[-1].partition('=')[2]}; choose another with --target"
            )
        return words

    def _check(self, words: list[str]) -> None:
        """A trivial program shows a wrong flag or chip now, even if the model fails before they count."""
        compiler = self._binary("iree-compile")
        outcome = _compile_trivial(compiler, (*self.target_flags, *words))
        if outcome.ok and not self.complaint(outcome):
            return
        bare = _compile_trivial(compiler, tuple(self.target_flags))
        if (cause := self.complaint(bare)) or (
            not bare.ok and re.search("GPU target|target|chip", bare.output)
        ):
            raise BadInput(
                f"iree-compile does not accept the target {' '.join(self.target_flags)} "
                f"({cause or first_line(bare.output.partition('error: ')[2] or bare.output)}); check --backend and --target"
            )
        if cause := self.complaint(outcome):
            raise BadInput(f"{cause.rstrip('.')}; correct or remove that flag")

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

    @property
    def device(self) -> str:
        return self.options.device or targets.DEVICES.get(self.backend, "local-task")

    def _run_command(self, case: Case, outputs: Sequence[str], tool: str = "iree-run-module") -> Command:
        inputs = [f"--input={running.tensor_argument(*pair)}" for pair in files.input_paths(case)]
        argv = (tool, "--module=repro.vmfb", f"--device={self.device}", f"--function={case.program.entry}")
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
        tool, *arguments = command.argv
        if command.stage in (INFERENCE, NUMERICS):
            return self._run_on_device(command, setting, mode)
        if not mode.fast:
            return super().run(command, setting, mode)
        if command.stage == IMPORT and self._importer_python:
            return warm(self._importer_python, f"{_IMPORTER}.__main__").run(
                ["-m", _IMPORTER, *arguments], setting
            )
        if (
            command.stage == COMPILATION
            and self._help.phases
            and not any(a.startswith("--compile-") for a in arguments)
        ):
            if mode.stop_at:
                arguments.append(f"--compile-to={mode.stop_at}")
            elif mode.find_phase and (setting.folder / arguments[0]).stat().st_size < _MOST_DUMPED:
                (setting.folder / _PHASES).mkdir(exist_ok=True)
                arguments.append(f"--dump-compilation-phases-to={_PHASES}")
        if not mode.backtrace:  # naming the frames of a crash takes seconds
            setting = replace(setting, env={**setting.env, "LLVM_DISABLE_SYMBOLIZATION": "1"})
        return self._launch(replace(command, argv=(tool, *arguments)), setting, mode)

    def _run_on_device(self, command: Command, setting: Setting, mode: Mode) -> Outcome:
        with self.device_turn():
            outcome = self._launch(command, setting, mode)
            faulted = not self.device.startswith("local") and (
                outcome.timed_out or GPU_FAULT.search(outcome.output)
            )
            if faulted and not self._device_is_healthy():
                raise BadInput(
                    f"device {self.device} no longer runs a trivial program after a fault; reset it and run the same command to resume"
                )
        return outcome

    def _launch(self, command: Command, setting: Setting, mode: Mode) -> Outcome:
        if mode.fast and not command.prefix:
            return process.run([self._binary(command.argv[0]), *command.argv[1:]], setting)
        return super().run(command, setting, mode)

    def device_turn(self) -> contextlib.AbstractContextManager[None]:
        if self.device.startswith("local"):
            return contextlib.nullcontext()
        return gpu_turn(self.device)

    @cached_property
    def _trivial_module(self) -> Path:
        folder = folders.new_scratch()
        (folder / "trivial.mlir").write_text(_TRIVIAL)
        process.run(
            [self._binary("iree-compile"), "trivial.mlir", *self.target_flags, "-o", "repro.vmfb"],
            Setting(folder),
        )
        return folder

    def _run_trivial(self) -> Outcome:
        argv = (
            "iree-run-module",
            "--module=repro.vmfb",
            f"--device={self.device}",
            "--function=main",
            "--input=4xf32=1",
        )
        return self._launch(
            Command(INFERENCE, argv, self.prefix), Setting(self._trivial_module), Mode(fast=True)
        )

    def _device_is_healthy(self) -> bool:
        return self._run_trivial().ok

    def cannot_run(self) -> str | None:
        return self._cannot_run

    @cached_property
    def _cannot_run(self) -> str | None:
        if not self.prefix and self.environment.find("iree-run-module") is None:
            return f"{self.environment.label} has no iree-run-module; install iree-base-runtime there"
        with self.device_turn():
            outcome = self._run_trivial()
        status = re.search(
            r"\b(UNAVAILABLE|NOT_FOUND|INCOMPATIBLE|UNIMPLEMENTED|INVALID_ARGUMENT|FAILED_PRECONDITION); ([^;\n]*)",
            outcome.output,
        )
        if outcome.ok or not (status or self.prefix or posix.signal_of(outcome.status) == "SIGILL"):
            return None
        cause = (
            status[2].rstrip(": ")
            if status
            else first_line(outcome.output or f"exit status {outcome.status}")
        )
        return f"device {self.device} cannot run a trivial program here ({cause}); install its driver, or check --device, --target and --run-prefix"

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


@cache
def _packages_behind(script: Path) -> list[Path]:
    """The package folders of a console script that pip wrote for one of IREE's wheels."""
    script = script.resolve()
    if script.suffix != ".exe":
        content = script.read_bytes() if script.stat().st_size < 1000 else b""
        if not re.search(rb"^from iree\.[\w.]+ import \w*main$", content, re.M):
            return []
    return Environment((), script.with_name("python"), "").site_packages()


@cache
def _compile_trivial(compiler: Path, flags: tuple[str, ...]) -> Outcome:
    with folders.scratch() as folder:
        (folder / "trivial.mlir").write_text(_TRIVIAL)
        argv = [str(compiler), "trivial.mlir", *flags, "--compile-to=executable-configurations"]
        env = {name: value for name, value in os.environ.items() if not name.startswith("IREE_")}
        return process.run(
            argv, Setting(folder, process.Limits(60), env=env | {"LLVM_DISABLE_SYMBOLIZATION": "1"})
        )
