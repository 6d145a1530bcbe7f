"""Replace ops by their values: those known at compile time, or those that a reference run recorded."""

from collections.abc import Iterator

from reducer.core import Case, Choices, Chunks, Hint, Plan, edits

_MOST_OPS = 40  # each recording is a run of the program


def fold_constants(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Replace ops whose results are known at compile time by constants.

    These are mostly shape arithmetic. Deleting such an op leaves its results as constants.
    """
    graph = case.graph
    known = [op for op in graph.ops.values() if all(graph.values[name].known for name in op.outputs if name)]
    yield Chunks("fold", [edits.Delete(op.id) for op in known], finest=2)


def canonicalise(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Let the format's own library merge equal constants, fold ops and drop dead blocks."""
    for edit in case.program.simplifications(edits.Canonicalise):
        yield Choices(repr(edit), [(edit,)])


def merge_duplicates(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Merge ops that compute the same value.

    Exporters compute the same size again for each use, often by a long way round. One step takes distilgpt2
    from 857 nodes to 526.
    """
    yield Chunks("duplicates", case.program.simplifications(edits.Rewire), finest=2)


def nodes_to_constants(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Replace the first ops by the values that they had in a reference run.

    For a bug that goes away when an operand becomes an input, but not when it becomes a constant.
    """
    graph = case.graph
    if len(graph.ops) <= _MOST_OPS:
        # From the inputs inward: freezing one of these makes its readers the next.
        first = [
            op
            for op in graph.top
            if not graph.producers(op) and any(name in graph.users for name in op.outputs)
        ]
        yield Chunks("freeze", [edits.Freeze(op.id) for op in first])
