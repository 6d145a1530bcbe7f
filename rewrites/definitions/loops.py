"""Build a Loop from a Python function."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from .ops import BOOL, Ops
from .tensor import Size, Tensor


def repeat(
    op: Ops, count: Size, starts: Sequence[Tensor], step: Callable[[Tensor, list[Tensor]], list[Tensor]]
) -> list[Tensor]:
    """Pass states through `step(turn, states)` that many times. They must keep their types and shapes."""
    go_on = op.tensor(True, BOOL)
    turn, condition, *states = (_parameter(op, like) for like in (op.tensor(0), go_on, *starts))
    results = [op.Identity(result) for result in (condition, *step(turn, states))]
    for result, start in zip(results[1:], starts, strict=True):
        result.with_shape(start.dims)
    inputs = [each.value for each in (turn, condition, *states)]
    nodes = _take_dependants(op.builder._added, inputs)
    body = ir.Graph(inputs, [result.value for result in results], nodes=nodes, name=f"{turn.value.name}_body")
    finals = op.add("Loop", [count, go_on, *starts], {"body": body}, outputs=len(starts))
    for final, start in zip(finals, starts, strict=True):
        final.value.dtype = start.dtype
        final.with_shape(start.shape)
    return finals


def _parameter(op: Ops, like: Tensor) -> Tensor:
    value = ir.Value(name=next(op.builder._names), type=ir.TensorType(like.dtype), shape=ir.Shape(like.dims))
    return Tensor(op.builder, value)


def _take_dependants(nodes: list[ir.Node], inputs: Sequence[ir.Value]) -> list[ir.Node]:
    """Remove the nodes that depend on the inputs, and return them. The rest need to run only once."""
    varying, taken = set(inputs), []
    for node in list(nodes):
        if varying.intersection(node.inputs):
            varying.update(node.outputs)
            nodes.remove(node)
            taken.append(node)
    return taken
