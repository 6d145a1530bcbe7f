"""ONNX Runtime, with its graph optimisations against itself without them."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from string import Template

import numpy as np

from reducer.case import Array, Case, Flag
from reducer.errors import BadInput
from reducer.options import COMPILATION, INFERENCE, NATIVE, NUMERICS, Options
from reducer.system import folders
from reducer.system.process import Outcome, Setting
from reducer.system.warm import WarmPython, warm
from reducer.toolchains import files
from reducer.toolchains.base import Command, Comparison, Mode, Place, Toolchain, gpu_turn
from reducer.toolchains.environment import Environment

CPU = "CPUExecutionProvider"
_STEPS = {NATIVE: "plain", COMPILATION: "load", INFERENCE: "run", NUMERICS: "compare"}
_SCRIPT = Template("""\
import sys

import numpy as np
import onnxruntime as ort


def session(optimise):
    options = ort.SessionOptions()
    levels = ort.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimise else levels.ORT_DISABLE_ALL
    return ort.InferenceSession("repro.onnx", options, [$provider if optimise else "CPUExecutionProvider"])


step = sys.argv[1]  # plain, load, run or compare
model = session(optimise=step != "plain")
""")
_RUN = Template("""\
inputs = {$inputs}
outputs = [] if step == "load" else model.run(None, inputs)
for number, actual in enumerate(outputs):
    np.save(f"output_{number}.npy", actual)
    if step == "compare":
        expected = session(optimise=False).run(None, inputs)[number]
        assert actual.shape == expected.shape, f"shape differs: {actual.shape}, not {expected.shape}"
        assert actual.dtype == expected.dtype, f"dtype differs: {actual.dtype}, not {expected.dtype}"
        np.testing.assert_allclose(actual, expected, rtol=$rtol, atol=$atol)
""")
_PATTERNS = {
    "values": "Not equal to tolerance",
    "nan": "Not equal to tolerance",
    "shape": "shape differs: \\(",
    "dtype": "dtype differs: [a-z]",
}


class OnnxRuntime(Toolchain):
    name = "onnxruntime"
    stages = (NATIVE, COMPILATION, INFERENCE, NUMERICS)
    variable_prefixes = ("ORT_",)
    takes_inputs = True

    def __init__(self, environment: Environment, options: Options) -> None:
        super().__init__(environment, options)
        self.python = environment.require("python")

    @property
    def _warm(self) -> WarmPython:
        return warm(self.python, "onnxruntime")

    def start(self) -> None:
        warm(self.python, "onnxruntime")

    @cached_property
    def provider(self) -> str:
        with folders.scratch() as folder:
            (folder / "list.py").write_text(
                "import onnxruntime\nprint(*onnxruntime.get_available_providers())\n"
            )
            outcome = self._warm.run(["list.py"], Setting(folder))
        if not outcome.ok:
            raise BadInput(f"onnxruntime cannot be imported in {self.environment.label}; install it there")
        installed = re.findall(r"\w+ExecutionProvider", outcome.output)
        wanted = (self.options.provider or CPU).lower()
        for name in installed:
            if name.lower() in (wanted, f"{wanted}executionprovider"):
                return str(name)
        raise BadInput(
            f"provider {self.options.provider} is not installed; use one of {', '.join(installed)}"
        )

    def adopt(self, flags: Sequence[Flag]) -> list[Flag]:
        if wrong := [flag for flag in flags if flag.kind != "env"]:
            raise BadInput(
                f"ONNX Runtime takes no flags, so {wrong[0]} has no meaning; use --provider or --env"
            )
        self.backend = self.provider.removesuffix("ExecutionProvider")
        self.notes += [f"assuming {self.provider}; choose another with --provider"] * (
            self.provider == CPU and not self.options.provider
        )
        return list(flags)

    def versions(self) -> dict[str, str]:
        builds = ("", "-gpu", "-rocm", "-migraphx", "-directml", "-openvino")
        return self.environment.package_versions(*(f"onnxruntime{build}" for build in builds), "numpy")

    def repository(self, stage: str, place: Place) -> str:
        return "microsoft/onnxruntime"

    def files(self, case: Case) -> dict[str, str]:
        script = _SCRIPT.substitute(provider=json.dumps(self.provider))
        if case.live:
            names = [value.name for value in case.graph.inputs if value.name in case.inputs]
            loads = (
                f'{name!r}: np.load("{path}")'
                for name, (path, _) in zip(names, files.input_paths(case), strict=True)
            )
            script += _RUN.substitute(inputs=", ".join(loads), rtol=self.options.rtol, atol=self.options.atol)
        return {"repro.py": script}

    def _command(self, stage: str) -> Command:
        runs = stage in (INFERENCE, NUMERICS)
        return Command(stage, ("python", "repro.py", _STEPS[stage]), self.prefix if runs else ())

    def commands(self, case: Case, stage: str) -> list[Command]:
        return [self._command(step) for step in self.upto(stage) if step != NUMERICS]

    def replay_commands(self, case: Case, stage: str) -> list[Command]:
        return [self._command(stage)]

    def run(self, command: Command, setting: Setting, mode: Mode) -> Outcome:
        on_gpu = self.provider != CPU and command.stage != NATIVE
        # The library reads some of its variables once, when it is loaded.
        ours = any(name.startswith(self.variable_prefixes) for name in setting.env)
        with gpu_turn(self.provider) if on_gpu else contextlib.nullcontext():
            if mode.fast and not (command.prefix or ours):
                return self._warm.run(command.argv[1:], setting)
            return super().run(command, setting, mode)

    def complaint(self, outcome: Outcome) -> str | None:
        """A provider that cannot start falls back to the CPU, and the bug would seem to be gone."""
        found = re.search(
            r"Failed to create \w+ExecutionProvider|Unsupported model IR version: [^\n]*", outcome.output
        )
        return found[0] if found else None

    def outputs(self, case: Case, folder: Path, expected: Sequence[Array]) -> list[Array]:
        return [np.load(folder / f"output_{number}.npy") for number in range(len(expected))]

    def comparison(
        self, case: Case, expected: Sequence[Array], rtol: float, atol: float, scale: float
    ) -> Comparison:
        return Comparison([self._command(NUMERICS)], _PATTERNS)
