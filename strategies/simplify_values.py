"""Make the numbers in constants and input values plain: all ones, all zeros, or single digits."""

from collections.abc import Iterator

from reducer.core import Case, Chunks, Hint, Plan, arrays, edits

_MOST_VALUES = 32


def simplify_values(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Fill constants and inputs with ones, zeros or single digits."""
    program = case.program
    floats = [value.name for value in case.graph.constants if value.type and value.type.is_float]
    names = [
        *(floats if program.supports(edits.Fill) else ()),
        *(case.inputs if case.needs_execution else ()),
    ]
    names = [name for name in names if not program.is_shape_operand(name)]
    finest = None if len(names) <= _MOST_VALUES else 2
    yield Chunks("ones", [edits.Fill(name, "ones") for name in names], finest)
    yield Chunks("zeros", [edits.Fill(name, "zeros") for name in names], finest)
    splats = {name for name, array in case.inputs.items() if arrays.is_large_splat(array)}  # these would grow
    yield Chunks("counting", [edits.Fill(name, "counting") for name in names if name not in splats], finest)
    yield Chunks("rounded", [edits.Fill(name, "rounded") for name in names], finest)
