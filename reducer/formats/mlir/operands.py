"""What an MLIR program's operands mean: which are sizes, which are indices, and which steer an op."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from reducer.core.graph import Graph, Op, Type
from reducer.formats.onnx import ops as onnx_ops

Use = tuple[str, int]  # an op, and the position of one of its operands

_SCALAR = re.compile(r"index|!torch\.(int|float|bool|str|number|none|list.*|optional.*)|!tosa\.shape.*")
_LOOKUP = re.compile(r"(?i)gather|scatter|embedding|index_select|select\.int|tensor\.extract$|dynamic_slice")
_READS_AN_AXIS = re.compile(r"\.dim$|size\.int$")
_SMALLEST_LONE_SIZE = 8  # a smaller number on its own is more likely an axis, or the code of a dtype
_MOST_AXES = 16


def _is_few_integers(type_: Type | None) -> bool:
    if type_ is None or not re.fullmatch(r"u?int\d+|index", type_.dtype):
        return False
    return len(type_.dims or ()) <= 1 and (type_.elements or 1) <= _MOST_AXES


def steering_values(graph: Graph) -> frozenset[str]:
    """Return the sizes, axes, steps and other scalar operands, with the integers that they are made from."""
    pending = [
        name for name, value in graph.values.items() if value.type and _SCALAR.fullmatch(value.type.dtype)
    ]
    for op in graph.ops.values():
        positions = (at for at in range(len(op.inputs)) if onnx_ops.is_shape_position(op.kind, at))
        pending += (op.inputs[at] for at in positions)
    found: set[str] = set()
    while pending:
        name = pending.pop()
        if name in found or name not in graph.values:
            continue
        found.add(name)
        producer = graph.values[name].producer
        reads = graph.ops[producer].inputs if producer else ()
        pending += (read for read in reads if _is_few_integers(graph.type_of(read)))
    return frozenset(found)


def index_operands(graph: Graph) -> Iterator[Use]:
    """Yield the constants at which an op looks into its first operand."""
    for op in (op for op in graph.ops.values() if _LOOKUP.search(op.kind)):
        is_torch = op.kind.startswith("torch.")
        for position, name in list(enumerate(op.inputs))[1:]:
            value, is_last = graph.values[name], position == len(op.inputs) - 1
            is_axis = is_torch and value.type == Type("!torch.int") and not (is_last and "select" in op.kind)
            is_shape = _is_few_integers(graph.type_of(op.inputs[0]))
            if (
                value.role == "constant"
                and value.type
                and "in" in value.type.dtype
                and not (is_axis or is_shape)
            ):
                yield op.id, position


def size_operands(graph: Graph, steering: frozenset[str], numbers: Mapping[str, list[str]]) -> Iterator[Use]:
    """Yield the constants that repeat a size of some tensor."""
    indices = set(index_operands(graph))
    for op in graph.ops.values():
        for position, name in enumerate(op.inputs):
            is_candidate = name in steering and name in numbers and (op.id, position) not in indices
            if is_candidate and _takes_a_size(graph, op, position, numbers):
                yield op.id, position


def _takes_a_size(graph: Graph, op: Op, position: int, numbers: Mapping[str, list[str]]) -> bool:
    def magnitudes(names: tuple[str, ...]) -> list[int]:
        return [
            abs(int(word)) for name in names for word in numbers.get(name, ()) if word.lstrip("-").isdecimal()
        ]

    if _READS_AN_AXIS.search(op.kind) or position in onnx_ops.PLACE_OPERANDS.get(op.kind, ()):
        return False
    if "." not in op.kind:  # an ONNX op
        return not (_LOOKUP.search(op.kind) and position)
    if op.kind == "torch.prim.ListConstruct":
        return any(
            _wants_sizes(graph, user, magnitudes(op.inputs)) for user in graph.users.get(op.outputs[0], ())
        )
    is_lone = graph.type_of(op.inputs[position]) == Type("!torch.int")
    return (
        not is_lone or max(magnitudes(op.inputs[position : position + 1]), default=0) >= _SMALLEST_LONE_SIZE
    )


def _wants_sizes(graph: Graph, op: Op, numbers: list[int]) -> bool:
    """Return whether an op reads a list of these numbers as sizes, and not as axes or strides."""
    types = [type_ for name in (*op.inputs[:1], *op.outputs) if (type_ := graph.type_of(name))]
    rank = max((len(type_.dims or ()) for type_ in types), default=0)
    says_so = re.search(r"view|reshape|expand|broadcast|flatten|layer_norm|full|zeros|ones|empty", op.kind)
    return bool(says_so) or max(numbers, default=0) > rank
