"""Bring the ops of local functions, branches and loops out into the open."""

from collections.abc import Iterator

from reducer.case import Case, Choices, Hint, Plan, edits


def bodies(case: Case, hint: Hint | None) -> Iterator[Plan]:
    for edit in case.program.simplifications(edits.Inline) + case.program.simplifications(edits.Hoist):
        yield Choices(repr(edit), [(edit,)])
