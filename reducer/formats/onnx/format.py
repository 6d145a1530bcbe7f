"""ONNX as a Format. The onnx package takes a second to import, so that waits until a model is loaded."""

from __future__ import annotations

from pathlib import Path

from reducer.core.edits import Upgrade
from reducer.core.format import Format, UpgradeFailed
from reducer.core.program import Program
from reducer.core.reference import Interpreter
from reducer.errors import BadInput
from reducer.formats.onnx.reference import Evaluator, PlainRuntime
from reducer.system import folders
from reducer.system.environment import Environment
from reducer.system.process import Limits

_TRIVIAL = '<ir_version: 8, opset_import: ["" : 17]> main (float[4] x) => (float[4] y) { y = Identity (x) }'


class Onnx(Format):
    name = "ONNX"
    suffixes = (".onnx", ".onnxtxt")
    native_tool = "onnxruntime"

    def load(self, path: Path, environment: Environment) -> Program:
        from reducer.formats.onnx.load import load_onnx

        return load_onnx(path)

    def trivial(self, environment: Environment) -> Program:
        path = folders.new_scratch() / "trivial.onnxtxt"
        path.write_text(_TRIVIAL)
        return self.load(path, environment)

    def as_object(self, path: Path) -> object:
        import onnx

        return onnx.load(path)

    def interpreters(self, limits: Limits, python: Path | None = None) -> tuple[Interpreter, ...]:
        return PlainRuntime(limits, python), Evaluator(limits)

    def upgraded(self, program: Program, opset: int) -> Program:
        import onnx

        from reducer.formats.onnx.draft import Impossible
        from reducer.formats.onnx.program import OnnxProgram

        assert isinstance(program, OnnxProgram)
        if opset > onnx.defs.onnx_opset_version():
            raise BadInput(f"there is no opset {opset}; the newest is {onnx.defs.onnx_opset_version()}")
        try:
            return program.edited([Upgrade(opset)])
        except Impossible as error:
            raise UpgradeFailed(f"onnx cannot upgrade the model to opset {opset} ({error})") from None


ONNX = Onnx()
