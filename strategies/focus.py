"""Start from the op that the diagnostic names: alone, then with ever more of what surrounds it."""

from collections import Counter, deque
from collections.abc import Callable, Iterator

from reducer.case import Case, Choices, Graph, Hint, Op, Plan, edits
from strategies.weights import lifts

_GROWTH = 3  # probes that pass cost in proportion to their size, so all before the last cost half of it
_SUSPECTS = 3  # a vague hint fits many ops; past the best few, bisection is quicker
_RARE = 2


def focus(case: Case, hint: Hint | None) -> Iterator[Plan]:
    graph = case.graph
    suspects = [graph.outermost(op) for op in _named(graph, hint)] if hint else []
    regions = _around(graph, suspects) if suspects else _unusual(graph)
    # Past half of the program, cutting it in halves does as well.
    worthwhile = (region for region in regions if region and len(region) <= len(graph.top) // 2)
    without_weights = lifts(case)
    yield Choices("focus", ((edits.Keep(region), *without_weights) for region in worthwhile))


def _named(graph: Graph, hint: Hint) -> list[Op]:
    ops = list(graph.ops.values())
    if hint.location and (found := [op for op in ops if op.location == hint.location]):
        return found[:1]
    if hint.kind and (found := [op for op in ops if op.kind == hint.kind]):
        return [found[min(hint.ordinal, len(found) - 1)]]
    for name in hint.names:
        found = [op for op in ops if name == op.label or name in op.outputs] or graph.users.get(name, [])
        if found:
            return found[:1]
    by_types: dict[tuple[object, ...], tuple[int, Op]] = {}
    for op in (op for op in ops if any(word in op.kind.lower() for word in hint.words)):
        types = [type_ for name in (*op.inputs, *op.outputs) if (type_ := graph.type_of(name))]
        sizes = {dim for type_ in types for dim in type_.dims or () if dim != 1}
        by_types.setdefault((op.kind, *(t.outline for t in types)), (len(sizes ^ set(hint.sizes)), op))
    return [op for _, op in sorted(by_types.values(), key=lambda pair: pair[0])][:_SUSPECTS]


def _around(graph: Graph, suspects: list[Op]) -> Iterator[frozenset[str]]:
    yield from (frozenset([op.id]) for op in suspects)

    def neighbours(op: Op) -> list[Op]:
        readers = (graph.outermost(user) for name in op.outputs for user in graph.users.get(name, ()))
        return [*graph.producers(op), *readers]

    near = _by_distance(suspects[0], neighbours)
    regions = [frozenset(near[: _GROWTH**power + 1]) for power in range(1, len(near).bit_length())]
    # Shapes are computed far upstream, and a compiler fuses an op with the few that follow it.
    regions.append(frozenset(_by_distance(suspects[0], graph.producers) + near[: _GROWTH**2]))
    yield from sorted(dict.fromkeys(regions), key=len)


def _by_distance(start: Op, neighbours: Callable[[Op], list[Op]]) -> list[str]:
    seen, queue = {start.id: None}, deque([start])
    while queue:
        for op in neighbours(queue.popleft()):
            if op.id not in seen:
                seen[op.id] = None
                queue.append(op)
    return list(seen)


def _unusual(graph: Graph) -> Iterator[frozenset[str]]:
    """With nothing to go by: ops that a model uses once or twice are the least tested, and cheap to try."""
    counts = Counter(op.kind for op in graph.top)
    rare = [op for op in graph.top if counts[op.kind] <= _RARE]
    yield frozenset(op.id for op in rare)
    readers = (graph.outermost(user) for op in rare for name in op.outputs for user in graph.users.get(name, ()))
    yield frozenset(op.id for op in (*rare, *readers, *(maker for op in rare for maker in graph.producers(op))))
