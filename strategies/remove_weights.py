"""Take the weights out: they are most of the cost of a probe, and seldom matter."""

from collections.abc import Iterator

from reducer.core import Case, Chunks, Hint, Plan, edits

_FEW_PARTS = 4  # if many weights matter, deleting their nodes is the quicker way to be rid of them
_FEW_WEIGHTS = 16
_FEW_OPS = 32


def lifts(case: Case) -> tuple[edits.Edit, ...]:
    return tuple(edits.Lift(value.name) for value in case.graph.constants if value.is_weight)


def weights_to_inputs(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Turn weights into inputs."""
    # A run needs its weights either way, so there it is cutting the program that makes probes cheaper.
    found = lifts(case) if not case.needs_execution or len(case.graph.ops) <= _FEW_OPS else ()
    yield Chunks("lift", found, finest=None if len(found) <= _FEW_WEIGHTS else _FEW_PARTS)


def lists_to_tensors(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Store weights that are lists of numbers as tensors."""
    yield Chunks("lists", case.program.simplifications(edits.StoreAsTensor), finest=_FEW_PARTS)


def weights_to_splats(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Replace each weight by one repeated number.

    For a bug that needs its weights to be constants, but not to be stored.
    """
    yield Chunks("splat", case.program.simplifications(edits.Splat))
