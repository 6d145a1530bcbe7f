"""From a path and options to a case and the toolchain that it fails on."""

from __future__ import annotations

import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from reducer.case import Case, Flag, Program, edits, sizes_of
from reducer.case.load import is_mlir, load_program, require_model
from reducer.case.mlir import start_worker
from reducer.errors import BadInput
from reducer.jobs import flag_sources, suite
from reducer.jobs.events import Progress, Watcher, ignore
from reducer.jobs.logs import Log, parse_log
from reducer.options import NATIVE, Options
from reducer.oracle.numerics import Numerics
from reducer.oracle.reference import CompiledReference, OnnxReference, Reference
from reducer.oracle.runner import Runner
from reducer.system import posix, text
from reducer.system.process import DEFAULT_SECONDS, Limits, total_memory
from reducer.toolchains.base import Toolchain
from reducer.toolchains.choose import choose_toolchain

if TYPE_CHECKING:
    from reducer.case.onnx.program import OnnxProgram

_PROBE_MEMORY = 1 << 30  # for a small probe; a large one takes about eight times its program
_MOST_JOBS = 8  # probes are started on the guess that those before them fail, which pays less with each
# The options that only IREE and MIGraphX understand.
_COMPILER_OPTIONS = (
    "toolchain",
    "good_toolchain",
    "flags",
    "flagfile",
    "import_flags",
    "run_flags",
    "run_prefix",
    "from_log",
)


@dataclass
class Job:
    path: Path  # as the user gave it
    options: Options
    toolchain: Toolchain
    original: Program  # as it was loaded
    case: Case
    watcher: Watcher = ignore
    log: Log | None = None
    notes: list[str] = field(default_factory=list)
    started: float = field(default_factory=time.monotonic)

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)
            self.watcher(Progress(note=message))

    @property
    def is_mlir(self) -> bool:
        return self.original.filename.endswith(".mlir")

    @property
    def deadline(self) -> float:
        """When the budget ends, on the monotonic clock."""
        return self.started + (self.options.budget or math.inf)

    @cached_property
    def limits(self) -> Limits:
        limits = Limits(self.options.timeout or DEFAULT_SECONDS)
        return replace(limits, memory=int(self.options.memory_limit or limits.memory))

    @property
    def jobs(self) -> int:
        if not self.toolchain.is_thread_safe:
            return 1
        affordable = total_memory() * 3 // 4 // (_PROBE_MEMORY + 8 * self.original.bytes)
        return self.options.jobs or max(min(posix.usable_cores(), affordable, _MOST_JOBS), 1)

    @cached_property
    def versions(self) -> dict[str, str]:
        return self.toolchain.versions()

    @cached_property
    def identity(self) -> dict[str, str]:
        """Hashes only: a bundle is published."""
        return {
            "content": self.original.digest,
            "path": hashlib.sha256(bytes(self.path.resolve())).hexdigest(),
        }

    @cached_property
    def onnx_reference(self) -> OnnxReference | None:
        if self.is_mlir or callable(self.options.oracle):
            return None
        python = self.toolchain.environment.python if self.toolchain.name == "onnxruntime" else None
        return OnnxReference(self.limits, python)

    @cached_property
    def reference(self) -> Reference | None:
        options = self.options
        if not self.is_mlir or not (options.reference_backend or options.reference_flags):
            return self.onnx_reference
        same = options.reference_backend in (None, self.toolchain.backend)
        other = Options(
            toolchain=options.toolchain, backend=options.reference_backend or self.toolchain.backend
        )
        other = other.but(
            flags=[*self.toolchain.target_flags * same, *options.reference_flags],
            device=options.device if same else None,
        )
        toolchain, flags = open_toolchain(other, is_mlir=True)
        if reason := toolchain.cannot_run():
            raise BadInput(f"for the reference, {reason}")
        return CompiledReference(toolchain, flags, self.limits)

    def runner(self, stage: str, with_reference: bool = True) -> Runner:
        options = self.options
        numerics = Numerics(options.rtol, options.atol, options.seed, self.onnx_reference)
        reference = self.reference if with_reference and self.toolchain.takes_inputs else None
        return Runner(self.toolchain, stage, self.limits, numerics, reference, options.match)

    def on(self, toolchain: str | None, **changes: object) -> Job:
        """The same case on another release, with its flags as that one spells them."""
        words: dict[str, object] = {
            "flags": self.toolchain.target_flags,
            "flagfile": None,
            "import_flags": (),
            "run_flags": (),
            "env": {},
        }
        options = self.options.but(
            **{"toolchain": toolchain, **words, "backend": None, "target": None, **changes}
        )
        other, _ = open_toolchain(options, self.is_mlir, translate=True)
        case = replace(self.case, flags=tuple(other.translate(self.case.flags)))
        return replace(self, options=options, toolchain=other, case=case, watcher=ignore, notes=[])

    def on_onnx_runtime(self) -> Job:
        """A model that the reference cannot run is ONNX Runtime's bug, or the exporter's."""
        options = _for_onnx_runtime(self.options)
        toolchain, flags = open_toolchain(options, is_mlir=False)
        return replace(
            self, options=options, toolchain=toolchain, case=replace(self.case, flags=tuple(flags))
        )


