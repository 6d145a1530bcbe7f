"""Small changes to a finished reproducer that may make it pass, and so show what the bug needs."""

from collections.abc import Iterator

from reducer.core import Ablation, Case, arrays, edits, sizes_of

from .resize import next_smaller
from .retype import retypings

_MOST_OF_A_KIND = 4


def ablations_of(case: Case) -> Iterator[Ablation]:
    """Yield the changes, the most telling first."""
    for kind in (_types, _attributes, _flags, _sizes, _dtypes, _opsets, _outputs, _operands, _ranks, _ends):
        yield from kind(case)


def _types(case: Case) -> Iterator[Ablation]:
    graph = case.graph
    for edit in case.program.simplifications(edits.Declare)[:_MOST_OF_A_KIND]:
        if isinstance(edit, edits.Declare) and (producer := graph.values[edit.value].producer):
            kind, lack = graph.ops[producer].kind, "type" if graph.type_of(edit.value) is None else "rank"
            sentence = (
                f"output {edit.value} of {kind} has no {lack}; passes when a value_info declares it, "
                "which is also a workaround"
            )
            yield Ablation("type", (edit,), sentence, f"an output of {kind} that has no {lack}")


def _attributes(case: Case) -> Iterator[Ablation]:
    """An attribute may set a size of the operands, as a direction does, which has to shrink with it."""
    program, graph = case.program, case.graph
    shrunk = [edits.Resize(((size, 1),)) for size, _, _ in next_smaller(case)]
    drops = [
        edit for edit in program.simplifications(edits.DropAttribute) if isinstance(edit, edits.DropAttribute)
    ]
    for edit in [edit for edit in drops if edit.op in graph.ops][:_MOST_OF_A_KIND]:
        value = program.attribute_text(edit.op, edit.name)
        label = f"{edit.name}={value}" if value else edit.name
        sentence = f"passes without {label} on {graph.ops[edit.op].kind}"
        for step in ((edit,), *((edit, resize) for resize in shrunk[::-1][:_MOST_OF_A_KIND])):
            yield Ablation(sentence, step, sentence, label)


def _flags(case: Case) -> Iterator[Ablation]:
    for flag in case.flags:
        for lower, words in flag.lower_levels():
            yield Ablation(str(flag), (lower,), f"passes with {words}")
        yield Ablation(str(flag), (edits.DropFlag(flag.id),), f"passes without {flag}")


def _sizes(case: Case) -> Iterator[Ablation]:
    for size, smaller, (name, axis) in next_smaller(case)[:_MOST_OF_A_KIND]:
        sentence = f"passes with {smaller} along axis {axis} of {name}, fails with {size}"
        yield Ablation(f"size {size}", (edits.Resize(((size, smaller),)),), sentence)
    dynamic = sizes_of(case.graph, case.inputs) if case.program.supports(edits.MakeStatic) else {}
    for dim, size in list(dynamic.items())[:_MOST_OF_A_KIND]:
        sentence = f"passes when {dim} is static ({size})"
        yield Ablation("static", (edits.MakeStatic(dim, size),), sentence, "a dynamic dim")
    if len(dynamic) > 1:
        everything = tuple(edits.MakeStatic(*dim) for dim in dynamic.items())
        yield Ablation(
            "static", everything, f"passes when {', '.join(dynamic)} are all static", "dynamic dims"
        )


def _dtypes(case: Case) -> Iterator[Ablation]:
    for retype in retypings(case):
        yield Ablation(retype.old, (retype,), f"passes in float32, fails in {retype.old}", retype.old)


def _opsets(case: Case) -> Iterator[Ablation]:
    upgrades = case.program.simplifications(edits.Upgrade)
    if len(upgrades) <= 1:  # a model between the tested opsets is recent enough
        return
    for edit in upgrades:
        if isinstance(edit, edits.Upgrade):
            yield Ablation("opset", (edit,), f"passes at opset {edit.opset}, fails at {case.program.opset}")


def _outputs(case: Case) -> Iterator[Ablation]:
    graph = case.graph
    for name in (name for name in graph.outputs if name in graph.users and len(graph.outputs) > 1):
        sentence = f"passes when {name}, which {graph.users[name][0].kind} reads, is not also an output"
        yield Ablation("output", (edits.DropOutput(name),), sentence, "an inner value that is also an output")


def _operands(case: Case) -> Iterator[Ablation]:
    """An op's first operand is its data, and a constant there would only let the op be folded away."""
    graph, program = case.graph, case.program
    if not program.supports(edits.ToInput):
        return
    operands = {name: op for op in reversed(graph.top) for name in op.inputs[1:] if name in graph.values}
    firsts = {op.inputs[0] for op in graph.top if op.inputs}
    for name, op in list(operands.items())[:_MOST_OF_A_KIND]:
        value, array = graph.values[name], case.inputs.get(name)
        if value.role == "constant" and program.constant(name) is not None:
            sentence = f"passes when {name} of {op.kind} is given at run time, fails when it is a constant"
            yield Ablation("constant", (edits.ToInput(name),), sentence, "a constant operand")
        elif array is not None and name not in firsts and value.type and not value.type.is_data:
            # The neighbour may be published, and inputs that the failure does not need are not.
            if value.type.is_float and not case.needs_execution:
                array = arrays.filled(array, "ones")
            sentence = f"passes when {name} of {op.kind} is a constant, fails when it is given at run time"
            step = (edits.ToConstant(name, array.shape, array.tobytes()),)
            yield Ablation("run time", step, sentence, "a run-time operand")


def _ranks(case: Case) -> Iterator[Ablation]:
    rank = max((len(value.type.dims or ()) for value in case.graph.inputs if value.type), default=0)
    if rank > 1 and case.program.supports(edits.DropAxes):
        yield Ablation("rank", (edits.DropAxes(1),), f"passes at rank {rank - 1}, fails at rank {rank}")


def _ends(case: Case) -> Iterator[Ablation]:
    """That a minimal program passes without one of its ops says nothing, but gives one to compare with."""
    if len(case.graph.top) > 1:
        yield Ablation("op", (edits.Delete(case.graph.top[-1].id),), "")
