"""ONNX Runtime's stages: a session with all graph optimisations on, and one with none."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from packaging.version import Version

from reducer.core import Case, Flag, Program
from reducer.core.commands import Command, Mode
from reducer.core.harmless import WORDS, Harmless
from reducer.core.releases import Releases
from reducer.core.repairs import Switch
from reducer.core.toolchain import FOR_OTHER_COMPILERS, Setup
from reducer.errors import BadInput
from reducer.formats.onnx.reference import RUNTIME_MODULE, RUNTIME_VARIABLES
from reducer.options import Options
from reducer.stages import COMPILATION, NATIVE
from reducer.system import folders, locks, text
from reducer.system.process import Outcome, RunContext
from reducer.toolchains.onnxruntime import optimisers
from reducer.toolchains.onnxruntime.diagnostics import OnnxRuntimeDiagnostics
from reducer.toolchains.onnxruntime.form import FORM
from reducer.toolchains.script import ScriptToolchain, uses_narrow_dtypes

CPU = "CPU"
_MOST_ROUNDS = 4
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
        for level in (flag.value for flag in setup.flags if flag.name == optimisers.LEVEL):
            if level not in self._levels:
                raise BadInput(
                    f"{self.environment.label} has no level {level}; use {', '.join(self._levels)}"
                )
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
        kinds = {op.kind for op in case.graph.ops.values()}
        found = [one for one in self._at_work(case, context) if optimisers.suits(one.avoids, kinds)]
        levels = [Switch("compile", f"{optimisers.LEVEL}={level}") for level in self._levels]
        return [*sorted(found, key=lambda switch: optimisers.is_of_rules(switch.avoids)), *levels]

    def optimisations(self, case: Case, stage: str, context: RunContext) -> list[Switch]:
        """A holder of rules is left out, as it would cure whatever one of its rules does."""
        found = [] if stage == NATIVE else self._at_work(case, context)
        return [switch for switch in found if not optimisers.is_of_rules(switch.avoids)]

    def optimised(self, case: Case, only: Sequence[Switch], context: RunContext) -> Program | None:
        others = [switch for switch in self._at_work(case, context) if switch not in only]
        off = optimisers.as_flags(one for one in others if not optimisers.is_of_rules(one.avoids))
        if not self._load(optimisers.script(self.backend, [*case.flags, *off], saves=True), context).ok:
            return None
        saved = Path(shutil.move(context.folder / optimisers.OPTIMISED, folders.new_scratch()))
        return self.setup.format.load(saved, self.environment)

    def _at_work(self, case: Case, context: RunContext) -> list[Switch]:
        """With one optimiser off, another may take up the same ops. Those come after the first ones."""
        found: list[Switch] = []
        for _ in range(_MOST_ROUNDS):
            script = optimisers.script(self.backend, [*case.flags, *optimisers.as_flags(found)])
            self._load(script, context)
            at_work = optimisers.at_work(text.decode(context.log.read_bytes()))
            if not (new := [switch for switch in at_work if switch not in found]):
                break
            found += new
        return found

    def _load(self, script: str, context: RunContext) -> Outcome:
        (context.folder / "loading.py").write_text(script)
        return self.run(Command(COMPILATION, ("python", "loading.py")), context, Mode(fast=True))

    @cached_property
    def _levels(self) -> list[str]:
        """Those that this release has, the highest first."""
        known = self.ask("print(*dir(onnxruntime.GraphOptimizationLevel))").split()
        return [level for level, name in optimisers.LEVELS.items() if name in known]

    def run(self, command: Command, context: RunContext, mode: Mode) -> Outcome:
        on_gpu = self.backend != CPU and command.stage != NATIVE
        with locks.gpu_turn(self.backend) if on_gpu else contextlib.nullcontext():
            return super().run(command, context, mode)
