"""Bring the ops of local functions, branches and loops out into the open."""

from collections.abc import Iterator
from itertools import zip_longest

from reducer.core import Case, Chunks, Hint, Plan, edits


def inline_bodies(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Inline local functions, and put a body in the place of its op."""
    yield Chunks("functions", case.program.simplifications(edits.Inline))
    options: dict[str, list[edits.Edit]] = {}
    for edit in case.program.simplifications(edits.Hoist):
        if isinstance(edit, edits.Hoist):
            options.setdefault(edit.op, []).append(edit)
    # Each op takes only one of its bodies: all try their first, and then their second.
    for position, hoists in enumerate(zip_longest(*options.values())):
        yield Chunks(f"bodies {position}", [edit for edit in hoists if edit])


def empty_bodies(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Drop the unused results of branches and loops, and make their other results constants."""
    yield Chunks("results", case.program.simplifications(edits.DropResult))
    yield Chunks("stubs", case.program.simplifications(edits.StubResult))
