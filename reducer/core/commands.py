"""The records in which a toolchain says what to run, and what it found."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from reducer.core.plans import Hint
from reducer.core.program import Array
from reducer.system.process import Outcome


@dataclass(frozen=True)
class Command:
    """One line of repro.sh. It runs in a folder that holds the case's files, and names its tool bare."""

    stage: str
    argv: tuple[str, ...]
    prefix: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)

    def with_flags(self, *words: str) -> Command:
        return replace(self, argv=(*self.argv, *words))


@dataclass(frozen=True)
class Mode:
    """How a probe may differ from the stock commands. The default is stock."""

    fast: bool = False
    stage_is_known: bool = False  # so commands that only tell stages apart can go
    stop_at: str | None = None  # the last phase worth running; saves a sixth of the time on codegen bugs
    find_phase: bool = False
    find_kernel: bool = False  # so that the hint names the ops that were fused into the one at fault
    backtrace: bool = True
    one_thread: bool = False  # where probes run side by side, this saves 7% of the time on codegen bugs


@dataclass(frozen=True)
class Margins:
    """What a stock tool is to let pass. One that has no relative tolerance takes `threshold`."""

    rtol: float
    atol: float
    threshold: float


@dataclass(frozen=True)
class Comparison:
    """Stock commands that compare the outputs with `expected/`, and what they print for each mismatch."""

    commands: list[Command]
    patterns: Mapping[str, str]
    files: Mapping[str, Array] = field(default_factory=dict)  # further tensors that the commands read


@dataclass(frozen=True)
class Timer:
    """A stock command that times a compiled program, and prints the milliseconds of a run after `label`."""

    command: Command
    label: str
    is_cpu_time: bool  # on one thread

    def milliseconds(self, output: str) -> float | None:
        found = re.search(rf"{re.escape(self.label)} *(\d[-+.\de]*)", output)
        return float(found[1]) if found else None


@dataclass(frozen=True)
class Kernel:
    """One piece of a compiled program, with the time that all its calls take in a run."""

    name: str
    seconds: float | None  # None if it could not be timed
    op: Hint | None  # the main one
    fused: tuple[Hint, ...] = ()  # all that it was made from
    is_estimate: bool = False  # the time is that of one call, made alone


@dataclass(frozen=True)
class Attachment:
    """Further files for a bundle, and a sentence of Markdown that tells the maintainer what they are."""

    files: Mapping[str, bytes]
    description: str
    changes: str = ""  # lines of a diff, which the description leads up to


@dataclass(frozen=True)
class Place:
    """Where in the compiler a failure is, as far as that could be found."""

    phase: str | None = None
    compiler_pass: str | None = None
    dispatch: str | None = None
    attachment: Attachment | None = None
    lowering_of: str | None = None  # the kind of an op that is wrong before any backend has seen it
    is_inferred: bool = False  # the tool names no place, so the phase and the pass are only suspects
    evidence: tuple[str, ...] = ()  # what runs have shown of where the fault is, in Markdown
    summary: str = ""  # the best of that, for a title


SameFailure = Callable[[Command, Outcome], bool]
