"""List the versions on the user's package index, and install packages into environments in the cache."""

from __future__ import annotations

import ast
import contextlib
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from reducer.errors import BadInput, first_line
from reducer.system import folders, locks, process

_INSTALL_SECONDS = 1800
_OLD_PYTHON = "3.11"  # every supported release has wheels for it
_NETWORK = re.compile(
    r"connect|dns error|timed out|name resolution|failed to fetch|failed to download|retry|server error", re.I
)


class Unavailable(BadInput):
    """This release cannot be installed here, though the index answers."""


class Unreachable(BadInput):
    """The index does not answer."""


def versions_of(package: str, find_links: Sequence[str]) -> list[str]:
    """Return the versions that the index lists, also those that are only for the oldest Python."""
    command = [sys.executable, "-m", "pip", "index", "versions", package, "--retries=1"]
    if find_links:  # pre-releases count only with these
        command += ["--pre", *(f"--find-links={link}" for link in _links(find_links))]
    default, others = _uv_indexes()
    command += [f"--index-url={default}"] if default else []
    command += (f"--extra-index-url={index}" for index in others)
    pythons = [[]] if _has_oldest_python() else [[], [f"--python-version={_OLD_PYTHON}"]]
    found: list[str] = []
    for python in pythons:
        listed = re.search(r"^Available versions: (.*)", process.ask([*command, *python], 300).output, re.M)
        found += listed[1].split(", ") if listed else []
    return list(dict.fromkeys(found))


def _has_oldest_python() -> bool:
    return "{}.{}".format(*sys.version_info) == _OLD_PYTHON


def install(tool: str, release: str, requirements: Sequence[str], find_links: Sequence[str]) -> Path:
    """Return the virtual environment of a release, installing it first if it is not in the cache."""
    root = folders.cache_folder("releases", f"{tool}-{release}")
    done = root / "installed"
    if done.exists():
        return root
    with locks.exclusive(root.with_name(f".{root.name}.lock")):
        output = None if done.exists() else _install_into(root, [*_index_flags(find_links), *requirements])
        if output is None:
            done.touch()
            return root
    reason = first_line(" ".join(re.sub(r"[^\x20-\x7e]", " ", output).split()))
    if _NETWORK.search(output):
        raise Unreachable(
            f"cannot download {tool} {release} ({reason}); check the network and the package index"
        )
    raise Unavailable(
        f"cannot install {tool} {release} ({reason}); choose another release, or add --find-links"
    )


def _install_into(root: Path, arguments: Sequence[str]) -> str | None:
    """Make the environment, with our own Python if possible. Return uv's output if that fails."""
    pythons = [sys.executable] if _has_oldest_python() else [sys.executable, _OLD_PYTHON]
    outputs = []
    for python in pythons:
        shutil.rmtree(root, ignore_errors=True)
        outcome = _uv("venv", "--python", python, str(root))
        if outcome.ok:
            outcome = _uv("pip", "install", "--python", str(root), "--no-build", *arguments)
        if outcome.ok:
            return None
        outputs.append(outcome.output)
    shutil.rmtree(root, ignore_errors=True)
    return outputs[0]


def cached() -> list[Path]:
    return sorted(done.parent for done in folders.cache_folder("releases").glob("*/installed"))


def _uv(*arguments: str) -> process.Outcome:
    from uv import find_uv_bin

    return process.ask([find_uv_bin(), "--quiet", "--color=never", *arguments], _INSTALL_SECONDS)


def _links(find_links: Sequence[str]) -> list[str]:
    return [str(Path(link).absolute()) if Path(link).exists() else link for link in find_links]


def _index_flags(find_links: Sequence[str]) -> list[str]:
    """uv reads its own configuration but not pip's, where most users keep their index."""
    settings = _pip_settings()
    flags = [f"--find-links={link}" for link in _links(find_links)]
    if "index-url" in settings and not _uv_indexes()[0]:
        flags.append(f"--index-url={settings['index-url']}")
    if settings.get("no-index", "").lower() in ("1", "true", "yes"):
        flags.append("--no-index")
    for name in ("extra-index-url", "find-links"):
        places = settings.get(name, "").split()
        flags += (f"--{name}={place}" for place in places if "://" in place or Path(place).exists())
    return [*flags, "--index-strategy=unsafe-best-match"]  # pip's way with several indexes


def _uv_indexes() -> tuple[str | None, list[str]]:
    """Return the default index and the further ones that uv installs from, where the user has set any."""
    settings = _uv_settings()
    entries = [entry for entry in settings.get("index", ()) if "url" in entry and not entry.get("explicit")]
    defaults = [
        os.environ.get("UV_DEFAULT_INDEX"),
        os.environ.get("UV_INDEX_URL"),
        *(entry["url"] for entry in entries if entry.get("default")),
        settings.get("index-url"),
    ]
    others = [entry["url"] for entry in entries if not entry.get("default")]
    return next(filter(None, defaults), None), [*others, *settings.get("extra-index-url", ())]


def _uv_settings() -> dict[str, Any]:
    """Return what uv.toml says: the nearest from this folder up, over the user's own."""
    nearest = [folder / "uv.toml" for folder in (Path.cwd(), *Path.cwd().parents)]
    home = os.environ.get("APPDATA") or os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    files = [Path(home, "uv", "uv.toml"), *[file for file in nearest if file.is_file()][:1]]
    if named := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(named)]
    settings: dict[str, Any] = {}
    for file in files:
        with contextlib.suppress(OSError, ValueError):  # uv itself says what is wrong with a file
            table = tomllib.loads(file.read_text(encoding="utf-8"))
            settings |= table | table.get("pip", {})
    return settings


@cache
def _pip_settings() -> dict[str, str]:
    listing = process.ask([sys.executable, "-m", "pip", "config", "list"]).output
    found = re.findall(r"^(global|install|:env:)\.([\w-]+)=(['\"].*)$", listing, re.M)
    by_precedence = sorted(found, key=lambda entry: ("global", "install", ":env:").index(entry[0]))
    return {name: ast.literal_eval(value) for _, name, value in by_precedence}
