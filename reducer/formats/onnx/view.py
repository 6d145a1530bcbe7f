"""The types of an ONNX model's values, and its format-neutral view."""

from __future__ import annotations

import graphlib
from collections.abc import Container, Mapping
from typing import Literal

import onnx
from onnx import ModelProto, TypeProto, helper

from reducer.core.graph import Body, Graph, Op, Type, Value
from reducer.formats.onnx import protos
from reducer.formats.onnx.ops import tags_of

MAIN = "main"


def infer_types(model: ModelProto, fallback: Mapping[str, TypeProto]) -> dict[str, TypeProto]:
    """As an importer would infer them; `fallback` fills in where that leaves even the rank open."""
    try:
        inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
        inferred = model
    types: dict[str, TypeProto] = {}
    for graph in protos.graphs(inferred):
        for entry in (*graph.value_info, *graph.output, *graph.input):
            if not protos.is_complete(types.get(entry.name)):
                types[entry.name] = entry.type
    for name, tensor in protos.tensors(model):
        types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
    if not fallback:
        return types
    for scope in protos.scopes(model):
        for name in protos.defined(scope):
            if name in fallback and not protos.is_complete(types.get(name)):
                types[name] = fallback[name]
    return types


def body_id(op: str, attribute: str) -> str:
    return f"{op}/{attribute}"


def function_id(function: onnx.FunctionProto) -> str:
    return f"{function.domain}::{function.name}"


def build_graph(
    model: ModelProto, types: Mapping[str, Type | None], known: Container[str], labels: Mapping[str, str]
) -> Graph:
    bodies: dict[str, Body] = {}
    values: dict[str, Value] = {}

    def visit(scope: protos.Scope, body: str, owner: str | None) -> None:
        def add(
            name: str, role: Literal["input", "constant", "result", "parameter"], op: str | None = None
        ) -> None:
            values[name] = Value(name, types.get(name), role, body, op, name in known)

        for name in protos.parameters(scope):
            add(name, "input" if body == MAIN else "parameter")
        for tensor in protos.initializers(scope):
            add(tensor.name, "constant")
        ops = []
        for node in _in_order(scope):
            if protos.is_constant(node):
                add(node.output[0], "constant")
                continue
            op = protos.node_id(node)
            inner = {body_id(op, attribute): graph for attribute, graph in protos.bodies_of(node)}
            for name, graph in inner.items():
                visit(graph, name, op)
            for name in filter(None, node.output):
                add(name, "result", op)
            label = labels.get(op, "")
            reads, writes, tags = tuple(node.input), tuple(node.output), tags_of(node.op_type)
            ops.append(Op(op, node.op_type, reads, writes, body, label, tuple(inner), node.name, tags))
        bodies[body] = Body(body, tuple(ops), tuple(protos.results(scope)), owner, open=body == MAIN)

    visit(model.graph, MAIN, None)
    for function in model.functions:
        visit(function, function_id(function), None)
    return Graph(bodies, values)


def _in_order(scope: protos.Scope) -> list[onnx.NodeProto]:
    """Producers first, even where an exporter broke that rule."""
    nodes = list(scope.node)
    position = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    if all(position.get(name, -1) < index for index, node in enumerate(nodes) for name in node.input):
        return nodes
    reads = {
        index: [position[name] for name in node.input if name in position] for index, node in enumerate(nodes)
    }
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(reads).static_order()]
    except graphlib.CycleError:
        return nodes
