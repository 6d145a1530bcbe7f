"""The part of a toolchain that knows its releases on the package index."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from reducer.errors import BadInput


@dataclass(frozen=True)
class Releases:
    """The default is one package whose version is the release, tagged v<version> on GitHub."""

    packages: tuple[str, ...]  # every name under which it has been published
    oldest: str  # that a bisection goes back to
    repository: str

    def order(self, release: str) -> tuple[int, Version]:
        """Return a key that sorts releases from old to new."""
        try:
            return 0, Version(release)
        except InvalidVersion:
            raise BadInput(f"{release!r} is not a release number; write it like {self.oldest}") from None

    def requirements(self, release: str) -> list[str]:
        return [f"{self.packages[-1]}=={release}"]

    def tag(self, release: str) -> str:
        return f"v{release}"

    def release_in(self, versions: Mapping[str, str]) -> str | None:
        """Return the release, given the versions that `Toolchain.versions` reports."""
        return next((versions[name] for name in self.packages if name in versions), None)

    def compare_link(self, old: str, new: str) -> str:
        return f"https://github.com/{self.repository}/compare/{self.tag(old)}...{self.tag(new)}"
