"""Pieces of the shell code with which repro.sh knows a failure. It has `$status` and `printed`."""

from __future__ import annotations

import shlex

from reducer.system import posix


def printed(pattern: str) -> str:
    return f"printed {shlex.quote(pattern)}"


def died_of(*signals: str) -> str:
    """A shell reports signal n as 128 + n, and the tools' Python wrappers as 256 - n."""
    numbers = [posix.FATAL_SIGNALS[name] for name in signals]
    statuses = " | ".join(f"{128 + number} | {256 - number}" for number in numbers)
    return f"case $status in {statuses}) true ;; *) false ;; esac"
