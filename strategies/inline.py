"""Bring the ops of local functions, branches and loops out into the open."""

from collections.abc import Iterator

from reducer.core import Case, Choices, Chunks, Hint, Plan, edits


def inline_bodies(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Inline local functions, and put a body in the place of its op."""
    for edit in case.program.simplifications(edits.Inline) + case.program.simplifications(edits.Hoist):
        yield Choices(repr(edit), [(edit,)])


def empty_bodies(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Drop the unused results of branches and loops, and make their other results constants."""
    yield Chunks("results", case.program.simplifications(edits.DropResult))
    yield Chunks("stubs", case.program.simplifications(edits.StubResult))
