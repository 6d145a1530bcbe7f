"""The installed formats, and which of them a file is in. They are found through an entry point."""

from __future__ import annotations

from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from reducer.core.format import Format
from reducer.errors import BadInput
from reducer.system import text

GROUP = "reducer.formats"
_DEFAULT = "onnx"


@cache
def installed() -> tuple[Format, ...]:
    """Return every format, the default first."""
    entries = sorted(entry_points(group=GROUP), key=lambda entry: (entry.name != _DEFAULT, entry.name))
    return tuple(entry.load() for entry in entries)


def default_format() -> Format:
    return installed()[0]


def suffixes() -> tuple[str, ...]:
    return tuple(suffix for one in installed() for suffix in one.suffixes)


def format_of(path: Path) -> Format:
    """Return the format of a model's file, or raise BadInput if there is nothing to read."""
    text.require_file(path, "model")
    if path.stat().st_size == 0:
        raise BadInput(f"{path} is empty; download or export the model again")
    return next((one for one in installed()[1:] if one.recognises(path)), default_format())


def format_in(bundle: Path) -> Format:
    """Return the format of a bundle's reproducer."""
    return next((one for one in installed() if (bundle / one.filename).exists()), default_format())
