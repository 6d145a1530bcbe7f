"""Infer types and shapes, and add them to what a model declares."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import onnx
import onnx_ir as ir

from .graphs import bodies_of, keeping_interface, refined
from .weightless import weightless_proto


def infer_shapes(model: ir.Model) -> None:
    with keeping_interface(model):
        _infer_once(model)
        while _declare_loop_results(model):
            _infer_once(model)


@contextlib.contextmanager
def types_around(model: ir.Model, nodes: Sequence[ir.Node]) -> Iterator[None]:
    """Infer the types that these nodes read and write. If the block raises, no type is left behind."""
    around = [value for node in nodes for value in (*node.inputs, *node.outputs) if value and value.name]
    declared = []
    if any(value.type is None or value.shape is None for value in around):
        values = [value for graph in model.graphs() for value in graph.inputs]
        values += [value for node in model.graph.all_nodes() for value in node.outputs]
        declared = [(value, value.type, value.shape) for value in values]
        infer_shapes(model)
    try:
        yield
    except Exception:
        for value, type_, shape in declared:
            value.type, value.shape = type_, shape
        raise


def _infer_once(model: ir.Model) -> None:
    try:
        inferred = onnx.shape_inference.infer_shapes(proto_for_inference(model), data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return  # the model keeps what it declares
    _adopt(model.graph, inferred.graph)


def _declare_loop_results(model: ir.Model) -> bool:
    """onnx gives a carried value no shape. It has the sizes that it both starts and ends each turn with."""
    has_declared = False
    for node in model.graph.all_nodes():
        if node.op_type != "Loop" or node.domain:
            continue
        ends = bodies_of(node)[0].outputs[1:]
        for start, end, result in zip(node.inputs[2:], ends, node.outputs, strict=False):
            if result.shape is not None or start is None or start.shape is None or end.shape is None:
                continue
            if len(start.shape) == len(end.shape):
                pairs = zip(start.shape, end.shape, strict=True)
                result.shape = ir.Shape([first if first == last else None for first, last in pairs])
                has_declared = True
    return has_declared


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
