"""The protocol of a compiler's passes on one small program, and of the ways to compile it otherwise."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from reducer.core.commands import Attachment

if TYPE_CHECKING:
    from reducer.core.toolchain import Toolchain


@dataclass(frozen=True)
class PassRun:
    """One run of a pass that has changed the program."""

    phase: str
    name: str
    position: int  # in its phase
    brings: frozenset[str] = frozenset()  # the kinds of op and attribute that it is the first to make
    ends: frozenset[str] = frozenset()  # the kinds that it is the last to take away
    runs_others: bool = False  # which could not be taken one by one


class Pipeline(ABC):
    """The toolchains that it returns compile only its own program, whatever case they are given."""

    phases: Sequence[str]  # in their order, up to any that fails
    backend_phases: Collection[str] = ()  # those that generate code for one backend

    @abstractmethod
    def runs_in(self, phase: str) -> Sequence[PassRun]:
        """Return the runs of a phase, in their order."""

    @abstractmethod
    def coarsen(self, phase: str) -> bool:
        """From now on, take some passes of a phase together. Return False if they are so already."""

    @abstractmethod
    def without(self, phase: str, runs: Collection[PassRun]) -> Toolchain:
        """Return a toolchain that runs the phase pass by pass, and leaves these out."""

    @abstractmethod
    def without_any(self, phase: str, name: str) -> Toolchain:
        """Like `without`, but another run of that pass cannot make up for those that are left out."""

    @abstractmethod
    def handed_to(self, other: Self, after: str | None) -> Toolchain:
        """Return a toolchain in which another release takes over after a phase, or else at the start."""

    @abstractmethod
    def handed_within(self, other: Self, phase: str, after: PassRun | None) -> Toolchain:
        """Return one in which it takes over after a run, or else before the first of the phase."""

    @abstractmethod
    def test_of(self, run: PassRun, other: Self | None = None) -> Attachment | None:
        """Return the input of a run as a test, with what the pass changes or what `other` does otherwise.

        Return None if there is no such difference to show.
        """
