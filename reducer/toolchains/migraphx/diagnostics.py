"""Read the driver's output."""

from __future__ import annotations

import re

from reducer.core import messages
from reducer.core.commands import Command
from reducer.core.diagnostics import Diagnostics
from reducer.stages import NUMERICS
from reducer.system.process import Outcome
from reducer.toolchains.migraphx.flags import DRIVER

# This message fits any kernel that fails to build. Only a trace shows why it did.
VAGUE = "No valid tuned compilation"
_MISMATCHES = ("Shape mismatch", "Non finite number found in target", "RMS Error")


class DriverDiagnostics(Diagnostics):
    alarm = "FAILED:|^error: "

    def failed(self, command: Command, outcome: Outcome) -> bool:
        """`verify` exits 0 on a mismatch, and may print its success line as well."""
        return not outcome.ok or (command.stage == NUMERICS and "FAILED:" in outcome.output)

    def usage_error(self, outcome: Outcome) -> str | None:
        """Usage errors come with exit status 0."""
        found = re.search(r"^(?:\S*: )?error: (.*)", outcome.output, re.M) if outcome.ok else None
        return f"{DRIVER}: {found[1]}" if found and "Exception in" not in outcome.output else None

    def key_lines(self, output: str) -> list[str]:
        if thrown := messages.uncaught_exception(output):
            message = re.sub(r" with (gfx|<no problem).*", "", thrown[0])
            trace = output.partition("what():")[0] or output
            return [message, *_kernel_error(trace)] if VAGUE in message else [message]
        mismatches = [kind for kind in _MISMATCHES if kind in output]
        if "FAILED:" in output and mismatches:
            return ["FAILED:", mismatches[0]]
        return super().key_lines(output)


def _kernel_error(trace: str) -> list[str]:
    """rocMLIR's errors build up to the fatal one, so it is the last of the first kernel that has any."""
    for block in re.split(r"^(?=Exception in )", trace, flags=re.M)[1:] or [trace]:
        if errors := re.findall(r"\b[Ee]rror: +(.*)", block):
            return [errors[-1]]
    return re.findall(r"\b[Ee]rror: +(.*)", trace)[-1:]
