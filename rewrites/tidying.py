"""Clean up after a rule. This changes no op, so it never repairs or undoes anything by the way."""

from __future__ import annotations

import itertools

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedFunctionsPass, RemoveUnusedOpsetsPass

from .builder import is_used
from .graphs import bodies_of, remove
from .inference import infer_shapes


def tidy(model: ir.Model) -> None:
    """Remove what nothing uses, make names unique, sort the nodes, and infer shapes."""
    model.graph.sort()
    _remove_unused(model.graph)
    RemoveUnusedFunctionsPass()(model)  # type: ignore[no-untyped-call]
    RemoveUnusedOpsetsPass()(model)
    make_names_unique(model)
    if any(not value.is_graph_input() for graph in model.graphs() for value in graph.initializers.values()):
        model.ir_version = max(model.ir_version, 4)  # before that, each initializer had to be an input too
    infer_shapes(model)


def _remove_unused(graph: ir.Graph) -> None:
    for node in reversed(graph):
        if any(map(is_used, node.outputs)):
            for body in bodies_of(node):
                _remove_unused(body)
        else:
            remove(node)
    for name, value in list(graph.initializers.items()):
        if not is_used(value) and not value.is_graph_input():
            del graph.initializers[name]


def make_names_unique(model: ir.Model) -> None:
    """The model's inputs and outputs keep their names. An empty output that nothing reads stays empty."""
    values = [*model.graph.inputs, *model.graph.outputs]
    for graph in model.graphs():
        values += [*graph.inputs, *graph.initializers.values()]
        values += [value for node in graph for value in node.outputs if value.name or is_used(value)]
    _rename_repeats(list(dict.fromkeys(values)))
    _rename_repeats([node for node in model.graph.all_nodes() if node.name])


def _rename_repeats(things: list[ir.Value] | list[ir.Node]) -> None:
    taken, seen = {thing.name for thing in things}, set()
    numbers = itertools.count(1)
    for thing in things:
        if not thing.name or thing.name in seen:
            candidates = (f"{thing.name or 'value'}_{number}" for number in numbers)
            thing.name = next(name for name in candidates if name not in taken)
            taken.add(thing.name)
        seen.add(thing.name)
