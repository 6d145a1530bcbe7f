"""Delete ops, inside bodies too: in a few large chunks first, and down to single ops after bypassing."""

from collections.abc import Iterator

from reducer.case import Case, Chunks, Hint, Plan, edits

_COARSE = 4


def _deletions(case: Case) -> list[edits.Edit]:
    # Last first: what follows a bug matters less often than what feeds it.
    return [edits.Delete(op) for op in reversed(case.graph.ops)]


def chunks(case: Case, hint: Hint | None) -> Iterator[Plan]:
    yield Chunks("chunks", _deletions(case), finest=_COARSE)


def nodes(case: Case, hint: Hint | None) -> Iterator[Plan]:
    yield Chunks("nodes", _deletions(case))
