"""Delete ops, inside bodies too: in a few large chunks first, and down to single ops after bypassing."""

from collections.abc import Iterator

from reducer.core import Case, Chunks, Hint, Plan, edits

from .suspects import WALKABLE, culprit, upstream

COARSE = 8  # parts
FEW = 12  # ops; by then most are needed


def delete_chunks(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Delete ops in a few large chunks."""
    graph = case.graph
    if len(graph.ops) > (WALKABLE if culprit(graph, hint) else 2 * FEW):
        yield Chunks("chunks", _deletions(case), finest=COARSE)


def delete_nodes(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Delete ops, down to one at a time."""
    graph = case.graph
    ops = upstream(graph, hint)
    if not ops:
        yield Chunks("nodes", _deletions(case), singly=FEW)
        return
    feeding = {op.id for op in ops}
    yield Chunks("others", [edit for edit in _deletions(case) if edit.op not in feeding], singly=FEW)
    # Walking away from the culprit, one cut takes all that lies behind it.
    behind = feeding - {ops[0].id}
    cuts = [edits.Delete(op, prune=True) for op in reversed(graph.ops) if op in behind]
    yield Chunks("upstream", cuts, singly=WALKABLE)
    yield Chunks("culprit", [edits.Delete(ops[0].id)])


def _deletions(case: Case) -> list[edits.Delete]:
    # Last first: what follows a bug matters less often than what feeds it.
    return [edits.Delete(op) for op in reversed(case.graph.ops)]
