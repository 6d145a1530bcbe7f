"""PyTorch's .pt2 files as a Format. Every run imports this file, so the others wait until one is loaded."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from pathlib import Path

from reducer.core.format import Format
from reducer.core.program import Program
from reducer.core.reference import Interpreter
from reducer.errors import BadInput
from reducer.system import folders
from reducer.system.environment import Environment
from reducer.system.process import Limits, Outcome, RunContext


class Torch(Format):
    name = "PyTorch"
    suffixes = (".pt2",)
    packages = ("torch", "iree-turbine")

    @property
    def filename(self) -> str:
        """A .pt2 file can hold pickled code, so none is put in a bundle or looked for in one."""
        return "repro.py"

    def recognises(self, path: Path) -> bool:
        return super().recognises(path) or path.name == self.filename

    def load(self, path: Path, environment: Environment) -> Program:
        if path.name == self.filename:
            raise BadInput(f"{path} is a Python script, which reduce does not run; read it, and run repro.sh")
        from reducer.formats.torch import installation

        installation.require_packages(path)
        if not zipfile.is_zipfile(path):
            raise BadInput(f"{path} is truncated or not a .pt2 file; write it with torch.export.save")
        try:
            program = _loaded(path)
        except BadInput:
            installation.require_working_importer()
            raise
        if program.import_script:  # the importer has failed
            installation.require_working_importer()
        return program

    def reloaded(self, program: Program, path: Path, environment: Environment) -> Program:
        """What it writes is a copy of the MLIR that it holds."""
        return program

    def trivial(
        self, environment: Environment, dtypes: Sequence[str] = ("float32",), like: Program | None = None
    ) -> Program:
        from reducer.formats.torch.module import Module, Spec
        from reducer.formats.torch.program import TorchProgram

        inputs = {f"x{number}": Spec(dtype, (4,), (4,)) for number, dtype in enumerate(dtypes)}
        return TorchProgram(Module(inputs, {}, (), tuple(inputs)), folders.new_scratch(), {})

    def run_script(self, name: str, context: RunContext) -> Outcome:
        from reducer.formats.torch import client

        return client.server().run([name], context)

    def interpreters(self, limits: Limits, environment: Environment) -> tuple[Interpreter, ...]:
        from reducer.formats.torch.reference import Eager

        return (Eager(limits),)


def _loaded(path: Path) -> Program:
    from reducer.formats.torch import client, program

    store = folders.new_scratch()
    try:
        module, examples = program.ask("load", path.absolute(), store)
    except client.TorchFailed as error:
        raise BadInput(
            f"PyTorch cannot load {path} ({error}); write it with torch.export.save, with the same "
            "release of torch and no custom ops"
        ) from None
    try:
        return program.as_users_import(module, store, examples)
    except client.TorchFailed as error:
        raise BadInput(
            f"PyTorch cannot export {path} a second time ({error}); reduce its MLIR instead"
        ) from None


TORCH = Torch()
