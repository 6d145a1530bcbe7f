"""The passes of the search.

A strategy is a pure function from a case, and the hint in its latest failure, to plans of edits. Its name,
with dashes, is the pass's name on the command line, and the first line of its docstring the description.

This package is installed inside `reducer`, so its modules import each other by relative names.
"""

from collections.abc import Callable, Iterable

from reducer.core import Case, Hint, Plan

from .ablations import ablations_of
from .bypass import bypass_blocks, bypass_nodes, rewire_operands
from .cut import cut_upstream
from .delete import delete_chunks, delete_nodes
from .drop_flags import drop_flags
from .fold import canonicalise, fold_constants, merge_duplicates, nodes_to_constants
from .inline import empty_bodies, inline_bodies
from .keep_suspects import keep_suspects
from .plainest import plainest_form
from .remove_weights import lifts, lists_to_tensors, weights_to_inputs, weights_to_splats
from .resize import halve_dims, lower_ranks, make_dims_static, next_smaller, shrink_dims
from .retype import retype_to_float32
from .simplify_values import simplify_values
from .strip import delete_symbols, drop_optional_parts, strip_names, strippings
from .trim import drop_outputs, drop_right_outputs, keep_culprit_cone, keep_prefix_or_suffix

Strategy = Callable[[Case, Hint | None], Iterable[Plan]]
Schedule = tuple[tuple[Strategy, ...], ...]  # each group runs to its joint fixpoint, then the next

# First what makes later probes cheaper; last what tries one op at a time.
_STRUCTURE: tuple[Strategy, ...] = (
    drop_right_outputs,
    keep_suspects,
    keep_culprit_cone,
    weights_to_inputs,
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
# A lower rank and renaming nearly always work and open up nothing, so they stay out of the joint fixpoint.
EVERYTHING: Schedule = (_STRUCTURE, _DETAILS + _STRUCTURE, (lower_ranks,), (strip_names,))
# For IR from inside a compiler, under a time limit: its sizes are the reproducer's, and so are small already.
LOWER_FORMS: Schedule = ((drop_flags, *_STRUCTURE, empty_bodies, drop_optional_parts), (strip_names,))
# Each probe of a slowdown takes seconds, so one round of the details has to do.
SLOWDOWNS: Schedule = (_STRUCTURE, (halve_dims,), (weights_to_splats, simplify_values), (strip_names,))
OPENING: Schedule = ((drop_right_outputs, keep_suspects),)  # cheap, and often all that is needed
STRIP_ONLY: Schedule = ((strip_names,),)
FLAGS_ONLY: Schedule = ((drop_flags,),)

__all__ = [
    "EVERYTHING",
    "FLAGS_ONLY",
    "LOWER_FORMS",
    "OPENING",
    "SLOWDOWNS",
    "STRIP_ONLY",
    "Schedule",
    "Strategy",
    "ablations_of",
    "lifts",
    "next_smaller",
    "plainest_form",
    "strippings",
]
