"""The same model at a newer opset."""

import onnx
import onnx.version_converter
import onnx_ir as ir

from ..builder import require
from ..graphs import keeping_interface
from ..inference import infer_shapes
from ..rule import Rule, Selection, Tier
from ..weightless import weightless_proto, with_weights

# Ops that onnx's converter takes past an opset without making up for a change in their meaning.
_CONVERTED_WRONGLY = {"Hardmax": 13, "GroupNormalization": 21}


def _upgrade_to(opset: int) -> Rule:
    def apply(model: ir.Model, selection: Selection) -> list[str]:
        require(upgrade(model, opset), "the model cannot be converted")
        return ["the model"]

    return Rule(f"opset-{opset}", f"Convert the model to opset {opset}.", Tier.PLAIN, apply, is_local=False)


def upgrade(model: ir.Model, opset: int) -> bool:
    """Convert the model in place, and say whether that was needed and possible."""
    if "" not in model.opset_imports:  # it has only other domains' ops, and a rewrite needs standard ones
        model.opset_imports[""] = opset
        return True
    current = model.opset_imports[""]
    if current >= opset or model.functions:  # the converter would drop the functions
        return False
    if any(_would_change(node, current, opset) for node in model.graph.all_nodes()):
        return False
    proto, weights = weightless_proto(model)
    try:
        converted = onnx.version_converter.convert_version(proto, opset)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
        return False
    with keeping_interface(model):
        model.graph = with_weights(converted, weights).graph
    model.ir_version = max(
        model.ir_version, onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    )
    infer_shapes(model)
    return True


def _would_change(node: ir.Node, current: int, opset: int) -> bool:
    if node.domain or not current < _CONVERTED_WRONGLY.get(node.op_type, 0) <= opset:
        return False
    return node.op_type != "Hardmax" or node.attributes.get_int("axis") != -1


opset_17, opset_18, opset_21, opset_23 = map(_upgrade_to, (17, 18, 21, 23))
