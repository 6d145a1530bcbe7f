"""Copy the nodes of a function or of a control-flow body to where it is called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from .builder import Builder, dims_of, known
from .graphs import bodies_of


def call(
    op: Builder,
    body: ir.Graph,
    arguments: Sequence[ir.Value | None],
    attributes: Mapping[str, ir.Attr] | None = None,
) -> list[ir.Value]:
    """Add what the body computes from these arguments, and return its results.

    `attributes` are those of the call, to which a function's nodes may refer.
    """
    copies: dict[ir.Value | None, ir.Value | None] = dict.fromkeys(body.inputs)
    copies.update(zip(body.inputs, arguments, strict=False))
    for value in body.initializers.values():
        if value not in copies and value.const_value is not None:
            copies[value] = op.tensor(value.const_value)
    for node in body:
        operands = [copies.get(value, value) for value in node.inputs]
        own = {name: _copied(given, copies, attributes or {}) for name, given in node.attributes.items()}
        outputs = op.add(node.op_type, operands, own, len(node.outputs), node.domain)
        for old, new in zip(node.outputs, outputs, strict=True):
            _inherit_type(new, old)
            copies[old] = new
    return [known(copies.get(value, value), "its body returns an omitted operand") for value in body.outputs]


def _inherit_type(new: ir.Value, old: ir.Value) -> None:
    """Names of dims are left behind, since a size may differ from one copy to the next."""
    new.type = new.type or old.type
    if new.shape is None and old.shape is not None:
        new.shape = ir.Shape(dims_of(old))
    if not old.name:
        new.name = ""


def _copied(
    attribute: ir.Attr, copies: Mapping[ir.Value | None, ir.Value | None], given: Mapping[str, ir.Attr]
) -> ir.Attr | None:
    if attribute.ref_attr_name is not None:
        found = given.get(attribute.ref_attr_name)
        return None if found is None else ir.Attr(attribute.name, found.type, found.value)
    if attribute.type != ir.AttributeType.GRAPH:
        return attribute
    graph = attribute.as_graph().clone(allow_outer_scope_values=True)
    for node in graph.all_nodes():
        for position, value in enumerate(node.inputs):
            node.replace_input_with(position, copies.get(value, value))
        for name, inner in list(node.attributes.items()):
            if inner.is_ref() and not bodies_of(node):
                del node.attributes[name]
                if resolved := _copied(inner, copies, given):
                    node.attributes[name] = resolved
    return ir.AttrGraph(attribute.name, graph)
