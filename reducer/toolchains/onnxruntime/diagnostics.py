"""Read ONNX Runtime's output."""

from __future__ import annotations

import re

from reducer.core.diagnostics import Diagnostics
from reducer.system.process import Outcome


class OnnxRuntimeDiagnostics(Diagnostics):
    def usage_error(self, outcome: Outcome) -> str | None:
        """A provider that cannot start falls back to the CPU, and the bug would seem to be gone."""
        found = re.search(
            r"Failed to create \w+ExecutionProvider|Unsupported model IR version: [^\n]*", outcome.output
        )
        return found[0] if found else None

    def key_lines(self, output: str) -> list[str]:
        """The Python function that raised one of its errors is always the same, so that is left out."""
        lines = super().key_lines(output)
        if lines and "ONNXRuntimeError" in lines[0]:
            return lines[0].split(" Status Message: ")
        return lines
