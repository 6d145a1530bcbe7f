"""Locks that all processes on this machine respect, and that end with their holder."""

from __future__ import annotations

import re
from contextlib import AbstractContextManager
from pathlib import Path

from reducer.system import folders


def exclusive(path: Path) -> AbstractContextManager[object]:
    from filelock import FileLock  # it imports asyncio, which most jobs never need

    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path)


def gpu_turn(device: str) -> AbstractContextManager[object]:
    """Wait for a GPU. Runs on it go one at a time, because a fault in one would spoil the other."""
    name = re.sub(r"\W+", "-", device.removesuffix("://0"))
    return exclusive(folders.cache_folder("devices", f"{name}.lock"))
