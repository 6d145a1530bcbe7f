"""The formats, and which of them a file is in."""

from __future__ import annotations

from pathlib import Path

from reducer.core.format import Format
from reducer.errors import BadInput
from reducer.formats.mlir.format import MLIR
from reducer.formats.onnx.format import ONNX
from reducer.system import text

DEFAULT: Format = ONNX
FORMATS: tuple[Format, ...] = (ONNX, MLIR)
SUFFIXES = tuple(suffix for one in FORMATS for suffix in one.suffixes)


def format_of(path: Path) -> Format:
    """Return the format of a model's file, or raise BadInput if there is nothing to read."""
    text.require_file(path, "model")
    if path.stat().st_size == 0:
        raise BadInput(f"{path} is empty; download or export the model again")
    return next((one for one in FORMATS if one is not DEFAULT and one.recognises(path)), DEFAULT)
