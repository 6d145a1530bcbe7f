"""Find the elements of an output that have no right value, because an input is outside an op's domain."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from reducer.core import Array, Case, Op, Tag, arrays, edits
from reducer.core.arrays import is_nan
from reducer.core.reference import Interpreter, Unrunnable, Values
from reducer.numerics.tolerance import distances
from reducer.system.process import Cancel

_STAND_INS = (0, 1, -100, 100)  # what a compiler might make of an undefined number
_MOST_CUTS = 6  # runs that follow undefined numbers to the outputs; the last takes all that are left


def undefined_elements(reference: Interpreter, case: Case, cancel: Cancel) -> Values:
    """Return a mask for each output: a NaN that the model makes, and all that an undefined number reaches."""
    graph = case.graph
    risky = [op for op in graph.main if op.tags & {Tag.PARTIAL, Tag.SCATTER} or _casts_to_integer(case, op)]
    watched = [*graph.outputs, *(op.outputs[0] for op in risky)]
    watched += (name for op in risky if Tag.PARTIAL not in op.tags for name in op.inputs[:2])
    computed = [
        name for name in dict.fromkeys(watched) if name in graph.values and graph.values[name].producer
    ]
    # A NaN that comes from the inputs has to be passed on. A run without those shows the model's own.
    given = {name: _with(one, is_nan(one), 1) for name, one in case.inputs.items() if is_nan(one).any()}
    feeds = [case.inputs, {**case.inputs, **given}] if given else [case.inputs]
    runs = reference.values(case.program, computed, feeds, cancel)
    plain, own = runs[0], runs[-1]
    masks = {name: is_nan(own[name]) for name in graph.outputs if name in own}
    undefined = {
        op: mask
        for op in risky
        if (mask := _undefined(case, op, own)) is not None
        and mask.any()
        and mask.shape == plain[op.outputs[0]].shape
    }
    for name, reached in _reached(reference, case, undefined, plain, cancel):
        if name in masks and masks[name].shape == reached.shape:
            masks[name] = masks[name] | reached
    return masks


def runs_with_others(
    reference: Interpreter,
    case: Case,
    plain: Values,
    others: Sequence[Mapping[str, Array]],
    names: Sequence[str],
    cancel: Cancel,
) -> list[Values]:
    """Return these outputs with each of `others` in the place of the inner values that they name.

    `plain` has the usual results of those values' ops. A run that fails is left out: a number may be a
    wrong index.
    """
    deletions = [edits.Delete(case.graph.values[name].producer or "") for name in others[0]]
    cut = replace(case, expected={}).apply(deletions, lambda *_, **__: plain)
    if cut is not None and all(name in cut.graph.values for name in names):
        with contextlib.suppress(Unrunnable):
            feeds = [{**case.inputs, **plain, **other} for other in others]
            return list(filter(None, reference.try_feeds(cut.program, names, feeds, cancel, brief=False)))
    return []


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
        return is_nan(result)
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
        others = [{name: _with(plain[name], masks[name], number) for name in masks} for number in _STAND_INS]
        runs = runs_with_others(reference, case, plain, others, names, cancel)
        for name in (name for name in names if name in plain):
            changes = [_differs(plain[name], run[name]) for run in runs]
            yield name, np.any(changes, axis=0) if changes else np.ones(plain[name].shape, bool)


def _with(array: Array, mask: Array, number: int) -> Array:
    return np.where(mask, np.array(number).astype(array.dtype), array)


def _differs(one: Array, other: Array) -> Array:
    return distances(one, other) > 0 if one.shape == other.shape else np.ones(one.shape, bool)
