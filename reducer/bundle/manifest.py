"""Replace the files of a bundle or a fix without harm to the user's own.

A manifest lists what we wrote, with checksums. Only those files are ever removed, and only if unchanged.
"""

from __future__ import annotations

import contextlib
import itertools
import shutil
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import msgspec

from reducer.bundle import archive
from reducer.bundle.result import RESULT
from reducer.system import folders

MANIFEST = ".written.json"
BLOCKERS, BUGS = "blockers", "bugs"  # the folders of further bundles, in a bundle and in a fix
OTHERS = "others"  # the folder of the other failures that a search has met
STAGING = ".reduce-staging"
READY = ".reduce-ready"  # the new files once they are whole, until the last is in its place
WORK = ".reduce-work"  # what an unfinished job has made so far
LEFTOVERS = {STAGING, READY, WORK, BUGS}  # of a run that was killed before it had a result
UNFINISHED = "best-so-far"
PAGE = "report.html"
_DERIVED = (archive.ZIP, PAGE, RESULT)  # made from the others

Manifest = dict[str, list[int]]  # each file's CRC-32; two of them while it is being replaced


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Give a place for new files, on the same disk. They replace the old ones if the block completes."""
    complete(folder)
    existed, new = folder.exists(), folder / STAGING
    shutil.rmtree(new, ignore_errors=True)
    try:
        with folders.writing_to(folder):
            new.mkdir(parents=True)
            yield new
            names = (name for name in folders.files_in(new) if name != MANIFEST)
            _write_manifest(new, {name: [_checksum(new / name)] for name in names})
            new.rename(folder / READY)
            complete(folder)
    except KeyboardInterrupt:
        complete(folder)
        raise
    finally:
        shutil.rmtree(new, ignore_errors=True)
        if not existed:
            _remove_if_empty(folder, folder.parent)


def complete(folder: Path) -> None:
    """Put the new files in their places. If a run was killed at that, the next one goes on with it."""
    if (folder / READY / MANIFEST).is_file():
        _replace(folder, folder / READY)
    shutil.rmtree(folder / READY, ignore_errors=True)


def discard(folder: Path) -> None:
    """Remove a result and those inside it, and its folder if nothing of the user's is in there."""
    if not folder.is_dir():
        return
    discard(folder / UNFINISHED)
    for inner in (BLOCKERS, BUGS):
        discard_all(folder / inner)
    with staging(folder):
        pass
    (folder / MANIFEST).unlink(missing_ok=True)
    _remove_if_empty(folder, folder.parent)


def discard_all(folder: Path, but: Collection[Path] = ()) -> None:
    """Remove the results in the folders inside this one."""
    for inner in folder.glob("*/"):
        if inner not in but and (read_manifest(inner) or (inner / READY).exists()):
            discard(inner)
    _remove_if_empty(folder, folder.parent)


def copy(source: Path, folder: Path) -> None:
    """Replace the result in a folder with the one in another."""
    with staging(folder) as new:
        for name in (name for name in read_manifest(source) if (source / name).is_file()):
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / name, new / name)


def update(folder: Path, contents: Mapping[str, str | bytes]) -> None:
    """Rewrite some files in place. One that the user had edited still counts as theirs."""
    manifest = read_manifest(folder)
    for name, content in contents.items():
        was_ours = _is_ours(folder, name, manifest) or not (folder / name).exists()
        folders.write_whole(folder / name, content)
        if was_ours:
            manifest[name] = [_checksum(folder / name)]
    _write_manifest(folder, manifest)


def is_edited(folder: Path, name: str) -> bool:
    return not _is_ours(folder, name, read_manifest(folder))


def read_manifest(folder: Path) -> Manifest:
    """A bundle from before there were manifests is described by its zip."""
    try:
        if (folder / MANIFEST).is_file():
            found = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=Manifest)
        else:
            with zipfile.ZipFile(folder / archive.ZIP) as zipped:
                found = {entry.filename: [entry.CRC] for entry in zipped.infolist()}
                found |= {name: [] for name in (*archive.files_beside(zipped), *_DERIVED)}
    except (FileNotFoundError, NotADirectoryError, zipfile.BadZipFile, msgspec.DecodeError):
        return {}
    return {name: sums for name, sums in found.items() if archive.is_inside(name)}


def _replace(folder: Path, new: Path) -> None:
    """This may be cut short anywhere, and done again."""
    old, fresh = read_manifest(folder), read_manifest(new)
    _write_manifest(folder, {name: old.get(name, []) + fresh.get(name, []) for name in old | fresh})
    for name in old.keys() - fresh.keys():
        if _is_ours(folder, name, old):
            (folder / name).unlink()
            _remove_if_empty((folder / name).parent, folder)
    waiting = (name for name in fresh if (new / name).is_file())
    for name in sorted(waiting, key=lambda name: name == RESULT):  # the result says that all is there
        target = folder / name
        is_unchanged = target.is_file() and _checksum(target) in fresh[name]
        if target.exists() and not (is_unchanged or _is_ours(folder, name, old)):
            target.rename(_free_name(target))
        target.parent.mkdir(parents=True, exist_ok=True)
        (new / name).replace(target)
    (new / MANIFEST).replace(folder / MANIFEST)


def _is_ours(folder: Path, name: str, manifest: Manifest) -> bool:
    path = folder / name
    is_derived = name in _DERIVED and not (name == PAGE and manifest.get(name))
    return path.is_file() and (is_derived or _checksum(path) in manifest.get(name, ()))


def _free_name(path: Path) -> Path:
    tags = itertools.chain(["edited"], (f"edited-{number}" for number in itertools.count(2)))
    names = (path.with_name(f"{path.stem}.{tag}{path.suffix}") for tag in tags)
    return next(name for name in names if not name.exists())


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _write_manifest(folder: Path, manifest: Manifest) -> None:
    folders.write_whole(folder / MANIFEST, msgspec.json.encode(manifest))


def _remove_if_empty(folder: Path, top: Path) -> None:
    """Remove an empty folder, and its parents below `top` that are then empty."""
    with contextlib.suppress(OSError):
        while folder != top:
            folder.rmdir()
            folder = folder.parent
