"""Locks that all processes on this machine respect, and that end with their holder."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

from reducer.system import folders


def exclusive(path: Path) -> AbstractContextManager[object]:
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path)


def gpu_turn(device: str) -> AbstractContextManager[object]:
    """Wait for a GPU. Runs on it go one at a time, because a fault in one would spoil the other."""
    name = re.sub(r"\W+", "-", device)
    return FileLock(_machine_folder() / f"{name}.lock", mode=0o666)


def _machine_folder() -> Path:
    """Return a folder that all users and jobs share, whatever their cache folder and their TMPDIR."""
    folder = Path(os.environ.get("PROGRAMDATA", "/tmp") if os.name == "nt" else "/tmp", "onnx-reduce-devices")
    with contextlib.suppress(FileExistsError):
        folder.mkdir()
        folder.chmod(0o777)  # not sticky: Linux would then refuse one user the lock file of another
    return folder


@contextlib.contextmanager
def output_folder(folder: Path, note: Callable[[str], None]) -> Iterator[None]:
    """Wait until no other run writes to a folder."""
    path = folders.cache_folder("folders", f"{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:32]}.lock")
    lock = FileLock(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        note(f"another run is writing to {folder}, so this one waits; -o names another folder")
        lock.acquire()
    except OSError as error:  # a job needs no cache
        note(f"{folder} is not locked: {path.parent} cannot be written ({error.strerror})")
    try:
        yield
    finally:
        lock.release()
