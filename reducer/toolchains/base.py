"""What every toolchain provides."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

from reducer.case import Array, Case, Flag, Hint
from reducer.case.flags import variables_of
from reducer.options import COMPILATION, Options
from reducer.system import folders, posix, process, text
from reducer.system.process import Outcome, Setting
from reducer.toolchains.environment import Environment


@dataclass(frozen=True)
class Command:
    """One line of repro.sh. It runs in a folder that holds the case's files, and names its tool bare."""

    stage: str
    argv: tuple[str, ...]
    prefix: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Mode:
    """How a probe may differ from the stock commands. The default is stock."""

    fast: bool = False
    stage_is_known: bool = False  # so commands that only tell stages apart can go
    stop_at: str | None = None  # the last phase worth running
    find_phase: bool = False
    backtrace: bool = True
    one_thread: bool = False  # costs less in all, where probes run side by side


@dataclass(frozen=True)
class Comparison:
    """A stock command that compares the outputs with `expected/`, and what it prints for each mismatch."""

    commands: list[Command]
    patterns: Mapping[str, str]


@dataclass(frozen=True)
class Place:
    """Where in the compiler a failure is, as far as that could be found."""

    phase: str | None = None
    compiler_pass: str | None = None
    dispatch: str | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)  # for the bundle
    command: Command | None = None  # replays the failure from one of `files`


class Toolchain(ABC):
    name: str
    backend = ""  # what it compiles for, in a word
    stages: tuple[str, ...]  # in the order in which they run
    variable_prefixes: tuple[str, ...] = ()
    takes_inputs = False  # its run stages are fed by us, and its numerics judged by us
    is_steady = True  # the same input gives the same result, until something is run
    is_thread_safe = True
    has_script = True
    alarm: str | None = None  # output that means no pass, even with exit status 0
    opaque = False  # we know nothing of the tool, not even that it looks at its input

    def __init__(self, environment: Environment, options: Options) -> None:
        self.environment = environment
        self.options = options
        self.prefix = (
            tuple(text.split_command(options.run_prefix, "--run-prefix")) if options.run_prefix else ()
        )
        self.notes: list[str] = []
        self.target_flags: list[str] = []

    @abstractmethod
    def commands(self, case: Case, stage: str) -> list[Command]:
        """The stock commands, up to and including `stage`."""

    def probe_commands(self, case: Case, stage: str) -> list[Command]:
        """Those of `commands` that a probe needs."""
        return self.commands(case, stage)

    def replay_commands(self, case: Case, stage: str) -> list[Command]:
        """Those of `commands` that a maintainer needs."""
        return self.probe_commands(case, stage)

    @abstractmethod
    def versions(self) -> dict[str, str]: ...

    @abstractmethod
    def repository(self, stage: str, place: Place) -> str | None:
        """Where on GitHub such a failure belongs."""

    def adopt(self, flags: Sequence[Flag]) -> list[Flag]:
        """Check the user's flags and set aside those that choose the target. Returns the optional ones."""
        return list(flags)

    def translate(self, flags: Sequence[Flag]) -> list[Flag]:
        """Flags from another release, as this one spells them."""
        return list(flags)

    def start(self) -> None:  # noqa: B027
        """Begin to warm up."""

    def files(self, case: Case) -> dict[str, str]:
        """Text files that the commands need beside the program."""
        return {}

    def run(self, command: Command, setting: Setting, mode: Mode) -> Outcome:
        """Behind a prefix the tool keeps its bare name, since it may run in a container."""
        env = {**setting.env, **command.env}
        if command.prefix:
            env["PATH"] = self.environment.search_path()
            return process.run([*command.prefix, *command.argv], replace(setting, env=env))
        return process.run(
            [self.environment.require(command.argv[0]), *command.argv[1:]], replace(setting, env=env)
        )

    def variables(self, case: Case) -> dict[str, str]:
        """The environment of a run: the tool's own variables come from the case alone."""
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(self.variable_prefixes)
        }
        return inherited | variables_of(case.flags)

    def failed(self, command: Command, outcome: Outcome) -> bool:
        return not outcome.ok

    def complaint(self, outcome: Outcome) -> str | None:
        """The tool's words, if it refused the command itself: a usage error is not a bug."""
        return None

    def key_lines(self, outcome: Outcome) -> list[str]:
        """The lines that identify a failure, where the general rules for signatures would miss them."""
        return []

    def hint(self, case: Case, outcome: Outcome, folder: Path) -> Hint | None:
        """By default: the program's names that the last lines of the output quote."""
        quoted = re.findall(r"""(?<=['"(])([^'"()\n]+)(?=['")])""", outcome.output[-4000:])
        names = tuple(name for name in dict.fromkeys(quoted) if name in case.program.names)
        return Hint(names=names) if names else None

    def phase(self, folder: Path) -> str | None:
        """The phase that failed, after a run with `Mode.find_phase`."""
        return None

    def locate(self, case: Case, stage: str, setting: Setting, is_same: SameFailure) -> Place:
        """Look below the program for the failure's place. `setting.folder` holds the case's files."""
        return Place()

    def other_targets(self) -> list[tuple[str, str | None]]:
        """Backends and chips on which it is worth trying a reproducer."""
        return []

    def benchmark(self, case: Case, setting: Setting) -> float | None:
        """The mean time of a run in milliseconds. `setting.folder` holds the compiled case."""
        return None

    def cannot_run(self) -> str | None:
        """Why this machine cannot run what the tool compiles, with the remedy."""
        return None

    def outputs(self, case: Case, folder: Path, expected: Sequence[Array]) -> list[Array]:
        raise NotImplementedError(f"{self.name} takes no inputs from us")

    def comparison(
        self, case: Case, expected: Sequence[Array], rtol: float, atol: float, scale: float
    ) -> Comparison:
        """`scale` is the size of the expected value at the worst mismatch, for tools without an rtol."""
        raise NotImplementedError(f"{self.name} takes no inputs from us")

    def regression_test(self, case: Case, expected: Sequence[Array], folder: Path) -> dict[str, bytes]:
        """The case in the layout of the project's own tests. `folder` holds what a replay left."""
        return {}

    def upto(self, stage: str) -> tuple[str, ...]:
        return self.stages[: self.stages.index(stage) + 1]

    @property
    def last_static_stage(self) -> str:
        return COMPILATION if COMPILATION in self.stages else self.stages[-1]


SameFailure = Callable[[Command, Outcome], bool]

GPU_FAULT = re.compile(
    r"Memory access fault by GPU|illegal memory access|ILLEGAL_ADDRESS|hipErrorIllegalAddress"
    r"|HSA_STATUS_ERROR_MEMORY_\w+|VK_ERROR_DEVICE_LOST"
)


def gpu_turn(device: str) -> AbstractContextManager[None]:
    """Runs on one GPU go one at a time, across processes too: a fault in one would spoil the other."""
    name = re.sub(r"\W+", "-", device.removesuffix("://0"))
    return posix.exclusive(folders.cache_folder("devices", f"{name}.lock"))
