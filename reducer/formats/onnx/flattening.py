"""Edits that bring the nodes of bodies and local functions out into their graph."""

from __future__ import annotations

from collections.abc import Sequence

import onnx.inliner
from onnx import GraphProto, NodeProto, helper

from reducer.core.edits import Hoist, Inline
from reducer.formats.onnx import names, protos, view
from reducer.formats.onnx.draft import Draft, Impossible


def inline(draft: Draft, edits: Sequence[Inline]) -> None:
    try:
        draft.model = onnx.inliner.inline_local_functions(draft.model)
    except (onnx.checker.ValidationError, RuntimeError, ValueError):
        raise Impossible from None
    names.make_unique(draft.model)


def hoist(draft: Draft, edits: Sequence[Hoist]) -> None:
    for edit in edits:
        for graph in protos.graphs(draft.model.graph):
            index = next((i for i, node in enumerate(graph.node) if protos.node_id(node) == edit.op), None)
            if index is not None:
                bodies = {
                    view.body_id(edit.op, name): body for name, body in protos.bodies_of(graph.node[index])
                }
                _hoist(draft, graph, index, bodies[edit.body])
                break
    draft.stale = True


def _hoist(draft: Draft, graph: GraphProto, index: int, body: GraphProto) -> None:
    """The body runs once. What has no counterpart outside it becomes an input or an output of the model."""
    node, main = graph.node[index], draft.model.graph
    parameters, results = protos.parameters(body), protos.results(body)
    given, taken = _counterparts(node, parameters, results)
    protos.rename_values(body, given)
    results = protos.results(body)
    outputs = {outer: results[position] for outer, position in taken.items() if outer}
    unmatched = [
        name for name in (*parameters, *node.output) if name and name not in given and name not in outputs
    ]
    loose = [name for name in results if name not in outputs.values() and name in protos.defined(body)]
    loose = [name for name in dict.fromkeys(loose) if name not in protos.parameters(body)]
    for entries, wanted in ((main.input, unmatched), (main.output, loose if graph is main else [])):
        for name in wanted:
            if not protos.is_complete(draft.types.get(name)):
                raise Impossible
            entries.append(helper.make_value_info(name, draft.types[name]))
    protos.remove(unmatched, main.output)
    graph.initializer.extend(body.initializer)
    local = {name for inner in body.node for name in inner.output}
    direct = {inner: outer for outer, inner in outputs.items() if inner in local}
    copies = [
        helper.make_node("Identity", [direct.get(inner, inner)], [outer])
        for outer, inner in outputs.items()
        if direct.get(inner) != outer
    ]
    protos.rename_values(body, direct)
    draft.labels |= {outer: draft.labels.get(inner, inner) for inner, outer in direct.items()}
    protos.refill(graph.node, [*graph.node[:index], *body.node, *copies, *graph.node[index + 1 :]])


def _counterparts(
    node: NodeProto, parameters: list[str], results: list[str]
) -> tuple[dict[str, str], dict[str, int]]:
    """The outer value that each parameter starts as, and the result that each output ends as."""
    if node.op_type == "If":
        return {}, {name: position for position, name in enumerate(node.output[: len(results)])}
    if node.op_type == "Loop":  # (trips, condition, carried...) -> (condition, carried..., scanned...)
        given = {inner: outer for inner, outer in zip(parameters, node.input, strict=False) if outer}
        carried = node.output[: max(len(node.input) - 2, 0)]
        return given, {name: position for position, name in enumerate(carried, 1)}
    if node.op_type == "Scan":
        states = len(node.input) - next((a.i for a in node.attribute if a.name == "num_scan_inputs"), 0)
        given = dict(zip(parameters[:states], node.input, strict=False))
        return given, {name: position for position, name in enumerate(node.output[:states])}
    return {}, {}
