"""Read the output of a command that may wrap any tool."""

from __future__ import annotations

from collections.abc import Sequence

from reducer.core import Case
from reducer.core.commands import Command
from reducer.core.diagnostics import Diagnostics, KnownFailure
from reducer.system.process import Outcome
from reducer.toolchains import registry


class AnyToolDiagnostics(Diagnostics):
    """Asks each installed toolchain, and takes the first that reads more than the general rules do."""

    def __init__(self) -> None:
        self._others = [tool.diagnostics for tool in registry.installed()]
        self.generated_names = tuple(name for other in self._others for name in other.generated_names)
        self.plumbing_frames = tuple(name for other in self._others for name in other.plumbing_frames)

    def known_failure(self, output: str) -> KnownFailure | None:
        return next(filter(None, (other.known_failure(output) for other in self._others)), None)

    def key_lines(self, output: str) -> list[str]:
        general = super().key_lines(output)
        return next(
            (lines for other in self._others if (lines := other.key_lines(output)) != general), general
        )

    def is_vague(self, key_lines: Sequence[str]) -> bool:
        return any(other.is_vague(key_lines) for other in self._others)

    def gist(self, key_lines: Sequence[str]) -> str:
        general = super().gist(key_lines)
        return next((line for other in self._others if (line := other.gist(key_lines)) != general), general)

    def title(self, case: Case, key_lines: Sequence[str]) -> str | None:
        return next(filter(None, (other.title(case, key_lines) for other in self._others)), None)


class InterestingDiagnostics(Diagnostics):
    """For a script in llvm-reduce's convention, which has judged already, whatever it printed."""

    def failed(self, command: Command, outcome: Outcome) -> bool:
        return outcome.ok

    def key_lines(self, output: str) -> list[str]:
        return [""]
