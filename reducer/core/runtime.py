"""The part of a toolchain that runs compiled programs on inputs of ours."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from reducer.core.case import Case
from reducer.core.commands import Attachment, Comparison, Margins, Timer
from reducer.core.flags import Flag
from reducer.core.program import Array
from reducer.system.process import RunContext


class Runtime(ABC):
    judges_itself = False  # its numerics stage is a command that compares, so no outputs are read

    @abstractmethod
    def outputs(self, case: Case, folder: Path, expected: Sequence[Array]) -> list[Array]:
        """Read the outputs that the run stage left in `folder`."""

    @abstractmethod
    def comparison(self, case: Case, expected: Sequence[Array], margins: Margins) -> Comparison:
        """Return how stock tools show a mismatch."""

    def cannot_run(self) -> str | None:
        """Return why this machine cannot run what the tool compiles, with the remedy."""
        return None

    def plainest_device(self) -> str | None:
        """Return another device that runs the same compiled program, with no threads of its own."""
        return None

    def device_limit(self, log: str) -> str | None:
        """Return the remedy, if a failed run has only met a limit of the device."""
        return None

    def narrowing(self, case: Case) -> tuple[str, float] | None:
        """Return the dtype that the flags put in place of float32, and the RMS error that then passes."""
        return None

    def overflow(self, case: Case, expected: Sequence[Array]) -> str | None:
        """Return why outputs that differ show no bug, if the flags ask for dtypes that are too narrow."""
        return None

    def narrowing_noise(self, case: Case, expected: Sequence[Array], actual: Sequence[Array]) -> str | None:
        """Return the evidence, if outputs differ only as much as the dtypes that the flags ask for allow."""
        return None

    def precision_flag(self, case: Case) -> tuple[Flag, str] | None:
        """Return the flag that the case needs to be run in its own dtypes, and what happens without it."""
        return None

    def regression_test(self, case: Case, expected: Sequence[Array], folder: Path) -> Attachment | None:
        """Return the case in the layout of the project's own tests. `folder` holds what a replay left."""
        return None

    def timer(self, case: Case) -> Timer | None:
        """Return how to time the compiled case so that other work on the machine counts least."""
        return None

    def benchmark(self, case: Case, context: RunContext) -> float | None:
        """Return the mean time of a run in milliseconds. `context.folder` holds the compiled case."""
        return None
