"""What ONNX's ops require of their operands' sizes, beyond what the checker knows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto, helper

from reducer.core.graph import Type
from reducer.core.program import Array
from reducer.formats.onnx import protos

_POOLS = ("AveragePool", "LpPool", "MaxPool")
_WEIGHT_POSITION = {"Conv": 1, "ConvInteger": 1, "DeformConv": 1, "QLinearConv": 3}
_BROADCASTS = frozenset("Add Sub Mul Div Pow Max Min Where PRelu LayerNormalization RMSNormalization".split())
_CACHE_POSITIONS = {"GroupQueryAttention": (3, 4), "MultiHeadAttention": (6, 7), "Attention": (4, 5)}
Types = Mapping[str, Type | None]
Dims = Sequence[int | str]


def flaws(model: ModelProto, inferred: Mapping[str, TypeProto], types: Types) -> frozenset[str]:
    found = set()
    for node in protos.nodes(model.graph):
        results = (inferred[name].tensor_type.shape.dim for name in node.output if name in inferred)
        if any(dim.dim_value < 0 for dims in results for dim in dims):
            found.add("a result has a negative size")
        if _window_overhangs(node, types):
            found.add("a window is larger than its input")
        if _kernel_misfits(node, types):
            found.add("a convolution's weights do not fit its input or its attributes")
    return frozenset(found)


def _window_overhangs(node: NodeProto, types: Types) -> bool:
    if node.op_type not in _POOLS and node.op_type not in _WEIGHT_POSITION:
        return False
    attributes, data = _attributes(node), _dims(node, 0, types)[2:]
    if attributes.get("auto_pad", b"").startswith(b"SAME"):
        return False
    kernel = attributes.get("kernel_shape") or _dims(node, _WEIGHT_POSITION.get(node.op_type, 1), types)[2:]
    pads, dilations = attributes.get("pads", ()), attributes.get("dilations") or [1] * len(kernel)
    return any(
        (width - 1) * dilation + 1 > size + sum(pads[axis :: len(kernel)])
        for axis, (size, width, dilation) in enumerate(zip(data, kernel, dilations, strict=False))
        if isinstance(size, int) and isinstance(width, int)
    )


def _kernel_misfits(node: NodeProto, types: Types) -> bool:
    if node.op_type not in (*_WEIGHT_POSITION, "ConvTranspose"):
        return False
    attributes, data = _attributes(node), _dims(node, 0, types)
    weights, group = _dims(node, _WEIGHT_POSITION.get(node.op_type, 1), types), attributes.get("group", 1)
    if (
        len(data) < 2
        or len(weights) < 2
        or not isinstance(weights[0], int)
        or not isinstance(weights[1], int)
    ):
        return False
    channels = weights[0] if node.op_type == "ConvTranspose" else weights[1] * group
    pairs = [(data[1], channels), *zip(weights[2:], attributes.get("kernel_shape", ()), strict=False)]
    differs = any(isinstance(size, int) and size != wanted for size, wanted in pairs)
    return differs or len(data) != len(weights) or group < 1 or weights[0] % group != 0


def required_sizes(model: ModelProto, types: Types) -> dict[str, int]:
    """Return the sizes that dynamic dims must have. The first op that pairs one with a static size counts."""
    found: dict[str, int] = {}
    for node in model.graph.node:
        for pair in (*_equal_dims(node, types), *_joined_dims(node, types), *_cache_dims(node, types)):
            for dim, size in (pair, pair[::-1]):
                if isinstance(dim, str) and isinstance(size, int):
                    found.setdefault(dim, size)
    return found


def _equal_dims(node: NodeProto, types: Types) -> Iterator[tuple[int | str, int | str]]:
    kind, data, other = node.op_type, _dims(node, 0, types), _dims(node, 1, types)
    if kind in _BROADCASTS:
        yield from (pair for pair in zip(data[::-1], other[::-1], strict=False) if 1 not in pair)
    elif kind == "Reshape" and data and other:  # not required, but any other rank is a poorer guess
        yield other[0], len(data)
    elif len(data) < 2 or not other:
        return
    elif kind == "Conv" and len(other) > 1 and isinstance(other[1], int):
        yield data[1], other[1] * _attributes(node).get("group", 1)
    elif kind in ("ConvTranspose", "BatchNormalization", "InstanceNormalization"):
        yield data[1], other[0]
    elif kind in ("MatMul", "MatMulInteger"):
        yield data[-1], other[-2:][0]
    elif kind == "Gemm" and len(other) == 2:
        attributes = _attributes(node)
        yield data[0 if attributes.get("transA") else 1], other[1 if attributes.get("transB") else 0]
    elif kind in ("RNN", "GRU", "LSTM"):
        yield data[-1], other[-1]


def _joined_dims(node: NodeProto, types: Types) -> Iterator[tuple[int | str, int | str]]:
    """The first dim is left out. It is mostly the batch, which a constant is expanded to."""
    first, second = _dims(node, 0, types), _dims(node, 1, types)
    if node.op_type == "Concat" and len(first) == len(second) > 1:
        axis = _attributes(node).get("axis", 0) % len(first)
        yield from (pair for at, pair in enumerate(zip(first, second, strict=True)) if at not in (0, axis))


def _cache_dims(node: NodeProto, types: Types) -> Iterator[tuple[int | str, int | str]]:
    """The past keys and values of an attention op are [batch, heads, past, head size]."""
    if node.op_type not in _CACHE_POSITIONS:
        return
    attributes, query = _attributes(node), _dims(node, 0, types)
    heads = attributes.get("num_heads") or attributes.get("q_num_heads", 0)
    shared = attributes.get("kv_num_heads", heads)
    if not heads or len(query) != 3 or not isinstance(query[2], int):
        return
    is_packed = not any(node.input[1:2])
    size = query[2] // (heads + 2 * shared if is_packed else heads)
    for cache in (_dims(node, position, types) for position in _CACHE_POSITIONS[node.op_type]):
        if len(cache) == 4:
            yield from ((cache[1], shared), (cache[3], size))


def written_twice(node: NodeProto, indices: Array, shape: tuple[int, ...]) -> Array | None:
    """A scatter with a reduction combines such writes; one without may keep any of them."""
    attributes, writes = _attributes(node), np.zeros(shape, np.int32)
    if attributes.get("reduction", b"none") != b"none":
        return None
    if node.op_type == "ScatterND":
        places = list(np.moveaxis(indices, -1, 0))
    else:
        places = list(np.indices(indices.shape))
        places[attributes.get("axis", 0)] = indices
    with contextlib.suppress(IndexError):
        np.add.at(writes, tuple(places), 1)
    return writes > 1


def _dims(node: NodeProto, position: int, types: Types) -> Dims:
    type_ = types.get(node.input[position]) if position < len(node.input) else None
    return (type_.dims if type_ else None) or ()


def _attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
