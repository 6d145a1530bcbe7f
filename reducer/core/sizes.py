"""Sizes for a program's dynamic dims."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Mapping

from reducer.core.graph import Graph, Value
from reducer.core.program import Array

_USUAL_SIZES = (("batch|^[nb]$|:0$", 1), ("height|width|^[hw]$", 32), ("chan|^c$", 3), ("past", 4))
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_WHOLE_BYTES = re.compile(r"bool|(b?float|u?int)(8|16|32|64)(_\w+)?")
_OTHER_SIZE = 16  # long enough for the usual kernels and windows, and still quick


def can_generate(value: Value) -> bool:
    type_ = value.type
    return type_ is not None and type_.dims is not None and bool(re.match("b?float|u?int|bool", type_.dtype))


def is_feedable(value: Value) -> bool:
    return can_generate(value) and value.type is not None and bool(_WHOLE_BYTES.fullmatch(value.type.dtype))


def unfeedable(graph: Graph) -> str | None:
    """Return an input or output that a run cannot be given or give back, in words.

    Tools differ in how they pack elements of under a byte, so a mismatch in those would prove nothing.
    """
    fed = {value.name for value in graph.inputs}
    for name, type_ in graph.boundary_types().items():
        is_plain = type_ is not None and _WHOLE_BYTES.fullmatch(type_.dtype)
        if (type_ is not None and not is_plain) or (name in fed and not can_generate(graph.values[name])):
            return f"{'input' if name in fed else 'output'} {name!r} is a {type_ or 'value of no type'}"
    return None


def usual_size(dim: str) -> int:
    return next((size for pattern, size in _USUAL_SIZES if re.search(pattern, dim.lower())), _OTHER_SIZE)


def sizes_of(
    graph: Graph, inputs: Mapping[str, Array], chosen: Mapping[str, int] | None = None
) -> dict[str, int]:
    """A size for each dynamic dim: from the inputs at hand, else as chosen, else by its name and place."""
    sizes: dict[str, int] = {}
    settled = dict(chosen or {})
    for value in sorted(graph.inputs, key=lambda value: value.name not in inputs):
        dims = graph.dims_of(value.name)
        for axis, dim in enumerate(dims):
            if not isinstance(dim, str) or dim in sizes:
                continue
            if value.name in inputs and inputs[value.name].ndim == len(dims):
                settled[dim] = inputs[value.name].shape[axis]
            leading = axis == 0 and len(dims) > 1
            sizes[dim] = settled.get(dim, 1 if leading else usual_size(dim))
    return {
        dim: settled.get(dim, _evaluated(dim, {**settled, **sizes}) or size) for dim, size in sizes.items()
    }


def is_formula(dim: str) -> bool:
    return _evaluated(dim, {}) is not None


def _evaluated(dim: str, sizes: Mapping[str, int]) -> int | None:
    """Return the size of a dim whose name is a formula of others, such as `past + seq`."""

    def value(node: ast.expr) -> int:
        if isinstance(node, ast.Name):
            return sizes.get(node.id, usual_size(node.id))
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return node.value
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            return int(_OPERATORS[type(node.op)](value(node.left), value(node.right)))
        raise ValueError

    try:
        tree = ast.parse(dim.strip(), mode="eval").body if re.search(r"[-+*/]", dim[:200]) else None
        return max(value(tree), 1) if isinstance(tree, ast.BinOp) else None
    except (SyntaxError, ValueError, ZeroDivisionError, RecursionError):
        return None


def shape_of(value: Value, sizes: Mapping[str, int]) -> tuple[int, ...]:
    dims = (value.type.dims if value.type else None) or ()
    return tuple(dim if isinstance(dim, int) else sizes.get(dim, 1) for dim in dims)
