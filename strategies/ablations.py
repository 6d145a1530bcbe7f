"""Small changes to a finished reproducer that may make it pass, and so show what the bug needs."""

from collections.abc import Iterator, Mapping

from reducer.core import Ablation, Case, Tag, arrays, edits, sizes_of

from .resize import next_smaller
from .retype import retypings

_MOST_OF_A_KIND = 4


def ablations_of(case: Case, original_dims: Mapping[str, str] | None = None) -> Iterator[Ablation]:
    """Yield the changes, the most telling first. `original_dims` has the user's names of dynamic dims."""
    for kind in (_types, _attributes, _flags, _bodies, _sizes):
        yield from kind(case)
    yield from _dynamic_dims(case, original_dims or {})
    for kind in (_dtypes, _opsets, _outputs, _operands, _ranks, _ends):
        yield from kind(case)


def _types(case: Case) -> Iterator[Ablation]:
    graph = case.graph
    for edit in case.program.simplifications(edits.Declare)[:_MOST_OF_A_KIND]:
        if isinstance(edit, edits.Declare) and (producer := graph.values[edit.value].producer):
            kind, lack = graph.ops[producer].kind, "type" if graph.type_of(edit.value) is None else "rank"
            yield Ablation(
                "type",
                (edit,),
                f"when a value_info declares {edit.value}",
                label=f"an output of {kind} that has no {lack}",
                lead=f"output {edit.value} of {kind} has no {lack}; ",
                ending=", which is also a workaround",
            )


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
        change = f"without {label} on {graph.ops[edit.op].kind}"
        yield Ablation(change, (edit,), change, label)
        for resize in shrunk[::-1][:_MOST_OF_A_KIND]:
            yield Ablation(change, (edit, resize), change, label)


def _flags(case: Case) -> Iterator[Ablation]:
    for flag in case.flags:
        for lower, words in flag.lower_levels():
            yield Ablation(str(flag), (lower,), f"with {words}")
        yield Ablation(str(flag), (edits.DropFlag(flag.id),), f"without {flag}")


def _bodies(case: Case) -> Iterator[Ablation]:
    graph = case.graph
    for edit in case.program.simplifications(edits.CopyBody)[:_MOST_OF_A_KIND]:
        if not isinstance(edit, edits.CopyBody):
            continue
        op = graph.ops[edit.op]
        types = {body: list(map(graph.type_of, graph.bodies[body].results)) for body in op.bodies}
        ranks = {tuple(len(one.dims or ()) for one in results if one) for results in types.values()}
        given = {body: ", ".join(map(str, results)) for body, results in types.items()}
        yield Ablation(
            "bodies",
            (edit,),
            f"when both branches of {op.kind} are the one that gives {given[edit.body]}",
            label="branches of different ranks" if len(ranks) > 1 else "branches that differ",
            ending=f", fails when they give {' and '.join(given.values())}",
        )


def _sizes(case: Case) -> Iterator[Ablation]:
    for size, smaller, (name, axis) in next_smaller(case)[:_MOST_OF_A_KIND]:
        step, change = (edits.Resize(((size, smaller),)),), f"with {smaller} along axis {axis} of {name}"
        yield Ablation(f"size {size}", step, change, ending=f", fails with {size}")


def _dynamic_dims(case: Case, original: Mapping[str, str]) -> Iterator[Ablation]:
    dynamic = sizes_of(case.graph, case.inputs) if case.program.supports(edits.MakeStatic) else {}
    broadcast = _broadcast_dims(case)

    def ending(dims: list[str]) -> str:
        how = ", fails when a dynamic dim of size 1 is broadcast" if broadcast & set(dims) else ""
        renamed = [f"{original[dim]} is {dim}" for dim in dims if original.get(dim, dim) != dim]
        return how + (f"; in the reproducer, {' and '.join(renamed)}" if renamed else "")

    for dim, size in list(dynamic.items())[:_MOST_OF_A_KIND]:
        label = "a broadcast dynamic dim" if dim in broadcast else "a dynamic dim"
        change = f"when {original.get(dim, dim)} is static ({size})"
        yield Ablation("static", (edits.MakeStatic(dim, size),), change, label, ending=ending([dim]))
    if len(dynamic) > 1:
        everything = tuple(edits.MakeStatic(*dim) for dim in dynamic.items())
        change = f"when {', '.join(original.get(dim, dim) for dim in dynamic)} are all static"
        yield Ablation("static", everything, change, "dynamic dims", ending=ending(list(dynamic)))