def open_toolchain(
    options: Options, is_mlir: bool, translate: bool = False, base: Path = Path()
) -> tuple[Toolchain, list[Flag]]:
    toolchain = choose_toolchain(options, is_mlir)
    toolchain.start()
    flags = flag_sources.gather(options, toolchain.variable_prefixes, base)
    return toolchain, toolchain.adopt(toolchain.translate(flags) if translate else flags)


def prepare(path: Path, options: Options, watcher: Watcher = ignore, bundle: Path | None = None) -> Job:
    """Flags that come from a `bundle` name files in it, and may be spelt for another release."""
    started, model, log = time.monotonic(), path, None
    notes: list[str] = []
    if path.is_dir():
        model = suite.find_model(path)
        options, notes = suite.options_for(path, options)
    require_model(model)
    if options.from_log:
        log = parse_log(text.read_text(Path(options.from_log), "log"), options.from_log)
        options = log.applied_to(options)
        notes += log.notes()
    mlir = is_mlir(model)
    if options.stage == NATIVE and options.oracle is None and options.tool in (None, "iree") and not mlir:
        options = _for_onnx_runtime(options)
    toolchain, flags = open_toolchain(options, mlir, bundle is not None or path.is_dir(), bundle or Path())
    if options.stage is not None and options.stage not in toolchain.stages:
        subject = "an MLIR file" if mlir else toolchain.name
        raise BadInput(f"{subject} has no stage {options.stage}; use one of {', '.join(toolchain.stages)}")
    watcher(Progress("loading"))

    def mlir_python() -> Path:
        python = toolchain.environment.with_own_tools().require("python")
        start_worker(python)
        return python

    original = load_program(model, mlir_python)
    job = Job(path, options, toolchain, original, Case(original, tuple(flags)), watcher, log, started=started)
    for note in (*notes, *toolchain.notes):
        job.note(note)
    _transform(job)
    return job


def _for_onnx_runtime(options: Options) -> Options:
    if options.tool == "onnxruntime":
        return options
    defaults = {name: getattr(Options, name) for name in _COMPILER_OPTIONS}
    return options.but(tool="onnxruntime", env={}, provider="CPU", **defaults)


def _transform(job: Job) -> None:
    """What the user asked to be done to the model before any tool sees it."""
    options = job.options
    if job.is_mlir and (options.opset or options.static):
        raise BadInput("--opset and --static change an ONNX model; leave them out for MLIR")
    dynamic = sizes_of(job.case.graph, {}) if options.dims else {}
    if unknown := [name for name in options.dims if name not in dynamic]:
        raise BadInput(
            f"the model has no dynamic dim {unknown[0]!r}; its dynamic dims are "
            f"{', '.join(dynamic) or 'none'}"
        )
    if options.static and not options.dims:
        raise BadInput("--static writes the --dim sizes into the model; add --dim NAME=N")
    if options.opset and options.opset > (job.original.opset or 0):
        _upgrade(job, options.opset)
    if options.static:
        _edit(job, [edits.MakeStatic(*dim) for dim in options.dims.items()])


def _edit(job: Job, changes: Sequence[edits.Edit]) -> None:
    job.case = replace(job.case, program=cast("OnnxProgram", job.case.program).edited(changes))


def _upgrade(job: Job, opset: int) -> None:
    import onnx

    from reducer.case.onnx.draft import Impossible

    if opset > onnx.defs.onnx_opset_version():
        raise BadInput(f"there is no opset {opset}; the newest is {onnx.defs.onnx_opset_version()}")
    try:
        _edit(job, [edits.Upgrade(opset)])
    except Impossible as error:
        if job.toolchain.name != "iree":
            raise BadInput(
                f"onnx cannot upgrade the model to opset {opset} ({error}); leave out --opset"
            ) from None
        # The importer will fail at this too, and that is a failure worth reducing.
        job.note(f"onnx cannot upgrade the model to opset {opset} ({error}), so the importer is asked to")
        flag = Flag("import", (f"--opset-version={opset}",), id=-1)
        job.case = replace(job.case, flags=(flag, *job.case.flags))
