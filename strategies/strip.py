"""Drop what the format itself marks as optional, and give what is left short, canonical names."""

from collections.abc import Iterator

from reducer.core import Case, Chunks, Hint, Plan, edits

from .keep_suspects import keep_suspects


def delete_symbols(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Delete functions and globals.

    A function whose caller is gone can be cut anywhere, so keep_suspects gets another turn.
    """
    found = case.program.simplifications(edits.DropSymbol)
    if found:
        yield Chunks("symbols", found[::-1] if len(found) > 1 else [])
        yield from keep_suspects(case, hint)


def drop_optional_parts(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Drop optional operands and attributes."""
    yield Chunks("operands", case.program.simplifications(edits.DropOperand))
    yield Chunks("attributes", case.program.simplifications(edits.DropAttribute))


def strip_names(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Drop metadata, and give everything a short, canonical name."""
    yield Chunks("clutter", strippings(case))


def strippings(case: Case) -> list[edits.Edit]:
    return [*case.program.simplifications(edits.Tidy), *case.program.simplifications(edits.Rename)]
