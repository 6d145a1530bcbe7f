"""Drop what the format itself marks as optional, and give what is left short, canonical names."""

from collections.abc import Iterator

from reducer.case import Case, Chunks, Hint, Plan, edits


def symbols(case: Case, hint: Hint | None) -> Iterator[Plan]:
    yield Chunks("symbols", case.program.simplifications(edits.DropSymbol)[::-1])


def options(case: Case, hint: Hint | None) -> Iterator[Plan]:
    yield Chunks("operands", case.program.simplifications(edits.DropOperand))
    yield Chunks("attributes", case.program.simplifications(edits.DropAttribute))


def clutter(case: Case, hint: Hint | None) -> Iterator[Plan]:
    yield Chunks(
        "clutter", case.program.simplifications(edits.Tidy) + case.program.simplifications(edits.Rename)
    )
