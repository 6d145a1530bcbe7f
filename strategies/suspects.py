"""Find the ops that a hint points at. Not a strategy, but several start from here."""

from collections import deque
from collections.abc import Callable

from reducer.core import Graph, Hint, Op, Tag, edits

_SUSPECTS = 3  # a vague hint fits many ops; past the best few, bisection is quicker
WALKABLE = 300  # ops upstream of a culprit that are worth cutting one at a time


def culprit(graph: Graph, hint: Hint | None) -> Op | None:
    """The op that the diagnostic names, if it names just one."""
    found = named(graph, hint) if hint and not hint.words else []
    return found[0] if found else None


def cone_of(graph: Graph, hint: Hint | None) -> list[Op]:
    """The culprit and what feeds it, nearest first."""
    blamed = culprit(graph, hint)
    return by_distance([graph.outermost(blamed)], graph.producers) if blamed else []


def upstream(graph: Graph, hint: Hint | None) -> list[Op]:
    """The culprit's cone; nothing if it has too many ops to cut one at a time, or none to cut."""
    ops = cone_of(graph, hint)
    return ops if 1 < len(ops) <= WALKABLE else []


def named(graph: Graph, hint: Hint | None) -> list[Op]:
    """The likeliest first."""
    if hint is None:
        return []
    ops = list(graph.ops.values())
    if hint.location and (found := [op for op in ops if op.location == hint.location]):
        return found[:1]
    if hint.kind and (found := [op for op in ops if op.kind == hint.kind]):
        return [found[min(hint.ordinal, len(found) - 1)]]
    for name in hint.names:
        found = [
            op for op in ops if name in (op.label, op.location) or name in op.outputs
        ] or graph.users.get(name, [])
        if found:
            return found[:1]
    by_types: dict[tuple[object, ...], tuple[int, Op]] = {}
    for op in (op for op in ops if any(word in op.kind.lower() for word in hint.words)):
        types = [type_ for name in (*op.inputs, *op.outputs) if (type_ := graph.type_of(name))]
        sizes = {dim for type_ in types for dim in type_.dims or () if dim != 1}
        by_types.setdefault((op.kind, *(t.outline for t in types)), (len(sizes ^ set(hint.sizes)), op))
    return [op for _, op in sorted(by_types.values(), key=lambda pair: pair[0])][:_SUSPECTS]


def shared_values(graph: Graph, region: frozenset[str]) -> list[edits.Expose]:
    """Return edits that make outputs of the data which ops inside and outside the region both read.

    A compiler fuses an op with its reader only if it has no other, so these keep the kernels as they were.
    whisper_distribute ends at 1 node in 75 probes with them, and at 3 in 121 without.
    """
    shared = []
    for name in (name for op in graph.top if op.id in region for name in op.outputs if name):
        inside = {reader.id in region for reader in graph.readers([name])}
        value = graph.values[name]
        is_data = value.type and value.type.dims and value.type.is_float
        if inside == {True, False} and is_data and not value.known:
            shared.append(edits.Expose(name))
    return shared


def is_arithmetic(graph: Graph, op: Op) -> bool:
    """Return whether an op works out shapes, and not data."""
    type_ = graph.type_of(op.outputs[0]) if op.outputs else None
    return Tag.SHAPE_QUERY in op.tags or (
        type_ is not None and type_.elements is not None and not type_.is_float and not type_.is_data
    )


def by_distance(start: list[Op], neighbours: Callable[[Op], list[Op]]) -> list[Op]:
    seen, queue = {op.id: op for op in start}, deque(start)
    while queue:
        for op in neighbours(queue.popleft()):
            if op.id not in seen:
                seen[op.id] = op
                queue.append(op)
    return list(seen.values())
