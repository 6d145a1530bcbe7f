"""What can be made smaller.

A strategy is a pure function from a case, and the hint in its latest failure, to plans of edits.
"""

from collections.abc import Callable, Iterable

from reducer.case import Case, Hint, Plan
from strategies import (
    bodies,
    bypass,
    clutter,
    delete,
    dimensions,
    dtypes,
    ends,
    flags,
    focus,
    fold,
    numbers,
    weights,
)
from strategies.contrasts import contrasts

Strategy = Callable[[Case, Hint | None], Iterable[Plan]]

# Those that make later probes cheaper come first; those that only polish come last.
EVERYTHING: tuple[Strategy, ...] = (
    focus.focus,
    weights.weights,
    clutter.symbols,
    ends.outputs,
    ends.ends,
    bodies.bodies,
    fold.fold,
    delete.chunks,
    bypass.bypass,
    delete.nodes,
    flags.flags,
    dimensions.static,
    dimensions.dimensions,
    bypass.shortcuts,
    fold.freeze,
    weights.splats,
    dtypes.dtypes,
    clutter.options,
    numbers.numbers,
    clutter.clutter,
)
FLAGS_ONLY: tuple[Strategy, ...] = (flags.flags,)
weightless = weights.lifts

__all__ = ["EVERYTHING", "FLAGS_ONLY", "Strategy", "contrasts", "weightless"]
