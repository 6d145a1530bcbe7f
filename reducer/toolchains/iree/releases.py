"""IREE's releases: named by date until 2.9.0, when the packages were renamed too."""

from __future__ import annotations

from packaging.version import Version

from reducer.core.releases import Releases

# These have no tag of the usual form. The candidate and the commit are those that their wheels name.
_ODD_TAGS = {
    "2.9.0": "iree-2.9.0rc20241108",
    "3.0.0": "iree-3.0.0",
    "3.7.1": "cb2048e0e7694c76ac1af36d5e3450aa3625995c",
}


class IreeReleases(Releases):
    def order(self, release: str) -> tuple[int, Version]:
        version = super().order(release)[1]
        return version.major < 2000, version

    def requirements(self, release: str) -> list[str]:
        """Return the release, with the onnx and numpy of its time."""
        modern, version = self.order(release)
        if not modern:
            return [f"iree-compiler=={release}", f"iree-runtime=={release}", "onnx==1.16.2", "numpy<2"]
        onnx = "onnx==1.17.0" if version < Version("3.11.0.dev0") else "onnx"
        # A patch release may be of the compiler alone.
        runtime = f">={version.major}.{version.minor},<={release}" if version.micro else f"=={release}"
        return [f"iree-base-compiler=={release}", f"iree-base-runtime{runtime}", onnx]

    def tag(self, release: str) -> str:
        if not self.order(release)[0]:
            return f"candidate-{release}"
        return _ODD_TAGS.get(release, f"iree-{release}" if "rc" in release else f"v{release}")


# The oldest is the first with the importer's present command line.
RELEASES = IreeReleases(("iree-base-compiler", "iree-compiler"), "20240724.964", "iree-org/iree")
