"""MLIR as a Format."""

from __future__ import annotations

from pathlib import Path

from reducer.core.format import Format
from reducer.core.program import Program
from reducer.formats.mlir.program import BYTECODE_MAGIC, load_mlir
from reducer.system import folders
from reducer.system.environment import Environment

_TRIVIAL = "func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {\n  return %a : tensor<4xf32>\n}\n"


class Mlir(Format):
    name = "MLIR"
    suffixes = (".mlir", ".mlirbc")

    def recognises(self, path: Path) -> bool:
        with path.open("rb") as file:
            return super().recognises(path) or file.read(4) == BYTECODE_MAGIC

    def load(self, path: Path, environment: Environment) -> Program:
        return load_mlir(path, environment.with_own_tools().require("python"))

    def trivial(self, environment: Environment) -> Program:
        path = folders.new_scratch() / "trivial.mlir"
        path.write_text(_TRIVIAL)
        return self.load(path, environment)


MLIR = Mlir()
