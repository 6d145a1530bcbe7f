"""Drop what the format itself marks as optional, and give what is left short, canonical names."""

from collections.abc import Iterator

from reducer.case import Case, Chunks, Hint, Plan, edits
from strategies.focus import focus


def symbols(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Functions and globals. One whose caller is gone can be cut anywhere, so focus gets another turn."""
    found = case.program.simplifications(edits.DropSymbol)
    if found:
        yield Chunks("symbols", found[::-1] if len(found) > 1 else [])
        yield from focus(case, hint)


def options(case: Case, hint: Hint | None) -> Iterator[Plan]:
    yield Chunks("operands", case.program.simplifications(edits.DropOperand))
    yield Chunks("attributes", case.program.simplifications(edits.DropAttribute))


def clutter(case: Case, hint: Hint | None) -> Iterator[Plan]:
    yield Chunks(
        "clutter", case.program.simplifications(edits.Tidy) + case.program.simplifications(edits.Rename)
    )
