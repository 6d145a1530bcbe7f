"""Guess sizes and values for the inputs that the user has not given, until a reference accepts them."""

from __future__ import annotations

import itertools
import math
import operator
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reducer.core import Case, Tag, Value, can_generate, sizes_of
from reducer.core.reference import Interpreter, Unrunnable, Values
from reducer.core.sizes import is_formula, shape_of
from reducer.errors import Cancelled
from reducer.inputs import legality
from reducer.system.process import Cancel

# Images are mostly 224 wide, and a second of sound is 16,000 samples. A round ends the search if it can.
_GROWN_SIZES = ((64, 128), (224, 256, 512), (1024, 4096, 16000))
_MOST_ELEMENTS = 20_000_000  # in the inputs of one round
_MOST_GUESSES = 64  # in one round
_SECONDS = 60  # for all rounds
_RELATIONS: tuple[Callable[[int, int], int], ...] = (operator.add, max, min, operator.mul)
_SMALL_INPUT = 100_000
_FILLS = (0, 1, 2)

Sizes = Mapping[str, int]


@dataclass(frozen=True)
class Guess:
    case: Case  # with the accepted inputs, or else with the first that were tried
    rejection: str | None = None  # what was wrong with those, if none were accepted
    tried: Sequence[Sizes] = ()


def with_generated(case: Case, seed: int, chosen: Sizes | None = None) -> Case:
    """Return the case with a value for each input that lacks one and can have one."""
    if any(case.program.is_shape_operand(value.name) for value in _open_inputs(case)):
        chosen = {**case.program.required_sizes(), **(chosen or {})}  # such as the length of a shape
    sizes = sizes_of(case.graph, case.inputs, chosen)
    new = {value.name: case.program.generate(value, sizes, seed) for value in _open_inputs(case)}
    return replace(case, inputs={**case.inputs, **new})


def has_choices(case: Case, dims: Sizes) -> bool:
    """Return whether generated inputs could be invalid. Floats of a settled shape that stay data cannot."""
    return bool(_free_dims(case, dims) or _steering_inputs(case))


def _steering_inputs(case: Case) -> list[str]:
    """Return the inputs to generate whose numbers may become a shape, an index or a condition."""
    graph = case.graph
    casts = (
        graph.type_of(op.outputs[0])
        for op in graph.ops.values()
        if Tag.CAST in op.tags and not graph.values[op.outputs[0]].known
    )
    floats_steer = any(Tag.DATA_SHAPED in op.tags for op in graph.ops.values())
    floats_steer = floats_steer or any(type_ and "int" in type_.dtype for type_ in casts)
    return [
        value.name
        for value in _open_inputs(case)
        if floats_steer
        or case.program.is_shape_operand(value.name)
        or not (value.type and value.type.is_float)
    ]


def guess_inputs(
    case: Case, interpreter: Interpreter, dims: Sizes, seed: int, cancel: Cancel, grow: bool = True
) -> Guess:
    """Return inputs that the interpreter accepts. Raise Unrunnable if the program is beyond it.

    Without `grow`, no large sizes are tried: those runs take most of the time.
    """
    chosen = {**case.program.required_sizes(), **dims}
    usual = sizes_of(case.graph, case.inputs, chosen)
    first, names = with_generated(case, seed, chosen), legality.shapes_to_check(case.program)
    values, rejection = _try_guess(first, names, interpreter, cancel)
    if not rejection and not _is_empty(case, values):
        return Guess(first, None, [usual])
    # Some models rightly find nothing in random data, so an empty result is taken if there is no other.
    fallback, tried = None if rejection else first, [usual]
    deadline = time.monotonic() + _SECONDS
    for guesses in _rounds(case, chosen, dims, seed, grow):
        if not guesses or time.monotonic() > deadline:
            continue
        tried += (sizes_of(case.graph, guess.inputs) for guess in guesses)
        try:
            feeds = [guess.inputs for guess in guesses]
            answers = interpreter.try_feeds(case.program, names, feeds, Cancel(cancel, deadline))
        except (Unrunnable, Cancelled):
            cancel.check()
            continue
        for guess, answer in zip(guesses, answers, strict=True):
            if (
                answer is None
                or (fallback and _is_empty(case, answer))
                or legality.contradiction(guess, answer)
            ):
                continue
            if not _is_empty(case, answer):
                return Guess(guess, None, tried)
            fallback = guess
    return Guess(fallback, None, tried) if fallback else Guess(first, rejection, tried)


def _try_guess(
    case: Case, names: Sequence[str], interpreter: Interpreter, cancel: Cancel
) -> tuple[Values, str]:
    """Return the shapes in a run, and what is wrong with the case's inputs, if anything is."""
    try:
        values = _shapes_in_run(case, names, interpreter, cancel)
    except Unrunnable as error:
        if error.at_load:
            raise
        return {}, str(error)
    return values, legality.contradiction(case, values) or ""


