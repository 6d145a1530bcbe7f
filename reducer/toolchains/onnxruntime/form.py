"""ONNX Runtime's bug form."""

from __future__ import annotations

import platform

from reducer.core.issue_form import IssueForm

_ARCHITECTURES = {"x86_64": "X64", "AMD64": "X64", "aarch64": "ARM64"}


class _OnnxRuntimeForm(IssueForm):
    def answers(self, stage: str, backend: str, log: str) -> dict[str, str]:
        return {
            "architecture": _ARCHITECTURES.get(platform.machine(), platform.machine().upper()),
            "provider": "Default CPU" if backend in ("", "CPU") else backend,
        }


FORM = _OnnxRuntimeForm(
    "microsoft/onnxruntime",
    {
        "Describe the issue": "{what}",
        "To reproduce": "{steps}",
        "Urgency": "_No response_",
        "Platform": "{platform}",
        "OS Version": "{os}",
        "ONNX Runtime Installation": "Released Package",
        "ONNX Runtime Version or Commit ID": "{versions}",
        "ONNX Runtime API": "Python",
        "Architecture": "{architecture}",
        "Execution Provider": "{provider}",
        "Additional context": "{context}",
    },
    template="08-general.yml",
    field_ids={
        "Describe the issue": "issue-descript",
        "To reproduce": "reproducibility",
        "OS Version": "os-dist",
        "ONNX Runtime Version or Commit ID": "ort-version",
    },
)
