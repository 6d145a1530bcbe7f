"""Skip an op, or a whole block, by reading an earlier value in place of its result.

Unlike deletion this keeps the program connected, which bugs in fusion and in shape handling need.
"""

from collections import deque
from collections.abc import Iterator

from reducer.core import Case, Choices, Chunks, Graph, Hint, Op, Plan, Tag, Value, edits

from .delete import COARSE, FEW
from .suspects import upstream

_REACH = 200  # ancestors looked at for each op: a transformer layer has about a hundred
_MOST_OPS = 64  # for the shortcuts, of which there are several for each op


def bypass_blocks(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Skip whole blocks, by reading an earlier value in place of their result.

    Rewires chain: a chunk of neighbouring ones skips their whole block, be it one of many layers.
    """
    if len(case.graph.ops) > (_MOST_OPS if upstream(case.graph, hint) else 2 * FEW):
        yield Chunks("blocks", _rewires(case.graph), finest=COARSE)


def bypass_nodes(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Skip single ops, by reading an earlier value of the same type."""
    yield Chunks("bypass", _rewires(case.graph), singly=FEW)


def _rewires(graph: Graph) -> list[edits.Edit]:
    order = {name: position for position, name in enumerate(graph.values)}
    rewires: list[edits.Edit] = []
    for op, result in _results(graph):
        direct = [name for name in op.inputs if name in graph.values and _alike(graph.values[name], result)]
        # The earlier input of a residual sum skips the whole branch beside it.
        source = min(direct, key=order.__getitem__) if direct else _nearest_alike(graph, op, result)
        if source is not None and not _cancels(graph, result, source):
            rewires.append(edits.Rewire(result.name, source))
    return rewires


def rewire_operands(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Skip an op by reading one of its operands, whatever its type.

    In a small program, also try the other inputs, whatever their type, and unrelated earlier values.
    """
    graph = case.graph
    if len(graph.ops) > _MOST_OPS:
        return
    values = list(graph.values.values())
    for op, result in _results(graph):
        earlier = [value for value in values[: values.index(result)] if value.body == result.body]
        twins = [value.name for value in earlier if _alike(value, result) and not value.known]
        operands = [
            name for name in op.inputs if name in graph.values and graph.values[name].role != "constant"
        ]
        sources = dict.fromkeys([*operands, *twins[:1]])
        fair = [
            name
            for name in sources
            if (graph.values[name].known or not result.known) and not _cancels(graph, result, name)
        ]
        if result.name in graph.users or result.name not in graph.outputs:
            yield Choices(f"shortcut {op.id}", [(edits.Rewire(result.name, name),) for name in fair])


def _results(graph: Graph) -> Iterator[tuple[Op, Value]]:
    for op in reversed(graph.ops.values()):
        yield from ((op, graph.values[name]) for name in op.outputs if name)


def _cancels(graph: Graph, result: Value, source: str) -> bool:
    """Whether a size would be subtracted from itself, or divided by itself.

    That makes a constant out of what was dynamic, and compilers have other bugs with the same message there.
    """
    users = graph.users.get(result.name, ())
    is_size = result.type is not None and not result.type.is_float
    return is_size and any(Tag.CANCELS in user.tags and source in user.inputs for user in users)


def _alike(source: Value, result: Value) -> bool:
    """What was known at compile time stays so; and data is not replaced by a constant, which would fold."""
    if source.type is None or result.type is None or source.known != result.known:
        return False
    return source.type.outline == result.type.outline and (source.role != "constant" or result.known)


def _nearest_alike(graph: Graph, op: Op, result: Value) -> str | None:
    seen, queue = {op.id}, deque([op])
    while queue and len(seen) < _REACH:
        for value in (graph.values[name] for name in queue.popleft().inputs if name in graph.values):
            if _alike(value, result):
                return value.name
            if value.producer is not None and value.producer not in seen:
                seen.add(value.producer)
                queue.append(graph.ops[value.producer])
    return None
