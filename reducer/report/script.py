"""repro.sh: the stock commands, and a check of whether they fail in the same way."""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reducer.core.commands import Command
from reducer.oracle.records import Slowdown
from reducer.oracle.signature import HEAP_DAMAGE, NO_MEMORY, Signature
from reducer.system import posix, templates, text
from reducer.system.process import Limits

NAME = "repro.sh"
WORK_VARIABLE = "REPRO_DIR"
LOCAL_PATHS = "local-paths.txt"  # where the user's own programs are. It is not in the zip
PATHS_VARIABLE = "REPRO_PATHS"
BASELINE_VARIABLE = "BASELINE"
SUBJECT = "subject"  # the folder in which the script of a slowdown runs the side under test


@dataclass(frozen=True)
class Timing:
    """How the script times each side's last command. One without a label is a compile."""

    measured: Slowdown
    factor: float | None  # None where the threshold is a time
    label: str | None
    baseline_commands: Sequence[Command]
    baseline_label: str | None
    needs_tools: bool  # the baseline's are not on PATH
    rounds: int
    baseline_variables: Mapping[str, str]


@dataclass(frozen=True)
class Recipe:
    """All that a replay needs. The failure is in the stage of the last command."""

    files: Sequence[str]
    commands: Sequence[Command]
    variables: Mapping[str, str]
    signature: Signature
    limits: Limits
    tries: int = 1
    fails_with_zero: bool = False  # exit status 0 does not rule the failure out
    inverted: bool = False  # exit status 0 is the failure
    alarm: str | None = None
    timing: Timing | None = None

    @property
    def meets_a_limit(self) -> bool:
        found = self.signature.kind == "match" and re.search(self.signature.parts[0], "timed out\n")
        return self.signature.kind in ("hang", "memory") or bool(found)

    @property
    def local_paths(self) -> dict[str, str]:
        return _local_names([word for command in self.commands for word in (*command.prefix, *command.argv)])

    def lines(self) -> list[str]:
        """The commands as a person would paste them."""
        names = self.local_paths
        return [text.pasteable(names.get(w, w) for w in (*one.prefix, *one.argv)) for one in self.commands]

    def script_line(self, command: Command) -> str:
        """The same, where the script looks up each of the user's own programs."""
        names = self.local_paths
        return " ".join(
            f'"$(own {shlex.quote(names[word])})"' if word in names else text.pasteable([word])
            for word in (*command.prefix, *command.argv)
        )

    def all_variables(self) -> dict[str, str]:
        return {**self.variables, **self.commands[-1].env}


def _local_names(words: Sequence[str]) -> dict[str, str]:
    """Return the bare name for each word that is a path on this machine, where no other has that name."""
    paths = (
        word
        for word in words
        if os.path.isabs(word) and os.path.exists(word) and not word.startswith("/dev/")
    )
    by_name = {os.path.basename(path): path for path in paths}
    return {path: name for name, path in by_name.items() if name}


def portable_command(command: str) -> str:
    words = shlex.split(command)
    return shlex.join(os.path.basename(word) or word if os.path.isabs(word) else word for word in words)


def render(recipe: Recipe) -> str:
    failing = recipe.commands[-1].stage
    lines = [(command.stage, recipe.script_line(command)) for command in recipe.commands]
    return templates.render(
        f"report/templates/{'slowdown' if recipe.timing else 'repro'}.sh.j2",
        baseline=BASELINE_VARIABLE,
        subject=SUBJECT,
        recipe=recipe,
        quote=shlex.quote,
        work=WORK_VARIABLE,
        paths=(PATHS_VARIABLE, LOCAL_PATHS),
        earlier=[line for stage, line in lines if stage != failing],
        failing=[line for stage, line in lines if stage == failing],
        seconds=math.ceil(recipe.limits.seconds),
        same=_same(recipe.signature),
        died=_status_in(("SIGKILL", "SIGABRT", "SIGSEGV")),
        no_memory=_printed(NO_MEMORY),
    )


def _same(signature: Signature) -> str | None:
    if signature.pattern is not None:
        return _printed(signature.pattern)
    if signature.kind == "message":
        return " && ".join(map(_printed, signature.patterns))
    if signature.kind == "match":
        return _matched(signature.parts[0])
    if signature.kind == "exit":
        return f'[ "$status" -eq {signature.parts[0].rpartition(" ")[2]} ]'
    if signature.kind == "corruption":
        return f"{{ {_status_in(('SIGSEGV', 'SIGBUS', 'SIGABRT'))} || {_printed(HEAP_DAMAGE)}; }}"
    if signature.kind != "crash":
        return None
    signal = signature.parts[0]
    tests = [_status_in([signal]) if signal in posix.FATAL_SIGNALS else _printed("Stack dump:")]
    tests.append(f"! {_printed('LLVM ERROR|Assertion .* failed')}")
    # Frames have names only where llvm-symbolizer is installed.
    named = (pattern for pattern in signature.patterns if "+0x" not in pattern)
    tests += (f"{{ ! {_printed('PrintStackTrace')} || {_printed(pattern)}; }}" for pattern in named)
    return " && ".join(tests)


def _printed(pattern: str) -> str:
    return f"printed {shlex.quote(pattern)}"


def _status_in(signals: Sequence[str]) -> str:
    """A shell reports signal n as 128 + n, and the tools' Python wrappers as 256 - n."""
    numbers = [posix.FATAL_SIGNALS[name] for name in signals]
    statuses = " | ".join(f"{128 + number} | {256 - number}" for number in numbers)
    return f"case $status in {statuses}) true ;; *) false ;; esac"


def _matched(regex: str) -> str:
    """grep where it reads the regex as Python does."""
    if regex.isascii() and not re.search(r"\$|\\\w|\(\?|[*+?}]\?|\n|\[[^\]]*\\", regex):
        return f"grep -aEq -e {shlex.quote(regex)} log"
    program = (
        "import re, sys; sys.exit(not re.search(sys.argv[1], open('log', errors='replace').read(), re.M))"
    )
    return f"python3 -c {shlex.quote(program)} {shlex.quote(regex)}"
