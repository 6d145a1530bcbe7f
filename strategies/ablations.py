"""Small changes to a finished reproducer that may make it pass, and so show what the bug needs."""

from collections.abc import Iterator

from reducer.core import Ablation, Case, edits, sizes_of

from .resize import next_smaller
from .retype import retypings


def ablations_of(case: Case) -> Iterator[Ablation]:
    """Yield the changes, the most telling first."""
    program, graph = case.program, case.graph
    for size, smaller, (name, axis) in next_smaller(case):
        sentence = f"passes with {smaller} along axis {axis} of {name}, fails with {size}"
        yield Ablation(f"size {size}", (edits.Resize(((size, smaller),)),), sentence)
    dynamic = sizes_of(graph, case.inputs) if program.supports(edits.MakeStatic) else {}
    for dim, size in dynamic.items():
        yield Ablation("static", (edits.MakeStatic(dim, size),), f"passes when {dim} is static ({size})")
    if len(dynamic) > 1:
        everything = tuple(edits.MakeStatic(*dim) for dim in dynamic.items())
        yield Ablation("static", everything, f"passes when {', '.join(dynamic)} are all static")
    for retype in retypings(case):
        yield Ablation(retype.old, (retype,), f"passes in float32, fails in {retype.old}")
    for flag in case.flags:
        for lower, words in flag.lower_levels():
            yield Ablation(str(flag), (lower,), f"passes with {words}")
        yield Ablation(str(flag), (edits.DropFlag(flag.id),), f"passes without {flag}")
    for edit in program.simplifications(edits.DropAttribute):
        if isinstance(edit, edits.DropAttribute) and edit.op in graph.ops:
            yield Ablation(
                "attribute", (edit,), f"passes without the {edit.name} of {graph.ops[edit.op].kind}"
            )
    upgrades = program.simplifications(edits.Upgrade)
    for edit in upgrades if len(upgrades) > 1 else ():  # a model between the tested opsets is recent enough
        if isinstance(edit, edits.Upgrade):
            yield Ablation("opset", (edit,), f"passes at opset {edit.opset}, fails at {program.opset}")
    for op in (graph.top[0], graph.top[-1]) if len(graph.top) > 1 else ():
        place = "first" if op is graph.top[0] else "last"
        yield Ablation("op", (edits.Delete(op.id),), f"passes without the {place} {program.noun}, {op.kind}")
