"""Cut the program behind the op that the diagnostic names, wherever one cut takes much with it."""

from collections.abc import Iterator, Mapping

from reducer.core import Case, Choices, Chunks, Graph, Hint, Ladder, Op, Plan, edits

from .suspects import WALKABLE, upstream

_LEAST_SHARE = 8  # a cut is worth a probe here if it takes one op in this many
_LEAST_BRANCH = 3  # ops
_FEW_PARTS = 4


def cut_upstream(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Cut behind the op that the diagnostic names, where one cut takes many ops.

    Cuts that lie behind each other are bisected. The branches that join the longest such stem often only
    work out its shapes and indices, so they are first cut all at once. This takes piper_bufferize from 154
    ops to 28 in 8 probes, where one cut at a time takes 21.
    """
    taken = _taken_by_cuts(case.graph, upstream(case.graph, hint))
    stems = list(_stems(taken))
    least = max(len(case.graph.top) / _LEAST_SHARE, 2)
    for stem in stems:
        rungs = [(edits.Delete(op, prune=True),) for op in stem if len(taken[op]) >= least]
        yield Ladder(f"cut {stem[0]}", rungs)
        if stem is stems[0]:
            heads = [other[0] for other in stems[1:] if len(taken[other[0]]) >= _LEAST_BRANCH]
            outer = [op for op in heads if not any(taken[op] < taken[other] for other in heads)]
            cuts = [edits.Delete(op, prune=True) for op in outer]
            yield Chunks("branches", cuts if len(cuts) > 1 else [], finest=_FEW_PARTS)


def cut_rankless(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Put one op in the place of a chain that only leaves a value's rank unknown."""
    graph = case.graph
    hidings = case.program.simplifications(edits.HideRank) if len(graph.top) <= WALKABLE else []
    for edit in reversed(hidings):
        if producer := graph.values[edit.value].producer:
            step = (edits.Delete(producer, prune=True), edit)
            yield Choices(f"rankless {edit.value}", [step] if graph.producers(graph.ops[producer]) else [])


def _taken_by_cuts(graph: Graph, cone: list[Op]) -> dict[str, set[str]]:
    """Return, for each op behind the first, the ops that reach the first only through it."""
    passed: dict[str, set[str]] = {op.id: set() for op in cone[:1]}  # on every way from an op to the first
    taken: dict[str, set[str]] = {}
    for op in (op for op in reversed(graph.top) if op.id in passed):
        gates = passed[op.id] if op is cone[0] else passed[op.id] | {op.id}
        for gate in gates:
            taken.setdefault(gate, set()).add(op.id)
        for maker in graph.producers(op):
            passed[maker.id] = passed.get(maker.id, gates) & gates
    return taken


def _stems(taken: Mapping[str, set[str]]) -> Iterator[list[str]]:
    """Yield rows of cuts of which each takes all the later ones with it. The row that takes most is first."""
    left = sorted(taken, key=lambda op: -len(taken[op]))
    while left:
        stem = [left[0]]
        for op in left[1:]:
            if op in taken[stem[-1]]:
                stem.append(op)
        yield stem
        left = [op for op in left if op not in stem]
