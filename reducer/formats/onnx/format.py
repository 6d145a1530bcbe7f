"""ONNX as a Format. The onnx package takes a second to import, so that waits until a model is loaded."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from reducer.core.case import Case
from reducer.core.format import Format
from reducer.core.program import Program
from reducer.core.reference import Interpreter
from reducer.formats.onnx.reference import Evaluator, PlainRuntime
from reducer.system import folders
from reducer.system.environment import Environment
from reducer.system.process import Limits

_USUAL_IR, _USUAL_OPSET = 8, 17


class Onnx(Format):
    name = "ONNX"
    suffixes = (".onnx", ".onnxtxt", ".textproto")
    native_tool = "onnxruntime"
    has_plainest_forms = True

    def load(self, path: Path, environment: Environment) -> Program:
        from reducer.formats.onnx.load import load_onnx

        return load_onnx(path)

    def trivial(
        self, environment: Environment, dtypes: Sequence[str] = ("float32",), like: Program | None = None
    ) -> Program:
        from onnx import helper, save

        from reducer.formats.onnx.program import OnnxProgram
        from reducer.formats.onnx.protos import dtype_code

        ends = [
            [
                helper.make_tensor_value_info(f"{end}{n}", dtype_code(dtype), [4])
                for n, dtype in enumerate(dtypes)
            ]
            for end in "xy"
        ]
        nodes = [helper.make_node("Identity", [x.name], [y.name]) for x, y in zip(*ends, strict=True)]
        model = helper.make_model(
            helper.make_graph(nodes, "main", ends[0], ends[1]),
            ir_version=like.model.ir_version if isinstance(like, OnnxProgram) else _USUAL_IR,
            opset_imports=[helper.make_opsetid("", (like.opset if like else None) or _USUAL_OPSET)],
        )
        path = folders.new_scratch() / self.filename
        save(model, path)
        return self.load(path, environment)

    def doublings(self, environment: Environment) -> Sequence[Case]:
        from onnx import parser, save

        numbers, cases = np.array([1, 2, 4, 8], np.float32), []
        for node in ("Add (x, x)", "Mul (x, two)"):
            header = f'<ir_version: {_USUAL_IR}, opset_import: ["" : {_USUAL_OPSET}]>'
            graph = (
                f"main (float[4] x) => (float[4] y) {{ two = Constant <value = float {{2}}> () y = {node} }}"
            )
            path = folders.new_scratch() / self.filename
            save(parser.parse_model(header + graph), path)
            program = self.load(path, environment)
            cases.append(Case(program, (), {"x": numbers}, needs_execution=True, expected={"y": 2 * numbers}))
        return cases

    def as_object(self, path: Path) -> object:
        import onnx

        return onnx.load(path)

    def interpreters(self, limits: Limits, environment: Environment) -> tuple[Interpreter, ...]:
        return PlainRuntime(limits, environment), Evaluator(limits)


ONNX = Onnx()
