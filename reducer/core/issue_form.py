"""A project's bug form on GitHub."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

_HEADINGS = {
    "What happened?": "{what}",
    "Steps to reproduce": "{steps}",
    "Versions": "{versions}",
    "Additional context": "{context}",
}


@dataclass(frozen=True)
class IssueForm:
    """`sections` maps each heading to its text.

    In the text, {what}, {steps}, {versions}, {context}, {os}, {platform}, {cpu} and {backend} are filled in.
    """

    repository: str | None
    sections: Mapping[str, str] = field(default_factory=lambda: _HEADINGS)
    template: str | None = None  # the form's file in .github/ISSUE_TEMPLATE
    field_ids: Mapping[str, str] = field(default_factory=dict)  # by heading; a link can fill only these
    title_prefix: str = ""
    names_backend: bool = True  # in the title

    def answers(self, stage: str, backend: str, log: str) -> dict[str, str]:
        """Return the text for further placeholders, which only this form has."""
        return {}


GENERAL_FORM = IssueForm(None)
