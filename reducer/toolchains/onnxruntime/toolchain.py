"""ONNX Runtime's stages: a session with all graph optimisations on, and one with none."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from typing import ClassVar

from packaging.version import Version

from reducer.core.commands import Command, Mode
from reducer.core.releases import Releases
from reducer.core.toolchain import Setup
from reducer.errors import BadInput
from reducer.formats.onnx.reference import RUNTIME_MODULE, RUNTIME_VARIABLES
from reducer.options import Options
from reducer.stages import NATIVE
from reducer.system import locks
from reducer.system.process import Outcome, RunContext
from reducer.toolchains.onnxruntime.diagnostics import OnnxRuntimeDiagnostics
from reducer.toolchains.onnxruntime.form import FORM
from reducer.toolchains.script import ScriptToolchain

CPU = "CPU"
_PACKAGES = ("onnxruntime", "onnxruntime-*")  # most providers have a build of their own
_SOURCE = """
import onnxruntime as ort


def load(path):
    options, provider = ort.SessionOptions(), "{provider}ExecutionProvider"
    if step == "plain":
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        provider = "CPUExecutionProvider"
    return ort.InferenceSession(path, options, [provider])


def run(session, inputs):
    return session.run(None, inputs)
"""


class _Releases(Releases):
    def requirements(self, release: str) -> list[str]:
        is_old = self.order(release)[1] < Version("1.19")
        return [f"onnxruntime=={release}", "numpy<2" if is_old else "numpy"]

    def release_in(self, versions: Mapping[str, str]) -> str | None:
        return next((version for name, version in versions.items() if name.startswith(_PACKAGES[0])), None)


class OnnxRuntime(ScriptToolchain):
    name = "onnxruntime"
    module = RUNTIME_MODULE
    packages = _PACKAGES
    import_variables = RUNTIME_VARIABLES
    steps: ClassVar[Mapping[str, str]] = {NATIVE: "plain", **ScriptToolchain.steps}
    variable_prefixes = ("ORT_",)
    forms = (FORM,)
    releases = _Releases(("onnxruntime",), "1.17.0", "microsoft/onnxruntime")
    diagnostics = OnnxRuntimeDiagnostics()

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if not setup.options.provider:
            self.notes = (f"assuming {CPU}ExecutionProvider; choose another with --provider",)

    def choose_backend(self, options: Options) -> str:
        listed = self.ask("print(*onnxruntime.get_available_providers())")
        installed = re.findall(r"(\w+)ExecutionProvider", listed)
        wanted = (options.provider or CPU).lower().removesuffix("executionprovider")
        for name in installed:
            if name.lower() == wanted:
                return str(name)
        raise BadInput(f"provider {options.provider} is not installed; use one of {', '.join(installed)}")

    def source(self) -> str:
        return _SOURCE.format(provider=self.backend)

    def run(self, command: Command, context: RunContext, mode: Mode) -> Outcome:
        on_gpu = self.backend != CPU and command.stage != NATIVE
        with locks.gpu_turn(self.backend) if on_gpu else contextlib.nullcontext():
            return super().run(command, context, mode)
