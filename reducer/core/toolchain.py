"""The protocol of a toolchain: how to spell and run its stages.

Its other jobs are parts of their own, each optional: reading output (diagnostics.py), running compiled
programs (runtime.py), backends (backends.py), pasted logs (logs.py), releases (releases.py) and bug forms
(issue_form.py).
"""

from __future__ import annotations

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from reducer.core import files
from reducer.core.backends import Backends
from reducer.core.case import Case
from reducer.core.commands import Attachment, Command, Kernel, Mode, Place, SameFailure
from reducer.core.diagnostics import Diagnostics
from reducer.core.flags import Flag, variables_of
from reducer.core.format import Format
from reducer.core.harmless import Harmless
from reducer.core.issue_form import GENERAL_FORM, IssueForm
from reducer.core.logs import LogReader, Suite
from reducer.core.pipeline import Pipeline
from reducer.core.placement import Placement
from reducer.core.plans import Hint
from reducer.core.program import Array, Program
from reducer.core.releases import Releases
from reducer.core.repairs import Switch
from reducer.core.runtime import Runtime
from reducer.errors import BadInput
from reducer.options import Options
from reducer.stages import COMPILATION, FALLBACK, IMPORT, NATIVE, PREPROCESSING
from reducer.system import folders, process, text
from reducer.system.environment import Environment
from reducer.system.process import Cancel, Limits, Outcome, RunContext

# Options that only a compiler with backends and a lowering has any use for.
FOR_OTHER_COMPILERS = ("backend", "target", "torchtolinalg", "lowering", "reference_backend")


@dataclass(frozen=True)
class Setup:
    """All that a toolchain is opened with."""

    environment: Environment
    options: Options
    format: Format
    flags: tuple[Flag, ...] = ()
    from_other_release: bool = False  # so the flags may need translating


@dataclass(frozen=True)
class LowerForm:
    """A reproducer as it is further down in a compiler, with the toolchain that runs only that part."""

    name: str  # of its file in a bundle
    case: Case
    toolchain: Toolchain
    finish: Callable[[Case], Attachment]  # makes that file from the reduced case
    is_test: bool = False  # it is in the form of the project's own tests


