"""Links and a command with which the user can file a bundle's issue. Nothing is sent from here."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, urlencode

from reducer.report import bundle, issue
from reducer.system import text

_SITE = "https://github.com"
_LONGEST_URL = 7500  # GitHub answers 414 from about 8,000 characters
_TEMPLATES = {
    "iree-org/iree": "bug_report.yml",
    "microsoft/onnxruntime": "08-general.yml",
    "ROCm/AMDMIGraphX": "issue_report.yml",
}
# A form is filled by the ids of its fields. MIGraphX's fields have none, so only its title can be.
_FIELDS = {
    "iree-org/iree": {
        "What happened?": "what-happened",
        "Steps to reproduce your issue": "reproducing",
        "Version information": "version",
        "Additional context": "additional-context",
    },
    "microsoft/onnxruntime": {
        "Describe the issue": "issue-descript",
        "To reproduce": "reproducibility",
        "OS Version": "os-dist",
        "ONNX Runtime Version or Commit ID": "ort-version",
    },
}
_SEARCH_WORDS = 8


@dataclass
class Filing:
    title: str
    body: str
    attach: str
    repository: str | None = None
    links: dict[str, str] = field(default_factory=dict)  # "new" and "duplicates"
    command: str | None = None


def filing(path: Path) -> Filing:
    with bundle.opened(path) as (folder, result):
        _, body = issue.split(text.read_text(folder / "issue.md", "issue"))
    title, repository = result.title or "", result.repository
    is_zip = path.is_file() and path.suffix == ".zip"
    home = path.parent if path.is_file() else path
    found = Filing(title, body, str(path if is_zip else home / bundle.ZIP), repository)
    if repository is not None and re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        words = re.findall(r"[\w.]{3,}", result.signature or "")
        terms = dict.fromkeys(
            [*words[-1:], *words[: _SEARCH_WORDS - 1]] if result.mismatch is None else title.split()[1:4]
        )
        found.links = {
            "new": _form_link(repository, title, body),
            "duplicates": f"{_SITE}/{repository}/issues?{urlencode({'q': ' '.join(['is:issue', *terms])})}",
        }
        source = "issue.md" if is_zip else str(home / "issue.md")
        found.command = text.pasteable(
            ["gh", "issue", "create", "--repo", repository, "--title", title, "--body-file", source]
        )
    return found


def _form_link(repository: str, title: str, body: str) -> str:
    query = {"template": _TEMPLATES[repository]} if repository in _TEMPLATES else {}
    sections = dict(re.findall(r"^### (.*?)\n\n(.*?)(?=^### |\Z)", body, re.M | re.S))
    fields = {
        name: sections.get(heading, "").strip() for heading, name in _FIELDS.get(repository, {}).items()
    }
    fields = fields if query else {"body": body}
    while True:
        encoded = urlencode({**query, "title": title, **fields}, quote_via=quote)
        link = f"{_SITE}/{repository}/issues/new?{encoded}"
        longest = max(fields, key=lambda name: len(fields[name]), default=None)
        if len(link) <= _LONGEST_URL or longest is None or fields[longest] == "Paste this from issue.md.":
            return link
        fields[longest] = "Paste this from issue.md."
