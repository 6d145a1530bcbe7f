"""What can be made smaller.

A strategy is a pure function from a case, and the hint in its latest failure, to plans of edits.
"""

from collections.abc import Callable, Iterable

from reducer.case import Case, Hint, Plan
from strategies import (
    bodies,
    bypass,
    clutter,
    cuts,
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
from strategies.contrasts import contrasts_of

Strategy = Callable[[Case, Hint | None], Iterable[Plan]]
Schedule = tuple[tuple[Strategy, ...], ...]  # each group runs to its joint fixpoint, then the next

# First what makes later probes cheaper; last what tries one op at a time.
_STRUCTURE: tuple[Strategy, ...] = (
    focus.focus,
    weights.weights,
    clutter.symbols,
    ends.cone,
    cuts.cuts,
    ends.ends,
    ends.outputs,
    bodies.bodies,
    fold.fold,
    fold.duplicates,
    delete.chunks,
    bypass.blocks,
    delete.nodes,
    bypass.bypass,
    weights.weights,
    flags.flags,
    dimensions.static,
    bypass.shortcuts,
    fold.freeze,
)
# These cost a probe for each size, operand or constant, so they wait until few are left.
_DETAILS: tuple[Strategy, ...] = (
    dimensions.dimensions,
    weights.splats,
    dtypes.dtypes,
    clutter.options,
    numbers.numbers,
)
# Renaming nearly always works and opens up nothing, so it stays out of the joint fixpoint.
EVERYTHING: Schedule = (_STRUCTURE, _DETAILS + _STRUCTURE, (clutter.clutter,))
FLAGS_ONLY: Schedule = ((flags.flags,),)
weightless = weights.lifts

__all__ = ["EVERYTHING", "FLAGS_ONLY", "Schedule", "Strategy", "contrasts_of", "weightless"]
