"""MLIR as a Format."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from reducer.core.format import Format
from reducer.core.program import Program
from reducer.formats.mlir.program import BYTECODE_MAGIC, load_mlir
from reducer.formats.mlir.view import element_of
from reducer.system import folders
from reducer.system.environment import Environment


class Mlir(Format):
    name = "MLIR"
    suffixes = (".mlir", ".mlirbc")

    def recognises(self, path: Path) -> bool:
        with path.open("rb") as file:
            return super().recognises(path) or file.read(4) == BYTECODE_MAGIC

    def load(self, path: Path, environment: Environment) -> Program:
        return load_mlir(path, environment.with_own_tools().require("python"))

    def reloaded(self, program: Program, path: Path, environment: Environment) -> Program:
        """Its file is a copy, and reading that would lose the numbers of its parameters."""
        return program if program.external_weights else self.load(path, environment)

    def trivial(
        self, environment: Environment, dtypes: Sequence[str] = ("float32",), like: Program | None = None
    ) -> Program:
        types = [f"tensor<4x{element_of(dtype)}>" for dtype in dtypes]
        names = [f"%a{number}" for number in range(len(types))]
        arguments, results = ", ".join(map("{}: {}".format, names, types)), ", ".join(types)
        path = folders.new_scratch() / "trivial.mlir"
        path.write_text(
            f"func.func @main({arguments}) -> ({results}) {{\n  return {', '.join(names)} : {results}\n}}\n"
        )
        return self.load(path, environment)


MLIR = Mlir()
