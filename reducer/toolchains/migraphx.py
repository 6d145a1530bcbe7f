"""MIGraphX, through migraphx-driver. Written from its source and docs; it has not met a real driver."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reducer.case import Case, Flag
from reducer.errors import BadInput
from reducer.options import COMPILATION, IMPORT, INFERENCE, NUMERICS, Options
from reducer.system import process
from reducer.system.process import Outcome, Setting
from reducer.toolchains.base import Command, Mode, Place, SameFailure, Toolchain, gpu_turn
from reducer.toolchains.environment import Environment

DRIVER = "migraphx-driver"
SUBCOMMANDS = {IMPORT: "read", COMPILATION: "compile", INFERENCE: "run", NUMERICS: "verify"}
_TARGETS = ("--gpu", "--cpu", "--ref")
_LOADING = (
    "--onnx --batch --input-dim --dim-param --dyn-input-dim --default-dyn-dim --skip-unknown-operators --trim"
)
_VERIFYING = ("--rms-tol", "--atol", "--rtol", "--ref-use-double")
_PER_INPUT = ("--input-dim", "--dyn-input-dim", "--fill0", "--fill1", "--load-arg")
# This message fits any kernel that fails to build; the trace shows why it did.
_VAGUE = "No valid tuned compilation"
_TRACE = {"MIGRAPHX_TRACE_BENCHMARKING": "5"}
_DUMPS = "mlir_dump"


class MIGraphX(Toolchain):
    name = "migraphx"
    stages = tuple(SUBCOMMANDS)
    variable_prefixes = ("MIGRAPHX_",)
    alarm = "FAILED:|^error: "

    def __init__(self, environment: Environment, options: Options) -> None:
        if environment.find(DRIVER) is None and options.toolchain is None:
            environment = replace(environment, folders=(*environment.folders, Path("/opt/rocm/bin")))
        environment.require(DRIVER)
        super().__init__(environment, options)
        self._traces = False

    def adopt(self, flags: Sequence[Flag]) -> list[Flag]:
        self.target_flags = [flag.name for flag in flags if flag.name in _TARGETS]
        return [flag for flag in flags if flag.name not in _TARGETS]

    def versions(self) -> dict[str, str]:
        found = re.search(
            r"Version:? *(\S+)", process.ask([self.environment.require(DRIVER), "--version"]).output, re.I
        )
        versions = {"migraphx": found[1] if found else "unknown"}
        with contextlib.suppress(OSError):
            versions["rocm"] = (
                (self.environment.require(DRIVER).parent.parent / ".info/version").read_text().strip()
            )
        return versions

    def repository(self, stage: str, place: Place) -> str:
        return "ROCm/AMDMIGraphX"

    def commands(self, case: Case, stage: str) -> list[Command]:
        """Each subcommand does the work of those before it, which are run only to tell the stages apart."""
        return [self._command(case, step) for step in self.upto(stage)]

    def probe_commands(self, case: Case, stage: str) -> list[Command]:
        return [self._command(case, stage)]

    def _command(self, case: Case, stage: str) -> Command:
        words = [] if stage == IMPORT else list(self.target_flags)
        for flag in (flag for flag in case.flags if flag.kind != "env"):
            if (stage != IMPORT or flag.name in _LOADING.split()) and (
                stage == NUMERICS or flag.name not in _VERIFYING
            ):
                words += _in_step(flag, case)
        prefix = self.prefix if stage in (INFERENCE, NUMERICS) else ()
        # List flags swallow the words after them, so the file comes first.
        return Command(
            stage, (DRIVER, SUBCOMMANDS[stage], "repro.onnx", *words), prefix, _TRACE if self._traces else {}
        )

    def run(self, command: Command, setting: Setting, mode: Mode) -> Outcome:
        on_gpu = command.stage != IMPORT and not {"--cpu", "--ref"} & set(command.argv)  # tuning runs kernels
        with gpu_turn("hip") if on_gpu else contextlib.nullcontext():
            outcome = super().run(command, setting, mode)
            if _VAGUE in outcome.output and not _TRACE.keys() <= command.env.keys():
                self._traces = True
                outcome = super().run(replace(command, env={**command.env, **_TRACE}), setting, mode)
        if re.search(r"no ROCm-capable device|hipErrorNoDevice|No device\b", outcome.output):
            raise BadInput("migraphx-driver finds no GPU; check the ROCm driver, or pass `-- --ref`")
        return outcome

    def failed(self, command: Command, outcome: Outcome) -> bool:
        """`verify` exits 0 on a mismatch, and may print its success line as well."""
        return not outcome.ok or (command.stage == NUMERICS and "FAILED:" in outcome.output)

    def complaint(self, outcome: Outcome) -> str | None:
        """Usage errors come with exit status 0."""
        found = re.search(r"^(?:\S*: )?error: (.*)", outcome.output, re.M) if outcome.ok else None
        return f"{DRIVER}: {found[1]}" if found and "Exception in" not in outcome.output else None

    def key_lines(self, outcome: Outcome) -> list[str]:
        output = outcome.output
        if thrown := re.search(r"what\(\): +(?:\S+:\d+: )?(.*)", output):
            message = re.sub(r" with (gfx|<no problem).*", "", thrown[1])
            return [
                message,
                *(_kernel_error(output[: thrown.start()] or output) if _VAGUE in message else []),
            ]
        if outcome.ok and "FAILED:" in output:
            kinds = ("Shape mismatch", "Non finite number found in target", "RMS Error")
            return ["FAILED:", *[kind for kind in kinds if kind in output][:1]]
        return []

    def locate(self, case: Case, stage: str, setting: Setting, is_same: SameFailure) -> Place:
        if not self._traces:
            return Place()
        (setting.folder / _DUMPS).mkdir()
        command = self._command(case, stage)
        self.run(replace(command, env={**command.env, "MIGRAPHX_MLIR_DUMP": _DUMPS}), setting, Mode())
        dumps = sorted(file for file in (setting.folder / _DUMPS).iterdir() if file.is_file())
        return Place(files={f"{_DUMPS}/{file.name}": file.read_bytes() for file in dumps})


def _kernel_error(trace: str) -> list[str]:
    """rocMLIR's errors build up to the fatal one, so it is the last of the first kernel that has any."""
    for block in re.split(r"^(?=Exception in )", trace, flags=re.M)[1:] or [trace]:
        if errors := re.findall(r"\b[Ee]rror: +(.*)", block):
            return [errors[-1]]
    return re.findall(r"\b[Ee]rror: +(.*)", trace)[-1:]


def _in_step(flag: Flag, case: Case) -> list[str]:
    """A flag about inputs, for the inputs that this candidate has and with their present static sizes."""
    if flag.name not in _PER_INPUT:
        return list(flag.words)
    types = {value.name: value.type for value in case.graph.inputs}
    if flag.name.startswith("--fill"):
        names = [name for name in flag.words[1:] if name in types]
        return [flag.name, *names] if names else []
    words: list[str] = []
    starts = [index for index, word in enumerate(flag.words) if word.startswith("@")]
    for start, end in zip(starts, [*starts[1:], None], strict=False):
        name, *sizes = flag.words[start:end]
        dims = (type_.dims if (type_ := types.get(name[1:])) else None) or ()
        if flag.name == "--input-dim" and len(dims) == len(sizes):
            sizes = [
                str(dim) if isinstance(dim, int) else size for dim, size in zip(dims, sizes, strict=True)
            ]
        words += [name, *sizes] if name[1:] in types else []
    return [flag.name, *words] if words else []
