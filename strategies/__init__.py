"""What can be made smaller.

A strategy is a pure function from a case, and the hint in its latest failure, to plans of edits.
"""

import functools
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
Schedule = tuple[tuple[Strategy, ...], ...]  # each group runs to its joint fixpoint, then the next

# First what makes later probes cheaper; last what tries one op at a time, as a success repeats all before it.
_OPS: tuple[Strategy, ...] = (
    focus.focus,
    weights.weights,
    clutter.symbols,
    ends.ends,
    ends.outputs,
    bodies.bodies,
    fold.fold,
    delete.chunks,
    bypass.blocks,
    delete.nodes,
    bypass.bypass,
)
_DETAILS: tuple[Strategy, ...] = (
    flags.flags,
    dimensions.static,
    bypass.shortcuts,
    dimensions.dimensions,
    weights.splats,
    dtypes.dtypes,
    clutter.options,
    numbers.numbers,
    fold.freeze,
)


def _while_large(strategy: Strategy) -> Strategy:
    @functools.wraps(strategy)
    def plans(case: Case, hint: Hint | None) -> Iterable[Plan]:
        return strategy(case, hint) if len(case.graph.ops) > 2 * delete.FEW else ()

    return plans


# Details wait until few ops are left to have them. Renaming nearly always works and opens up nothing, so it
# stays out of the joint fixpoint.
EVERYTHING: Schedule = (tuple(map(_while_large, _OPS)), _OPS + _DETAILS, (clutter.clutter,))
FLAGS_ONLY: Schedule = ((flags.flags,),)
weightless = weights.lifts

__all__ = ["EVERYTHING", "FLAGS_ONLY", "Schedule", "Strategy", "contrasts", "weightless"]
