"""Where temporary and cached files go, and the janitor that clears up after us even after kill -9."""

from __future__ import annotations

import atexit
import contextlib
import errno
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import platformdirs

from reducer.system import posix

PACKAGE = Path(__file__).parent.parent
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # on the disk, in a quota, or under a limit for one file


def import_beside(name: str) -> ModuleType:
    """Import one of our other packages by its place, so that no module of the user's can stand in for it.

    An installed wheel has it inside this package, and a checkout beside it.
    """
    places = (root / name / "__init__.py" for root in (PACKAGE, PACKAGE.parent))
    spec = importlib.util.spec_from_file_location(f"reducer.{name}", next(filter(Path.exists, places)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class DiskFull(OSError):
    """Its `filename` is a folder on the disk that is full."""


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Name the folder if its disk fills up. A failed write names no file, and a copy names its source."""
    try:
        yield
    except OSError as error:
        if isinstance(error, DiskFull) or error.errno not in NO_ROOM:
            raise
        raise DiskFull(error.errno, error.strerror, str(folder)) from None


class _Janitor:
    """A process that outlives this one just long enough to end its tools and remove its scratch folder."""

    def __init__(self) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="reduce-")).resolve()
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-S", str(PACKAGE / "system" / "janitor.py"), str(self.root)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=posix.HAS_SESSIONS,
        )
        atexit.register(self.dismiss)

    def tell(self, line: str) -> None:
        assert self.process.stdin is not None
        with contextlib.suppress(OSError, ValueError):
            self.process.stdin.write(f"{line}\n".encode())

    def dismiss(self) -> None:
        self.tell("done")
        self.process.communicate()


_lock = threading.Lock()
_janitors: dict[int, _Janitor] = {}  # by our own pid: a forked copy of this process needs its own


def _janitor() -> _Janitor:
    with _lock:
        if os.getpid() not in _janitors:
            _janitors[os.getpid()] = _Janitor()
        return _janitors[os.getpid()]


def watch_over(pid: int) -> None:
    _janitor().tell(f"+{pid}")


def forget(pid: int) -> None:
    _janitor().tell(f"-{pid}")


def scratch_root() -> Path:
    return _janitor().root


def new_scratch() -> Path:
    """An empty folder that lasts at most as long as this process."""
    return Path(tempfile.mkdtemp(dir=scratch_root()))


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    folder = new_scratch()
    try:
        with writing_to(Path(tempfile.gettempdir())):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class Temporary:
    """An empty folder that lasts for as long as something refers to this object."""

    def __init__(self) -> None:
        self.path = new_scratch()
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def cache_folder(*parts: str) -> Path:
    root = os.environ.get("REDUCE_CACHE") or platformdirs.user_cache_dir("onnx-reduce", appauthor=False)
    return Path(root, *parts).absolute()


def files_in(folder: Path) -> list[str]:
    """Return the files at any depth, by their paths from `folder`."""
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())


def write_whole(path: Path, content: str | bytes) -> None:
    """Write a file so that a reader, or a crash, finds the old content or the new and never a part."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with writing_to(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(content.encode() if isinstance(content, str) else content)
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
