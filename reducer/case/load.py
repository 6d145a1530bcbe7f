"""Open a program in whichever format it is."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from reducer.case.program import Program
from reducer.errors import BadInput
from reducer.system import text

MLIR_SUFFIXES = (".mlir", ".mlirbc")
SUFFIXES = (".onnx", ".onnxtxt", *MLIR_SUFFIXES)


def is_mlir(path: Path) -> bool:
    if path.suffix.lower() in MLIR_SUFFIXES:
        return True
    with path.open("rb") as file:
        return file.read(4) == b"ML\xefR"


def require_model(path: Path) -> None:
    text.require_file(path, "model")
    if path.stat().st_size == 0:
        raise BadInput(f"{path} is empty; download or export the model again")


def load_program(path: Path, mlir_python: Callable[[], Path]) -> Program:
    """`mlir_python` gives the interpreter whose MLIR bindings should read the file, should it be MLIR."""
    require_model(path)
    if is_mlir(path):
        from reducer.case.mlir import load_mlir

        return load_mlir(path, mlir_python())
    from reducer.case.onnx.load import load_onnx

    return load_onnx(path)
