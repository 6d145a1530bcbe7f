"""Work out what each step of a model's shape arithmetic computes, in terms of its dynamic dims."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from onnx import ModelProto

from reducer.core.edits import Rewire
from reducer.core.graph import Type
from reducer.core.program import Array
from reducer.formats.onnx import protos
from reducer.formats.onnx.constants import dims_read_by, evaluated

# Each dim stands for one of these. They are far apart, so two chains that agree on them compute the same.
_FIRST_SIZE, _SPREAD = 1_000_003, 7919
_ON_SHAPES = frozenset("Identity Cast Gather Slice Unsqueeze Squeeze Reshape Concat Add Sub Mul".split())


def shortcuts(
    model: ModelProto, types: Mapping[str, Type | None], constant: Callable[[str], Array | None]
) -> Iterator[Rewire]:
    """Yield a rewire from each value of a chain to the one that computes the same in the fewest ops."""
    dims = dict.fromkeys(dim for type_ in types.values() if type_ for dim in type_.dims or ())
    names = [dim for dim in dims if isinstance(dim, str)]
    sizes = {name: _FIRST_SIZE + _SPREAD * number**3 for number, name in enumerate(names)}
    numbers: dict[str, Array] = {}
    depths: dict[str, int] = {}
    first: dict[object, str] = {}
    for node in (node for node in model.graph.node if not protos.is_constant(node)):
        depth = 1 + max((depths.get(name, 0) for name in node.input), default=0)
        depths |= dict.fromkeys(node.output, depth)
        name, result = protos.node_id(node), None
        if node.op_type == "Shape" and (shape := dims_read_by(node, types)) is not None:
            result = np.array([sizes[dim] if isinstance(dim, str) else dim for dim in shape], np.int64)
        elif node.op_type in _ON_SHAPES and protos.is_standard(node):
            operands = {read: numbers.get(read, constant(read)) for read in node.input if read}
            if all(array is not None and array.dtype == np.int64 for array in operands.values()):
                result = evaluated(node, operands, protos.opsets(model)).get(name)
        if result is None or result.dtype != np.int64:
            continue
        numbers[name] = result
        key = result.shape, result.tobytes()
        if key not in first or depths[first[key]] > depth:
            first[key] = name
        elif np.abs(result).max(initial=0) >= _FIRST_SIZE:  # a constant is left to folding
            yield Rewire(name, first[key])
