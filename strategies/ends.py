"""Cut the program at its ends: fewer outputs, then the shortest prefix, then the shortest suffix of that."""

from collections.abc import Iterator

from reducer.case import Case, Chunks, Hint, Ladder, Plan, edits

_RUNGS = 64  # six probes; what is left after that is better served by chunks
_SHORT = 8  # so few ops go as quickly one by one


def outputs(case: Case, hint: Hint | None) -> Iterator[Plan]:
    names = case.graph.outputs
    yield Chunks("outputs", [edits.DropOutput(name) for name in names] if len(names) > 1 else [])


def ends(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """What dangles at a cut becomes an output, so a longer prefix holds every bug of a shorter one."""
    ops = [op.id for op in case.graph.top]
    if len(ops) > _SHORT:
        lengths = sorted({max(len(ops) * rung // _RUNGS, 1) for rung in range(1, _RUNGS)})
        yield Ladder("prefix", [(edits.Keep(frozenset(ops[:length])),) for length in lengths])
        yield Ladder("suffix", [(edits.Keep(frozenset(ops[-length:])),) for length in lengths])
