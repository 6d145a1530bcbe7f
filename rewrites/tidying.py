"""Clean up after a rule."""

import onnx_ir as ir
import onnx_ir.passes.common


def tidy(model: ir.Model) -> None:
    ir.passes.common.RemoveUnusedNodesPass()(model)
