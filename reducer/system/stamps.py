"""Cheap signs that a file has changed, for cache keys."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path

from reducer.system import folders

Stamp = tuple[str, int, int]  # path, size and time of the last change


def of_files(paths: Iterable[Path]) -> list[Stamp]:
    """Return a stamp for each of the paths that exists."""
    stamps = []
    for path in paths:
        with contextlib.suppress(OSError, ValueError):
            status = path.stat()
            stamps.append((str(path), status.st_size, status.st_mtime_ns))
    return stamps


@cache
def own_version() -> str:
    """Return our version with a hash of our code: installs from git differ under one version number."""
    code = hashlib.sha256()
    for file in sorted(folders.PACKAGE.rglob("*.py")):
        code.update(file.read_bytes())
    return f"{version('onnx-reduce')}+{code.hexdigest()[:12]}"
