"""The protocols of what says which results a program should have."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from reducer.core.case import Case
from reducer.core.program import Array, Program
from reducer.system.process import Cancel

Values = dict[str, Array]


class Unrunnable(Exception):
    """A reference cannot run a program. With `at_load`, no other inputs would change that."""

    def __init__(self, output: str, at_load: bool = False) -> None:
        super().__init__(output.strip().rpartition("\n")[2] or "it crashed or timed out")
        self.at_load = at_load


class Reference(ABC):
    name: str  # as an issue names it

    @abstractmethod
    def outputs(self, case: Case, cancel: Cancel) -> list[Array]:
        """Return the case's outputs, or raise Unrunnable."""


class Interpreter(Reference):
    """A reference that needs no compilation, and can show any value inside a program."""

    rounds_each_op = False  # it keeps no more precision from op to op than the dtypes say

    @abstractmethod
    def values(
        self,
        program: Program,
        names: Sequence[str],
        feeds: Sequence[Mapping[str, Array]],
        cancel: Cancel,
        brief: bool = False,
    ) -> list[Values]:
        """Return these values for each feed, or raise Unrunnable. `brief` gives only dtypes and shapes."""

    def start(self) -> None:
        """Begin to load in the background, since it will be needed soon."""
