"""Loops that stop on a condition, as loops that only count."""

from __future__ import annotations

import onnx_ir as ir

from ..builder import require
from .loops import repeat
from .ops import INT64, Node, Ops, Results, definition
from .sorting import power_of_two
from .tensor import Tensor

_ROUNDS = 32  # each has twice the turns of the one before, so together they have more than any run could take


@definition("Loop")
def loop_without_early_exit(op: Ops, node: Node) -> Results:
    """Run a Loop that may stop early as counted rounds, which skip the turns after its end."""
    body: ir.Graph = node.get("body")
    carried = [node.input(place) for place in range(2, len(node.operands))]
    require(not node.lacks(1), "it has no condition")
    require(len(body.outputs) == 1 + len(carried), "it has scan outputs")
    sizes = [
        [size if isinstance(size, int) else None for size in one.shape or ()] for one in body.outputs[1:]
    ]
    require(sizes == [one.dims for one in carried], "a value that it carries may change its shape")
    limit = op.tensor(2**_ROUNDS) if node.lacks(0) else node.input(0).reshape()

    def turn(_: Tensor, states: list[Tensor]) -> list[Tensor]:
        done, goes_on, *values = states
        formals = zip([done, goes_on], body.inputs, strict=False)
        arguments = [*(one.reshape(*[1] * len(formal.shape or [])) for one, formal in formals), *values]
        branches = {"then_branch": _with_arguments(body, arguments), "else_branch": _returning(arguments[1:])}
        results = op.add("If", [goes_on], branches, outputs=len(body.outputs))
        for result, like in zip(results, arguments[1:], strict=True):
            result.value.dtype = like.dtype
            result.with_shape(like.dims)
        return [done + 1, results[0].reshape() & (done + 1 < limit), *results[1:]]

    def one_round(number: Tensor, states: list[Tensor]) -> list[Tensor]:
        return repeat(op, power_of_two(op, number) * states[1].cast(INT64), states, turn)

    starts = [op.tensor(0), node.input(1).reshape() & (limit > 0), *carried]
    return repeat(op, _ROUNDS, starts, one_round)[2:]


def _with_arguments(body: ir.Graph, arguments: list[Tensor]) -> ir.Graph:
    """Return a copy of the body that has no inputs, and reads these values in their place."""
    branch = body.clone(allow_outer_scope_values=True)
    for formal, argument in zip(list(branch.inputs), arguments, strict=True):
        given = ir.node("Identity", [argument.value])
        given.outputs[0].type, given.outputs[0].shape = formal.type, formal.shape
        formal.replace_all_uses_with(given.outputs[0], replace_graph_outputs=True)
        branch.append(given)
    branch.inputs.clear()
    return branch


def _returning(values: list[Tensor]) -> ir.Graph:
    nodes = [ir.node("Identity", [one.value]) for one in values]
    for node, one in zip(nodes, values, strict=True):
        node.outputs[0].type, node.outputs[0].shape = one.value.type, one.value.shape
    return ir.Graph([], [node.outputs[0] for node in nodes], nodes=nodes, name="skipped")
