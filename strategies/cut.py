"""Cut the program behind the op that the diagnostic names, wherever one cut takes much with it.

The cuts nearest to that op come first. They leave the least, so the probes that pass are the cheap ones.
"""

from collections.abc import Iterator, Mapping

from reducer.core import Case, Choices, Hint, Op, Plan, edits

from .suspects import WALKABLE, by_distance, upstream

_LEAST_SHARE = 8  # a cut is worth a probe here if it takes one op in this many


def cut_upstream(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Cut behind the op that the diagnostic names, where one cut takes many ops."""
    graph = case.graph
    ops = upstream(graph, hint)
    producers = {op.id: graph.producers(op) for op in ops}
    left = {op.id: _left(producers, ops[0], op) for op in ops[1:]}
    for op in sorted(left, key=left.__getitem__):
        if len(ops) - left[op] >= max(len(graph.top) / _LEAST_SHARE, 2):
            yield Choices(f"cut {op}", [(edits.Delete(op, prune=True),)])


def cut_rankless(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Put one op in the place of a chain that only leaves a value's rank unknown."""
    graph = case.graph
    hidings = case.program.simplifications(edits.HideRank) if len(graph.top) <= WALKABLE else []
    for edit in reversed(hidings):
        if producer := graph.values[edit.value].producer:
            step = (edits.Delete(producer, prune=True), edit)
            yield Choices(f"rankless {edit.value}", [step] if graph.producers(graph.ops[producer]) else [])


def _left(producers: Mapping[str, list[Op]], last: Op, cut: Op) -> int:
    """How many ops still feed `last`, itself included."""
    return len(by_distance([last], lambda op: [one for one in producers[op.id] if one is not cut]))
