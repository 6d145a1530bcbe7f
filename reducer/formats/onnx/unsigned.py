"""A copy of a model whose int8 weights are uint8, so that ONNX Runtime sums their products exactly.

On an x86 CPU without VNNI, it adds pairs of products of uint8 and int8 in 16 bits, where they saturate.
Adding 128 to a weight and to its zero point leaves their difference as it is.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import deepcopy

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper, inliner, numpy_helper

from reducer.formats.onnx import protos, view

# For each op, the positions of a weight and of its zero point.
_WEIGHTS = {
    "MatMulInteger": [(1, 3)],
    "ConvInteger": [(1, 3)],
    "QLinearMatMul": [(3, 5)],
    "QLinearConv": [(3, 5)],
    "DynamicQuantizeLSTM": [(1, 9), (2, 11)],
    "DynamicQuantizeMatMul": [(1, 3)],
    "MatMulIntegerToFloat": [(1, 5)],
    "QAttention": [(1, 7)],
    "QGemm": [(3, 5)],
}
_SHIFT = 128


def with_unsigned_weights(model: ModelProto) -> ModelProto | None:
    """Return None for a model that has no such op."""
    if not any(node.op_type in _WEIGHTS for node in protos.nodes(model)):
        return None
    is_hidden = any(node.op_type in _WEIGHTS for one in model.functions for node in protos.nodes(one))
    model = inliner.inline_local_functions(model) if is_hidden else deepcopy(model)  # a function has no types
    types = view.infer_types(model, {})
    for graph in reversed(list(protos.graphs(model))):  # a body is copied along with the node that holds it
        protos.refill(graph.node, [one for node in graph.node for one in (*_shifts(node, types), node)])
    if "" not in protos.opsets(model):
        model.opset_import.append(helper.make_opsetid("", 17))
    return model


def _shifts(node: NodeProto, types: Mapping[str, TypeProto]) -> Iterator[NodeProto]:
    """Yield the nodes that make a node's weights unsigned, and have it read their results."""

    def is_int8(position: int) -> bool:
        name = node.input[position] if position < len(node.input) else ""
        return name in types and types[name].tensor_type.elem_type == TensorProto.INT8

    for weight, zero_point in _WEIGHTS.get(node.op_type, []):
        if is_int8(0) or not is_int8(weight):
            continue
        node.input.extend([""] * (zero_point + 1 - len(node.input)))
        for position in (weight, zero_point):
            old, new = node.input[position], f"{protos.node_id(node)}/unsigned {position}"
            if old:
                yield _constant(f"{new}/shift", np.int32)
                yield helper.make_node("Cast", [old], [f"{new}/wide"], to=TensorProto.INT32)
                yield helper.make_node("Add", [f"{new}/wide", f"{new}/shift"], [f"{new}/shifted"])
                yield helper.make_node("Cast", [f"{new}/shifted"], [new], to=TensorProto.UINT8)
            else:
                yield _constant(new, np.uint8)
            node.input[position] = new


def _constant(name: str, dtype: type[np.integer]) -> NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(_SHIFT, dtype)))