class Toolchain(ABC):
    """The constructor checks the setup, raises BadInput if it is wrong, and leaves nothing to set later."""

    # What holds for the tool wherever it is installed.
    name: ClassVar[str]
    formats: ClassVar[tuple[str, ...] | None] = None  # the names of those that it reads; None is all
    programs: ClassVar[tuple[str, ...]] = ()  # its executables
    variable_prefixes: ClassVar[tuple[str, ...]] = ()  # of the environment variables that it reads
    forms: ClassVar[tuple[IssueForm, ...]] = (GENERAL_FORM,)  # the first is the usual one
    backends: ClassVar[Backends] = Backends()
    log_reader: ClassVar[LogReader | None] = None
    harmless: ClassVar[Harmless] = Harmless()  # what a stranger may give it
    suite: ClassVar[Suite | None] = None
    releases: ClassVar[Releases | None] = None
    large_model_flags: ClassVar[tuple[str, ...]] = ()  # with which its importer takes less memory
    intermediates: ClassVar[tuple[str, ...]] = ()  # files that its commands write, and that an issue shows
    compiled_file: ClassVar[str | None] = None  # what they make in the end, if that is a file
    is_steady: ClassVar[bool] = True  # the same input gives the same result, until something is run
    runs_in_process: ClassVar[bool] = False  # so it has no script, and takes one call at a time
    needs_sizes: ClassVar[bool] = False  # it fixes dynamic dims when it reads a model, at those of --dim
    size_flags: ClassVar[tuple[str, ...]] = ()  # those that choose sizes, which a baseline has to share
    ignored_options: ClassVar[tuple[str, ...]] = ()  # these have no effect on it
    has_lower_forms: ClassVar[bool] = False  # see `lower_forms`
    opaque: ClassVar[bool] = False  # we know nothing of the tool, not even that it looks at its input

    # What follows from the setup.
    stages: tuple[str, ...]  # in the order in which they run
    further_stages: tuple[str, ...] = ()  # those that it has beside these and the timed ones
    cpu_options: Mapping[str, None] | None = None  # for it alone, if the CPU works beside an accelerator
    backend = ""  # what it compiles for, in a word
    target_flags: tuple[str, ...] = ()  # these choose the backend and chip, and are never dropped
    sums_in_float16 = False  # by design, in products of that dtype. Most tools sum those in float32
    own_files: tuple[str, ...] = ()  # of this machine, which its commands name by their full paths
    notes: tuple[str, ...] = ()  # what it assumed
    diagnostics: Diagnostics = Diagnostics()
    runtime: Runtime | None = None  # None where the tool makes its own inputs and judges its own results

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.environment = setup.environment
        self.flags = setup.flags  # the optional ones
        prefix = setup.options.run_prefix
        self.prefix = tuple(text.split_command(prefix, "--run-prefix")) if prefix else ()

    @classmethod
    def open(cls, setup: Setup) -> Toolchain:
        """Return the toolchain for a setup. A tool with several ways of running may choose another class."""
        return cls(setup)

    @classmethod
    def options_in(cls, model: Path, options: Options) -> Options:
        """Return the options with what the model's own file says about how to run it."""
        return options

    @abstractmethod
    def commands(self, case: Case, stage: str) -> list[Command]:
        """Return the stock commands, up to and including `stage`."""

    @abstractmethod
    def versions(self) -> dict[str, str]:
        """Return the versions that an issue should name, by package."""

    def with_parameters(self, case: Case, model: Path) -> tuple[Case, list[str]]:
        """Return the case with the weights that its file only names, and notes on where they are from."""
        if self.setup.options.parameters:
            raise BadInput(f"{self.name} takes no parameter archives; leave out --parameters")
        return case, []

    def probe_commands(self, case: Case, stage: str) -> list[Command]:
        """Return those of `commands` that a probe needs once the failing stage is known."""
        return self.commands(case, stage)

    def replay_commands(self, case: Case, stage: str) -> list[Command]:
        """Return those of `commands` that a maintainer needs."""
        return self.probe_commands(case, stage)

    def implied_flags(self, case: Case) -> list[str]:
        """Return the flags that the options add to the commands, where a bundle does not store those."""
        return []

    def scripts(self, case: Case) -> dict[str, str]:
        """Return the text files that the commands need beside the program, by name."""
        return {}

    def write(self, case: Case, folder: Path, expected: Sequence[Array] = ()) -> None:
        """Write all that the commands read."""
        files.write_case(case, folder, self.scripts(case), expected)

    @contextlib.contextmanager
    def in_scratch(self, case: Case, limits: Limits, cancel: Cancel) -> Iterator[RunContext]:
        """Write a case into a temporary folder, and give the context in which its commands run."""
        with folders.scratch() as folder:
            self.write(case, folder)
            yield RunContext(folder, limits, cancel, self.variables(case))

    def run(self, command: Command, context: RunContext, mode: Mode) -> Outcome:
        """Run one command. Behind a prefix the tool keeps its bare name, since it may run in a container."""
        env = {**context.env, **command.env}
        if command.prefix:
            env["PATH"] = self.environment.search_path()
            return process.run([*command.prefix, *command.argv], replace(context, env=env))
        program = self.environment.require(command.argv[0])
        return process.run([program, *command.argv[1:]], replace(context, env=env))

    def variables(self, case: Case) -> dict[str, str]:
        """Return the environment of a run. The tool's own variables come from the case alone."""
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(self.variable_prefixes)
        }
        return inherited | variables_of(case.flags)

    def translate(self, flags: Sequence[Flag]) -> tuple[Flag, ...]:
        """Return flags from another release, as this one spells them."""
        return tuple(flags)

    def upgrade_flag(self, opset: int) -> Flag | None:
        """Return the flag with which the tool's importer upgrades a model, if it has one."""
        return None

    def switches(self, case: Case, stage: str, context: RunContext) -> Iterable[Switch]:
        """Return flags that may avoid a failure, narrowest first. `context.folder` holds the case's files."""
        return []

    def optimisations(self, case: Case, stage: str, context: RunContext) -> Sequence[Switch]:
        """Return flags that each switch off one thing, and may be given together. The likeliest is first.

        Unlike `switches`, they need not change this case, and should take next to no time to list.
        """
        return list(self.switches(case, stage, context))

    def speedups(self, case: Case) -> Sequence[Switch]:
        """Return flags that may each make this case faster at the same precision, the likeliest first."""
        return []

    def kernels(self, case: Case, context: RunContext) -> list[Kernel]:
        """Return what takes the time of a run, slowest first. `context.folder` holds the compiled case."""
        return []

    def optimised(self, case: Case, only: Sequence[Switch], context: RunContext) -> Program | None:
        """Return the program after only the optimisations that these would switch off, if it can be saved."""
        return None

    def placement(self, folder: Path) -> Placement | None:
        """Return where the ops are, if the commands that have run in a folder tell that."""
        return None

    def split(self, case: Case, limits: Limits, cancel: Cancel) -> tuple[Placement, int] | None:
        """Compile a case, and return where its ops are and the number of parts that this makes."""
        return None

    def blind_spot(self, case: Case) -> str | None:
        """Return why right numbers from this tool say nothing about the case, with the remedy."""
        return None

    def for_failure(self, message: str) -> Toolchain:
        """Return the toolchain to reduce this failure with. It may have to be made to print more."""
        return self

    def locate(self, case: Case, stage: str, context: RunContext, is_same: SameFailure) -> Place:
        """Find where in the tool a case fails. `context.folder` holds the case's files."""
        return Place()

    def locate_slowdown(self, case: Case, stage: str, context: RunContext) -> tuple[Place, Hint | None]:
        """Find the pass or the kernel that takes the most time. `context.folder` holds the compiled case."""
        return Place(), None

    def lower_forms(self, case: Case, stage: str, place: Place, context: RunContext) -> Iterator[LowerForm]:
        """Yield forms of a reproducer that may fail alike. For each name, the first that does counts."""
        return iter(())

    def pipeline(self, case: Case, context: RunContext) -> Pipeline | None:
        """Compile a small case, and return its passes. `context.folder` holds the case's files meanwhile."""
        return None

    def is_a_check(self, place: Place) -> bool:
        """Return whether the pass that fails there only checks what earlier ones have made."""
        return False

    def issue_form(self, stage: str, place: Place, key_lines: Sequence[str]) -> IssueForm:
        """Return the form of the project that such a failure belongs to."""
        return self.forms[0]

    def readable(self, name: str, content: str) -> str:
        """Return a file's text as an issue should show it."""
        return content

    def is_before_backend(self, stage: str, phase: str | None) -> bool:
        """Return whether a failure there is the same for every backend."""
        return stage in (IMPORT, PREPROCESSING, NATIVE)

    @classmethod
    def releases_for(cls, options: Options) -> Releases | None:
        """Return the releases to install from, where the options choose among several packages."""
        return cls.releases

    @classmethod
    def stamp(cls, environment: Environment) -> Sequence[object]:
        """Return something that changes whenever the installed tool does."""
        return environment.stamp(*cls.programs)

    @property
    def is_native(self) -> bool:
        """Whether it is the tool that runs its format directly."""
        return self.name == self.setup.format.native_tool

    @property
    def key(self) -> object:
        """What tells this toolchain from the others of a job, in the cache."""
        return self.name, self.environment.label, self.backend, self.target_flags, self.setup.options.device

    def upto(self, stage: str) -> tuple[str, ...]:
        """Where an op runs is settled by compilation."""
        return self.stages[: self.stages.index(COMPILATION if stage == FALLBACK else stage) + 1]

    @property
    def last_static_stage(self) -> str:
        return COMPILATION if COMPILATION in self.stages else self.stages[-1]
