"""Links and a command with which the user can file a bundle's issue. Nothing is sent from here."""

from __future__ import annotations

import contextlib
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, urlencode

import msgspec

from reducer.bundle import archive, manifest, stored
from reducer.bundle.details import details_of, failure_of
from reducer.errors import BadInput
from reducer.system import text
from reducer.toolchains import registry

LINKS = "issues.toml"
_SITE = "https://github.com"
_LONGEST_URL = 7500  # GitHub answers 414 from about 8,000 characters
_TOO_LONG = f"Paste this from {stored.ISSUE}."  # in the place of a field that does not fit in the link
_SEARCHED_OPS = 2


@dataclass
class Filing:
    title: str
    body: str
    attach: str
    repository: str | None = None
    links: dict[str, str] = field(default_factory=dict)  # "new" and "duplicates"
    command: str | None = None
    remains: dict[str, str] = field(default_factory=dict)
    issues: list[str] = field(default_factory=list)  # those that a triage has for this bug already


class _ReportedFailure(msgspec.Struct):
    issues: list[str] = []


class _ReportedRow(msgspec.Struct):
    failures: dict[str, _ReportedFailure] = {}


def filing(path: Path) -> Filing:
    with stored.opened(path) as (folder, result):
        body = text.read_text(folder / stored.ISSUE, "issue").partition("\n")[2].strip() + "\n"
    title, repository = result.title or "", result.repository
    is_zip = path.is_file() and path.suffix == ".zip"
    home = path.parent if path.is_file() else path
    found = Filing(
        title, body, str(path if is_zip else home / archive.ZIP), repository, remains=result.remains
    )
    found.issues = _issues_of(home.resolve())
    if repository is not None and re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        terms = dict.fromkeys([*details_of(result).kinds[-_SEARCHED_OPS:], *failure_of(result).search_words])
        found.links = {
            "new": _form_link(repository, title, body),
            "duplicates": f"{_SITE}/{repository}/issues?{urlencode({'q': ' '.join(['is:issue', *terms])})}",
        }
        source = stored.ISSUE if is_zip else str(home / stored.ISSUE)
        found.command = text.pasteable(
            ["gh", "issue", "create", "--repo", repository, "--title", title, "--body-file", source]
        )
    return found


def _issues_of(bundle: Path) -> list[str]:
    """A triage's bundle is in bugs/ of its folder. The reports there also have the known file's links."""
    if bundle.parent.name != manifest.BUGS:
        return []
    triage = bundle.parent.parent
    found: list[object] = []
    with contextlib.suppress(BadInput, tomllib.TOMLDecodeError):
        links = tomllib.loads(text.read_text(triage / LINKS, "list of issue links")).get(bundle.name)
        found += links if isinstance(links, list) else [links]
    for report in sorted(triage.glob("report*.json")):
        with contextlib.suppress(OSError, msgspec.DecodeError):
            for row in msgspec.json.decode(report.read_bytes(), type=dict[str, _ReportedRow]).values():
                found += row.failures.get(bundle.name, _ReportedFailure()).issues
    return list(dict.fromkeys(str(link) for link in found if link))


def _form_link(repository: str, title: str, body: str) -> str:
    form = registry.form_of(repository)
    query = {"template": form.template} if form.template else {}
    sections = dict(re.findall(r"^### (.*?)\n\n(.*?)(?=^### |\Z)", body, re.M | re.S))
    fields = {name: sections.get(heading, "").strip() for heading, name in form.field_ids.items()}
    fields = fields if query else {"body": body}
    while True:
        encoded = urlencode({**query, "title": title, **fields}, quote_via=quote)
        link = f"{_SITE}/{repository}/issues/new?{encoded}"
        longest = max(fields, key=lambda name: len(fields[name]), default=None)
        if len(link) <= _LONGEST_URL or longest is None or fields[longest] == _TOO_LONG:
            return link
        fields[longest] = _TOO_LONG
