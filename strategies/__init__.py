"""The passes of the search.

A strategy is a pure function from a case, and the hint in its latest failure, to plans of edits. Its name,
with dashes, is the pass's name on the command line, and the first line of its docstring the description.

This package is installed inside `reducer`, so its modules import each other by relative names.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from reducer.core import Case, Hint, Plan

from .bypass import bypass_blocks, bypass_nodes, rewire_operands
from .cut import cut_rankless, cut_upstream
from .delete import delete_chunks, delete_nodes
from .drop_flags import drop_flags
from .fold import canonicalise, fold_constants, merge_duplicates, nodes_to_constants
from .inline import empty_bodies, inline_bodies, inline_calls
from .keep_suspects import keep_suspects
from .plainest import plainest_form
from .remove_weights import lifts, lists_to_tensors, weights_to_inputs, weights_to_splats
from .resize import halve_dims, lower_ranks, make_dims_static, next_smaller, shrink_dims
from .retype import retype_to_float32, retypings
from .simplify_values import simplify_values
from .strip import delete_symbols, drop_optional_parts, strip_names, strippings
from .suspects import by_distance, is_arithmetic, named
from .trim import drop_outputs, drop_right_outputs, keep_culprit_cone, keep_prefix_or_suffix

Strategy = Callable[[Case, Hint | None], Iterable[Plan]]


@dataclass(frozen=True)
class Phase:
    """Passes that take turns until none of them gains anything."""

    name: str
    passes: tuple[Strategy, ...]
    takes_hint: bool = False  # the failure is first asked for a hint that needs runs of its own
    holds_cause: bool = False  # from here on, what cures the case has to cure each candidate too
    at_once: bool = False  # all of their edits are tried together, in one probe


Schedule = tuple[Phase, ...]

# First what makes later probes cheaper; last what tries one op at a time.
_STRUCTURE: tuple[Strategy, ...] = (
    drop_right_outputs,
    keep_suspects,
    keep_culprit_cone,
    weights_to_inputs,
    inline_calls,
    delete_symbols,
    cut_upstream,
    keep_prefix_or_suffix,
    drop_outputs,
    inline_bodies,
    make_dims_static,
    fold_constants,
    canonicalise,
    merge_duplicates,
    delete_chunks,
    bypass_blocks,
    delete_nodes,
    bypass_nodes,
    weights_to_inputs,
    drop_flags,
    cut_rankless,
    rewire_operands,
    nodes_to_constants,
)
# These cost a probe for each size, operand or constant, so they wait until few are left.
_DETAILS: tuple[Strategy, ...] = (
    lists_to_tensors,
    drop_optional_parts,
    shrink_dims,
    empty_bodies,
    weights_to_splats,
    retype_to_float32,
    simplify_values,
)
_NAMES = Phase("names", (strip_names,))  # last, because cut values are recorded from the original by name

EVERYTHING: Schedule = (
    Phase("structure", _STRUCTURE, takes_hint=True),
    Phase("leap", (*_DETAILS, lower_ranks, strip_names), holds_cause=True, at_once=True),
    Phase("details", _DETAILS + _STRUCTURE),
    Phase("ranks", (lower_ranks,)),  # this nearly always works, and opens up nothing for the others
    _NAMES,
)
# The opening is cheap, and often leaves too few ops to need a hint.
WRONG_NUMBERS: Schedule = (Phase("opening", (drop_right_outputs, keep_suspects)), *EVERYTHING)
# Each probe of a slowdown takes seconds, so one round of the details has to do.
SLOWDOWNS: Schedule = (
    Phase("structure", _STRUCTURE, takes_hint=True),
    Phase("sizes", (halve_dims,)),
    Phase("values", (weights_to_splats, simplify_values)),
    _NAMES,
)
# For IR from inside a compiler, under a time limit: its sizes are the reproducer's, and so are small already.
LOWER_FORMS: Schedule = (
    Phase("structure", (drop_flags, *_STRUCTURE, empty_bodies, drop_optional_parts)),
    _NAMES,
)
STRIP_ONLY: Schedule = (_NAMES,)
FLAGS_ONLY: Schedule = (Phase("flags", (drop_flags,)),)

__all__ = [
    "EVERYTHING",
    "FLAGS_ONLY",
    "LOWER_FORMS",
    "SLOWDOWNS",
    "STRIP_ONLY",
    "WRONG_NUMBERS",
    "Phase",
    "Schedule",
    "Strategy",
    "by_distance",
    "is_arithmetic",
    "lifts",
    "named",
    "next_smaller",
    "plainest_form",
    "retypings",
    "strippings",
]
