"""Find the elements of an output that have no one right value: ties, and inputs outside an op's domain."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from reducer.core import Array, Case, Op, Tag, arrays, edits
from reducer.core.reference import Interpreter, Unrunnable, Values
from reducer.numerics.precision import EPSILON, narrowest, rms
from reducer.system.process import Cancel

_NUDGES = (-2, -1, 1, 2)  # units in the last place
_DRAWS = 3  # each is used in both directions; two equal numbers stay tied in all of them once in 64
_MOST_NUDGED = 500_000  # elements; larger inputs are weights, and moving the data is enough
_JUMP = 100  # an output that moves this many times further than the inputs did is at a tie
_NEAR = 1e-3  # as a precision, so that a tenth of the value counts as near
_STAND_INS = (0, 1, -100, 100)  # what a compiler might make of an undefined number
_MOST_CUTS = 6  # runs that follow undefined numbers to the outputs; the last takes all that are left


def comparison_masks(
    interpreters: Sequence[Interpreter], case: Case, expected: Values, atol: float, seed: int, cancel: Cancel
) -> Values:
    """Return a mask for each output, which is true where an element is not to be compared."""
    for interpreter in interpreters:
        with contextlib.suppress(Unrunnable):
            return _masks(interpreter, case, expected, atol, seed, cancel)
    return {name: _is_nan(want) for name, want in expected.items()}


def _masks(
    reference: Interpreter, case: Case, expected: Values, atol: float, seed: int, cancel: Cancel
) -> Values:
    graph = case.graph
    main = [op for op in graph.top if graph.bodies[op.body].open]
    risky = [op for op in main if op.tags & {Tag.PARTIAL, Tag.SCATTER} or _casts_to_integer(case, op)]
    watched = [*expected, *(op.outputs[0] for op in risky)]
    watched += (name for op in risky if Tag.PARTIAL not in op.tags for name in op.inputs[:2])
    computed = [
        name for name in dict.fromkeys(watched) if name in graph.values and graph.values[name].producer
    ]
    plain, *nudged = reference.values(case.program, computed, [case.inputs, *_nudged(case, seed)], cancel)

    masks = {name: _is_nan(want) for name, want in expected.items()}
    comparable = [
        name for name, want in expected.items() if name in plain and plain[name].shape == want.shape
    ]
    if given := {name: array for name, array in case.inputs.items() if _is_nan(array).any()}:
        # A NaN that comes from the inputs has to be passed on. Only those that the model makes are excused.
        feed = {**case.inputs, **{name: _with(array, _is_nan(array), 1) for name, array in given.items()}}
        own = reference.values(case.program, computed, [feed], cancel)[0]
        masks |= {
            name: masks[name] & _is_nan(own[name])
            for name in comparable
            if own[name].shape == masks[name].shape
        }
    else:
        own = plain
    # A tie is an excuse only where rounding could tip it.
    rounded = graph.downstream(name for op in main if Tag.EXACT not in op.tags for name in op.outputs)
    for name in rounded.intersection(comparable):
        runs, epsilon = [values[name] for values in nudged], EPSILON[narrowest(case, name) or "float32"]
        jumps = np.any([_jumps(plain[name], run, epsilon, atol) for run in runs], axis=0)
        # An interpreter that never comes near the expected value is wrong there, and knows of no tie.
        misses = np.all([_jumps(expected[name], run, _NEAR, atol) for run in (plain[name], *runs)], axis=0)
        masks[name] = masks[name] | (jumps & ~misses)

    undefined = {
        op: mask
        for op in risky
        if (mask := _undefined(case, op, own)) is not None
        and mask.any()
        and mask.shape == plain[op.outputs[0]].shape
    }
    for name, reached in _reached(reference, case, undefined, plain, cancel):
        if name in comparable:
            masks[name] = masks[name] | reached
    return masks


def _is_nan(array: Array) -> Array:
    return np.asarray(np.isnan(array.astype(np.float64)))


def _casts_to_integer(case: Case, op: Op) -> bool:
    source, result = case.graph.type_of(op.inputs[0] if op.inputs else ""), case.graph.type_of(op.outputs[0])
    is_integer = result is not None and "int" in result.dtype and not result.dtype.endswith(("int2", "int4"))
    return Tag.CAST in op.tags and is_integer and (source is None or source.is_float)


def _undefined(case: Case, op: Op, plain: Values) -> Array | None:
    """Return where an op's result means nothing: a NaN, a cast out of range, or two writes to one place."""

    def operand(position: int) -> Array | None:
        name = op.inputs[position]
        return plain[name] if name in plain else case.inputs.get(name, case.program.constant(name))

    if (result := plain.get(op.outputs[0])) is None:
        return None
    if Tag.PARTIAL in op.tags:
        return _is_nan(result)
    if Tag.SCATTER in op.tags:
        indices = operand(1)
        return None if indices is None else case.program.written_twice(op.id, indices, result.shape)
    source = operand(0)
    if source is None or not arrays.is_float(source):
        return None
    bounds, numbers = np.iinfo(result.dtype), source.astype(np.float64)
    return np.asarray(~((numbers > bounds.min - 1.0) & (numbers < bounds.max + 1.0)))


def _reached(
    reference: Interpreter, case: Case, undefined: dict[Op, Array], plain: Values, cancel: Cancel
) -> Iterator[tuple[str, Array]]:
    """Yield the elements of values that change when other numbers stand in for the undefined ones."""
    ops = list(undefined)
    yield from ((op.outputs[0], undefined[op]) for op in ops)
    groups = [[op] for op in ops[: _MOST_CUTS - 1]]
    if rest := ops[_MOST_CUTS - 1 :]:
        groups.append(rest)
    for group in groups:
        masks = {op.outputs[0]: undefined[op] for op in group}
        names = [name for name in case.graph.downstream(masks) - masks.keys() if name in case.graph.outputs]
        if not names:
            continue
        cut = replace(case, expected={}).apply([edits.Delete(op.id) for op in group], lambda *_, **__: plain)
        feeds = [
            {**case.inputs, **{name: _with(plain[name], mask, number) for name, mask in masks.items()}}
            for number in _STAND_INS
        ]
        runs: list[Values] = []
        if cut is not None and all(name in cut.graph.values for name in names):
            for feed in feeds:  # a number may be a wrong index, and so end its run
                with contextlib.suppress(Unrunnable):
                    runs += reference.values(cut.program, names, [feed], cancel)
        for name in (name for name in names if name in plain):
            changes = [_differs(plain[name], run[name]) for run in runs]
            yield name, np.any(changes, axis=0) if changes else np.ones(plain[name].shape, bool)


def _with(array: Array, mask: Array, number: int) -> Array:
    return np.where(mask, np.array(number).astype(array.dtype), array)


def _differs(one: Array, other: Array) -> Array:
    return np.asarray(one != other) if one.shape == other.shape else np.ones(one.shape, bool)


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
    if nudged.shape != want.shape or not arrays.is_float(want):
        return _differs(want, nudged)
    before, after = (np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0) for array in (want, nudged))
    scale = np.maximum(np.abs(before), rms(before) if before.size else 0)
    return np.asarray(np.abs(after - before) > atol + _JUMP * epsilon * scale)
