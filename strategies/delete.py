"""Delete ops, inside bodies too: in a few large chunks first, and down to single ops after bypassing."""

from collections.abc import Iterator

from reducer.case import Case, Chunks, Hint, Plan, edits
from strategies.suspects import by_distance, culprit

COARSE = 8  # parts
FEW = 12  # ops; by then most are needed
_WALKABLE = 300  # ops upstream of a culprit that are worth cutting one at a time


def chunks(case: Case, hint: Hint | None) -> Iterator[Plan]:
    graph = case.graph
    if len(graph.ops) > (_WALKABLE if culprit(graph, hint) else FEW):
        yield Chunks("chunks", _deletions(case), finest=COARSE)


def nodes(case: Case, hint: Hint | None) -> Iterator[Plan]:
    graph = case.graph
    blamed = culprit(graph, hint)
    upstream = by_distance([graph.outermost(blamed)], graph.producers) if blamed else []
    if not 1 < len(upstream) <= _WALKABLE:
        yield Chunks("nodes", _deletions(case), singly=FEW)
        return
    # Walking away from the culprit, one cut takes all that lies behind it: the probes follow the size of the
    # result, not of the program.
    behind = {op.id for op in upstream[1:]}
    yield Chunks(
        "others",
        [edit for edit in _deletions(case) if edit.op not in behind and edit.op != upstream[0].id],
        singly=FEW,
    )
    cuts = [edits.Delete(op, prune=True) for op in reversed(graph.ops) if op in behind]
    yield Chunks("upstream", cuts, singly=_WALKABLE)
    yield Chunks("culprit", [edits.Delete(upstream[0].id)])


def _deletions(case: Case) -> list[edits.Delete]:
    # Last first: what follows a bug matters less often than what feeds it.
    return [edits.Delete(op) for op in reversed(case.graph.ops)]
