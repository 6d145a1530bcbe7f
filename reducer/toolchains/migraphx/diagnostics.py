"""Read the driver's output."""

from __future__ import annotations

import re
from pathlib import Path

from reducer.core import Case, Hint, messages
from reducer.core.commands import Command
from reducer.core.diagnostics import Diagnostics
from reducer.stages import NUMERICS
from reducer.system.process import Outcome
from reducer.toolchains.migraphx.flags import DRIVER

# This message fits any kernel that fails to build. Only a trace shows why it did.
VAGUE = "No valid tuned compilation"
_MISUSE = re.compile(r"Failed to parse '.*' as .*|(?<=failed with )\S+: cannot open shared object file")
_NUMBER = r"-?(?:inf|\d[\d.]*(?:e[-+]\d+)?)"
_USUAL_GAP = 4e-2  # the driver's widest atol
_MISMATCHES = ("Shape mismatch", "Non finite number found in target", "RMS Error")


class DriverDiagnostics(Diagnostics):
    alarm = "FAILED:|^error: "

    def failed(self, command: Command, outcome: Outcome) -> bool:
        """`verify` exits 0 on a mismatch, and may print its success line as well."""
        return not outcome.ok or (command.stage == NUMERICS and bool(_mismatches(outcome.output)))

    def usage_error(self, outcome: Outcome) -> str | None:
        """Most usage errors come with exit status 0."""
        if thrown := _MISUSE.search(outcome.output):
            return f"{DRIVER}: {thrown[0]}"
        found = re.search(r"^(?:\S*: )?error: (.*)", outcome.output, re.M) if outcome.ok else None
        return f"{DRIVER}: {found[1]}" if found and "Exception in" not in outcome.output else None

    def headline(self, output: str) -> str | None:
        if "what():" in output or not (blocks := _mismatches(output)):
            return None
        said = re.findall(
            r"(?:Shape mismatch|Non finite number found in \w+|RMS Error:|Max diff:).*", blocks[0]
        )
        words = ", ".join(
            line.strip() for line in said if not line.strip().endswith("nan") or "finite" in line
        )
        return f"wrong results against the ref target ({words})"

    def hint(self, case: Case, outcome: Outcome, folder: Path) -> Hint | None:
        traced = re.findall(r"^operator: (\w+)\t(.*)", outcome.output, re.M)
        if traced and "what():" in outcome.output:
            kind, name = traced[-1]
            ordinal = sum(other == kind for other, _ in traced) - 1
            return Hint(names=(name,)) if name.strip() else Hint(kind=kind, ordinal=ordinal)
        named = re.search(
            r"what\(\):.*?(?:parse_(\w+)\.cpp|Unknown operator: (\w+)|op/(\w+)\.hpp)", outcome.output
        )
        if named:
            return Hint(words=(next(filter(None, named.groups())).replace("_", "").lower(),))
        return super().hint(case, outcome, folder)

    def key_lines(self, output: str) -> list[str]:
        if thrown := messages.uncaught_exception(output):
            message = re.sub(r" with (gfx|<no problem).*", "", thrown[0])
            trace = output.partition("what():")[0] or output
            return [message, *_kernel_error(trace)] if VAGUE in message else [message]
        for block in _mismatches(output):
            if kinds := [kind for kind in _MISMATCHES if kind in block]:
                return ["FAILED:", kinds[0]]
        return super().key_lines(output)


def _mismatches(output: str) -> list[str]:
    """Return what `verify` prints for each output that differs. To the driver a NaN differs from itself."""
    return [block for block in output.split("FAILED:")[1:] if not _is_same_non_finite(block)]


def _is_same_non_finite(block: str) -> bool:
    """Return whether both sides have their first NaN or Inf in one place, and no other gap is reported."""
    firsts = re.findall(r"Non finite number found in \w+ at (\d+): -?(\w+)", block)
    gaps = [float(gap) for gap in re.findall(rf"Max diff: ({_NUMBER})", block)]
    pairs = re.findall(rf"Mismatch at \d+: ({_NUMBER}) != ({_NUMBER})", block)
    gaps += [abs(float(ours) - float(theirs)) for ours, theirs in pairs]
    return len(firsts) > 1 and firsts[0] == firsts[1] and not any(gap > _USUAL_GAP for gap in gaps)


def _kernel_error(trace: str) -> list[str]:
    """rocMLIR's errors build up to the fatal one, so it is the last of the first kernel that has any."""
    for block in re.split(r"^(?=Exception in )", trace, flags=re.M)[1:] or [trace]:
        if errors := re.findall(r"\b[Ee]rror: +(.*)", block):
            return [errors[-1]]
    return re.findall(r"\b[Ee]rror: +(.*)", trace)[-1:]
