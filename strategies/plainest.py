"""The op that a diagnostic names, alone and with nothing unusual about it. This is a control, not a pass."""

from dataclasses import replace

from reducer.core import Case, Hint, edits, sizes_of

from .remove_weights import lifts
from .suspects import culprit


def plainest_form(case: Case, hint: Hint | None) -> Case | None:
    """Return the op with static sizes, and no flag, optional operand or optional attribute."""
    graph = case.graph
    op = graph.top[0] if len(graph.ops) == 1 else culprit(graph, hint)
    alone = case.apply([edits.Keep(frozenset([op.id])), *lifts(case)]) if op and not op.bodies else None
    if alone is None or alone.program.nodes != 1:
        return None
    program, plain = alone.program, replace(alone, flags=())
    sizes = sizes_of(alone.graph, {}) if program.supports(edits.MakeStatic) else {}
    static: list[edits.Edit] = [edits.MakeStatic(*dim) for dim in sizes.items()]
    for step in (static, *map(program.simplifications, (edits.DropOperand, edits.DropAttribute))):
        changed = plain.apply(step)
        plain = changed if changed and not changed.program.problem else plain
    return plain
