"""Cut out the part of a model that computes some values, for a reference to run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy

import onnx_graphsurgeon as gs
from onnx import ModelProto, TypeProto, helper

from reducer.core.graph import Graph, Op, Value
from reducer.formats.onnx import protos, view


def extract(
    model: ModelProto, graph: Graph, types: Mapping[str, TypeProto], wanted: Sequence[str], nearby: bool
) -> ModelProto:
    """Return a model whose outputs are the wanted values. See `Program.extract`."""
    ops = list(graph.bodies[view.MAIN].ops)
    if nearby:
        ops = [
            op
            for op in ops
            if not all(_can_start_at(graph.values[name], wanted) for name in _used(graph, op, wanted))
        ]
    order = _needed(graph, ops, wanted)
    read = set(wanted).union(*(graph.reads(graph.ops[op]) for op in order))
    made = {name for op in order for name in graph.ops[op].outputs}
    missing = read - made
    starts = [name for op in graph.bodies[view.MAIN].ops for name in op.outputs if name in missing]

    part = deepcopy(model)
    main = part.graph
    nodes = {protos.node_id(node): node for node in main.node}
    constants = [node for name, node in nodes.items() if protos.is_constant(node) and name in read]
    protos.refill(main.node, [*constants, *(nodes[op] for op in order)])
    for entries in (main.input, main.initializer, main.value_info):
        protos.refill(
            entries, (entry for entry in entries if entry.name in read and entry.name not in starts)
        )
    main.input.extend(helper.make_value_info(name, types[name]) for name in starts)
    protos.refill(main.output, map(helper.make_empty_tensor_value_info, dict.fromkeys(wanted)))
    return part


def _used(graph: Graph, op: Op, wanted: Sequence[str]) -> list[str]:
    return [name for name in op.outputs if name and (name in graph.users or name in wanted)]


def _can_start_at(value: Value, wanted: Sequence[str]) -> bool:
    is_data = value.type is not None and value.type.is_float and bool(value.type.dims)
    return is_data and not value.known and value.name not in wanted


def _needed(graph: Graph, ops: Sequence[Op], wanted: Sequence[str]) -> list[str]:
    """Return the ids of the ops that the wanted values depend on, in an order in which they can run.

    graphsurgeon is given only the wiring. Importing the whole model would take ten times as long.
    """
    tensors = {name: gs.Variable(name) for name in graph.values}

    def wired(names: Sequence[str]) -> list[gs.Variable]:
        return [tensors[name] for name in names if name in tensors]

    nodes = [gs.Node(op.kind, op.id, inputs=wired(graph.reads(op)), outputs=wired(op.outputs)) for op in ops]
    return [node.name for node in gs.Graph(nodes, outputs=wired(wanted)).cleanup().toposort().nodes]
