"""Small operations on graphs, which rules and tidying share."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import onnx
import onnx_ir as ir


def bodies_of(node: ir.Node) -> list[ir.Graph]:
    attributes = [attribute for attribute in node.attributes.values() if not attribute.is_ref()]
    return [attribute.as_graph() for attribute in attributes if attribute.type == ir.AttributeType.GRAPH]


def disconnect(node: ir.Node) -> None:
    """Make a node and its bodies read nothing, so that they no longer count as users."""
    for position in range(len(node.inputs)):
        node.replace_input_with(position, None)
    for body in bodies_of(node):
        for inner in body:
            disconnect(inner)


def remove(node: ir.Node) -> None:
    assert node.graph is not None
    disconnect(node)
    node.graph.remove(node, safe=True)


def schema_of(node: ir.Node, opset: int) -> onnx.defs.OpSchema | None:
    """Return the definition of a standard op at this opset, if there is one."""
    if node.domain or not onnx.defs.has(node.op_type, opset):
        return None
    return onnx.defs.get_schema(node.op_type, opset)


def defaults_of(schema: onnx.defs.OpSchema) -> dict[str, ir.Attr]:
    return {
        name: ir.serde.deserialize_attribute(formal.default_value)
        for name, formal in schema.attributes.items()
        if formal.default_value.name
    }


def refined(known: ir.Shape | None, found: ir.Shape | None) -> ir.Shape | None:
    """Return the known shape, with whatever the one that was found can add to it."""
    if known is None:
        return found
    if found is None or len(found) != len(known):
        return known
    return ir.Shape([_refined_dim(old, new) for old, new in zip(known, found, strict=True)])


def _refined_dim(known: int | ir.SymbolicDim, found: int | ir.SymbolicDim) -> int | ir.SymbolicDim:
    if isinstance(known, int):
        return known
    return found if isinstance(found, int) or known.value is None else known


@contextlib.contextmanager
def keeping_interface(model: ir.Model) -> Iterator[None]:
    """Give the model's inputs and outputs their names and declared types back, whatever happens inside."""
    graph = model.graph
    declared = [(value.name, value.type, value.shape) for value in (*graph.inputs, *graph.outputs)]
    yield
    graph = model.graph
    for value, (name, type_, shape) in zip((*graph.inputs, *graph.outputs), declared, strict=True):
        value.name = name
        if type_ is not None:
            value.type = type_
        if shape is not None:
            value.shape = shape
