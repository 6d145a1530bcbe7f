"""Cut the program at its ends: fewer outputs, then the shortest prefix, then the shortest suffix of that."""

from collections.abc import Iterator

from reducer.core import Case, Choices, Chunks, Hint, Ladder, Plan, edits

from .remove_weights import lifts
from .suspects import cone_of, culprit

_RUNGS = 8  # finer cuts gain little for probes of nearly full size; the next round cuts again
_SHORT = 24  # so few ops go as quickly in chunks
_LONG = 100  # with a culprit to walk away from, so many do


def drop_right_outputs(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Drop all outputs at once, but the one that is most wrong."""
    outputs = case.graph.outputs
    if hint and hint.wrong_output in outputs and len(outputs) > 1:
        yield Choices(
            "right", [tuple(edits.DropOutput(name) for name in outputs if name != hint.wrong_output)]
        )


def drop_outputs(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Drop outputs and the unused results of branches and loops, with the ops that feed only them."""
    names = case.graph.outputs
    # While probes are dear, only a large gain is worth one.
    finest = 2 if len(case.graph.ops) > _SHORT else None
    yield Chunks("outputs", [edits.DropOutput(name) for name in names] if len(names) > 1 else [], finest)
    yield Chunks("results", case.program.simplifications(edits.DropResult))


def keep_culprit_cone(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Keep only the op that the diagnostic names, and what feeds it."""
    if ops := cone_of(case.graph, hint):
        keep = edits.Keep(frozenset(op.id for op in ops))
        is_dear = len(ops) > _LONG and not case.needs_execution
        yield Choices("cone", dict.fromkeys([(keep, *(lifts(case) if is_dear else ())), (keep,)]))


def keep_prefix_or_suffix(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Keep the shortest prefix of the program, then the shortest suffix.

    What dangles at a cut becomes an output, so a longer prefix holds every bug of a shorter one.
    """
    ops = [op.id for op in case.graph.top]
    if len(ops) > (_LONG if culprit(case.graph, hint) else _SHORT):
        lengths = sorted({max(len(ops) * rung // _RUNGS, 1) for rung in range(1, _RUNGS)})
        yield Ladder("prefix", [(edits.Keep(frozenset(ops[:length])),) for length in lengths])
        yield Ladder("suffix", [(edits.Keep(frozenset(ops[-length:])),) for length in lengths])
