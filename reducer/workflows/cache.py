"""The user's view of the cache: installed releases, and the probes of unfinished jobs."""

from __future__ import annotations

import shutil

from reducer.system import folders, packages
from reducer.system.text import counted, human_bytes


def listing() -> str:
    lines = [f"cache: {folders.cache_folder()}"]
    for root in packages.cached():
        size = sum(file.lstat().st_size for file in root.rglob("*") if not file.is_dir())
        lines.append(f"  {root.name.replace('-', ' ', 1)}  {human_bytes(size)}")
    unfinished = len(list(folders.cache_folder("probes").glob("*")))
    return "\n".join(
        [*lines, f"{counted(len(lines) - 1, 'release')}, {counted(unfinished, 'unfinished job')}"]
    )


def clear() -> str:
    count = len(packages.cached())
    for part in ("releases", "probes"):
        if folders.cache_folder(part).exists():
            shutil.rmtree(folders.cache_folder(part))
    return f"removed {counted(count, 'release')} and all cached probes from {folders.cache_folder()}"
