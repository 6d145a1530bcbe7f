"""The protocol of a program format. Each has a folder under reducer/formats/."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from reducer.core.case import Case
from reducer.core.program import Program
from reducer.core.reference import Interpreter
from reducer.system.environment import Environment
from reducer.system.process import Limits, Outcome, RunContext


class Format(ABC):
    name: str  # as people write it
    suffixes: tuple[str, ...]  # the first is the usual one
    native_tool: str | None = None  # the toolchain that runs the format as it is, for native_inference
    packages: tuple[str, ...] = ()  # its own importer's, whose versions an issue names
    has_plainest_forms: bool = False  # its edits can take away all that is unusual about an op

    @property
    def filename(self) -> str:
        """The name of a reproducer in this format."""
        return f"repro{self.suffixes[0]}"

    def recognises(self, path: Path) -> bool:
        return path.suffix.lower() in self.suffixes

    @abstractmethod
    def load(self, path: Path, environment: Environment) -> Program:
        """Read a program, or raise BadInput. `environment` holds the toolchain that it is meant for."""

    def reloaded(self, program: Program, path: Path, environment: Environment) -> Program:
        """Return a program as it is after being written to `path`."""
        return self.load(path, environment)

    @abstractmethod
    def trivial(
        self, environment: Environment, dtypes: Sequence[str] = ("float32",), like: Program | None = None
    ) -> Program:
        """Return a program that only hands back its inputs, which are four elements of each dtype.

        It is written in the same version of the format as `like`, or else in one that every compiler takes.
        """

    def doublings(self, environment: Environment) -> Sequence[Case]:
        """Return cases that each double four numbers with another op, with their inputs and outputs.

        A trivial program may compile to no kernel at all, where each of these has to launch one.
        """
        return ()

    def run_script(self, name: str, context: RunContext) -> Outcome | None:
        """Run a program's `import_script` without Python's start-up, if the format can."""
        return None

    def as_object(self, path: Path) -> object:
        """Return a written program in the form that a Python oracle is given."""
        return path.read_text(errors="replace")

    def interpreters(self, limits: Limits, environment: Environment) -> tuple[Interpreter, ...]:
        """Return what can run the format directly, most trusted first. `environment` has the native tool."""
        return ()
