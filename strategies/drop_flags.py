"""Drop flags and variables, then items inside their values.

An optimisation level stays the user's own, which is what they need fixed;
a line of the needs gives the lowest that fails.
"""

from collections.abc import Iterator

from reducer.core import Case, Chunks, Hint, Plan, edits


def drop_flags(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Drop flags and variables, then items inside their values."""
    # A tuning flag multiplies the cost of every probe.
    yield Chunks(
        "tuning", [edits.DropFlag(flag.id) for flag in case.flags if "exhaustive" in flag.name.lower()]
    )
    yield Chunks("drop", [edits.DropFlag(flag.id) for flag in case.flags])
    for flag in case.flags:
        yield Chunks(f"items {flag.id}", [edits.DropItem(flag.id, item) for item in flag.items()])
