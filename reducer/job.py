"""The first step: from a path and options to a case and the toolchain that it fails on."""

from __future__ import annotations

import hashlib
import math
import time
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from reducer.core import Case, Program, edits, sizes_of
from reducer.core.format import Format
from reducer.core.reference import Interpreter
from reducer.core.repairs import NotApplicable
from reducer.core.toolchain import Toolchain
from reducer.errors import BadInput
from reducer.formats.registry import format_of
from reducer.options import DEFAULTS, Options
from reducer.progress import Progress, Reporter, Watcher, ignore
from reducer.stages import BENCHMARK, COMPILATION, NATIVE, TIMED_STAGES
from reducer.system import posix, text
from reducer.system.environment import own_environment
from reducer.system.process import DEFAULT_SECONDS, Limits, total_memory
from reducer.toolchains import registry, safety
from reducer.toolchains.opening import find_environment, notes_of, open_toolchain, tool_for
from reducer.toolchains.pasted_logs import Log, parse_log

_PROBE_MEMORY = 1 << 30  # for a small probe; a large one takes about eight times its program


@dataclass(frozen=True)
class Job:
    path: Path  # as the user gave it
    options: Options
    toolchain: Toolchain
    original: Program  # as it was loaded
    case: Case  # with --opset and --static applied
    reporter: Reporter
    started: float  # on the monotonic clock
    log: Log | None = None
    model: Path | None = None  # the file, while the test data beside it fits the case
    names_tool: bool = True  # the user chose this tool; we did not turn to it as the reference

    @property
    def format(self) -> Format:
        return self.toolchain.setup.format

    @property
    def deadline(self) -> float:
        """When the budget ends, on the monotonic clock."""
        return self.started + (self.options.budget or math.inf)

    @property
    def limits(self) -> Limits:
        limits = Limits(self.options.timeout or DEFAULT_SECONDS)
        return replace(limits, memory=int(self.options.memory_limit or limits.memory))

    @property
    def jobs(self) -> int:
        if self.toolchain.runs_in_process or self.options.stage in TIMED_STAGES:
            return 1
        affordable = total_memory() * 3 // 4 // (_PROBE_MEMORY + 8 * self.original.bytes)
        return self.options.jobs or max(min(posix.usable_cores(), affordable), 1)

    @property
    def may_overlap_original(self) -> bool:
        """Two runs of a user's command may get in each other's way, and a sound model would then fail."""
        return self.jobs > 1 and (self.toolchain.is_steady or self.options.jobs is not None)

    @cached_property
    def versions(self) -> dict[str, str]:
        return self.toolchain.versions() | own_environment().package_versions(*self.format.packages)

    @property
    def identity(self) -> dict[str, str]:
        """What tells this model from others. It is hashes only, since users pass bundles around."""
        return {
            "content": self.original.digest,
            "path": hashlib.sha256(bytes(self.path.resolve())).hexdigest(),
        }

    @property
    def is_on_native_tool(self) -> bool:
        return self.toolchain.is_native

    @property
    def good_name(self) -> str:
        return release_name(on_release(self, self.options.good_toolchain).toolchain)

    @cached_property
    def interpreters(self) -> tuple[Interpreter, ...]:
        """What can run the format directly. A tool that is one of them is compared with its own release."""
        if self.toolchain.runs_in_process:
            return ()
        environment = self.toolchain.environment if self.is_on_native_tool else own_environment()
        if self.is_on_native_tool and self.options.good_toolchain:
            environment = find_environment(self.options.but(toolchain=self.options.good_toolchain))
        return self.format.interpreters(self.limits, environment)


def prepare(path: Path, options: Options, watcher: Watcher = ignore, bundle: Path | None = None) -> Job:
    """Load a model and open its toolchain. Flags from a `bundle` name files in it."""
    started, reporter = time.monotonic(), Reporter(watcher)
    model, log = path, None
    notes: list[str] = []
    if path.is_dir():
        model, options, notes = _from_suite(path, options)
    format = format_of(model)
    if options.from_log:
        log = parse_log(text.read_text(Path(options.from_log), "log"), options.from_log, options)
        options, dropped = log.with_tensors(log.applied_to(options), (Path(options.from_log).parent, Path()))
        notes += replace(log, dropped=[*log.dropped, *dropped]).notes()
    options = tool_for(options).options_in(model, options)
    if options.stage == NATIVE and options.oracle is None and options.tool in (None, registry.DEFAULT):
        options = _for_native_tool(options, format)
    from_other_release = bundle is not None or log is not None or path.is_dir()
    toolchain = open_toolchain(options, format, from_other_release, bundle or Path())
    can_be_timed = options.stage in TIMED_STAGES and COMPILATION in toolchain.stages
    if options.stage in TIMED_STAGES and options.oracle is not None:
        raise BadInput("--oracle is not timed; leave out --stage, and let the command fail when it is slow")
    stages = (*toolchain.stages, *toolchain.further_stages)
    if options.stage is not None and options.stage not in stages and not can_be_timed:
        raise BadInput(
            f"{toolchain.name} has no stage {options.stage} for {format.name}; use one of {', '.join(stages)}"
        )
    reporter.show(Progress("loading"))
    case = Case(format.load(model, toolchain.environment), toolchain.flags)
    case, archives = toolchain.with_parameters(case, model)
    for note in (*notes, *notes_of(toolchain), *archives):
        reporter.note(note)
    original, case = case.program, _with_static_dims(case, options, format)
    case = _at_opset(case, options.opset, toolchain, reporter)
    return Job(path, options, toolchain, original, case, reporter, started, log, model)


