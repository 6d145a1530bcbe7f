"""Where a toolchain's programs are: this environment, another, a build folder, or a cached release."""

from __future__ import annotations

import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from reducer.errors import BadInput
from reducer.toolchains import releases

_OWN_SCRIPTS = Path(sysconfig.get_path("scripts"))


@dataclass(frozen=True)
class Environment:
    folders: tuple[Path, ...]  # searched in this order
    python: Path | None
    label: str

    def find(self, tool: str) -> Path | None:
        if tool == "python":
            return self.python
        found = shutil.which(tool, path=os.pathsep.join(map(str, self.folders)))
        return Path(found) if found else None

    def require(self, tool: str) -> Path:
        found = self.find(tool)
        if found is None:
            raise BadInput(
                f"{tool} is not in {self.label}; install it there, or name another with --toolchain"
            )
        return found

    def with_own_tools(self) -> Environment:
        """Ours fill in for what a build folder lacks."""
        own = own_environment()
        return Environment((*self.folders, *own.folders), self.python or own.python, self.label)

    def search_path(self) -> str:
        return os.pathsep.join([*map(str, self.folders), os.environ.get("PATH", os.defpath)])

    def package_versions(self, *packages: str) -> dict[str, str]:
        versions = {}
        for folder in self.site_packages():
            for package in packages:
                for found in folder.glob(f"{package.replace('-', '_')}-*.dist-info"):
                    versions[package] = found.name.removesuffix(".dist-info").rpartition("-")[2]
        return versions

    def site_packages(self) -> list[Path]:
        if self.python is None:
            return []
        if self.python == Path(sys.executable):
            return [Path(entry) for entry in reversed(sys.path) if entry.endswith("-packages")]
        root = self.python.parent.parent
        return [*root.glob("lib/python*/site-packages"), *root.glob("Lib/site-packages")]

    def stamp(self, *tools: str) -> list[object]:
        """Changes when the toolchain is rebuilt or something is installed into it."""
        files = [found for tool in tools if (found := self.find(tool))] + self.site_packages()
        files += (
            library for folder in self.folders[:1] for library in folder.parent.glob("lib/*IREECompiler*")
        )
        return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()]


def own_environment() -> Environment:
    on_path = (Path(entry).absolute() for entry in os.get_exec_path() if entry)
    return Environment((_OWN_SCRIPTS, *on_path), Path(sys.executable), "this environment")


def find_environment(spec: str | None, tool: str, find_links: Sequence[str] = ()) -> Environment:
    """`spec` is the value of --toolchain."""
    if spec is None:
        return own_environment()
    root, label = Path(spec).expanduser().absolute(), spec
    if not root.exists() and re.fullmatch(r"v?\d+(\.\d+)+\w*", spec):
        root, label = releases.install(tool, spec.removeprefix("v"), find_links), f"{tool} {spec}"
    if not root.is_dir():
        raise BadInput(
            f"--toolchain {spec}: no such folder; give a virtual environment, a build folder or a release "
            "number"
        )
    folders = tuple(folder for name in ("bin", "Scripts", "tools", ".") if (folder := root / name).is_dir())
    python = shutil.which("python", path=os.pathsep.join(map(str, folders)))
    return Environment(folders, Path(python) if python else None, label)
