"""The parts of a toolchain that read what others ran: pasted logs, and the folders of a test suite."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reducer.core.flags import Flag, Kind
from reducer.options import Options


class LogReader:
    """How a tool's commands look in a log."""

    programs: Mapping[str, Kind]  # each one's name, and the kind of flag that it takes
    artefacts: tuple[str, ...] = ()  # suffixes of the files that its commands write and read
    adding_up: tuple[str, ...] = ()  # flags of which each repeat counts, and not only the last

    def is_ours(self, flag: Flag) -> bool:
        """Return whether we give this flag ourselves: what to run, on which values, and how often."""
        return False

    def tensor_option(self, flag: Flag) -> str | None:
        """Return "inputs" or "expected", if the flag gives the next of those."""
        return None

    def read_tensor(self, flag: Flag, folders: Sequence[Path]) -> object | None:
        """Return such a flag's array or file, or None if it cannot be had from the log and these folders."""
        return None

    def as_option(self, flag: Flag) -> dict[str, Any]:
        """Return the option of ours that takes this flag's place, if one does."""
        return {}


@dataclass(frozen=True)
class SuiteTest:
    """What a test's folder says about how to run it."""

    model: Path
    commands: str  # as a log
    options: Options


class Suite(ABC):
    """A test suite that leaves one folder for each model."""

    steps: Mapping[str, Sequence[str]]  # the rows of its summary table, each with the stages that it covers

    @abstractmethod
    def is_test_folder(self, path: Path) -> bool: ...

    @abstractmethod
    def failed_stage(self, folder: Path) -> str | None:
        """Return the stage at which the suite's last run failed."""

    @abstractmethod
    def read(self, folder: Path, options: Options) -> SuiteTest:
        """Read a test. The user's options win over the test's own."""

    @abstractmethod
    def keeps(self, flag: Flag, test: SuiteTest) -> bool:
        """Return whether a flag in the test's commands should be used."""
