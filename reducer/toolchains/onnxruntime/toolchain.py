"""ONNX Runtime's stages: a session with all graph optimisations on, and one with none."""

from __future__ import annotations

import os
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import msgspec
from packaging.version import Version

from reducer.core import Case, Flag, Program
from reducer.core.backends import Backends
from reducer.core.commands import Command, Kernel, Mode, Place
from reducer.core.flags import variables_of
from reducer.core.issue_form import IssueForm
from reducer.core.placement import CPU, Placement, parts
from reducer.core.releases import Releases
from reducer.core.repairs import Switch
from reducer.core.toolchain import FOR_OTHER_COMPILERS, Setup
from reducer.errors import BadInput
from reducer.formats.onnx.reference import RUNTIME_MODULE, RUNTIME_VARIABLES, runtime_versions
from reducer.options import Options
from reducer.stages import COMPILATION, FALLBACK, INFERENCE, NATIVE
from reducer.system import folders, text
from reducer.system.process import Cancel, Limits, Outcome, RunContext
from reducer.toolchains import gpus
from reducer.toolchains.onnxruntime import optimisers, profiling, providers, sessions
from reducer.toolchains.onnxruntime.diagnostics import OnnxRuntimeDiagnostics
from reducer.toolchains.onnxruntime.form import FORM
from reducer.toolchains.onnxruntime.providers import Provider, plain_name
from reducer.toolchains.script import SCRIPT, ScriptToolchain, uses_narrow_dtypes

_INSERTED_CAST = "InsertedPrecisionFreeCast"  # around a node in float16 that is on the CPU already
_INLINED = "_inlfunc_"  # starts the names of the nodes of an op's function body
_TOO_OLD = "this release does not say which nodes a provider takes; use ONNX Runtime 1.24 or later"
_MOST_ROUNDS = 4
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
        return next((version for name, version in versions.items() if name.startswith(RUNTIME_MODULE)), None)


_RELEASES = _PackageReleases(("onnxruntime",), "1.17.0", "microsoft/onnxruntime")


class _Providers(Backends):
    def needs_gpu(self, options: Options) -> bool:
        return plain_name(options.provider or CPU) != plain_name(CPU)


