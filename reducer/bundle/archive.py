"""repro.zip: what is attached to an issue."""

from __future__ import annotations

import contextlib
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from reducer.errors import BadInput

ZIP = "repro.zip"
ZIP_LIMIT = 25_000_000  # GitHub's, for attachments
_RESERVE = 500_000  # for the zip's own directory, and for sections added to the issue later
UNPACKED_LIMIT = 250_000_000
_MOST_FILES = 20_000
_QUICK_LIMIT = 2_000_000


def pack(
    folder: Path, names: Iterable[str], quick: bool = False, published: Mapping[str, bytes] | None = None
) -> list[str]:
    """Write the zip, and return the files that stay beside it. `quick` leaves all large ones there.

    `published` has the content of those files that differ in the zip.
    """
    beside, partial = [], folder / f".{ZIP}"
    sizes = {name: (folder / name).stat().st_size for name in names if name != ZIP}
    with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        room, unpacked = ZIP_LIMIT - _RESERVE, 0
        for name in sorted(sizes, key=lambda name: (sizes[name], name)):
            unpacked += sizes[name]
            if published and name in published:
                archive.writestr(name, published[name])
            elif sizes[name] > (min(room, _QUICK_LIMIT) if quick else room) or unpacked > UNPACKED_LIMIT:
                beside.append(name)
            else:
                archive.write(folder / name, name)
                room -= archive.getinfo(name).compress_size
        archive.comment = "\n".join(beside).encode()
    partial.replace(folder / ZIP)
    return beside


def unpack(path: Path, folder: Path) -> None:
    """Unpack a zip, with the files that were too large to go in it."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
            if sum(entry.file_size for entry in entries) > UNPACKED_LIMIT or len(entries) > _MOST_FILES:
                raise BadInput(
                    f"{path} is too large to unpack (the limits are {UNPACKED_LIMIT // 10**6} MB and "
                    f"{_MOST_FILES:,} files); if you trust it, unpack it yourself and give the folder"
                )
            archive.extractall(folder)
            beside = files_beside(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, FileExistsError, NotADirectoryError):
        raise BadInput(f"{path} is not a whole zip file; download it again") from None
    for name in beside:
        if (path.parent / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path.parent / name, folder / name)


def read(folder: Path, name: str) -> bytes | None:
    """Return a file of a bundle. One that has been deleted comes from the zip, if that has it."""
    if (folder / name).is_file():
        return (folder / name).read_bytes()
    with (
        contextlib.suppress(OSError, KeyError, zipfile.BadZipFile, zlib.error),
        zipfile.ZipFile(folder / ZIP) as archive,
    ):
        return archive.read(name) if archive.getinfo(name).file_size <= UNPACKED_LIMIT else None
    return None


def files_beside(archive: zipfile.ZipFile) -> list[str]:
    """Return the files that the zip's comment lists. Only a reproducer's own parts are taken."""
    names = archive.comment.decode(errors="replace").splitlines()
    parts = ("repro.", "inputs/", "expected/", "files/")
    return [name for name in names if name.startswith(parts) and is_inside(name)]


def is_inside(name: str) -> bool:
    """Return whether a relative path stays inside its folder, on any system."""
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts and not set(name) & set("\\:\0")
