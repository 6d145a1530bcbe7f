"""Infer types and shapes, and add them to what a model declares."""

from __future__ import annotations

import onnx
import onnx_ir as ir

from .graphs import bodies_of, keeping_interface, refined
from .weightless import weightless_proto


def infer_shapes(model: ir.Model) -> None:
    try:
        inferred = onnx.shape_inference.infer_shapes(proto_for_inference(model), data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return  # the model keeps what it declares
    with keeping_interface(model):
        _adopt(model.graph, inferred.graph)


def proto_for_inference(model: ir.Model) -> onnx.ModelProto:
    """Leave out the defaults of inputs, which inference would take for constants."""
    proto, _ = weightless_proto(model)
    inputs = {entry.name for entry in proto.graph.input}
    for position in reversed(range(len(proto.graph.initializer))):
        if proto.graph.initializer[position].name in inputs:
            del proto.graph.initializer[position]
    return proto


def _adopt(graph: ir.Graph, inferred: onnx.GraphProto) -> None:
    types = {entry.name: entry.type for entry in (*inferred.input, *inferred.value_info, *inferred.output)}
    for value in (*graph.inputs, *(output for node in graph for output in node.outputs)):
        if value.name in types:
            value.type = value.type or ir.serde.deserialize_type_proto_for_type(types[value.name])
            value.shape = refined(value.shape, ir.serde.deserialize_type_proto_for_shape(types[value.name]))
    for node, proto in zip(graph, inferred.node, strict=True):
        inferred_bodies = [attribute.g for attribute in proto.attribute if attribute.HasField("g")]
        for body, inferred_body in zip(bodies_of(node), inferred_bodies, strict=True):
            _adopt(body, inferred_body)
