"""Inputs for one op on which a careless rewrite goes wrong. The original decides which of them are valid."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from reducer.core import Array, Case, Graph, Tag, arrays, sizes_of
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
_MOST_COMBINED = 4  # equal dims, of which each choice is changed


@dataclass(frozen=True)
class HardInput:
    name: str
    inputs: Mapping[str, Array]
    # Whether a reference's answer is the only right one. It may also take what the op is not meant for.
    standing: Literal["sure", "likely", "doubtful"] = "likely"


def hard_inputs(case: Case, seed: int) -> Iterator[HardInput]:
    """Yield the case's own inputs, and then each hard kind in their place."""
    program, inputs = case.program, case.inputs
    yield HardInput("ordinary numbers", inputs, "sure")
    data = [name for name in inputs if not program.is_shape_operand(name) and inputs[name].size]
    floats = [name for name in data if arrays.is_float(inputs[name])]
    random = np.random.default_rng(seed)
    for words, change in _FLOATS.items():
        changed = {name: change(random.uniform(-1, 1, inputs[name].shape)) for name in floats}
        yield HardInput(words, _with(inputs, changed))
        if len(floats) > 1:  # the others may be scales, or weights
            yield HardInput(words, _with(inputs, {floats[0]: changed[floats[0]]}))
    takes_masks = not any(Tag.FINITE_ONLY in op.tags for op in case.graph.ops.values())
    for name in (name for name in floats if inputs[name].ndim and takes_masks):
        is_hidden = random.random(inputs[name].shape) < 0.3
        is_hidden[..., 0] = False
        yield HardInput("a mask of -inf", _with(inputs, {name: np.where(is_hidden, -np.inf, inputs[name])}))
    for name in (name for name in data if inputs[name].dtype.kind == "i"):
        yield HardInput("negative integers", _with(inputs, {name: -1 - inputs[name]}), "doubtful")
    yield from _resized(case, seed)


def _resized(case: Case, seed: int) -> Iterator[HardInput]:
    """Integers may be lengths that have to fit the other operands, so new ones are doubtful."""
    values, inputs = case.graph.inputs, case.inputs
    own = {dim: size for dim, size in sizes_of(case.graph, inputs).items() if not is_formula(dim)}
    for changed, is_doubtful in _hard_sizes(_free_sizes(case.graph, own)):
        sizes = sizes_of(case.graph, {}, {**own, **changed})
        cropped = {value.name: arrays.cropped(inputs[value.name], shape_of(value, sizes)) for value in values}
        words = "the shapes " + ", ".join(str(list(array.shape)) for array in cropped.values())
        integers = {name: array for name, array in cropped.items() if not arrays.is_float(array)}
        same = {name: array for name, array in cropped.items() if array.shape == inputs[name].shape}
        for kept, doubt in ((same | integers, is_doubtful), (same, True)):
            resized = with_generated(replace(case, inputs=kept), seed, sizes)
            yield HardInput(words, resized.inputs, "doubtful" if doubt else "likely")
            if integers.keys() <= same.keys():
                break


def _free_sizes(graph: Graph, sizes: dict[str, int]) -> dict[str, int]:
    """Unless an op broadcasts, a dim stays as it is if another operand has that size, fixed, on that axis."""
    if any(Tag.BROADCASTS in op.tags for op in graph.ops.values()):
        return sizes
    types = [value.type for value in (*graph.inputs, *graph.constants) if value.type]
    places = {place for type_ in types for place in enumerate(type_.dims or ())}
    tied = {dim for axis, dim in places if isinstance(dim, str) and (axis, sizes.get(dim)) in places}
    return {dim: size for dim, size in sizes.items() if dim not in tied}


def _with(inputs: Mapping[str, Array], changed: Values) -> Values:
    with np.errstate(over="ignore"):
        return {
            **inputs,
            **{name: np.asarray(new).astype(inputs[name].dtype) for name, new in changed.items()},
        }


def _hard_sizes(sizes: Mapping[str, int]) -> Iterator[tuple[dict[str, int], bool]]:
    """Yield sizes, and whether they are doubtful. Equal dims may have to be so, and also change together.

    A reference often checks no sizes once it has seen an empty operand.
    """
    unlike = next(size for size in itertools.count(_UNLIKE[0]) if size not in sizes.values())
    for size in dict.fromkeys(sizes.values()):
        equal = [dim for dim in sizes if sizes[dim] == size]
        counts = range(1, len(equal) + 1) if len(equal) <= _MOST_COMBINED else (1, len(equal))
        for some in (some for count in counts for some in itertools.combinations(equal, count)):
            for new in (0, 1, unlike):
                yield {**sizes, **dict.fromkeys(some, new)}, new == 0
    if len(sizes) > 1:
        yield {**sizes, **dict(zip(sizes, _UNLIKE, strict=False))}, False
