"""Sequences and optionals whose contents are known, as plain tensors.

These rules replace the ops that read a container, and tidying removes those that built it. So they take no
selection: either may be the op that a compiler fails on.
"""

import itertools

import onnx_ir as ir

from ..bodies import call
from ..builder import Builder, attribute, dims_of, integers_of, known, operand, require, required
from ..rule import node_rule

_MOST_ELEMENTS = 256  # each becomes a node of its own


@node_rule("SequenceAt", "SequenceLength", "ConcatFromSequence", domain="", is_local=False)
def sequences_as_tensors(op: Builder, node: ir.Node) -> ir.Value:
    """Use plain tensors in the place of a sequence of a constant length."""
    elements = _elements(op, required(node, 0))
    if node.op_type == "SequenceLength":
        return op.constant(len(elements), ir.DataType.INT64)
    require(elements, "its sequence is empty")
    if node.op_type == "SequenceAt":
        return elements[_position(node, len(elements))]
    axis = attribute(node, "axis")
    if attribute(node, "new_axis"):
        elements = [op.Unsqueeze(element, [axis]) for element in elements]
    return op.Concat(*elements, axis=axis)


def _elements(op: Builder, sequence: ir.Value) -> list[ir.Value]:
    # Inserting makes long chains, so the edits are gathered in a loop and then replayed.
    edits, node = [], sequence.producer()
    while node is not None and node.op_type in ("Identity", "SequenceErase", "SequenceInsert"):
        edits.append(node)
        sequence = required(node, 0)
        node = sequence.producer()
    elements = _first_elements(op, known(node, "its sequence is an input"), sequence)
    for edit in reversed(edits):
        if edit.op_type == "SequenceErase":
            require(elements, "its sequence is empty")
            del elements[_position(edit, len(elements))]
        if edit.op_type == "SequenceInsert":
            where = len(elements) if operand(edit, 2) is None else integers_of(edit, 2)[0]
            elements.insert(where, required(edit, 1))
    return elements


def _first_elements(op: Builder, node: ir.Node, sequence: ir.Value) -> list[ir.Value]:
    if node.op_type in ("SequenceConstruct", "SequenceEmpty"):
        return [value for value in node.inputs if value is not None]
    if node.op_type == "SplitToSequence":
        return _pieces(op, node)
    require(node.op_type == "SequenceMap", "its sequence is made by an op whose elements are not known")
    first, *others = [required(node, position) for position in range(len(node.inputs))]
    columns = [_elements(op, first)]
    for value in others:
        is_tensor = isinstance(value.type, ir.TensorType)
        columns.append([value] * len(columns[0]) if is_tensor else _elements(op, value))
    which = list(node.outputs).index(sequence)
    return [call(op, attribute(node, "body"), row)[which] for row in zip(*columns, strict=True)]


def _pieces(op: Builder, node: ir.Node) -> list[ir.Value]:
    data, split, axis = required(node, 0), operand(node, 1), attribute(node, "axis", 0)
    if split is not None and dims_of(split):
        bounds = [0, *itertools.accumulate(integers_of(node, 1))]
    else:
        size = known(dims_of(data)[axis], "the length of its sequence is dynamic")
        step = 1 if split is None else integers_of(node, 1)[0]
        bounds = [*range(0, size, step), size]
    require(len(bounds) <= _MOST_ELEMENTS, "its sequence is too long")
    pieces = [op.Slice(data, [start], [end], [axis], [1]) for start, end in itertools.pairwise(bounds)]
    if split is None and not attribute(node, "keepdims", 1):
        return [op.Squeeze(piece, [axis]) for piece in pieces]
    return pieces


def _position(node: ir.Node, length: int) -> int:
    position = -1 if operand(node, 1) is None else integers_of(node, 1)[0]
    require(-length <= position < length, "its position is outside the sequence")
    return position


@node_rule("OptionalGetElement", "OptionalHasElement", domain="", is_local=False)
def optionals_as_tensors(op: Builder, node: ir.Node) -> ir.Value:
    """Use the tensor itself, in the place of an optional that is known to hold it or to be empty."""
    element = operand(node, 0)
    producer = element.producer() if element is not None else None
    if producer is not None and producer.op_type == "Optional":
        element = operand(producer, 0)
    elif element is not None:
        require(isinstance(element.type, ir.TensorType | ir.SequenceType), "its optional may be empty")
    if node.op_type == "OptionalHasElement":
        return op.constant(element is not None)
    return known(element, "its optional is empty")
