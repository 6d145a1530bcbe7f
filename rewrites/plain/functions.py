"""The functions that a model defines for itself."""

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ..builder import require
from ..graphs import keeping_interface
from ..rule import Selection, Tier, model_rule, place_of


@model_rule(Tier.PLAIN, "there are no functions to inline")
def inline_functions(model: ir.Model, selection: Selection) -> list[str]:
    """Write the model's own functions out where they are called."""
    calls = [place_of(node) for node in model.graph.all_nodes() if node.op_identifier() in model.functions]
    if not model.functions:
        return []
    require(_share_their_opsets(model), "a function has another opset than the model")
    with keeping_interface(model):
        InlinePass()(model)
    model.functions.clear()  # also those that nothing calls
    return calls or ["the model"]


def _share_their_opsets(model: ir.Model) -> bool:
    opsets = dict(model.opset_imports)
    return all(
        opsets.setdefault(domain, version) == version
        for function in model.functions.values()
        for domain, version in function.opset_imports.items()
    )
