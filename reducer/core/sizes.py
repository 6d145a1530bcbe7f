"""Sizes for a program's dynamic dims."""

from __future__ import annotations

import re
from collections.abc import Mapping

from reducer.core.graph import Graph, Value
from reducer.core.program import Array

_USUAL_SIZES = (("batch|^[nb]$|:0$", 1), ("height|width|^[hw]$", 32), ("chan|^c$", 3), ("past", 4))
_OTHER_SIZE = 16  # long enough for the usual kernels and windows, and still quick


def can_generate(value: Value) -> bool:
    type_ = value.type
    return type_ is not None and type_.dims is not None and bool(re.match("b?float|u?int|bool", type_.dtype))


def usual_size(dim: str) -> int:
    return next((size for pattern, size in _USUAL_SIZES if re.search(pattern, dim.lower())), _OTHER_SIZE)


def sizes_of(
    graph: Graph, inputs: Mapping[str, Array], chosen: Mapping[str, int] | None = None
) -> dict[str, int]:
    """A size for each dynamic dim: from the inputs at hand, else as chosen, else by its name and place."""
    sizes: dict[str, int] = {}
    for value in sorted(graph.inputs, key=lambda value: value.name not in inputs):
        dims = (value.type.dims if value.type else None) or ()
        for axis, dim in enumerate(dims):
            if not isinstance(dim, str) or dim in sizes:
                continue
            if value.name in inputs and inputs[value.name].ndim == len(dims):
                sizes[dim] = inputs[value.name].shape[axis]
            else:
                leading = axis == 0 and len(dims) > 1
                sizes[dim] = (chosen or {}).get(dim, 1 if leading else usual_size(dim))
    return sizes


def shape_of(value: Value, sizes: Mapping[str, int]) -> tuple[int, ...]:
    dims = (value.type.dims if value.type else None) or ()
    return tuple(dim if isinstance(dim, int) else sizes.get(dim, 1) for dim in dims)