def on_release(job: Job, release: str | None, **changes: object) -> Job:
    """Return the job on another release, or with other `changes`, with its flags spelt for that."""
    options = job.options.but(
        toolchain=release,
        flags=job.toolchain.target_flags,
        flagfile=None,
        import_flags=(),
        run_flags=(),
        env={},
        backend=None,
        target=None,
    ).but(**changes)
    other = open_toolchain(options, job.format, from_other_release=True)
    case = replace(job.case, flags=other.translate(job.case.flags))
    return replace(job, options=options, toolchain=other, case=case, reporter=Reporter())


def release_name(other: Toolchain) -> str:
    """Return another toolchain as an issue names it: by its release, and never by its folder."""
    release = other.releases.release_in(other.versions()) if other.releases else None
    return f"{other.name} {release}" if release else f"another build of {other.name}"


def on_backend(job: Job, backend: str, chip: str | None = None) -> Job:
    """Return the job on another backend of the same release, on that backend's own device."""
    changes = {"flags": (), "backend": backend, "target": chip, "device": None, "run_prefix": None}
    return on_release(job, job.options.toolchain, **changes)


def for_timing(job: Job) -> Job:
    """Return the job at the stage that times a run. Some tools can do that only if they are opened for it."""
    setup = job.toolchain.setup
    toolchain = job.toolchain.open(replace(setup, options=setup.options.but(stage=BENCHMARK)))
    return replace(job, options=job.options.but(stage=BENCHMARK), toolchain=toolchain)


def without_opset(job: Job) -> Job:
    case = _with_static_dims(replace(job.case, program=job.original), job.options, job.format)
    return replace(job, options=job.options.but(opset=None), case=case)


def on_native_tool(job: Job) -> Job:
    """Return the job on the tool that runs its format directly."""
    options = _for_native_tool(job.options, job.format)
    toolchain = open_toolchain(options, job.format)
    case = replace(job.case, flags=toolchain.flags)
    return replace(job, options=options, toolchain=toolchain, case=case, names_tool=job.is_on_native_tool)


def on_native_cpu(job: Job) -> Job:
    """Like `on_native_tool`, and without the accelerator that this tool may have been given."""
    alone = job.toolchain.cpu_options
    return on_native_tool(
        replace(job, options=job.options.but(**alone, flags=(), flagfile=None)) if alone else job
    )


def _for_native_tool(options: Options, format: Format) -> Options:
    if format.native_tool in (None, options.tool):
        return options
    return options.but(tool=format.native_tool, **DEFAULTS.selected(lambda option: option.per_tool))


def _from_suite(folder: Path, options: Options) -> tuple[Path, Options, list[str]]:
    """Return a test folder's model, the user's options over the test's own, and a note on what was taken."""
    suite = registry.suite()
    test = suite.read(folder, options)
    if not test.commands:
        return test.model, test.options, []
    log = parse_log(test.commands, str(folder / "commands"), options)
    log = replace(log, flags=[flag for flag in log.flags if suite.keeps(flag, test)])
    notes = [note for note in log.notes() if safety.OUR_OUTPUT not in note]
    return test.model, log.applied_to(test.options), notes


def _with_static_dims(case: Case, options: Options, format: Format) -> Case:
    if options.static and not case.program.supports(edits.MakeStatic):
        raise BadInput(f"--static cannot change an {format.name} program; leave it out")
    dynamic = sizes_of(case.graph, {}) if options.dims else {}
    if unknown := [name for name in options.dims if name not in dynamic]:
        raise BadInput(
            f"the model has no dynamic dim {unknown[0]!r}; its dynamic dims are "
            f"{', '.join(dynamic) or 'none'}"
        )
    if not options.static:
        return case
    if not options.dims:
        raise BadInput("--static writes the --dim sizes into the model; add --dim NAME=N")
    return case.apply([edits.MakeStatic(*dim) for dim in options.dims.items()]) or case


def _at_opset(case: Case, opset: int | None, toolchain: Toolchain, reporter: Reporter) -> Case:
    if opset is None or opset <= (case.program.opset or 0):
        return case
    try:
        return replace(case, program=case.program.upgraded(opset))
    except NotApplicable as reason:
        error = f"the model cannot be upgraded to opset {opset} ({reason})"
        flag = toolchain.upgrade_flag(opset)
        if flag is None:
            raise BadInput(f"{error}; leave out --opset") from None
        # The importer will fail at this too, and that is a failure worth reducing.
        reporter.note(f"{error}, so the importer is asked to")
        return replace(case, flags=(flag, *case.flags))
