"""Open a program in whichever format it is."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from reducer.case.program import Program
from reducer.errors import BadInput
from reducer.system import folders, text

MLIR_SUFFIXES = (".mlir", ".mlirbc")
SUFFIXES = (".onnx", ".onnxtxt", *MLIR_SUFFIXES)
_TRIVIAL = {
    ".mlir": "func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {\n  return %a : tensor<4xf32>\n}\n",
    ".onnxtxt": (
        '<ir_version: 8, opset_import: ["" : 17]> main (float[4] x) => (float[4] y) { y = Identity (x) }'
    ),
}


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


def trivial_like(program: Program, mlir_python: Path) -> Program:
    """A program in the same format that every compiler takes."""
    suffix = ".mlir" if program.filename.endswith(".mlir") else ".onnxtxt"
    path = folders.new_scratch() / f"trivial{suffix}"
    path.write_text(_TRIVIAL[suffix])
    return load_program(path, lambda: mlir_python)
