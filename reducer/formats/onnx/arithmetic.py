"""Work out what each step of a model's shape arithmetic computes, in terms of its dynamic dims."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from reducer.core.edits import Rewire
from reducer.core.graph import Type
from reducer.core.program import Array
from reducer.formats.onnx import protos

# Each dim stands for one of these. They are far apart, so two chains that agree on them compute the same.
_FIRST_SIZE, _SPREAD = 1_000_003, 7919
_Sizes = Mapping[str, int]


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
        operands = [numbers.get(name, constant(name)) for name in node.input]
        result = _computed(node, operands, types, sizes)
        if result is None:
            continue
        name = node.output[0]
        numbers[name] = result
        key = result.shape, result.tobytes()
        if key not in first or depths[first[key]] > depth:
            first[key] = name
        elif np.abs(result).max(initial=0) >= _FIRST_SIZE:  # a constant is left to folding
            yield Rewire(name, first[key])


def _computed(
    node: NodeProto, operands: list[Array | None], types: Mapping[str, Type | None], sizes: _Sizes
) -> Array | None:
    settings = {one.name: helper.get_attribute_value(one) for one in node.attribute if not one.ref_attr_name}
    if node.op_type == "Shape" and (type_ := types.get(node.input[0])) and type_.dims is not None:
        shape = [sizes[dim] if isinstance(dim, str) else dim for dim in type_.dims]
        return np.array(shape[settings.get("start") : settings.get("end")], np.int64)
    known = [array for array in operands if array is not None and array.dtype == np.int64]
    if not known or len(known) < len(operands) or not protos.is_standard(node):
        return None
    try:
        return _on_integers(node.op_type, known, settings)
    except (ValueError, IndexError, TypeError):
        return None


def _on_integers(kind: str, operands: list[Array], settings: Mapping[str, Any]) -> Array | None:
    data, *rest = operands
    axes = tuple(rest[0].ravel() if rest else settings.get("axes", ()))
    match kind:
        case "Identity" | "Cast" if settings.get("to", TensorProto.INT64) == TensorProto.INT64:
            return data
        case "Gather" if data.ndim == 1:
            return np.asarray(data[rest[0]])
        case "Slice" if data.ndim == 1 and len(rest) >= 2:
            step = rest[3].item() if len(rest) > 3 else 1
            return data[rest[0].item() : rest[1].item() : step]
        case "Unsqueeze":
            return np.expand_dims(data, axes)
        case "Squeeze":
            return np.squeeze(data, axes or None)
        case "Reshape":
            return data.reshape(rest[0])
        case "Concat":
            return np.concatenate(operands, settings["axis"])
        case "Add" | "Sub" | "Mul":
            compute = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}[kind]
            return np.asarray(compute(data, rest[0]))
    return None
