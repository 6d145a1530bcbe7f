"""Drop flags and variables, then items inside their values, then lower optimisation levels."""

from collections.abc import Iterator

from reducer.case import Case, Choices, Chunks, Flag, Hint, Plan, edits


def flags(case: Case, hint: Hint | None) -> Iterator[Plan]:
    # A tuning flag multiplies the cost of every probe.
    yield Chunks("tuning", [edits.DropFlag(flag.id) for flag in case.flags if "exhaustive" in flag.name.lower()])
    yield Chunks("drop", [edits.DropFlag(flag.id) for flag in case.flags])
    for flag in case.flags:
        yield Chunks(f"items {flag.id}", [edits.DropItem(flag.id, item) for item in flag.items()])
        yield Choices(f"level {flag.id}", [(edit,) for edit in lower_levels(flag)])


def lower_levels(flag: Flag) -> list[edits.SetValue]:
    return [edits.SetValue(flag.id, f"{flag.value[:-1]}{level}") for level in range(flag.level or 0)]
