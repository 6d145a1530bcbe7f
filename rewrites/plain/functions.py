"""The functions that a model defines for itself."""

import onnx.inliner
import onnx_ir as ir

from ..builder import require
from ..graphs import keeping_interface
from ..rule import Selection, model_rule, place_of
from ..weightless import weightless_proto, with_weights


@model_rule("there are no functions to inline")
def inline_functions(model: ir.Model, selection: Selection) -> list[str]:
    """Write the model's own functions out where they are called."""
    calls = [place_of(node) for node in model.graph.all_nodes() if node.op_identifier() in model.functions]
    if not calls:
        return []
    proto, weights = weightless_proto(model)
    inlined = with_weights(onnx.inliner.inline_local_functions(proto), weights)
    require(not inlined.functions, "a function has another opset than the model")
    with keeping_interface(model):
        model.graph = inlined.graph
    model.functions.clear()
    return calls
