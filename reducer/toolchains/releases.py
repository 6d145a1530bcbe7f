"""List the releases on the user's package index, and install them into the cache."""

from __future__ import annotations

import ast
import os
import re
import shutil
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from packaging.version import InvalidVersion, Version

from reducer.errors import BadInput, first_line
from reducer.system import folders, posix, process

# The first with the importer's present command line.
OLDEST = {"iree": "20240724.964", "onnxruntime": "1.17.0"}
_PACKAGES = {"iree": ("iree-compiler", "iree-base-compiler"), "onnxruntime": ("onnxruntime",)}
_INSTALL_SECONDS = 1800
_OLD_PYTHON = "3.11"  # every supported release has wheels for it
_NETWORK = re.compile(
    r"connect|dns error|timed out|name resolution|failed to fetch|failed to download|retry|server error", re.I
)


class Unavailable(BadInput):
    """This release cannot be installed here, though the index answers."""


class Unreachable(BadInput):
    """The index does not answer."""


def order(release: str) -> tuple[bool, Version]:
    """IREE's releases were named by date before 2.9.0."""
    try:
        version = Version(release)
    except InvalidVersion:
        raise BadInput(f"{release!r} is not a release number; write it like 3.1.0 or 20240828.999") from None
    return version.major < 2000, version


def requirements(tool: str, release: str) -> list[str]:
    """The release, with the onnx and numpy of its time."""
    modern, version = order(release)
    if tool == "onnxruntime":
        return [f"onnxruntime=={release}", "numpy<2" if version < Version("1.19") else "numpy"]
    if not modern:
        return [f"iree-compiler=={release}", f"iree-runtime=={release}", "onnx==1.16.2", "numpy<2"]
    onnx = "onnx==1.17.0" if version < Version("3.11.0.dev0") else "onnx"
    # A patch release may be of the compiler alone.
    runtime = f">={version.major}.{version.minor},<={release}" if version.micro else f"=={release}"
    return [f"iree-base-compiler=={release}", f"iree-base-runtime{runtime}", onnx]


def available(tool: str, find_links: Sequence[str]) -> list[str]:
    """Oldest first. Nightlies count only with `find_links`."""
    found: set[str] = set()
    links = [word for link in _links(find_links) for word in ("--find-links", link)]
    for package in _packages(tool):
        command = [sys.executable, "-m", "pip", "index", "versions", package, "--retries=1", *links]
        index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
        output = process.ask(
            command + ["--pre"] * bool(links) + [f"--index-url={index}"] * bool(index), 300
        ).output
        if listed := re.search(r"^Available versions: (.*)", output, re.M):
            found.update(listed[1].split(", "))
    if not found:
        raise Unreachable(
            f"the package index lists no {tool} releases; check the network and pip's index-url"
        )
    return sorted(found, key=order)


def install(tool: str, release: str, find_links: Sequence[str] = ()) -> Path:
    _packages(tool)
    root = folders.cache_folder("releases", f"{tool}-{release}")
    done = root / "installed"
    if done.exists():
        return root
    with posix.exclusive(root.with_name(f".{root.name}.lock")):
        pythons = [sys.executable] + [_OLD_PYTHON] * (sys.version_info[:2] != (3, 11))
        output = ""
        for python in pythons if not done.exists() else ():
            shutil.rmtree(root, ignore_errors=True)
            outcome = _uv("venv", "--python", python, str(root))
            if outcome.ok:
                packages = [*_index_flags(find_links), *requirements(tool, release)]
                outcome = _uv("pip", "install", "--python", str(root), "--no-build", *packages)
            if outcome.ok:
                done.touch()
                break
            output = output or outcome.output
        if done.exists():
            return root
        shutil.rmtree(root, ignore_errors=True)
    reason = first_line(" ".join(re.sub(r"[^\x20-\x7e]", " ", output).split()))
    if _NETWORK.search(output):
        raise Unreachable(
            f"cannot download {tool} {release} ({reason}); check the network and the package index"
        )
    raise Unavailable(
        f"cannot install {tool} {release} ({reason}); choose another release, or add --find-links"
    )


def cached() -> list[Path]:
    return sorted(done.parent for done in folders.cache_folder("releases").glob("*/installed"))


def _packages(tool: str) -> tuple[str, ...]:
    if tool not in _PACKAGES:
        raise BadInput(
            f"{tool} has no releases on a package index; give --toolchain the folder that holds it"
        )
    return _PACKAGES[tool]


def _uv(*arguments: str) -> process.Outcome:
    from uv import find_uv_bin

    return process.ask([find_uv_bin(), "--quiet", "--color=never", *arguments], _INSTALL_SECONDS)


def _links(find_links: Sequence[str]) -> list[str]:
    return [str(Path(link).absolute()) if Path(link).exists() else link for link in find_links]


def _index_flags(find_links: Sequence[str]) -> list[str]:
    """uv reads its own configuration but not pip's, where most users keep their index."""
    settings = _pip_settings()
    flags = [f"--find-links={link}" for link in _links(find_links)]
    if "index-url" in settings and not {"UV_DEFAULT_INDEX", "UV_INDEX_URL"} & os.environ.keys():
        flags.append(f"--index-url={settings['index-url']}")
    if settings.get("no-index", "").lower() in ("1", "true", "yes"):
        flags.append("--no-index")
    for name in ("extra-index-url", "find-links"):
        places = settings.get(name, "").split()
        flags += (f"--{name}={place}" for place in places if "://" in place or Path(place).exists())
    return [*flags, "--index-strategy=unsafe-best-match"]  # pip's way with several indexes


@cache
def _pip_settings() -> dict[str, str]:
    listing = process.ask([sys.executable, "-m", "pip", "config", "list"]).output
    found = re.findall(r"^(global|install|:env:)\.([\w-]+)=(['\"].*)$", listing, re.M)
    by_precedence = sorted(found, key=lambda entry: ("global", "install", ":env:").index(entry[0]))
    return {name: ast.literal_eval(value) for _, name, value in by_precedence}
