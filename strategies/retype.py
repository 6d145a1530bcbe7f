"""Try float32 in place of each other dtype."""

from collections.abc import Iterator

from reducer.core import Case, Chunks, Hint, Plan, can_generate, edits


def retype_to_float32(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Use float32 in place of each other dtype."""
    yield Chunks("float32", retypings(case))


def retypings(case: Case) -> list[edits.Retype]:
    graph = case.graph
    data = [*graph.inputs, *(value for value in graph.constants if value.type and value.type.is_float)]
    found = {
        value.type.dtype
        for value in data
        if value.type and (can_generate(value) or value.type.dtype.startswith("complex"))
        if not case.program.is_shape_operand(value.name)
    }
    others = sorted(found - {"float32"}) if case.program.supports(edits.Retype) else []
    return [edits.Retype(dtype, "float32") for dtype in others]