class OnnxRuntime(ScriptToolchain):
    name = "onnxruntime"
    module = RUNTIME_MODULE
    packages = (RUNTIME_MODULE,)
    import_variables = RUNTIME_VARIABLES
    steps: ClassVar[Mapping[str, str]] = {NATIVE: "plain", **ScriptToolchain.steps}
    variable_prefixes = ("ORT_",)
    forms = (FORM,)
    backends = _Providers()
    harmless = sessions.SessionHarmless()
    releases = _RELEASES
    diagnostics = OnnxRuntimeDiagnostics()
    ignored_options = FOR_OTHER_COMPILERS

    @classmethod
    def releases_for(cls, options: Options) -> Releases:
        build = _BUILDS.get((options.provider or CPU).lower().removesuffix("executionprovider"))
        return replace(_RELEASES, packages=(build,)) if build else _RELEASES

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        options, plugin = setup.options, self._provider.plugin
        self._has_accelerator = self._provider != Provider()
        self.times_one_thread = not self._has_accelerator
        for level in (flag.value for flag in setup.flags if flag.name == optimisers.LEVEL):
            if level not in self._levels:
                raise BadInput(
                    f"{self.environment.label} has no level {level}; use {', '.join(self._levels)}"
                )
        if self._has_accelerator:
            self.cpu_options = {"provider": None, "device": None}
            self.further_stages = (FALLBACK,)
            self.sums_in_float16 = True  # WebGPU does, and a provider that compiles may choose to
        elif options.stage == FALLBACK or sessions.options_in(setup.flags, sessions.PROVIDER_OPTION):
            asked = f"--stage {FALLBACK}" if options.stage == FALLBACK else sessions.PROVIDER_OPTION
            raise BadInput(f"{asked} is for another provider than the CPU's; name one with --provider")
        if options.stage == FALLBACK and not self._tells_placement:
            raise BadInput(_TOO_OLD)
        if plugin and not plugin.module:
            self.own_files = (plugin.library,)
        if not options.provider:
            self.notes = (f"assuming {Provider.name}; choose another with --provider",)
        if options.device and not plugin:
            self.notes += (f"--device has no effect on {self._provider.name}, which is no plugin",)

    def choose_backend(self, options: Options) -> str:
        own = self.ask("print(*onnxruntime.get_available_providers())").split()
        own = [name for name in own if name.endswith("ExecutionProvider")]
        env = os.environ | variables_of(self.setup.flags)
        self._provider = providers.find(options, self.environment, own, env)
        return self._provider.backend

    def versions(self) -> dict[str, str]:
        plugin = self._provider.plugin
        package = Path(plugin.library).parent.name if plugin else ""
        packages = [f"{package}*"] if package.startswith(f"{RUNTIME_MODULE}_") else []
        return runtime_versions(self.environment) | self.environment.package_versions(*packages, "numpy")

    def source(self) -> str:
        return self._loading(()) + _RUN

    def source_for(self, case: Case, *settings: str) -> str:
        from reducer.formats.onnx.protos import dtype_code

        loading = self._loading(case.flags, *settings)
        if not uses_narrow_dtypes(case):
            return loading + _RUN
        dtypes = sorted({type_.dtype for type_ in case.graph.boundary_types().values() if type_})
        return loading + _RUN_NARROW.format(codes={dtype: dtype_code(dtype) for dtype in dtypes})

    def _loading(self, flags: Sequence[Flag], *settings: str) -> str:
        threads = ["options.intra_op_num_threads = 1"] if self.is_timed and self.times_one_thread else []
        return sessions.source(self._provider, flags, self._tells_placement, [*threads, *settings])

    def takes(self, flag: Flag) -> bool:
        sessions.check(flag)
        return optimisers.is_known(flag) or sessions.is_option(flag)

    def translate(self, flags: Sequence[Flag]) -> tuple[Flag, ...]:
        return tuple(flag for flag in flags if self._has_accelerator or flag.name != sessions.PROVIDER_OPTION)

    def probe_commands(self, case: Case, stage: str) -> list[Command]:
        """Each step does the work of those before it, and a provider takes its time to start."""
        commands = self.commands(case, stage)
        return commands[-1:] if self._has_accelerator else commands

    @cached_property
    def _tells_placement(self) -> bool:
        question = "print(hasattr(onnxruntime.InferenceSession, 'get_provider_graph_assignment_info'))"
        return self._has_accelerator and "True" in self.ask(question)

    def placement(self, folder: Path) -> Placement | None:
        try:
            content = (folder / sessions.PLACEMENT).read_bytes()
            nodes = msgspec.json.decode(content, type=list[tuple[str, str, str]])
        except (OSError, msgspec.DecodeError):  # no session has been made
            return None
        nodes = [(owner, kind, name) for owner, kind, name in nodes if not name.startswith(_INSERTED_CAST)]
        taken = Counter(kind for owner, kind, _ in nodes if owner != Provider.name)
        left = tuple((kind, name) for owner, kind, name in nodes if owner == Provider.name)
        return Placement(self.backend, dict(taken), left)

    def split(self, case: Case, limits: Limits, cancel: Cancel) -> tuple[Placement, int] | None:
        from reducer.formats.onnx.program import OnnxProgram

        if not (self._tells_placement and isinstance(case.program, OnnxProgram)):
            return None
        named = Case(case.program.with_ids_as_names(), case.flags)
        with self.in_scratch(named, limits, cancel) as context:
            self.run(self.command(COMPILATION), context, Mode(fast=True))
            if (placement := self.placement(context.folder)) is None:
                return None
        names = {name for _, name in placement.left}
        inlined = " ".join(f"{name}_" for name in names if name.startswith(_INLINED))
        on_cpu = {op.id for op in case.graph.ops.values() if op.id in names or f"_{op.kind}_" in inlined}
        return placement, parts(case.graph, on_cpu)

    def kernels(self, case: Case, context: RunContext) -> list[Kernel]:
        from reducer.formats.onnx.program import OnnxProgram

        assert isinstance(case.program, OnnxProgram)
        named = replace(case, program=case.program.with_ids_as_names())
        script = self.script_around(self.source_for(named, profiling.SETTING), named) + profiling.ENDING
        with self.in_scratch(named, context.limits, context.cancel) as scratch:
            (scratch.folder / SCRIPT).write_text(script, encoding="utf-8")
            self.run(self.command(INFERENCE), scratch, Mode(fast=True))
            return profiling.kernels_in(scratch.folder, case.graph)

    def blind_spot(self, case: Case) -> str | None:
        return _TOO_OLD if self._has_accelerator and not self._tells_placement else None

    def issue_form(self, stage: str, place: Place, key_lines: Sequence[str]) -> IssueForm:
        plugin = self._provider.plugin
        is_its_own = plugin is not None and stage != NATIVE and plugin.project != FORM.repository
        return IssueForm(plugin.project) if plugin and is_its_own else FORM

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
        if self._has_accelerator:  # the result would hold the provider's own nodes
            return None
        others = [switch for switch in self._at_work(case, context) if switch not in only]
        off = optimisers.as_flags(one for one in others if not optimisers.is_of_rules(one.avoids))
        saving = f"options.optimized_model_filepath = {optimisers.OPTIMISED!r}"
        if not self._load([*case.flags, *off], saving, context).ok:
            return None
        saved = Path(shutil.move(context.folder / optimisers.OPTIMISED, folders.new_scratch()))
        return self.setup.format.load(saved, self.environment)

    def _at_work(self, case: Case, context: RunContext) -> list[Switch]:
        """With one optimiser off, another may take up the same ops. Those come after the first ones."""
        found: list[Switch] = []
        for _ in range(_MOST_ROUNDS):
            self._load([*case.flags, *optimisers.as_flags(found)], "options.log_severity_level = 0", context)
            at_work = optimisers.at_work(text.decode(context.log.read_bytes()))
            if not (new := [switch for switch in at_work if switch not in found]):
                break
            found += new
        return found

    def _load(self, flags: Sequence[Flag], setting: str, context: RunContext) -> Outcome:
        """Only create the session, with one more line for its options."""
        script = f'import sys\n{self._loading(flags, setting)}\nstep = "load"\nload("repro.onnx")\n'
        (context.folder / "loading.py").write_text(script, encoding="utf-8")
        return self.run(
            Command(COMPILATION, ("python", "loading.py", *self.own_files)), context, Mode(fast=True)
        )

    @cached_property
    def _levels(self) -> list[str]:
        """Those that this release has, the highest first."""
        known = self.ask("print(*dir(onnxruntime.GraphOptimizationLevel))").split()
        return [level for level, name in optimisers.LEVELS.items() if name in known]

    def run(self, command: Command, context: RunContext, mode: Mode) -> Outcome:
        if self._provider.is_on_cpu or command.stage == NATIVE:
            return super().run(command, context, mode)
        given = sessions.options_in(self.flags, sessions.PROVIDER_OPTION).get("device_id", "0")
        device = (
            f"{self._provider.driver}://{self._provider.plugin.device if self._provider.plugin else given}"
        )
        return gpus.run_on(device, self, super().run, command, context, mode)
