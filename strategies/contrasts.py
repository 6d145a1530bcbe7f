"""Small changes to a finished reproducer that may make it pass, and so show what the bug needs."""

from collections.abc import Iterator

from reducer.case import Case, Contrast, edits, sizes_of
from strategies.dimensions import next_smaller
from strategies.dtypes import retypings

_OPSETS = (17, 21)  # those that importers are tested at


def contrasts_of(case: Case) -> Iterator[Contrast]:
    """The most telling first."""
    program, graph = case.program, case.graph
    for size, smaller, (name, axis) in next_smaller(case):
        sentence = f"passes with {smaller} along axis {axis} of {name}, fails with {size}"
        yield Contrast(f"size {size}", (edits.Resize(((size, smaller),)),), sentence)
    dynamic = sizes_of(graph, case.inputs) if program.supports(edits.MakeStatic) else {}
    for dim, size in dynamic.items():
        yield Contrast("static", (edits.MakeStatic(dim, size),), f"passes when {dim} is static ({size})")
    if len(dynamic) > 1:
        everything = tuple(edits.MakeStatic(*dim) for dim in dynamic.items())
        yield Contrast("static", everything, f"passes when {', '.join(dynamic)} are all static")
    for retype in retypings(case):
        yield Contrast(retype.old, (retype,), f"passes in float32, fails in {retype.old}")
    for flag in case.flags:
        for lower, words in flag.lower_levels():
            yield Contrast(str(flag), (lower,), f"passes with {words}")
        yield Contrast(str(flag), (edits.DropFlag(flag.id),), f"passes without {flag}")
    for edit in program.simplifications(edits.DropAttribute):
        if isinstance(edit, edits.DropAttribute) and edit.op in graph.ops:
            yield Contrast(
                "attribute", (edit,), f"passes without the {edit.name} of {graph.ops[edit.op].kind}"
            )
    for opset in _OPSETS if program.opset is not None and program.opset < _OPSETS[0] else ():
        yield Contrast("opset", (edits.Upgrade(opset),), f"passes at opset {opset}, fails at {program.opset}")
    for op in (graph.top[0], graph.top[-1]) if len(graph.top) > 1 else ():
        place = "first" if op is graph.top[0] else "last"
        yield Contrast("op", (edits.Delete(op.id),), f"passes without the {place} {program.noun}, {op.kind}")
