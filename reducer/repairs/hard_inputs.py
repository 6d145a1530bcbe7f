"""Inputs for one op on which a careless rewrite goes wrong. The original decides which of them are valid."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from reducer.core import Array, Case, arrays, sizes_of
from reducer.core.reference import Values
from reducer.core.sizes import is_formula, shape_of
from reducer.inputs.guessing import with_generated

_FLOATS: Mapping[str, Callable[[Array], Array]] = {
    "numbers up to 100": lambda drawn: 100 * drawn,
    "numbers near 100": lambda drawn: 100 + drawn,
    "numbers near 1000": lambda drawn: 1000 + drawn,
    "constant rows": lambda drawn: np.broadcast_to(30 * drawn[..., :1] if drawn.ndim else drawn, drawn.shape),
}
_UNLIKE = (5, 3, 7, 2, 4, 6)  # sizes
_MOST_DIMS = 8


@dataclass(frozen=True)
class HardInput:
    name: str
    inputs: Mapping[str, Array]
    may_be_open: bool = False  # a standard often leaves the result open for such an input


def hard_inputs(case: Case, seed: int) -> Iterator[HardInput]:
    """Yield the case's own inputs, and then each hard kind in their place."""
    program, inputs = case.program, case.inputs
    yield HardInput("ordinary numbers", inputs)
    data = [name for name in inputs if not program.is_shape_operand(name) and inputs[name].size]
    floats = [name for name in data if arrays.is_float(inputs[name])]
    random = np.random.default_rng(seed)
    for words, change in _FLOATS.items():
        changed = {name: change(random.uniform(-1, 1, inputs[name].shape)) for name in floats}
        yield HardInput(words, _with(inputs, changed))
        if len(floats) > 1:  # the others may be scales, or weights
            yield HardInput(words, _with(inputs, {floats[0]: changed[floats[0]]}))
    for name in (name for name in floats if inputs[name].ndim):
        is_hidden = random.random(inputs[name].shape) < 0.3
        is_hidden[..., 0] = False
        yield HardInput("a mask of -inf", _with(inputs, {name: np.where(is_hidden, -np.inf, inputs[name])}))
    for name in (name for name in data if inputs[name].dtype.kind == "i"):
        yield HardInput("negative integers", _with(inputs, {name: -1 - inputs[name]}), may_be_open=True)
    own = sizes_of(case.graph, inputs)
    for sizes in _hard_sizes({dim: size for dim, size in own.items() if not is_formula(dim)}):
        same = {
            v.name: inputs[v.name] for v in case.graph.inputs if shape_of(v, sizes) == inputs[v.name].shape
        }
        resized = with_generated(replace(case, inputs=same), seed, sizes)
        words = ", ".join(f"{list(array.shape)}" for array in resized.inputs.values())
        yield HardInput(f"the shapes {words}", resized.inputs, may_be_open=True)


def _with(inputs: Mapping[str, Array], changed: Values) -> Values:
    with np.errstate(over="ignore"):
        return {
            **inputs,
            **{name: np.asarray(new).astype(inputs[name].dtype) for name, new in changed.items()},
        }


def _hard_sizes(sizes: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Dims that are equal may have to be, so they also change together."""
    equal = [[dim for dim in sizes if sizes[dim] == size] for size in dict.fromkeys(sizes.values())]
    groups = [*equal, *([dim] for dim in list(sizes)[:_MOST_DIMS] if [dim] not in equal)]
    unlike = next(
        size for size in (*_UNLIKE, max(sizes.values(), default=0) + 1) if size not in sizes.values()
    )
    for group in groups:
        yield from ({**sizes, **dict.fromkeys(group, size)} for size in (0, 1, unlike))
    if len(sizes) > 1:
        yield {**sizes, **dict(zip(sizes, _UNLIKE, strict=False))}
