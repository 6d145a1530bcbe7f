"""Probe a failure in code generation without compiling the dispatches that have no part in it.

The front end runs as ever. Each dispatch like the one that failed is then compiled alone, unless it has
passed before. So a large candidate may pass here and fail in a whole compile, which only costs that step.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from reducer.core import messages
from reducer.core.commands import Command
from reducer.system.process import Outcome
from reducer.toolchains.iree import diagnostics

Run = Callable[[Command], Outcome]
_NOT_CONTENT = re.compile(rb"(?m)^#loc.*\n| loc\((?:[^()]|\([^()]*\))*\)|[\w$]*dispatch_\d+")
_FEW = 4  # so few dispatches are all compiled, whatever their kind


class DispatchCache:
    """Several threads may ask at once. What it remembers of passes only saves compiles."""

    def __init__(self) -> None:
        self.kind: str | None = None  # of the dispatch that fails, once that is known to fail alone
        self._passed: set[bytes] = set()

    def learn(self, command: Command, outcome: Outcome, folder: Path, run: Run) -> None:
        """Try the dispatch that the first failing compile names. `folder` holds the dumped ones."""
        error = messages.first_error(outcome.output)
        for source in (
            diagnostics.named_sources(outcome.output, folder) if error and self.kind is None else ()
        ):
            alone = messages.first_error(run(_alone(command, source, folder)).output)
            if alone and error and alone[1] == error[1]:
                self.kind = _kind(source.read_bytes())

    def compile(self, command: Command, folder: Path, run: Run) -> Outcome:
        """Return the outcome of the first dispatch that fails, or else that of the front end."""
        front = run(
            replace(
                command, argv=(*command.argv, *diagnostics.DUMP_SOURCES, "--compile-to=executable-sources")
            )
        )
        sources = {file: file.read_bytes() for file in sorted((folder / diagnostics.SOURCES).glob("*.mlir"))}
        alike = [file for file, content in sources.items() if _kind(content) == self.kind]
        for file in dict.fromkeys([*alike, *(sources if len(sources) <= _FEW else ())]) if front.ok else ():
            key = hashlib.sha256(repr(command.argv).encode() + _NOT_CONTENT.sub(b"", sources[file])).digest()
            if key not in self._passed:
                if not (outcome := run(_alone(command, file, folder))).ok:
                    return outcome
                self._passed.add(key)
        return front


def _alone(command: Command, source: Path, folder: Path) -> Command:
    program, _, *flags = command.argv
    flags = [flag for flag in flags if not flag.startswith("--iree-input-type")]
    return replace(
        command, argv=(program, str(source.relative_to(folder)), "--compile-mode=hal-executable", *flags)
    )


def _kind(source: bytes) -> str:
    """Return the first word of a dispatch's name, such as conv."""
    found = re.search(rb"dispatch_\d+_([a-z]+)", source)
    return found[1].decode() if found else ""
