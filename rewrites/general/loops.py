"""Loop and Scan."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ..bodies import call
from ..builder import (
    Builder,
    attribute,
    dims_of,
    dtype_of,
    integers_of,
    numbers_of,
    operand,
    require,
    required,
)
from ..rule import node_rule
from ..sizes import static_dims
from .folding import fold

_MOST_NODES = 2000  # of one unrolled loop; compilers take about a minute for that many


@node_rule("Loop", domain="", then=fold)
def unroll_loop(op: Builder, node: ir.Node) -> list[ir.Value]:
    """Write out each turn of a Loop that has a small constant count and never stops early."""
    body, (count,) = attribute(node, "body"), integers_of(node, 0)
    _require_short(body, count)
    condition = operand(node, 1)
    require(condition is None or _is_true(condition), "the loop may not start")
    going_on = _source(body.outputs[0])
    require(going_on is body.inputs[1] or _is_true(going_on), "the loop may stop early")
    carried = [required(node, position) for position in range(2, len(node.inputs))]
    turns = []
    for turn in range(count):
        _, *results = call(
            op, body, [_one(op, turn, body.inputs[0]), _one(op, True, body.inputs[1]), *carried]
        )
        carried, scanned = results[: len(carried)], results[len(carried) :]
        turns.append(scanned)
    return carried + [_stacked(op, values, 0) for values in zip(*turns, strict=True)]


@node_rule("Scan", domain="", then=fold)
def unroll_scan(op: Builder, node: ir.Node) -> list[ir.Value]:
    """Write out each turn of a Scan of a small static length."""
    body, count = attribute(node, "body"), attribute(node, "num_scan_inputs")
    operands = [required(node, position) for position in range(len(node.inputs))]
    carried, sequences = operands[:-count], operands[-count:]
    axes = attribute(node, "scan_input_axes", [0] * count)
    backwards = attribute(node, "scan_input_directions", [0] * count)
    length = dims_of(sequences[0])[axes[0]] or 0
    _require_short(body, length)
    turns = []
    for turn in range(length):
        elements = [
            op.Gather(sequence, length - 1 - turn if is_backwards else turn, axis=axis)
            for sequence, axis, is_backwards in zip(sequences, axes, backwards, strict=True)
        ]
        results = call(op, body, [*carried, *elements])
        carried, scanned = results[: len(carried)], results[len(carried) :]
        turns.append(scanned)
    columns = list(zip(*turns, strict=True))
    axes = attribute(node, "scan_output_axes", [0] * len(columns))
    backwards = attribute(node, "scan_output_directions", [0] * len(columns))
    return carried + [
        _stacked(op, values[::-1] if is_backwards else values, axis)
        for values, axis, is_backwards in zip(columns, axes, backwards, strict=True)
    ]


@node_rule("Loop", domain="")
def carry_scan_outputs(op: Builder, node: ir.Node) -> Sequence[ir.Value]:
    """Collect the scan outputs of a Loop in carried values, which grow by one row at each turn."""
    body, carried_count = attribute(node, "body"), len(node.inputs) - 2
    scanned = list(body.outputs[1 + carried_count :])
    require(scanned, "it has no scan outputs")
    empties = [_no_rows(op, node, value) for value in scanned]
    body = body.clone(allow_outer_scope_values=True)
    front = ir.node("Constant", [], {"value": ir.tensor(np.array([0], np.int64))})
    body.append(front)
    for position in range(1 + carried_count, len(body.outputs)):
        value = body.outputs[position]
        shape = [None, *static_dims(value)]
        so_far = ir.Value(name=f"{value.name}_so_far", type=value.type, shape=ir.Shape(shape))
        grown = ir.Value(name=f"{value.name}_grown", type=value.type, shape=ir.Shape(shape))
        row = ir.node("Unsqueeze", [value, front.outputs[0]])
        body.extend([row, ir.node("Concat", [so_far, row.outputs[0]], {"axis": 0}, outputs=[grown])])
        body.inputs.append(so_far)
        body.outputs[position] = grown
    return op.again(node, [*node.inputs, *empties], body=body)


def _no_rows(op: Builder, loop: ir.Node, row: ir.Value) -> ir.Value:
    """A carried value has one type in all turns, so its first size should be dynamic even at the start."""
    one_row = op.constant(np.zeros([1, *static_dims(row)]), dtype_of(row))
    computed = [value for value in loop.inputs[:2] if value is not None and numbers_of(value) is None]
    if not computed:
        return op.Slice(one_row, [0], [0], [0], [1])
    zero = op.Mul(op.Reshape(op.Cast(computed[0], to=ir.DataType.INT64), [1]), [0])
    rows = op.Slice(one_row, [0], zero, [0], [1])
    rows.shape = ir.Shape([None, *static_dims(row)])
    return rows


def _require_short(body: ir.Graph, count: int) -> None:
    require(count > 0, "its number of turns is 0 or dynamic")
    require(count * max(1, sum(1 for _ in body.all_nodes())) <= _MOST_NODES, "it is too long to write out")


def _source(value: ir.Value) -> ir.Value:
    node = value.producer()
    return _source(required(node, 0)) if node is not None and node.op_type == "Identity" else value


def _is_true(value: ir.Value) -> bool:
    numbers = numbers_of(value)
    return numbers is not None and bool(numbers.all())


def _one(op: Builder, number: int, formal: ir.Value) -> ir.Value:
    """Some bodies declare their counter or condition as a list of one."""
    shape = [1] * len(formal.shape or [])
    return op.constant(np.full(shape, number, np.bool_ if isinstance(number, bool) else np.int64))


def _stacked(op: Builder, values: Sequence[ir.Value], axis: int) -> ir.Value:
    return op.Concat(*(op.Unsqueeze(value, [axis]) for value in values), axis=axis)