def _broadcast_dims(case: Case) -> set[str]:
    """Return the dynamic dims of size 1 that an op stretches to fit another operand, or a given shape."""
    found: set[str] = set()
    fed = case.inputs if case.needs_execution else {}
    for op in (op for op in case.graph.top if Tag.BROADCASTS in op.tags):
        arrays_of = {name: fed.get(name, case.program.constant(name)) for name in op.inputs}
        shapes = [
            array.ravel().tolist() if case.program.is_shape_operand(name) else array.shape
            for name, array in arrays_of.items()
            if array is not None
        ]
        for name in (name for name in op.inputs if name in fed):
            type_ = case.graph.type_of(name)
            for axis, dim in enumerate(reversed((type_.dims if type_ else None) or ()), 1):
                is_stretched = any(len(shape) >= axis and shape[-axis] > 1 for shape in shapes)
                if isinstance(dim, str) and fed[name].shape[-axis] == 1 and is_stretched:
                    found.add(dim)
    return found


def _dtypes(case: Case) -> Iterator[Ablation]:
    for retype in retypings(case):
        yield Ablation(retype.old, (retype,), "in float32", retype.old, ending=f", fails in {retype.old}")


def _opsets(case: Case) -> Iterator[Ablation]:
    upgrades = case.program.simplifications(edits.Upgrade)
    if len(upgrades) <= 1:  # a model between the tested opsets is recent enough
        return
    for edit in upgrades:
        if isinstance(edit, edits.Upgrade):
            ending = f", fails at {case.program.opset}"
            yield Ablation("opset", (edit,), f"at opset {edit.opset}", ending=ending)


def _outputs(case: Case) -> Iterator[Ablation]:
    graph = case.graph
    for name in (name for name in graph.outputs if name in graph.users and len(graph.outputs) > 1):
        change = f"when {name}, which {graph.users[name][0].kind} reads, is not also an output"
        yield Ablation("output", (edits.DropOutput(name),), change, "an inner value that is also an output")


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
            change, ending = f"when {name} of {op.kind} is given at run time", ", fails when it is a constant"
            yield Ablation("constant", (edits.ToInput(name),), change, "a constant operand", ending=ending)
        elif array is not None and name not in firsts and value.type and not value.type.is_data:
            # The neighbour may be published, and inputs that the failure does not need are not.
            if value.type.is_float and not case.needs_execution:
                array = arrays.filled(array, "ones")
            change, ending = f"when {name} of {op.kind} is a constant", ", fails when it is given at run time"
            step = (edits.ToConstant(name, array.shape, array.tobytes()),)
            yield Ablation("run time", step, change, "a run-time operand", ending=ending)


def _ranks(case: Case) -> Iterator[Ablation]:
    rank = max((len(value.type.dims or ()) for value in case.graph.inputs if value.type), default=0)
    if rank > 1 and case.program.supports(edits.DropAxes):
        yield Ablation("rank", (edits.DropAxes(1),), f"at rank {rank - 1}", ending=f", fails at rank {rank}")


def _ends(case: Case) -> Iterator[Ablation]:
    """That a minimal program needs all of its ops says little, so this counts only if nothing else does."""
    top = case.graph.top
    if len(top) > 1:
        change, ending = f"without the last op, {top[-1].kind}", ", so it needs these ops together"
        yield Ablation(Ablation.LAST_RESORT, (edits.Delete(top[-1].id),), change, ending=ending)
