"""repro.sh: the stock commands, and a check of whether they fail in the same way."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reducer.oracle import masking
from reducer.oracle.signature import HEAP_DAMAGE, NO_MEMORY, Signature
from reducer.system import posix, text
from reducer.system.process import Limits
from reducer.toolchains.base import Command

WORK_VARIABLE = "REPRO_DIR"
_FAILED = '[ "$status" -ne 0 ]'
_OTHER = "exit 125"
_HEAD = f"""\
#!/bin/sh
# Exits 1 on the same failure, 0 on a pass and 125 on anything else, so `git bisect run` can use it.
# The tools come from PATH. To keep what they write, set {WORK_VARIABLE} to an empty folder.
here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd) || exit 125
work=${{{WORK_VARIABLE}:-$(mktemp -d)}} || exit 125
[ -n "${{{WORK_VARIABLE}:-}}" ] || trap 'cd / && rm -rf "$work"' EXIT
trap 'exit 125' INT TERM
"""
_RUN = """\
run() {
  printf '+ %s\\n' "$*"
  "$@" >log 2>&1 </dev/null
  status=$?
  cat log
}
printed() { LC_ALL=C tr -s '\\t ' '  ' <log | grep -aEq -e "$1"; }
"""
_TIMEOUT = """\
# macOS has no timeout of its own.
command -v timeout >/dev/null || timeout() {
  perl -e '$s = shift; $p = fork or do { setpgrp; exec @ARGV or exit 127 };
    $SIG{ALRM} = sub { kill -9, $p; exit 124 }; alarm $s; wait;
    exit($? & 127 ? 128 + ($? & 127) : $? >> 8)' "$@"
}
"""


@dataclass(frozen=True)
class Recipe:
    """All that a replay needs. The failure is in the stage of the last command."""

    files: Sequence[str]
    commands: Sequence[Command]
    variables: Mapping[str, str]
    unset: Sequence[str]
    signature: Signature
    limits: Limits
    tries: int = 1
    fails_with_zero: bool = False  # exit status 0 does not rule the failure out
    inverted: bool = False  # exit status 0 is the failure
    alarm: str | None = None

    @property
    def meets_a_limit(self) -> bool:
        found = self.signature.kind == "match" and re.search(self.signature.parts[0], "timed out\n")
        return self.signature.kind in ("hang", "memory") or bool(found)

    def lines(self) -> list[str]:
        """The commands as a person would paste them."""
        return [text.pasteable([*command.prefix, *command.argv]) for command in self.commands]

    def all_variables(self) -> dict[str, str]:
        return {**self.variables, **self.commands[-1].env}


def render(recipe: Recipe) -> str:
    copies = " ".join(f'"$here"/{shlex.quote(name)}' for name in recipe.files)
    lines = [_HEAD + f'cp -R {copies} "$work" && cd "$work" || exit 125']
    lines += [f"unset {' '.join(recipe.unset)}"] * bool(recipe.unset)
    lines += (f"export {name}={shlex.quote(value)}" for name, value in recipe.all_variables().items())
    lines.append("\n" + _RUN + _TIMEOUT * recipe.meets_a_limit)
    limit = f"timeout {math.ceil(recipe.limits.seconds)} " * recipe.meets_a_limit
    attempt: list[str] = []
    for command in recipe.commands:
        words = shlex.join([*command.prefix, *command.argv])
        if command.stage == recipe.commands[-1].stage:
            attempt += [f"run {limit}{words}", *_verdict(recipe)]
        else:
            lines += [f"run {words}", '[ "$status" -eq 0 ] || exit 125']
    if recipe.signature.runaway:
        lines.append(f"ulimit -d {recipe.limits.memory // 1024} 2>/dev/null  # it keeps taking memory")
    if recipe.tries == 1:
        return "\n".join([*lines, *attempt, "exit 0", ""])
    lines += [
        "# The failure may not show on every run.",
        "try=0 answer=0",
        f'while [ "$try" -lt {recipe.tries} ]; do',
    ]
    again = (f"  {line.replace(_OTHER, '{ answer=125; continue; }')}" for line in attempt)
    return "\n".join([*lines, "  try=$((try + 1))", *again, "done", 'exit "$answer"', ""])


def _verdict(recipe: Recipe) -> list[str]:
    """Lines that exit unless the command passed."""
    if recipe.inverted:
        return ["case $status in 0) exit 1 ;; 126 | 127) exit 125 ;; esac"]
    lines = []
    if recipe.meets_a_limit:
        seconds = math.ceil(recipe.limits.seconds)
        action = "exit 1" if recipe.signature.kind != "memory" or recipe.signature.runaway else "exit 125"
        lines.append(f'if [ "$status" -eq 124 ]; then echo "timed out after {seconds} s"; {action}; fi')
    if recipe.signature.runaway:
        hung = " before it timed out" * (recipe.signature.kind == "hang")
        died = _status_in(("SIGKILL", "SIGABRT", "SIGSEGV"))
        lines.append(f'if {died} || {_printed(NO_MEMORY)}; then echo "out of memory{hung}"; exit 1; fi')
    elif test := _same(recipe.signature):
        lines.append(f"if {'' if recipe.fails_with_zero else _FAILED + ' && '}{test}; then exit 1; fi")
    lines.append(f'[ "$status" -eq 0 ] || {_OTHER}')
    return lines + [f"! {_printed(recipe.alarm or '')} || exit 125"] * bool(recipe.alarm)


def _same(signature: Signature) -> str | None:
    if signature.pattern is not None:
        return _printed(signature.pattern)
    if signature.kind == "message":
        return " && ".join(_printed(masking.as_pattern(part)) for part in signature.parts)
    if signature.kind == "match":
        return _matched(signature.parts[0])
    if signature.kind == "exit":
        return f'[ "$status" -eq {signature.parts[0].rpartition(" ")[2]} ]'
    if signature.kind == "corruption":
        return f"{{ {_status_in(('SIGSEGV', 'SIGBUS', 'SIGABRT'))} || {_printed(HEAP_DAMAGE)}; }}"
    if signature.kind != "crash":
        return None
    signal, *frames = signature.parts
    tests = [_status_in([signal]) if signal in posix.FATAL_SIGNALS else _printed("Stack dump:")]
    tests.append(f"! {_printed('LLVM ERROR|Assertion .* failed')}")
    # Frames have names only where llvm-symbolizer is installed.
    named = (frame for frame in frames[:1] if "+0x" not in frame)
    tests += (
        f"{{ ! {_printed('PrintStackTrace')} || {_printed(masking.as_pattern(frame))}; }}" for frame in named
    )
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
    if not re.search(r"\\\w|\(\?|[*+?}]\?|\n|\[[^\]]*\\", regex):
        return f"grep -aEq -e {shlex.quote(regex)} log"
    program = (
        "import re, sys; sys.exit(not re.search(sys.argv[1], open('log', errors='replace').read(), re.M))"
    )
    return f"python3 -c {shlex.quote(program)} {shlex.quote(regex)}"
