"""A new size spreads to other operands, shapes and attributes. A line of the needs has to name them all."""

from __future__ import annotations

from reducer.core import Case, edits
from reducer.experiments.change import Change


def further_differences(change: Change, case: Case, changed: Case) -> list[str]:
    """Return what differs between a case and its neighbour, unless the change's own words say it all."""
    if not any(isinstance(edit, edits.Resize) for edit in change.edits):
        return []
    before, after = settings_of(case), settings_of(changed)
    differing = [name for name in after if name in before and before[name] != after[name]]
    if len(change.edits) == 1 and len(differing) == 1 and _axes_changed(case, changed) == 1:
        return []
    return [f"{name} is {after[name]} and not {before[name]}" for name in differing]


def settings_of(case: Case) -> dict[str, str]:
    """Return each operand's shape, the numbers of those that are sizes or indices, and each attribute."""
    program, found = case.program, {}
    for name, shape in _shapes(case).items():
        found[f"the shape of {name}"] = str(list(shape)).replace("'", "")
        type_, fed = case.graph.type_of(name), case.inputs if case.needs_execution else {}
        is_short_list = type_ is not None and not type_.is_data and type_.dtype.startswith("int")
        array = fed.get(name, program.constant(name))
        if array is not None and (program.is_shape_operand(name) or is_short_list):
            found[name] = str(array.tolist())
    for op in case.graph.ops.values():
        found |= {f"{name} of {op.kind}": text for name, text in program.attributes(op.id).items()}
    return found


def _shapes(case: Case) -> dict[str, tuple[int | str, ...]]:
    values = (*case.graph.inputs, *case.graph.constants)
    declared = {value.name: value.type.dims or () for value in values if value.type}
    fed = {name: array.shape for name, array in case.inputs.items()} if case.needs_execution else {}
    return {name: fed.get(name, dims) for name, dims in declared.items()}


def _axes_changed(case: Case, changed: Case) -> int:
    before, after = _shapes(case), _shapes(changed)
    pairs = (zip(before[name], after[name], strict=False) for name in before if name in after)
    return sum(old != new for sizes in pairs for old, new in sizes)
