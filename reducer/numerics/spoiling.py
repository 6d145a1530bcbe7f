"""Could a sample have shown a fault? An early value is spoilt on purpose, to see if the judge notices."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reducer.core import Array, Case, Op, Tag, arrays
from reducer.core.arrays import is_nan
from reducer.core.reference import Interpreter, Unrunnable, Values
from reducer.numerics.figures import Figures
from reducer.numerics.judge import Judge
from reducer.numerics.tolerance import finite
from reducer.numerics.undefined import runs_with_others
from reducer.system.process import Cancel
from reducer.system.text import counted

_MOST_CUTS = 4  # for one sample; each takes two runs


@dataclass(frozen=True)
class Agreement:
    """A sample on which the outputs were found right."""

    judge: Judge  # which remembers the noise that it needed for that
    case: Case
    expected: Sequence[Array]
    figures: Sequence[Figures] = ()  # of each output, if a target was compared


def blind_outputs(agreements: Sequence[Agreement], cancel: Cancel) -> list[list[str]]:
    """Return for each sample of one program the outputs in which no fault would have shown."""
    if agreements and agreements[0].judge.interpreters:
        interpreter, program = agreements[0].judge.interpreters[0], agreements[0].case.program
        feeds = [_spoilt_inputs(one.case) for one in agreements]
        with contextlib.suppress(Unrunnable):
            runs = interpreter.outputs_of_each(program, feeds, cancel)
            return [_blind(*pair, cancel) for pair in zip(agreements, runs, strict=True)]
    return [
        [
            name
            for name, want in zip(one.case.program.output_labels, one.expected, strict=True)
            if _is_blank(want)
        ]
        for one in agreements
    ]


def _is_blank(want: Array) -> bool:
    """With no interpreter to spoil a value on, the output itself has to show some variety."""
    numbers = want[~is_nan(want)]
    return want.size > 0 and len(np.unique(numbers.astype(np.float64))) < min(want.size, 2)


def _blind(sample: Agreement, spoilt: Sequence[Array] | None, cancel: Cancel) -> list[str]:
    """The inputs are the earliest values. Where they do not show, an op's result is spoilt in their place."""
    judge, case, names = sample.judge, sample.case, sample.case.graph.outputs
    expected = dict(zip(names, sample.expected, strict=True))
    figures = dict(zip(names, sample.figures, strict=False))
    hopeless = {name for name, want in expected.items() if want.size and is_nan(want).all()}
    hopeless |= {name for name, one in figures.items() if one.elements and not one.compared}
    shown = judge.notices(case, expected, dict(zip(names, spoilt or (), strict=False)))
    shown -= hopeless
    cuts = 0
    for name in names:
        if name in shown or name in hopeless:
            continue
        op = _early_op(case, name, shown)
        if op is None or name in op.outputs:  # any fault of that op is one of the output
            shown.add(name)
        elif (cuts := cuts + 1) <= _MOST_CUTS:
            for run in _runs_with_spoilt(judge.interpreters[0], case, op, cancel):
                shown |= judge.notices(case, expected, run) - hopeless
    return [name for name in expected if name not in shown]


def _early_op(case: Case, output: str, shown: set[str]) -> Op | None:
    """Return the first op that leads from the inputs' numbers to this output, and that no other one covers.

    One that gives floats is preferred. Integers may be lengths, and a wrong length ends the run.
    """
    graph = case.graph
    values = graph.upstream([output]) - graph.upstream(shown)
    values &= graph.from_numbers(value.name for value in graph.inputs)
    ops = [op for op in graph.top if Tag.SHAPE_QUERY not in op.tags and not values.isdisjoint(op.outputs)]
    return min(
        ops,
        key=lambda op: not any(one and one.is_float for one in map(graph.type_of, op.outputs)),
        default=None,
    )


def _runs_with_spoilt(interpreter: Interpreter, case: Case, op: Op, cancel: Cancel) -> list[Values]:
    results = [name for name in op.outputs if name]
    try:
        plain = interpreter.values(case.program, results, [case.inputs], cancel)[0]
    except Unrunnable:
        return []
    spoilt = {name: _spoilt(array) for name, array in plain.items()}
    reached = case.graph.downstream(results).difference(results)
    names = [name for name in case.graph.outputs if name in reached]
    return runs_with_others(interpreter, case, plain, [spoilt], names, cancel) if spoilt and names else []


def _spoilt_inputs(case: Case) -> Values:
    """Integers only change places, and so stay valid."""
    data = {name: array for name, array in case.inputs.items() if not case.program.is_shape_operand(name)}
    spoilt = {name: _spoilt(one) if arrays.is_float(one) else np.roll(one, 1) for name, one in data.items()}
    return {**case.inputs, **spoilt}


def _spoilt(array: Array) -> Array:
    """Move each element on by one place, as a wrong index does. Floats also shrink, so that sums change."""
    moved = np.roll(array, 1)
    if arrays.is_float(array):
        moved = np.where(finite(moved).any(), moved.astype(np.float64) * 0.75, 0.5)
    elif np.array_equal(moved, array):
        moved = array == 0
    return np.asarray(moved).astype(array.dtype)


def untested(blind: Sequence[Sequence[str]]) -> list[str]:
    """Return the outputs that are blind in every sample."""
    return [name for name in (blind[0] if blind else ()) if all(name in names for names in blind)]


def blind_spot(outputs: Sequence[str], samples: int) -> str:
    """Return the reason, with its remedy, why these outputs are not known to be right."""
    return (
        f"on {counted(samples, 'sample')}, output {outputs[0]!r} is NaN, saturated, constant or lost in "
        "noise, so a fault could not show in it; give inputs that it responds to with --input"
    )
