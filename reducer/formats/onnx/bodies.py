"""Edits that leave an If or a Loop in place, and take work out of its bodies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from reducer.core.edits import CopyBody, DropResult, Edit, StubResult
from reducer.core.graph import Graph
from reducer.formats.onnx import names, protos, view
from reducer.formats.onnx.draft import Draft, Impossible

_MOST_ELEMENTS = 16


def stubbable(graph: Graph) -> Iterator[Edit]:
    """Only floats are replaced: a constant condition or count would change what the op is."""
    for body in (body for body in graph.bodies.values() if body.owner):
        for value in (graph.values[name] for name in body.results if name in graph.values):
            is_small = value.type and value.type.is_float and 0 < (value.type.elements or 0) <= _MOST_ELEMENTS
            if (
                is_small
                and value.producer
                and value.body == body.id
                and len(graph.ops[value.producer].outputs) == 1
            ):
                yield StubResult(value.name)


def stub_results(draft: Draft, edits: Sequence[StubResult]) -> None:
    wanted = {edit.value for edit in edits}
    for node in list(protos.nodes(draft.model)):
        name = protos.node_id(node)
        if name in wanted and (type_ := protos.view_type(name, draft.types.get(name))):
            ones = np.ones(tuple(map(int, type_.dims or ())), type_.dtype)
            node.CopyFrom(helper.make_node("Constant", [], [name], value=numpy_helper.from_array(ones)))


def copy_bodies(draft: Draft, edits: Sequence[CopyBody]) -> None:
    wanted = {edit.body for edit in edits}
    for node in list(protos.nodes(draft.model)):
        bodies = {view.body_id(protos.node_id(node), name): body for name, body in protos.bodies_of(node)}
        for source in wanted.intersection(bodies):
            for other in bodies.keys() - {source}:
                bodies[other].CopyFrom(bodies[source])
    names.make_unique(draft.model)
    draft.stale = True


def droppable(model: ModelProto, graph: Graph) -> Iterator[Edit]:
    returned = {name for body in graph.bodies.values() for name in body.results}
    for node in protos.nodes(model):
        if node.op_type in ("If", "Loop") and len(node.output) > 1:
            unused = (
                name for name in node.output if name and name not in graph.users and name not in returned
            )
            yield from map(DropResult, unused)


def drop_results(draft: Draft, edits: Sequence[DropResult]) -> None:
    unwanted = {edit.value for edit in edits}
    for node in list(protos.nodes(draft.model)):
        label = draft.labels.get(protos.node_id(node))
        for position in reversed(range(len(node.output))):
            if node.output[position] in unwanted and len(node.output) > 1:
                for _, body in protos.bodies_of(node):
                    _drop_result(node, body, position)
                del node.output[position]
                draft.labels |= {protos.node_id(node): label} if label else {}


def _drop_result(node: NodeProto, body: GraphProto, position: int) -> None:
    """A Loop's body has the count and the condition before its carried values, and returns the condition."""
    is_loop = node.op_type == "Loop"
    if position + is_loop >= len(body.output):
        raise Impossible
    del body.output[position + is_loop]
    _drop_dead_nodes(body)
    if is_loop and position + 2 < len(node.input):
        if body.input[position + 2].name in protos.read(body):
            raise Impossible
        del body.input[position + 2], node.input[position + 2]


def _drop_dead_nodes(body: GraphProto) -> None:
    needed = {value.name for value in body.output}
    for index, node in reversed(list(enumerate(body.node))):
        if needed.isdisjoint(node.output):
            del body.node[index]
        else:
            needed.update(node.input, *(protos.read(inner) for _, inner in protos.bodies_of(node)))
