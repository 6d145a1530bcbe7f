"""MIGraphX's bug form. Its fields have no ids, so a link can fill only the title."""

from __future__ import annotations

import re

from reducer.core.issue_form import IssueForm
from reducer.stages import IMPORT


class _MIGraphXForm(IssueForm):
    def answers(self, stage: str, backend: str, log: str) -> dict[str, str]:
        chip = re.search(r"\bgfx\w+", log)
        if not chip and stage == IMPORT:
            return {"gpu": "None is needed."}
        return {"gpu": chip[0] if chip else "_Fill in: the output names none._"}


FORM = _MIGraphXForm(
    "ROCm/AMDMIGraphX",
    {
        "Problem Description": "{what}",
        "Operating System": "{os}",
        "CPU": "{cpu}",
        "GPU": "{gpu}",
        "ROCm Version": "{versions}",
        "Steps to Reproduce": "{steps}",
        "Additional Information": "{context}",
    },
    template="issue_report.yml",
    title_prefix="[Issue]: ",
)
