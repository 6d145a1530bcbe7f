"""The bundle's folder: choosing it, filling it without harm to what is there, and opening it again."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from reducer.errors import BadInput, first_line
from reducer.report import issue, page
from reducer.report.result import FORMAT, Result
from reducer.system import folders, text

ZIP, RESULT = "repro.zip", "result.json"
UNFINISHED = "best-so-far"
ZIP_LIMIT = 25_000_000  # GitHub's, for attachments
_STAGING = ".new"
_NOT_ZIPPED = (ZIP, "others", "blockers", "report.html", UNFINISHED, _STAGING)
# Anything else in the folder is the user's, and is left alone.
_OURS = (
    *_NOT_ZIPPED[:-1],
    *("repro.onnx", "repro.onnx.data", "repro.onnxtxt", "repro.mlir", "repro.py", "repro.sh"),
    *(
        "passing.onnx",
        "passing.mlir",
        "dispatch.mlir",
        "inputs",
        "expected",
        "files",
        "onnx_ops",
        "mlir_dump",
    ),
    *("error.log", "issue.md", RESULT),
)


def default_name(model: Path) -> str:
    stem = model.name if model.is_dir() else model.stem
    return f"{model.absolute().parent.name if stem == 'model' else stem or model.resolve().name}-repro"


def choose_folder(wanted: str | None, model: Path, identity: Mapping[str, str]) -> Path:
    if wanted is None:
        name = default_name(model)
        folder = next(
            folder
            for folder in (Path(name if number == 1 else f"{name}-{number}") for number in itertools.count(1))
            if not _is_anothers(folder, identity)
        )
    elif _is_anothers(folder := Path(wanted), identity):
        raise BadInput(f"{folder} holds the bundle of another model; choose another folder with -o")
    if folder.exists() and not (
        folder.is_dir() and (_read(folder) or all(e.name == _STAGING for e in folder.iterdir()))
    ):
        raise BadInput(f"{folder} holds something other than a bundle; choose another folder with -o")
    existing = next(parent for parent in (folder.absolute(), *folder.absolute().parents) if parent.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise BadInput(f"{folder} cannot be written to; choose another folder with -o")
    return folder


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
    except msgspec.MsgspecError as error:
        raise BadInput(
            f"{folder / RESULT} is damaged ({first_line(error)}); unpack it again from {ZIP}"
        ) from None
    if not result.replay:
        raise BadInput(f"{folder / RESULT} does not describe a reproducer; give a folder that `reduce` wrote")
    return result


def is_bundle(path: Path) -> bool:
    return (path / RESULT).is_file() or (path.is_file() and zipfile.is_zipfile(path))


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
        unpack(path, folder)
        yield folder, read_result(folder)


def unpack(archive: Path, folder: Path) -> None:
    """With the files that were too large to go in."""
    try:
        with zipfile.ZipFile(archive) as file:
            file.extractall(folder)
            beside = file.comment.decode(errors="replace").splitlines()
    except zipfile.BadZipFile:
        raise BadInput(f"{archive} is not a whole zip file; download it again") from None
    for name in beside:
        if ".." not in name and name.partition("/")[0] in _OURS and (archive.parent / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(archive.parent / name, folder / name)


def pack(folder: Path, quick: bool = False) -> list[str]:
    """Write the zip, and return the files that stay beside it. `quick` leaves all large ones there."""
    roots = (folder / name for name in _OURS if name not in _NOT_ZIPPED)
    files = [file for root in roots for file in (root, *root.rglob("*")) if file.is_file()]
    beside, partial = [], folder / f".{ZIP}"
    with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        room = ZIP_LIMIT - 500_000  # for the zip's own directory, and for sections added to the issue later
        for file in sorted(files, key=lambda file: (file.stat().st_size, file)):
            name = file.relative_to(folder).as_posix()
            if file.stat().st_size > (min(room, 2_000_000) if quick else room):
                beside.append(name)
            else:
                archive.write(file, name)
                room -= archive.getinfo(name).compress_size
        archive.comment = "\n".join(beside).encode()
    partial.replace(folder / ZIP)
    return beside


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A place for a new bundle, on the same disk. It replaces the old one only if the block completes."""
    existed, new = folder.exists(), folder / _STAGING
    shutil.rmtree(new, ignore_errors=True)
    new.mkdir(parents=True)
    try:
        yield new
        old = new / ".old"
        old.mkdir()
        for name in _OURS:  # renames only; the result comes last
            if (folder / name).exists() and name != RESULT:
                (folder / name).rename(old / name)
            if (new / name).exists():
                (new / name).replace(folder / name)
    finally:
        shutil.rmtree(new, ignore_errors=True)
        if not existed and not any(folder.iterdir()):
            folder.rmdir()


def unfinished_home(folder: Path) -> Path:
    """A result that is not verified never replaces one that is."""
    old = _read(folder)
    return folder / UNFINISHED if old and old.verified else folder


def discard(folder: Path) -> None:
    with staging(folder):
        (folder / RESULT).unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        folder.rmdir()


def write_summary(folder: Path, result: Result, issue_text: str, quick: bool = False) -> list[str]:
    """The files that speak of the reproducer, and the zip."""
    folders.write_whole(folder / "issue.md", issue_text)
    folders.write_whole(folder / RESULT, msgspec.json.format(msgspec.json.encode(_portable(result))) + b"\n")
    folders.write_whole(folder / "report.html", page.bundle_page(result, issue_text))
    return pack(folder, quick)


def _portable(result: Result) -> dict[str, object]:
    return {name: value for name, value in msgspec.to_builtins(result).items() if name != "bundle"}


def add_sections(folder: Path, result: Result, sections: Mapping[str, str]) -> None:
    content = text.read_text(folder / "issue.md", "issue")
    for heading, section in sections.items():
        content = issue.with_section(content, heading, section)
    write_summary(folder, result, content)
