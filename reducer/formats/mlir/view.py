"""The format-neutral view of a module, from the editor's description of it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from reducer.core.graph import Body, Graph, Op, Tag, Type, Value
from reducer.core.program import Array
from reducer.formats import origins
from reducer.formats.mlir.editor import spelling
from reducer.formats.onnx.ops import tags_of

_DTYPES = {
    "i1": "bool",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
}
_SHAPE_QUERIES = ("tensor.dim", "torch.aten.size.int", "torch.aten.size")


def build_graph(about: Mapping[str, Any], labels: Mapping[str, str]) -> Graph:
    values = {
        name: Value(name, type_of(name, text), role, body, producer, known)
        for name, text, role, body, producer, known in about["values"]
    }
    bodies = {}
    for name, ops, results, owner, is_open in about["bodies"]:
        inside = tuple(
            Op(
                op,
                kind,
                tuple(reads),
                tuple(made),
                name,
                labels.get(op, ""),
                tuple(inner),
                place,
                _tags(kind),
            )
            for op, kind, reads, made, inner, _, place in ops
        )
        bodies[name] = Body(name, inside, tuple(results), owner, is_open)
    return Graph(bodies, values)


def label_of(op: str, frames: Sequence[Sequence[str]]) -> str:
    """Return an op's line in the file itself, or in the code that the file was exported from."""
    if frames and frames[0][0] == "-":
        return f"line {frames[0][1]}"
    return origins.users_line("", ((file, line) for file, line in frames)) if frames else op


def _tags(kind: str) -> frozenset[Tag]:
    return frozenset([Tag.SHAPE_QUERY]) if kind in _SHAPE_QUERIES else tags_of(kind)


def type_of(name: str, text: str) -> Type:
    """Ranked tensors and plain numbers have dims; any other type is known only by its text."""
    if not spelling.is_tensor(text) and not re.fullmatch(r"[if]\d+|bf16", text):
        return Type(text)
    dims = tuple(
        f"{name}:{axis}" if dim is None else dim for axis, dim in enumerate(spelling.dims_of(text) or ())
    )
    element = spelling.element_in(text)
    integer = re.fullmatch(r"(u|s?)i(8|16|32|64)", element)
    return Type(f"{integer[1].strip('s')}int{integer[2]}" if integer else _DTYPES.get(element, element), dims)


def element_of(dtype: str) -> str:
    return next((name for name, its in _DTYPES.items() if its == dtype), dtype.replace("int", "i"))


def function_of(graph: Graph, body: str) -> str:
    """Return the id of the function that a body is in."""
    while (owner := graph.bodies[body].owner) is not None:
        body = graph.ops[owner].body
    return body.partition("/")[0]


def array_of(words: Sequence[str], type_: Type | None) -> Array | None:
    """Return a constant's numbers, if they are printed plainly. One stands for all."""
    if not words or type_ is None or type_.elements is None:
        return None
    try:
        numbers = np.array([{"true": "1", "false": "0"}.get(word, word) for word in words])
        array = numbers.astype(np.float64 if type_.is_float else np.int64).astype(type_.dtype)
    except (ValueError, TypeError, OverflowError):
        return None
    shape = tuple(map(int, type_.dims or ()))
    return np.broadcast_to(array[0], shape) if len(words) == 1 else array.reshape(shape)


def literal_of(array: Array) -> str | None:
    """Return an array as the inside of dense<>, if all its numbers are finite."""
    if not array.size or not np.isfinite(array.astype(np.float64)).all():
        return None
    is_float = "float" in array.dtype.name
    words = [f"{float(number):.9e}" if is_float else str(number).lower() for number in array.flat]
    if len(set(words)) == 1:
        return words[0]
    return str(np.reshape(words, array.shape).tolist()).replace("'", "")
