"""Where a toolchain's programs are: this environment, another, a build folder, or a cached release."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from reducer.errors import BadInput
from reducer.system import stamps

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
        """Return the versions of those that are installed. A name may hold a *."""
        versions = {}
        for folder in self.site_packages():
            for package in packages:
                for found in folder.glob(f"{package.replace('-', '_')}-*.dist-info"):
                    name, _, version = found.name.removesuffix(".dist-info").rpartition("-")
                    versions[name.replace("_", "-")] = version
        return versions

    def site_packages(self) -> list[Path]:
        if self.python is None:
            return []
        if self.python == Path(sys.executable):
            return [Path(entry) for entry in reversed(sys.path) if entry.endswith("-packages")]
        root = self.python.parent.parent
        return [*root.glob("lib/python*/site-packages"), *root.glob("Lib/site-packages")]

    def stamp(self, *tools: str) -> list[stamps.Stamp]:
        """Return something that changes when one of the tools is rebuilt, or a package is installed."""
        programs = [found for tool in tools if (found := self.find(tool))]
        return stamps.of_files([*programs, *self.site_packages()])


def own_environment() -> Environment:
    on_path = (Path(entry).absolute() for entry in os.get_exec_path() if entry)
    return Environment((_OWN_SCRIPTS, *on_path), Path(sys.executable), "this environment")


def environment_at(root: Path, label: str) -> Environment:
    """Return the tools of a virtual environment, a build folder or a bin folder."""
    folders = tuple(folder for name in ("bin", "Scripts", "tools", ".") if (folder := root / name).is_dir())
    python = shutil.which("python", path=os.pathsep.join(map(str, folders)))
    return Environment(folders, Path(python) if python else None, label)
