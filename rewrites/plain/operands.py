"""How a node's operands and outputs are written."""

from collections.abc import Sequence

import onnx
import onnx_ir as ir

from ..builder import (
    Builder,
    attribute,
    dims_of,
    is_used,
    numbers_of,
    operand,
    require,
    required,
)
from ..graphs import schema_of
from ..rule import Selection, model_rule, node_id, node_rule, place_of, selected

# The positions of operands that are one number. Exporters often write them with the shape [1].
_SCALARS = {
    "Clip": [1, 2],
    "CumProd": [1],
    "CumSum": [1],
    "DequantizeLinear": [1, 2],
    "Dropout": [1, 2],
    "NonMaxSuppression": [2, 3, 4],
    "OneHot": [1],
    "Pad": [2],
    "QuantizeLinear": [1, 2],
    "Range": [0, 1, 2],
    "Trilu": [1],
    "ConvInteger": [2, 3],
    "MatMulInteger": [2, 3],
    "QLinearConv": [1, 2, 4, 5, 6, 7],
    "QLinearMatMul": [1, 2, 4, 5, 6, 7],
}
# What these compute depends on how many outputs they have.
_COUNT_THEIR_OUTPUTS = {"BatchNormalization", "Attention"}


@model_rule("it has no empty operand at the end", is_local=True)
def drop_trailing_empty_inputs(model: ir.Model, selection: Selection) -> list[str]:
    """Leave out the empty operands at the end of a node's list."""
    nodes = [node for node in selected(model, selection) if node.inputs and node.inputs[-1] is None]
    nodes = [node for node in nodes if node.op_type != "Loop"]  # it has two operands at least
    for node in nodes:
        while node.inputs and node.inputs[-1] is None:
            node.resize_inputs(len(node.inputs) - 1)
    return [place_of(node) for node in nodes]


@model_rule("it skips no output that can be named", is_local=True)
def name_empty_outputs(model: ir.Model, selection: Selection) -> list[str]:
    """Give a name to the optional outputs that a node skips."""
    nodes = [node for node in selected(model, selection) if not all(value.name for value in node.outputs)]
    nodes = [node for node in nodes if node.op_type not in _COUNT_THEIR_OUTPUTS]
    places = [place_of(node) for node in nodes]
    for node in nodes:
        stem = node_id(node)
        for position, value in enumerate(node.outputs):
            value.name = value.name or f"{stem}_unused_{position}"
    return places


@model_rule("it leaves out no optional output at the end", is_local=True)
def write_out_outputs(model: ir.Model, selection: Selection) -> list[str]:
    """Write out the last optional outputs of a node, although nothing reads them."""
    places = []
    for node in selected(model, selection):
        schema = schema_of(node, model.opset_imports.get("", 0))
        count, stem = len(node.outputs), node_id(node)
        if schema and node.op_type not in _COUNT_THEIR_OUTPUTS and count < len(schema.outputs):
            places.append(place_of(node))
            node.resize_outputs(len(schema.outputs))
            for position, value in enumerate(node.outputs[count:], count):
                value.name = f"{stem}_unused_{position}"
    return places


@model_rule("it has no unused output that can be left out", is_local=True)
def drop_unused_outputs(model: ir.Model, selection: Selection) -> list[str]:
    """Leave out the last optional outputs of a node, where nothing reads them."""
    places = []
    for node in selected(model, selection):
        schema = schema_of(node, model.opset_imports.get("", 0))
        if schema is None or node.op_type in _COUNT_THEIR_OUTPUTS or len(node.outputs) > len(schema.outputs):
            continue
        count = len(node.outputs)
        while count > 1 and _is_optional(schema.outputs[count - 1]) and not is_used(node.outputs[count - 1]):
            count -= 1
        if count < len(node.outputs):
            places.append(place_of(node))
            node.resize_outputs(count)
    return places


def _is_optional(formal: onnx.defs.OpSchema.FormalParameter) -> bool:
    return bool(formal.option == onnx.defs.OpSchema.FormalParameterOption.Optional)


@node_rule(*_SCALARS, domain="")
def scalar_operands(op: Builder, node: ir.Node) -> Sequence[ir.Value]:
    """Give an op a scalar where it takes one number, in the place of a list of one."""
    require(not attribute(node, "block_size"), "its scales are for blocks")
    operands = list(node.inputs)
    for position in _SCALARS[node.op_type]:
        value = operand(node, position)
        if value is None or value.shape is None or dims_of(value) != [1]:
            continue
        numbers = numbers_of(value)
        operands[position] = op.Squeeze(value, [0]) if numbers is None else op.constant(numbers.reshape(()))
    require(operands != list(node.inputs), "it has no list in the place of a scalar")
    return op.again(node, operands)


@node_rule("STFT", domain="")
def signal_of_rank_3(op: Builder, node: ir.Node) -> Sequence[ir.Value]:
    """Give the signal of STFT the last dim of 1 that the standard asks for, and exporters leave out."""
    signal = required(node, 0)
    require(len(dims_of(signal)) == 2, "its signal does not have rank 2")
    return op.again(node, [op.Unsqueeze(signal, [2]), *node.inputs[1:]])
