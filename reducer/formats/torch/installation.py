"""Tell a fault of the installed packages from one of the user's file."""

from __future__ import annotations

import importlib.metadata
import importlib.util
from pathlib import Path

from packaging.version import Version

from reducer.errors import BadInput

OLDEST = {"torch": "2.8", "iree-turbine": "3.1"}  # as in pyproject.toml, which pip may not have been asked
_MODULES = {"torch": "torch", "iree-turbine": "iree.turbine"}
_IMPORTER = ("torch", "iree-turbine", "iree-base-compiler", "iree-base-runtime")
_INSTALL = "in reduce's folder, run: pip install '.[torch]'"


def require_packages(model: Path) -> None:
    if missing := [name for name, module in _MODULES.items() if not importlib.util.find_spec(module)]:
        raise BadInput(f"{model} needs {' and '.join(missing)}; {_INSTALL}")
    for name, oldest in OLDEST.items():
        found = _version(name)
        if found and Version(found).release < Version(oldest).release:
            raise BadInput(f"the installed {name} {found} is too old: reduce needs {oldest}; {_INSTALL}")


def require_working_importer() -> None:
    """Call this when a model does not load or import, before the model is blamed."""
    from reducer.formats.torch import client, program

    try:
        program.ask("import_trivial")
    except client.TorchFailed as error:
        installed = ", ".join(f"{name} {found}" for name in _IMPORTER if (found := _version(name)))
        raise BadInput(
            f"the installed packages ({installed}) cannot import even a trivial PyTorch model ({error}); "
            f"run: pip install --upgrade {' '.join(_IMPORTER)}"
        ) from None


def _version(package: str) -> str | None:
    """Return None for one that pip has not installed, such as a build on PYTHONPATH."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