def objection_to_run(case: Case, interpreter: Interpreter, cancel: Cancel) -> str | None:
    """Return why a run on the case's inputs fails, or how it goes against what the program declares."""
    try:
        values = _shapes_in_run(case, legality.shapes_to_check(case.program), interpreter, cancel)
    except Unrunnable as error:
        return str(error)
    return legality.contradiction(case, values)


def _shapes_in_run(case: Case, names: Sequence[str], interpreter: Interpreter, cancel: Cancel) -> Values:
    """Return arrays with the shapes that these values have on the case's inputs."""
    if case.needs_execution and names == case.graph.outputs:  # the interpreter keeps these for the comparison
        return interpreter.named_outputs(case, cancel)
    return interpreter.values(case.program, names, [case.inputs], cancel, brief=True)[0]


def _is_empty(case: Case, values: Values) -> bool:
    """Return whether some value is empty that other inputs might fill."""
    types = (case.graph.type_of(name) for name, array in values.items() if array.size == 0)
    return any(type_ is None or 0 not in (type_.dims or ()) for type_ in types)


def _open_inputs(case: Case) -> list[Value]:
    return [value for value in case.graph.inputs if value.name not in case.inputs and can_generate(value)]


def _free_dims(case: Case, dims: Sizes) -> list[str]:
    given = (value.type.dims or () for value in case.graph.inputs if value.name in case.inputs and value.type)
    settled = {*dims, *itertools.chain(*given)}
    return [dim for dim in sizes_of(case.graph, {}) if dim not in settled and not is_formula(dim)]


def _rounds(case: Case, chosen: Sizes, dims: Sizes, seed: int, grow: bool) -> Iterator[list[Case]]:
    """Yield batches of guesses, the cheap and likely ones first. The model is loaded once for each batch."""
    usual, free = sizes_of(case.graph, case.inputs, chosen), _free_dims(case, dims)
    seen = [usual]

    def batch(changes: Iterator[Sizes]) -> list[Case]:
        guesses: list[Case] = []
        elements = 0
        for change in changes:
            sizes = sizes_of(case.graph, case.inputs, {**chosen, **change})
            count = sum(math.prod(shape_of(value, sizes)) for value in _open_inputs(case))
            if sizes not in seen and elements + count <= _MOST_ELEMENTS and len(guesses) < _MOST_GUESSES:
                seen.append(sizes)
                elements += count
                guesses.append(with_generated(case, seed, sizes))
        return guesses

    yield batch(_related(free, usual))
    yield list(itertools.islice(other_numbers(case, with_generated(case, seed, chosen)), _MOST_GUESSES))
    if not grow:
        return
    yield batch(_like_static(case, free))
    long = [dim for dim in free if dim not in chosen and usual[dim] > 4] or free
    for sizes in _GROWN_SIZES:
        groups = [long, *([dim] for dim in long[:4])]
        yield batch(dict.fromkeys(group, size) for group in groups for size in sizes)


def _related(free: Sequence[str], usual: Sizes) -> Iterator[Sizes]:
    """Yield one dim as the sum of two others, or as equal to another; then all dims alike."""
    likeliest = sorted(free, key=lambda dim: not any(word in dim.lower() for word in ("total", "mask")))
    for combine in _RELATIONS:
        for dim in likeliest[:8]:
            others = sorted({1, *(size for other, size in usual.items() if other != dim)}, reverse=True)
            yield from ({dim: combine(a, b)} for a, b in itertools.combinations(others, 2))
        yield from (dict.fromkeys(free, size) for size in (16, 1))


def _like_static(case: Case, free: Sequence[str]) -> Iterator[Sizes]:
    """Yield the sizes that the program's constants have, or hold."""
    sizes: Counter[int] = Counter()
    for value in case.graph.constants:
        sizes.update(dim for dim in case.graph.dims_of(value.name) if isinstance(dim, int))
        if (
            case.program.is_shape_operand(value.name)
            and (array := case.program.constant(value.name)) is not None
        ):
            sizes.update(int(number) for number in array.flat if 1 < number < _MOST_ELEMENTS)
    for size, _ in sizes.most_common(12):
        yield from ({dim: size} for dim in free[:8] if size > 1)


def other_numbers(case: Case, first: Case) -> Iterator[Case]:
    """Yield the first guess with plain numbers in the inputs that steer it: in all of them, then in each."""
    names = _steering_inputs(case)
    size = sum(array.size for array in first.inputs.values())
    if size * len(_FILLS) > _MOST_ELEMENTS:
        names = [name for name in names if first.inputs[name].size < _SMALL_INPUT]
    groups = [[name] for name in names]
    if len(names) > 1:
        groups.insert(0, names)
    for group in groups:
        for fill in _FILLS:
            changed = {name: np.full_like(first.inputs[name], fill) for name in group}
            yield replace(first, inputs={**first.inputs, **changed})
