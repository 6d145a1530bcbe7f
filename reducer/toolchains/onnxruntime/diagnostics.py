"""Read ONNX Runtime's output."""

from __future__ import annotations

import re
from collections.abc import Sequence

from reducer.core.diagnostics import Diagnostics
from reducer.system.process import Outcome
from reducer.toolchains.onnxruntime.sessions import LEFT


class OnnxRuntimeDiagnostics(Diagnostics):
    def usage_error(self, outcome: Outcome) -> str | None:
        """A provider that cannot start falls back to the CPU, and the bug would seem to be gone."""
        found = re.search(
            r"Failed to create \w+ExecutionProvider(?:: .*)?|Failed to create [\w.-]+: it finds no device.*|"
            r"Unsupported model IR version: [^\n]*",
            outcome.output,
        )
        return found[0] if found else None

    def left_to_cpu(self, kind: str) -> str:
        return f"^{LEFT}( .*)? {re.escape(kind)}( |$)"

    def key_lines(self, output: str) -> list[str]:
        """The Python function that raised one of its errors is always the same, so that is left out."""
        lines = super().key_lines(output)
        if lines and "ONNXRuntimeError" in lines[0]:
            return lines[0].split(" Status Message: ")
        return lines

    def gist(self, key_lines: Sequence[str]) -> str:
        """Leave out the status code, and the sentence that only names the node."""
        if "ONNXRuntimeError" not in key_lines[0]:
            return super().gist(key_lines)
        return re.sub(
            r"^.*?\[ONNXRuntimeError\] : \d+ : (\w+) : (Load model from \S+ failed: ?)?",
            r"\1: ",
            key_lines[-1],
        )
