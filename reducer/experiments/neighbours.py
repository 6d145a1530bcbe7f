"""Small changes to a reproducer that may make it pass, and so show what the bug needs."""

from collections import Counter
from collections.abc import Iterator, Mapping

from reducer.core import Case, Tag, arrays, edits, sizes_of
from reducer.experiments import catalogue
from reducer.experiments.change import Change
from reducer.passes import strategies

_MOST_OF_A_KIND = 4


def neighbours(case: Case, original_dims: Mapping[str, str] | None = None) -> Iterator[Change]:
    """Yield the changes, the most telling first. `original_dims` has the user's names of dynamic dims."""
    yield from _types(case)
    yield from _attributes(case)
    yield from catalogue.fewer_flags(case, case)
    yield from _bodies(case)
    yield from _sizes(case)
    yield from _dynamic_dims(case, original_dims or {})
    yield from _dtypes(case)
    if len(case.program.newer_opsets) > 1:  # a model between them is recent enough
        yield from catalogue.newer_opsets(case)
    yield from _outputs(case)
    yield from _operands(case)
    yield from _ranks(case)


def is_about_size(change: Change) -> bool:
    return bool(change.edits) and isinstance(change.edits[0], edits.Resize | edits.DropAxes)


def _types(case: Case) -> Iterator[Change]:
    graph = case.graph
    for edit in case.program.simplifications(edits.Declare)[:_MOST_OF_A_KIND]:
        if producer := graph.values[edit.value].producer:
            kind, lack = graph.ops[producer].kind, "type" if graph.type_of(edit.value) is None else "rank"
            yield Change(
                f"when a value_info declares {edit.value}",
                [edit],
                topic="type",
                label=f"an output of {kind} that has no {lack}",
                lead=f"output {edit.value} of {kind} has no {lack}; passes",
                ending=", which is also a workaround",
            )


def _attributes(case: Case) -> Iterator[Change]:
    """An attribute may set a size of the operands, as a direction does, which has to shrink with it."""
    program, graph = case.program, case.graph
    shrunk = [edits.Resize(((size, 1),)) for size, _, _ in strategies.next_smaller(case)]
    drops = program.simplifications(edits.DropAttribute)
    for edit in [edit for edit in drops if edit.op in graph.ops][:_MOST_OF_A_KIND]:
        value = program.attributes(edit.op).get(edit.name)
        label = f"{edit.name}={value}" if value else edit.name
        words = f"without {label} on {graph.ops[edit.op].kind}"
        yield Change(words, [edit], topic=words, label=label)
        for resize in shrunk[::-1][:_MOST_OF_A_KIND]:
            yield Change(words, [edit, resize], topic=words, label=label)


def _bodies(case: Case) -> Iterator[Change]:
    graph = case.graph
    for edit in case.program.simplifications(edits.CopyBody)[:_MOST_OF_A_KIND]:
        op = graph.ops[edit.op]
        types = {body: list(map(graph.type_of, graph.bodies[body].results)) for body in op.bodies}
        ranks = {tuple(len(one.dims or ()) for one in results if one) for results in types.values()}
        given = {body: ", ".join(map(str, results)) for body, results in types.items()}
        yield Change(
            f"when both branches of {op.kind} are the one that gives {given[edit.body]}",
            [edit],
            topic="bodies",
            label="branches of different ranks" if len(ranks) > 1 else "branches that differ",
            ending=f", fails when they give {' and '.join(given.values())}",
        )


def _sizes(case: Case) -> Iterator[Change]:
    for size, smaller, (name, axis) in strategies.next_smaller(case)[:_MOST_OF_A_KIND]:
        words, edit = f"with {smaller} along axis {axis} of {name}", edits.Resize(((size, smaller),))
        yield Change(words, [edit], topic=f"size {size}", ending=f", fails with {size}")


