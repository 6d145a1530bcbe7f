"""Clean up after a rule. This changes no op, so it never repairs or undoes anything by the way."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveUnusedFunctionsPass, RemoveUnusedOpsetsPass

from .builder import is_used
from .graphs import bodies_of, remove
from .inference import infer_shapes


def tidy(model: ir.Model) -> None:
    """Remove what nothing uses, make names unique, sort the nodes, and infer shapes."""
    model.graph.sort()
    _remove_unused(model.graph)
    RemoveUnusedFunctionsPass()(model)  # type: ignore[no-untyped-call]
    RemoveUnusedOpsetsPass()(model)
    _make_names_unique(model)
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


def _make_names_unique(model: ir.Model) -> None:
    """onnx_ir names everything, but an empty output that nothing reads has to stay empty, as a node may."""
    nodes = list(model.graph.all_nodes())
    unused = [value for node in nodes for value in node.outputs if not is_used(value)]
    nameless: list[ir.Node | ir.Value] = [one for some in (nodes, unused) for one in some if not one.name]
    NameFixPass()(model)
    for one in nameless:
        one.name = ""
