"""Bring the ops of local functions, branches and loops out into the open."""

from collections.abc import Iterator
from itertools import zip_longest

from reducer.core import Case, Chunks, Hint, Plan, edits

from .delete import COARSE, FEW


def inline_calls(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Inline many calls at once, since a function that is called can be neither cut nor deleted."""
    hoists = case.program.simplifications(edits.Hoist)
    plain = {op.id for op in case.graph.ops.values() if not op.bodies} if hoists else set()
    calls = [edit for edit in hoists if edit.op in plain]
    if len(calls) > FEW:
        yield Chunks("calls", calls, finest=COARSE)


def inline_bodies(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Inline local functions, and put a body in the place of its op."""
    yield Chunks("functions", case.program.simplifications(edits.Inline))
    options: dict[str, list[edits.Edit]] = {}
    for edit in case.program.simplifications(edits.Hoist):
        options.setdefault(edit.op, []).append(edit)
    # Each op takes only one of its bodies: all try their first, and then their second.
    for position, hoists in enumerate(zip_longest(*options.values())):
        yield Chunks(f"bodies {position}", [edit for edit in hoists if edit])


def empty_bodies(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Make the results of branches and loops constants."""
    yield Chunks("stubs", case.program.simplifications(edits.StubResult))