def _dynamic_dims(case: Case, original: Mapping[str, str]) -> Iterator[Change]:
    dynamic = sizes_of(case.graph, case.inputs) if case.program.supports(edits.MakeStatic) else {}
    broadcast = _broadcast_dims(case)

    def ending(dims: list[str]) -> str:
        how = ", fails when a dynamic dim of size 1 is broadcast" if broadcast & set(dims) else ""
        renamed = [f"{original[dim]} is {dim}" for dim in dims if original.get(dim, dim) != dim]
        return how + (f"; in the reproducer, {' and '.join(renamed)}" if renamed else "")

    for dim, size in list(dynamic.items())[:_MOST_OF_A_KIND]:
        label = "a broadcast dynamic dim" if dim in broadcast else "a dynamic dim"
        words = f"when {original.get(dim, dim)} is static ({size})"
        yield Change(words, [edits.MakeStatic(dim, size)], topic="static", label=label, ending=ending([dim]))
    if len(dynamic) > 1:
        everything = [edits.MakeStatic(*dim) for dim in dynamic.items()]
        words = f"when {', '.join(original.get(dim, dim) for dim in dynamic)} are all static"
        yield Change(words, everything, topic="static", label="dynamic dims", ending=ending(list(dynamic)))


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
            for axis, dim in enumerate(reversed(case.graph.dims_of(name)), 1):
                is_stretched = any(len(shape) >= axis and shape[-axis] > 1 for shape in shapes)
                if isinstance(dim, str) and fed[name].shape[-axis] == 1 and is_stretched:
                    found.add(dim)
    return found


def _dtypes(case: Case) -> Iterator[Change]:
    for retype in strategies.retypings(case):
        old, ending = retype.old, f", fails in {retype.old}"
        yield Change("in float32", [retype], topic=old, label=old, ending=ending, is_about_support=True)


def _outputs(case: Case) -> Iterator[Change]:
    graph = case.graph
    for name in (name for name in graph.outputs if name in graph.users and len(graph.outputs) > 1):
        words = f"when {name}, which {graph.users[name][0].kind} reads, is not also an output"
        label = "an inner value that is also an output"
        yield Change(words, [edits.DropOutput(name)], topic="output", label=label)


def _operands(case: Case) -> Iterator[Change]:
    """An op's first operand is its data, and a constant there would only let the op be folded away."""
    graph, program = case.graph, case.program
    if not program.supports(edits.ToInput):
        return
    operands = {name: op for op in reversed(graph.top) for name in op.inputs[1:] if name in graph.values}
    firsts = {op.inputs[0] for op in graph.top if op.inputs}
    for name, op in list(operands.items())[:_MOST_OF_A_KIND]:
        value, array = graph.values[name], case.inputs.get(name)
        if value.role == "constant" and program.constant(name) is not None:
            words, ending = f"when {name} of {op.kind} is given at run time", ", fails when it is a constant"
            yield Change(
                words, [edits.ToInput(name)], topic="constant", label="a constant operand", ending=ending
            )
        elif array is not None and name not in firsts and value.type and not value.type.is_data:
            # The neighbour may be published, and inputs that the failure does not need are not.
            if value.type.is_float and not case.needs_execution:
                array = arrays.filled(array, "ones")
            words, ending = f"when {name} of {op.kind} is a constant", ", fails when it is given at run time"
            edit = edits.ToConstant(name, array.shape, array.tobytes())
            yield Change(words, [edit], topic="run time", label="a run-time operand", ending=ending)


def _ranks(case: Case) -> Iterator[Change]:
    rank = max((len(case.graph.dims_of(value.name)) for value in case.graph.inputs), default=0)
    if rank > 1 and case.program.supports(edits.DropAxes):
        yield Change(
            f"at rank {rank - 1}", [edits.DropAxes(1)], topic="rank", ending=f", fails at rank {rank}"
        )


def without_last_op(case: Case) -> Iterator[Change]:
    """That a minimal program needs all of its ops says little, so this counts only if nothing else does."""
    top = case.graph.top
    if len(top) > 1:
        words, ending = f"without the last op, {top[-1].kind}", ", so it needs these ops together"
        yield Change(words, [edits.Delete(top[-1].id)], ending=ending)


def like_ops_alone(case: Case) -> Iterator[Change]:
    """Yield the case with one of two like ops. A tool may take them for one, or let them share something."""
    graph = case.graph
    for kind in (kind for kind, count in Counter(op.kind for op in graph.top).items() if count == 2):
        first, second = (op for op in graph.top if op.kind == kind)
        are_side_by_side = graph.downstream(first.outputs).isdisjoint(second.inputs)
        words, label = f"with only one of the two {kind} ops", f"two {kind} ops" if are_side_by_side else ""
        ways: list[edits.Edit] = [edits.Delete(second.id), edits.Delete(first.id)]
        yield from (
            Change(words, [way], topic=words, label=label, ending=", fails with both") for way in ways
        )
