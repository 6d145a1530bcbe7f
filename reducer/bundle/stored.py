"""The bundle's folder: writing what describes its reproducer, and opening it again."""

from __future__ import annotations

import contextlib
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from reducer.bundle import archive, manifest, markdown, page, script, sections
from reducer.bundle.archive import ZIP
from reducer.bundle.details import failure_of
from reducer.bundle.homes import Homes, Standing
from reducer.bundle.issue import with_summary
from reducer.bundle.manifest import PAGE
from reducer.bundle.published import published
from reducer.bundle.result import FORMAT, RESULT, Result, Size, to_json
from reducer.bundle.results import place_keys
from reducer.core import files
from reducer.errors import BadInput, first_line
from reducer.experiments.bench import Trial
from reducer.explain.whereabouts import Whereabouts
from reducer.formats.registry import suffixes
from reducer.system import folders, text

ISSUE = "issue.md"
_OUR_LINE = re.compile(r"- `[^`]*`|- and \d+ more|\|.*\|")


class _Described(msgspec.Struct):
    stage: str
    before: Size
    after: Size


def standing_of(result: Result) -> Standing:
    """A verified bundle is better than one that is not, and a finished one than one that was stopped.

    Of two that were stopped, the smaller is better.
    """
    is_finished, size = result.status != "stopped", result.after or Size(0, 0)
    left = (0, 0) if is_finished else (-size.nodes, -size.bytes)
    return Standing(result.model, (result.verified, is_finished, *left), is_draft=not result.verified)


HOMES = Homes("bundle", "repro", lambda folder: standing_of(read_result(folder)))


def read_result(folder: Path) -> Result:
    if not (folder / RESULT).is_file():
        raise BadInput(
            f"{folder} is not a bundle, as it has no {RESULT}; give a bundle's folder or its {ZIP}"
        )
    try:
        data = msgspec.json.decode(text.read_text(folder / RESULT, "result"), type=dict)
        if isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise BadInput(f"{folder} is a bundle of format {data['format']}; upgrade onnx-reduce to open it")
        result = msgspec.convert(data, Result)
        if result.replay:
            failure_of(result)
            msgspec.convert(data, _Described)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise BadInput(
            f"{folder / RESULT} is damaged ({first_line(error)}); unpack it again from {ZIP}"
        ) from None
    if not result.replay:
        raise BadInput(f"{folder / RESULT} does not describe a reproducer; give a folder that `reduce` wrote")
    return result


def is_bundle(path: Path) -> bool:
    return (path / RESULT).is_file() or (path.suffix not in suffixes() and zipfile.is_zipfile(path))


@contextlib.contextmanager
def opened(path: Path) -> Iterator[tuple[Path, Result]]:
    """A bundle's folder and result, from the folder, a file in it, or the zip."""
    if not path.exists():
        raise BadInput(f"{path}: no such bundle; check the path")
    if path.suffix != ".zip" or path.is_dir():
        folder = path if path.is_dir() else path.parent
        yield folder, read_result(folder)
        return
    with folders.scratch() as folder:
        archive.unpack(path, folder)
        yield folder, read_result(folder)


def is_verified(folder: Path) -> bool:
    old = HOMES.standing(folder)
    return old is not None and not old.is_draft


def is_finished(folder: Path) -> bool:
    return is_verified(folder) and read_result(folder).status != "stopped"


def write_summary(folder: Path, result: Result, issue_text: str, quick: bool = False) -> list[str]:
    """Add the issue, the result, the page and the zip to a new bundle. For the rest, see `archive.pack`."""
    for name, content in _summary(result, issue_text).items():
        folders.write_whole(folder / name, content)
    return archive.pack(folder, _zipped(folders.files_in(folder)), quick, _in_zip(result))


def add_section(folder: Path, result: Result, heading: str, section: str) -> None:
    """Add to the issue of a bundle from an earlier run. The user may have edited it, and those edits stay."""
    issue, is_edited = _stored_issue(folder), manifest.is_edited(folder, ISSUE)
    added = result.replay.setdefault("added", {})  # a checksum of each line that we have put in each section
    last, added[heading] = added.get(heading), list(map(_checksum, section.splitlines()))

    def is_ours(line: str) -> bool:
        if last is None:  # the bundle has no such list, so the form of a line has to tell
            return not is_edited or bool(_OUR_LINE.fullmatch(line))
        return not is_edited or _checksum(line) in last

    _store(folder, result, sections.with_section(issue, heading, section, is_ours))


def _checksum(line: str) -> int:
    return zlib.crc32(line.encode(errors="replace"))


def add_workaround(folder: Path, sentence: str, example: Trial | None) -> None:
    result = replace(read_result(folder), workarounds=[sentence])
    if example and example.case:
        program = example.case.program
        manifest.update(folder, {files.name_for(program, "workaround"): files.content_of(program)})
    add_section(folder, result, *sections.workarounds(result, example))


def add_whereabouts(folder: Path, result: Result, found: Whereabouts) -> None:
    """Put better evidence on where the bug is in the place of a bundle's own."""
    title = (result.title or "").removesuffix(f"; {result.place.get('summary')}")
    result.place, result.evidence = place_keys(found.place), list(found.place.evidence)
    if found.test:
        manifest.update(folder, found.test.files)
        [result.pass_test] = found.test.files
        add_section(folder, result, sections.PASS_TEST, sections.pass_test(found.test))
    add_section(folder, result, sections.EVIDENCE, sections.evidence(result.evidence))
    retitle(folder, result, with_summary(title, found.place.summary))


def retitle(folder: Path, result: Result, title: str) -> None:
    """Give a stored bundle, and its result, another title. One that the user has written stays."""
    old, new = (f"# {markdown.escape(words)}\n" for words in (result.title or "", title))
    content = _stored_issue(folder).replace(old, new, 1)
    result.title = title
    _store(folder, result, content)


def _stored_issue(folder: Path) -> str:
    """Files that have been deleted beside the zip are put back first, or a new zip would lack them."""
    for name in manifest.read_manifest(folder):
        if not (folder / name).exists() and (content := archive.read(folder, name)) is not None:
            folders.write_whole(folder / name, content)
    return text.read_text(folder / ISSUE, "issue")


def _store(folder: Path, result: Result, content: str) -> None:
    manifest.update(folder, _summary(result, content))
    names = [name for name in manifest.read_manifest(folder) if (folder / name).is_file()]
    archive.pack(folder, _zipped(names), published=_in_zip(result))


def _summary(result: Result, issue_text: str) -> dict[str, str | bytes]:
    title = result.title or "Reproducer"
    html = page.render("bundle/templates/bundle.html.j2", title=title, result=result, issue=issue_text)
    return {ISSUE: issue_text, RESULT: _stored(result), PAGE: html}


def _in_zip(result: Result) -> dict[str, bytes]:
    return {RESULT: _stored(published(result))}


def _stored(result: Result) -> bytes:
    portable = {name: value for name, value in msgspec.to_builtins(result).items() if name != "bundle"}
    return to_json(portable).encode()


def _zipped(names: Iterable[str]) -> list[str]:
    zipped = (name for name in names if name not in (PAGE, script.LOCAL_PATHS))
    return [name for name in zipped if not name.startswith(f"{manifest.OTHERS}/")]
