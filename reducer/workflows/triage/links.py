"""issues.toml: the links to the issues that the user has filed, by bug."""

from __future__ import annotations

import contextlib
import copy
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
import tomlkit
from tomlkit.exceptions import TOMLKitError

from reducer.bundle import stored
from reducer.bundle.details import details_of
from reducer.bundle.result import Result
from reducer.core.patterns import kinds_only
from reducer.errors import BadInput, first_line
from reducer.failures.kinds import is_like
from reducer.system import folders, text
from reducer.workflows.triage.rows import Bug, Row
from reducer.workflows.triage.state import Journal

LINKS = "issues.toml"
_FORMER = "former bugs"
_HEAD = "# Put the link to each bug's issue between its quotes. Later runs keep it, and show it.\n"
_URL = re.compile(r"https?://[^\s()<>|\"\\]+")


def issue_links(
    folder: Path, bugs: Iterable[str], successors: Iterable[tuple[str, str]] = ()
) -> dict[str, list[str]]:
    """Return the user's links, from issues.toml and from what they typed into report.md's Notes.

    The file gets a line for each new bug, the typed links, and for each pair in `successors` the
    first bug's links under the second. Nothing is ever taken out of it.
    """
    path = folder / LINKS
    try:
        document = tomlkit.parse(text.read_text(path, "list of issue links") if path.exists() else _HEAD)
    except TOMLKitError as error:
        raise BadInput(
            f"{path} is not valid TOML ({first_line(error)}); put each link in double quotes"
        ) from None
    for bug in bugs:
        document.setdefault(bug, "")
    inherited = [(new, url) for old, new in successors for url in _as_list(document.get(old, ""))]
    for bug, url in (*_typed_links(folder / "report.md"), *inherited):
        recorded = document.get(bug, "")
        if url in _as_list(recorded):
            continue
        if isinstance(recorded, list):
            recorded.append(url)
        else:
            document[bug] = [*_as_list(recorded), url]
    folders.write_whole(path, tomlkit.dumps(document))
    return {bug: _as_list(value) for bug, value in document.unwrap().items()}


def former_bugs(folder: Path, journal: Journal) -> dict[str, list[str]]:
    """Return the bugs that each model was under in earlier runs. The journal keeps what reports forget."""
    known = journal.get(_FORMER, dict[str, list[str]]) or {}
    before = copy.deepcopy(known)
    for report in folder.glob("report*.json"):
        with contextlib.suppress(msgspec.DecodeError):
            for name, row in msgspec.json.decode(report.read_bytes(), type=dict[str, _Reported]).items():
                known[name] = sorted({*known.get(name, ()), *(Path(one).name for one in row.bundles)})
    if known != before:
        journal.put(_FORMER, known)
    return known


class _Reported(msgspec.Struct):
    bundles: Sequence[str] = ()


def successors(
    folder: Path, former: Mapping[str, Sequence[str]], bugs: Sequence[Bug]
) -> Iterator[tuple[str, str]]:
    """Yield an earlier bug and a present one, where a model fails as it did but is reduced otherwise."""
    present = {bug.id for bug in bugs}
    for bug, row in ((one, its) for one in bugs for its in one.rows):
        for old in sorted(set(former.get(row.task.name, ())) - present):
            with contextlib.suppress(BadInput):
                if _is_same_bug(stored.read_result(folder / "bugs" / old), bug, row):
                    yield old, bug.id


def _is_same_bug(old: Result, bug: Bug, row: Row) -> bool:
    """Wrong numbers all have one signature, so the two reproducers also have to share an op."""
    signature, seen = details_of(old).signature, row.survey.signature
    kinds = [{one[0] for one in kinds_only(details_of(result).pattern)} for result in (old, bug.result)]
    share_an_op = not all(kinds) or bool(kinds[0] & kinds[1])
    return old.stage == row.survey.failed and seen is not None and is_like(signature, seen) and share_an_op


def _as_list(value: object) -> list[str]:
    return [str(one) for one in (value if isinstance(value, list) else [value]) if one]


def _typed_links(report: Path) -> Iterator[tuple[str, str]]:
    if not report.exists():
        return
    for line in text.read_text(report, "report").splitlines():
        if bug := re.search(r"\(bugs/([\w.-]+)", line):
            # Ours are written as [issue](...), and error messages in code spans; anything else was typed.
            for url in _URL.findall(re.sub(r"\[issue\]\([^)]*\)|(`+).*?\1", "", line)):
                yield bug[1], url
