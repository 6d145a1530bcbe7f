"""Input values from a seed, valid for the ONNX ops that read them."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Iterator, Mapping

import numpy as np

from reducer.core.graph import Graph, Op, Tag, Value
from reducer.core.program import Array, Program
from reducer.core.sizes import shape_of
from reducer.formats.onnx import operands
from reducer.formats.onnx.ops import is_shape_position

# Ops that hand their first input's numbers on unchanged.
_MOVERS = frozenset(
    "Identity Cast Reshape Flatten Squeeze Unsqueeze Transpose Expand Slice Tile Concat".split()
)
_TABLES = ("Gather", "GatherBlockQuantized")
_LOOKUPS = frozenset({*_TABLES, "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND"})
_NEEDS_POSITIVE = frozenset({"Log", "Sqrt", "Pow", "Div", "Reciprocal", "Mod", "BatchNormalization"})
_NEEDS_SMALL = frozenset({"Pow", "BitShift", "ReduceProd"})  # their overflow has no defined result
_WIDE_INTEGERS = {"uint8": (1, 255), "int8": (-127, 127)}
_FEW = 4  # so few floats are scales and rates rather than data


def generate(program: Program, value: Value, sizes: Mapping[str, int], seed: int, wide: bool) -> Array:
    assert value.type is not None
    graph, shape, dtype = program.graph, shape_of(value, sizes), value.type.dtype
    random = np.random.default_rng([seed, zlib.crc32(value.name.encode())])
    readers = list(_readers(graph, value.name))
    if (operand := _shape_operand(graph, value, readers, sizes)) is not None:
        numbers: Array = operand
    elif dtype == "bool" or "mask" in value.name.lower():
        numbers = np.asarray(random.random(shape) < 0.75)
        numbers.reshape(-1, shape[-1] if shape and all(shape) else 1)[:, :1] = True  # no row is all masked
    elif value.type.is_float:
        numbers = np.asarray(random.random(shape, np.float32))
        positive = (len(shape) <= 1 and math.prod(shape) <= _FEW) or any(
            op.kind in _NEEDS_POSITIVE for op, _ in readers
        )
        numbers = 0.5 + numbers / 2 if positive else 2 * numbers - 1
    else:
        numbers = _integers(program, value, readers, sizes, random, wide)
    return np.asarray(numbers).astype(dtype)


def _shape_operand(
    graph: Graph, value: Value, readers: list[tuple[Op, int]], sizes: Mapping[str, int]
) -> Array | None:
    shape = shape_of(value, sizes)
    if len(shape) > 1:
        return None
    for op, position in readers:
        if is_shape_position(op.kind, position) and (
            numbers := operands.numbers_for(graph, op, position, math.prod(shape), sizes)
        ):
            return np.reshape(numbers, shape)
    return None


def _integers(
    program: Program,
    value: Value,
    readers: list[tuple[Op, int]],
    sizes: Mapping[str, int],
    random: np.random.Generator,
    wide: bool,
) -> Array:
    graph, shape = program.graph, shape_of(value, sizes)
    bounds = [
        _table_size(graph, op, shape_of(graph.values[op.inputs[0]], sizes))
        for op, position in readers
        if op.kind in _LOOKUPS and position == 1 and op.inputs[0] in graph.values
    ]
    if bounds and any(Tag.SCATTER in op.tags for op, _ in readers):  # two writes to one place have no order
        return np.asarray(np.indices(shape).sum(0) % max(min(bounds), 1))
    if bounds:
        return np.asarray(random.integers(0, max(min(bounds), 1), shape))
    if re.search("len", value.name, re.I) and sizes:
        return np.full(shape, max(sizes.values()))
    if program.is_shape_operand(value.name):
        return np.ones(shape)
    least, most = 1, 4
    if wide and value.type and not any(op.kind in _NEEDS_SMALL for op, _ in readers):
        least, most = _WIDE_INTEGERS.get(value.type.dtype, (1, 100))
    drawn = np.asarray(random.integers(least, most, shape, endpoint=True))
    return np.where(drawn == 0, 1, drawn)  # 0 cannot divide


def _table_size(graph: Graph, op: Op, table: tuple[int, ...]) -> int:
    """The view has no attributes, but a Gather's axis is the first that its result does not share."""
    data, result = graph.type_of(op.inputs[0]), graph.type_of(op.outputs[0])
    if (
        op.kind in _TABLES
        and data
        and data.dims
        and result
        and result.dims
        and data.dims[0] != result.dims[0]
    ):
        return table[0]
    return min(table, default=1)


def _readers(graph: Graph, name: str) -> Iterator[tuple[Op, int]]:
    """The ops that read these numbers, and at which position."""
    pending, seen = [name], {name}
    while pending:
        current = pending.pop()
        for op in graph.users.get(current, ()):
            position = graph.positions[op.id][current]
            yield op, position
            if op.kind in _MOVERS and (position == 0 or op.kind == "Concat") and op.outputs[0] not in seen:
                seen.add(op.outputs[0])
                pending.append(op.outputs[0])
