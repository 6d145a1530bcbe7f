"""Find the elements of an output that have no one right value: ties, and inputs outside an op's domain."""

from __future__ import annotations

import itertools

import numpy as np

from reducer.core import Array, Case, Tag, arrays
from reducer.core.reference import Interpreter, Unrunnable, Values
from reducer.oracle.precision import EPSILON, narrowest, rms
from reducer.system.process import Cancel

_NUDGES = (-2, -1, 1, 2)  # units in the last place
_DRAWS = 3  # each is used in both directions; two equal numbers stay tied in all of them once in 64
_MOST_NUDGED = 500_000  # elements; larger inputs are weights, and moving the data is enough
_JUMP = 100  # an output that moves this many times further than the inputs did is at a tie


def comparison_masks(
    reference: Interpreter | None, case: Case, expected: Values, atol: float, seed: int, cancel: Cancel
) -> Values:
    """Return a mask for each output, which is true where an element is not to be compared."""
    masks = {name: np.asarray(~np.isfinite(want.astype(np.float64))) for name, want in expected.items()}
    if reference is None:
        return masks
    graph = case.graph
    main = [op for op in graph.top if graph.bodies[op.body].open]
    partial = [op.outputs[0] for op in main if Tag.PARTIAL in op.tags]
    casts = [
        (op, type_.dtype) for op in main if Tag.CAST in op.tags and (type_ := graph.type_of(op.outputs[0]))
    ]
    casts = [(op, dtype) for op, dtype in casts if "int" in dtype and not dtype.endswith(("int2", "int4"))]
    watched = list(dict.fromkeys([*expected, *partial, *(op.inputs[0] for op, _ in casts)]))
    try:
        plain, *nudged = reference.values(case.program, watched, [case.inputs, *_nudged(case, seed)], cancel)
    except Unrunnable:
        return masks
    # A NaN that a later op swallows, or a cast out of range, leaves a number that means nothing.
    undefined = [name for name in partial if name in plain and np.isnan(plain[name].astype(np.float64)).any()]
    undefined += (op.outputs[0] for op, dtype in casts if _overflows(plain.get(op.inputs[0]), dtype))
    spoilt = graph.downstream(undefined)
    epsilon = EPSILON[narrowest(case) or "float32"]
    for name, want in expected.items():
        if name in spoilt and not masks[name].any():
            masks[name] = np.ones(want.shape, bool)
        for other in (values[name] for values in nudged if name in values):
            masks[name] = masks[name] | _jumps(want, other, epsilon, atol)
    return masks


def _nudged(case: Case, seed: int) -> list[Values]:
    """The inputs, moved in their last digits."""
    feeds = []
    for draw, direction in itertools.product(range(_DRAWS), (1, -1)):
        random = np.random.default_rng([seed, draw])
        feed = dict(case.inputs)
        for name, array in sorted(case.inputs.items()):
            if (
                array.dtype.name in EPSILON
                and array.size <= _MOST_NUDGED
                and not case.program.is_shape_operand(name)
            ):
                factors = 1 + direction * random.choice(_NUDGES, array.shape) * EPSILON[array.dtype.name]
                with np.errstate(over="ignore"):
                    feed[name] = np.asarray(array * factors).astype(array.dtype)
        feeds.append(feed)
    return feeds


def _jumps(want: Array, nudged: Array, epsilon: float, atol: float) -> Array:
    if nudged.shape != want.shape:
        return np.ones(want.shape, bool)
    if not arrays.is_float(want):
        return np.asarray(nudged != want)
    before, after = (np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0) for array in (want, nudged))
    scale = np.maximum(np.abs(before), rms(before) if before.size else 0)
    return np.asarray(np.abs(after - before) > atol + _JUMP * epsilon * scale)


def _overflows(array: Array | None, dtype: str) -> bool:
    if array is None or not arrays.is_float(array):
        return False
    bounds, numbers = np.iinfo(dtype), array.astype(np.float64)
    return not ((numbers > bounds.min - 1.0) & (numbers < bounds.max + 1.0)).all()
