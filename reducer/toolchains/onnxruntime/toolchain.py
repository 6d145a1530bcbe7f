"""ONNX Runtime's stages: a session with all graph optimisations on, and one with none."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from packaging.version import Version

from reducer.core import Case, Flag
from reducer.core.commands import Command, Mode
from reducer.core.harmless import WORDS, Harmless
from reducer.core.releases import Releases
from reducer.core.repairs import Switch
from reducer.core.toolchain import FOR_OTHER_COMPILERS, Setup
from reducer.errors import BadInput
from reducer.formats.onnx.reference import RUNTIME_MODULE, RUNTIME_VARIABLES
from reducer.options import Options
from reducer.stages import NATIVE
from reducer.system import locks
from reducer.system.process import Outcome, RunContext
from reducer.toolchains.onnxruntime import optimisers
from reducer.toolchains.onnxruntime.diagnostics import OnnxRuntimeDiagnostics
from reducer.toolchains.onnxruntime.form import FORM
from reducer.toolchains.script import ScriptToolchain, uses_narrow_dtypes

CPU = "CPU"
_PACKAGES = ("onnxruntime", "onnxruntime-*")  # most providers have a build of their own
# Only these are ever installed, since a provider's name may come from a stranger's bundle.
_BUILDS = {
    "cuda": "onnxruntime-gpu",
    "tensorrt": "onnxruntime-gpu",
    "dml": "onnxruntime-directml",
    "migraphx": "onnxruntime-migraphx",
    "openvino": "onnxruntime-openvino",
    "qnn": "onnxruntime-qnn",
    "rocm": "onnxruntime-rocm",
}
_SOURCE = """
import onnxruntime as ort


def load(path):
    options, provider = ort.SessionOptions(), "{provider}ExecutionProvider"
{level}    if step == "plain":
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        provider = "CPUExecutionProvider"
{threads}    session = ort.InferenceSession(path, options, [provider], enable_fallback=0{disabled})
{check}    return session
"""
# Releases that ignore enable_fallback, and a provider whose library is missing, still fall back to the CPU.
_PROVIDER_CHECK = """\
    if provider not in session.get_providers():
        sys.exit(f"Failed to create {provider}: ONNX Runtime fell back to the CPU")
    session.disable_fallback()
"""
_RUN = """

def run(session, inputs):
    return session.run(None, inputs)
"""
_RUN_NARROW = """

def run(session, inputs):
    # session.run takes and gives only the dtypes that numpy has.
    import ctypes

    codes = {codes}
    dtypes = {{code: name for name, code in codes.items()}}
    feed = {{
        name: ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, codes[array.dtype.name])
        for name, array in inputs.items()
    }}
    outputs = []
    for value in session.run_with_ort_values(None, feed):
        data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
        outputs.append(np.frombuffer(data, dtypes[value.element_type()]).reshape(value.shape()))
    return outputs
"""


class _PackageReleases(Releases):
    def requirements(self, release: str) -> list[str]:
        is_old = self.order(release)[1] < Version("1.19")
        return [f"{self.packages[0]}=={release}", "numpy<2" if is_old else "numpy", "ml-dtypes"]

    def release_in(self, versions: Mapping[str, str]) -> str | None:
        return next((version for name, version in versions.items() if name.startswith(_PACKAGES[0])), None)


_RELEASES = _PackageReleases(("onnxruntime",), "1.17.0", "microsoft/onnxruntime")


class OnnxRuntime(ScriptToolchain):
    name = "onnxruntime"
    module = RUNTIME_MODULE
    packages = _PACKAGES
    import_variables = RUNTIME_VARIABLES
    steps: ClassVar[Mapping[str, str]] = {NATIVE: "plain", **ScriptToolchain.steps}
    variable_prefixes = ("ORT_",)
    forms = (FORM,)
    harmless = Harmless({optimisers.DISABLE: WORDS, optimisers.LEVEL: WORDS})
    releases = _RELEASES
    diagnostics = OnnxRuntimeDiagnostics()
    ignored_options = (*FOR_OTHER_COMPILERS, "device")

    @classmethod
    def releases_for(cls, options: Options) -> Releases:
        provider = (options.provider or CPU).lower().removesuffix("executionprovider")
        return replace(_RELEASES, packages=(_BUILDS[provider],)) if provider in _BUILDS else _RELEASES

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.times_one_thread = self.backend == CPU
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
        return self._loading(()) + _RUN

    def source_for(self, case: Case) -> str:
        from reducer.formats.onnx.protos import dtype_code

        if not uses_narrow_dtypes(case):
            return self._loading(case.flags) + _RUN
        dtypes = sorted({type_.dtype for type_ in case.graph.boundary_types().values() if type_})
        return self._loading(case.flags) + _RUN_NARROW.format(
            codes={dtype: dtype_code(dtype) for dtype in dtypes}
        )

    def _loading(self, flags: Sequence[Flag]) -> str:
        threads = "    options.intra_op_num_threads = 1\n" if self.is_timed and self.times_one_thread else ""
        level, disabled = optimisers.settings(flags)
        check = "" if self.backend == CPU else _PROVIDER_CHECK
        return _SOURCE.format(
            provider=self.backend, threads=threads, check=check, level=level, disabled=disabled
        )

    def takes(self, flag: Flag) -> bool:
        return optimisers.is_known(flag)

    def switches(self, case: Case, stage: str, context: RunContext) -> list[Switch]:
        if stage == NATIVE:
            return []
        (context.folder / "logged.py").write_text(optimisers.LOGGING_SCRIPT.format(provider=self.backend))
        outcome = self.run(Command(stage, ("python", "logged.py")), context, Mode(fast=True))
        return optimisers.switches(outcome.output, {op.kind for op in case.graph.ops.values()})

    def run(self, command: Command, context: RunContext, mode: Mode) -> Outcome:
        on_gpu = self.backend != CPU and command.stage != NATIVE
        with locks.gpu_turn(self.backend) if on_gpu else contextlib.nullcontext():
            return super().run(command, context, mode)
