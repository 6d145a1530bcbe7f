"""The part of a toolchain that reads its output. The defaults suit most tools."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from reducer.core import messages
from reducer.core.case import Case
from reducer.core.commands import Command
from reducer.core.plans import Hint
from reducer.system.process import Outcome


@dataclass(frozen=True)
class KnownFailure:
    """A failure whose wording varies. `pattern` is an extended regex that finds all of its forms."""

    summary: str
    pattern: str
    line: str


class Diagnostics:
    alarm: str | None = None  # a regex for output that means no pass, even with exit status 0
    generated_names: tuple[str, ...] = ()  # regexes for names that the tool makes up from the program
    plumbing_frames: tuple[str, ...] = ()  # regexes for stack frames that every crash has

    def failed(self, command: Command, outcome: Outcome) -> bool:
        return not outcome.ok

    def usage_error(self, outcome: Outcome) -> str | None:
        """Return the tool's words if it refused the command itself, which is not a bug."""
        return None

    def known_failure(self, output: str) -> KnownFailure | None:
        if found := messages.GPU_FAULT.search(output):
            return KnownFailure(f"GPU fault: {found[0]}", found[0], messages.line_of(found))
        return None

    def key_lines(self, output: str) -> list[str]:
        """Return the lines that identify a failure, the most telling first."""
        return messages.key_lines(output)

    def is_vague(self, key_lines: Sequence[str]) -> bool:
        """Return whether the tool prints these words for any reason at all that it has to refuse an op."""
        return False

    def gist(self, key_lines: Sequence[str]) -> str:
        """Return the one line that tells a reader what went wrong."""
        causes = [line for line in key_lines[1:] if re.match(r"(?i)cause|because|reason|\d+: ", line)]
        return "; ".join([key_lines[0].strip(), *causes[-1:]])

    def headline(self, output: str) -> str | None:
        """Return a line in place of the gist, where the key lines alone tell a reader too little."""
        return None

    def hint(self, case: Case, outcome: Outcome, folder: Path) -> Hint | None:
        """Return where in the program the output points. By default, at the names that it quotes."""
        quoted = re.findall(r"""(?<=['"(])([^'"()\n]+)(?=['")])""", outcome.output[-4000:])
        names = tuple(name for name in dict.fromkeys(quoted) if name in case.program.names)
        return Hint(names=names) if names else None

    def left_to_cpu(self, kind: str) -> str:
        """Return an extended regex for what is printed where an accelerator has declined such an op."""
        raise NotImplementedError

    def phase(self, folder: Path) -> str | None:
        """Return the phase that failed, after a run with `Mode.find_phase`."""
        return None

    def title(self, case: Case, key_lines: Sequence[str]) -> str | None:
        """Return an issue's title, where the tool's maintainers have a usual one for such a failure."""
        return None
