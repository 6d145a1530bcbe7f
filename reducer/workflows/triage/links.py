"""issues.toml: the links to the issues that the user has filed, by bug."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import tomlkit
from tomlkit.exceptions import TOMLKitError

from reducer.bundle.filing import LINKS
from reducer.errors import BadInput, first_line
from reducer.system import folders, text

_HEAD = "# Put the link to each bug's issue between its quotes. Later runs keep it, and show it.\n"
URL = re.compile(r"https?://[^\s()<>|\"\\]+")


def issue_links(
    folder: Path, bugs: Iterable[str], inherited: Iterable[tuple[str, str]] = ()
) -> dict[str, list[str]]:
    """Return the user's links, from issues.toml and from what they typed into report.md's Notes.

    The file gets a line for each new bug, the typed links, and each (bug, link) of `inherited`. Nothing is
    ever taken out of it.
    """
    document = _document(folder, bugs, inherited)
    path, content = folder / LINKS, tomlkit.dumps(document)
    if not path.exists() or content != text.read_text(path, "list of issue links"):
        folders.write_whole(path, content)
    return _links_in(document)


def links_of(folder: Path) -> dict[str, list[str]]:
    """Return the links in another triage's folder, which stays as it is."""
    return _links_in(_document(folder, (), ()))


def _document(
    folder: Path, bugs: Iterable[str], inherited: Iterable[tuple[str, str]]
) -> tomlkit.TOMLDocument:
    path = folder / LINKS
    try:
        document = tomlkit.parse(text.read_text(path, "list of issue links") if path.exists() else _HEAD)
    except TOMLKitError as error:
        raise BadInput(
            f"{path} is not valid TOML ({first_line(error)}); put each link in double quotes"
        ) from None
    for bug in bugs:
        document.setdefault(bug, "")
    for bug, url in (*_typed_links(folder / "report.md"), *inherited):
        recorded = document.get(bug, "")
        if url in _as_list(recorded):
            continue
        if isinstance(recorded, list):
            recorded.append(url)
        else:
            document[bug] = [*_as_list(recorded), url]
    return document


def _links_in(document: tomlkit.TOMLDocument) -> dict[str, list[str]]:
    return {bug: _as_list(value) for bug, value in document.unwrap().items()}


def _as_list(value: object) -> list[str]:
    return [str(one) for one in (value if isinstance(value, list) else [value]) if one]


def _typed_links(report: Path) -> Iterator[tuple[str, str]]:
    if not report.exists():
        return
    for line in text.read_text(report, "report").splitlines():
        if bug := re.search(r"\(bugs/([\w.-]+)", line):
            # Ours are written as [issue](...). A title or an error message may hold others.
            for url in URL.findall(
                re.sub(r"\[issue\]\([^)]*\)|\[(?:\\.|[^\]\\])*\]\(bugs/[^)]*\)|(`+).*?\1", "", line)
            ):
                yield bug[1], url
