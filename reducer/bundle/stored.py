"""The bundle's folder: choosing it, writing what describes its reproducer, and opening it again."""

from __future__ import annotations

import contextlib
import itertools
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

from reducer.bundle import archive, manifest, markdown, page, script, sections
from reducer.bundle.archive import ZIP
from reducer.bundle.details import failure_of
from reducer.bundle.manifest import PAGE, STAGING, UNFINISHED
from reducer.bundle.published import published
from reducer.bundle.result import FORMAT, RESULT, Result, Size
from reducer.errors import BadInput, first_line
from reducer.formats.registry import suffixes
from reducer.system import folders, locks, text

ISSUE = "issue.md"


class _Described(msgspec.Struct):
    stage: str
    before: Size
    after: Size


def default_name(model: Path) -> str:
    stem = model.name if model.is_dir() else model.stem
    return f"{model.absolute().parent.name if stem == 'model' else stem or model.resolve().name}-repro"


def _checked(folder: Path, identity: Mapping[str, str]) -> Path:
    if _is_anothers(folder, identity):
        raise BadInput(f"{folder} holds the bundle of another model; choose another folder with -o")
    if folder.exists() and not (
        folder.is_dir() and (_read(folder) or all(e.name == STAGING for e in folder.iterdir()))
    ):
        raise BadInput(f"{folder} holds something other than a bundle; choose another folder with -o")
    existing = next(parent for parent in (folder.absolute(), *folder.absolute().parents) if parent.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise BadInput(f"{folder} cannot be written to; choose another folder with -o")
    return folder


@contextlib.contextmanager
def claimed_folder(
    wanted: str | None, model: Path, identity: Mapping[str, str], note: Callable[[str], None]
) -> Iterator[Path]:
    """Choose the bundle's folder, and keep other runs out of it. What it holds may change during a wait."""
    folder = Path(wanted or default_name(model))
    for number in itertools.count(2):
        with locks.output_folder(folder, note):
            if wanted is not None or not _is_anothers(folder, identity):
                yield _checked(folder, identity)
                return
        folder = Path(f"{default_name(model)}-{number}")


def _is_anothers(folder: Path, identity: Mapping[str, str]) -> bool:
    """An unfinished bundle belongs to the file, whatever is in that now; a finished one to its content."""
    old = _read(folder)
    if old is None or old.model.get("content") == identity["content"]:
        return False
    return old.verified or old.model.get("path") != identity["path"]


def _read(folder: Path) -> Result | None:
    try:
        return read_result(folder) if (folder / RESULT).is_file() else None
    except BadInput:
        return None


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


def unfinished_home(folder: Path) -> Path:
    """A result that is not verified never replaces one that is."""
    return folder / UNFINISHED if is_verified(folder) else folder


def is_verified(folder: Path) -> bool:
    old = _read(folder)
    return old is not None and old.verified


def write_summary(folder: Path, result: Result, issue_text: str, quick: bool = False) -> list[str]:
    """Add the issue, the result, the page and the zip to a new bundle. For the rest, see `archive.pack`."""
    for name, content in _summary(result, issue_text).items():
        folders.write_whole(folder / name, content)
    return archive.pack(folder, _zipped(folders.files_in(folder)), quick, _in_zip(result))


def add_section(folder: Path, result: Result, heading: str, section: str) -> None:
    """Add to the issue of a bundle from an earlier run. The user may have edited it, and those edits stay."""
    _store(folder, result, sections.with_section(_stored_issue(folder), heading, section))


def retitle(folder: Path, result: Result, title: str) -> None:
    """Give a stored bundle, and its result, another title. One that the user has written stays."""
    old, new = (f"# {markdown.escape(words)}\n" for words in (result.title or "", title))
    content = _stored_issue(folder).replace(old, new, 1)
    result.title = title
    _store(folder, result, content)


def _stored_issue(folder: Path) -> str:
    archive.restore(folder, manifest.read_manifest(folder))
    return text.read_text(folder / ISSUE, "issue")


def _store(folder: Path, result: Result, content: str) -> None:
    manifest.update(folder, _summary(result, content))
    names = [name for name in manifest.read_manifest(folder) if (folder / name).is_file()]
    archive.pack(folder, _zipped(names), published=_in_zip(result))


def _summary(result: Result, issue_text: str) -> dict[str, str | bytes]:
    return {ISSUE: issue_text, RESULT: _stored(result), PAGE: page.bundle_page(result, issue_text)}


def _in_zip(result: Result) -> dict[str, bytes]:
    return {RESULT: _stored(published(result))}


def _stored(result: Result) -> bytes:
    portable = {name: value for name, value in msgspec.to_builtins(result).items() if name != "bundle"}
    return msgspec.json.format(msgspec.json.encode(portable)) + b"\n"


def _zipped(names: Iterable[str]) -> list[str]:
    return [
        name for name in names if name not in (PAGE, script.LOCAL_PATHS) and not name.startswith("others/")
    ]
