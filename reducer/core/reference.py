"""The protocols of what says which results a program should have."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from reducer.core.case import Case
from reducer.core.program import Array, Program
from reducer.system.process import Cancel

Values = dict[str, Array]


class Unrunnable(Exception):
    """A reference cannot run a program.

    With `at_load`, no other inputs would change that. With `invalid`, the reference says that the program or
    its inputs are wrong, and not just beyond it.
    """

    def __init__(self, output: str, at_load: bool = False, invalid: bool = False) -> None:
        super().__init__(output.strip().rpartition("\n")[2] or "it crashed or timed out")
        self.at_load = at_load
        self.invalid = invalid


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

    @abstractmethod
    def try_feeds(
        self, program: Program, names: Sequence[str], feeds: Sequence[Mapping[str, Array]], cancel: Cancel
    ) -> list[Values | None]:
        """Like `values` with `brief`, but a feed on which the run fails gets None."""

    def start(self) -> None:
        """Begin to load in the background, since it will be needed soon."""


class ExpectedOutputs(Reference):
    """The outputs that the user gave. `fallback` has those that they left out."""

    name = "the reporter's expected outputs"

    def __init__(self, fallback: Reference | None = None) -> None:
        self._fallback = fallback

    def outputs(self, case: Case, cancel: Cancel) -> list[Array]:
        names, values = case.graph.outputs, dict(case.expected)
        if missing := [name for name in names if name not in values]:
            if self._fallback is None or len(missing) == len(names):
                raise Unrunnable(f"no expected value is given for output {missing[0]!r}", at_load=True)
            values = dict(zip(names, self._fallback.outputs(case, cancel), strict=True)) | values
        return [values[name] for name in names]
