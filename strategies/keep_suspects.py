"""Start from the op that the diagnostic names: alone, then with ever more of what surrounds it."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from reducer.core import Case, Choices, Graph, Hint, Op, Plan, edits

from .remove_weights import lifts
from .suspects import by_distance, is_arithmetic, named, shared_values

_GROWTH = 3  # probes that pass cost in proportion to their size, so all before the last cost half of it
_RARE = 2
# A region of more ops is dear, and is tried only in the form that keeps its kernels. With the regions in
# order of size, distilgpt2_range gets to its first cut in 7 probes, not 14.
_TRIED_TWICE = 20


def keep_suspects(case: Case, hint: Hint | None) -> Iterator[Plan]:
    """Keep only the op that the diagnostic names, then ever more around it."""
    graph = case.graph
    suspects = [graph.outermost(op) for op in named(graph, hint)]
    regions = _around(graph, suspects) if suspects else _unusual(graph)
    if busy := _all_named(graph, hint.busy if hint else ()):  # no one kernel may lose enough of the time
        regions = itertools.chain([_with_arithmetic(graph, _with_feeders(graph, busy))], regions)
    if fused := _all_named(graph, hint.fused if hint else ()):
        regions = itertools.chain(_kernel(graph, suspects[:1], fused), regions)
    # Past half of the program, cutting it in halves does as well.
    worthwhile = (region for region in regions if region and len(region) <= len(graph.top) // 2)
    without_weights = lifts(case)
    yield Choices(
        "focus", ((*keep, *without_weights) for region in worthwhile for keep in _keeps(case, region))
    )


def _keeps(case: Case, region: frozenset[str]) -> Iterator[tuple[edits.Edit, ...]]:
    graph = case.graph
    shared = shared_values(graph, region)
    if not shared or len(region) <= _TRIED_TWICE:
        yield (edits.Keep(region),)
    if shared:
        yield (edits.Keep(region), *shared)
    # At the program's edge every value has a rank, and some bugs need one that has none.
    ops = [graph.ops[op] for op in region]
    read = [name for op in ops for name in op.inputs if name in graph.values]
    cut = [name for name in read if graph.values[name].producer not in region and _lacks_rank(graph, name)]
    if cut and case.program.supports(edits.HideRank):
        yield (edits.Keep(region), *map(edits.HideRank, sorted(set(cut))))
    elif len(ops) == 1 and (unranked := [name for name in ops[0].outputs if _lacks_rank(graph, name)]):
        yield (edits.Keep(region.union(reader.id for reader in graph.readers(unranked)[:1])),)


def _lacks_rank(graph: Graph, name: str) -> bool:
    type_ = graph.type_of(name)
    return type_ is not None and type_.dims is None


def _around(graph: Graph, suspects: list[Op]) -> Iterator[frozenset[str]]:
    """Regions grow along the data, mostly upstream. Each has its shape arithmetic, which costs little."""
    yield from (frozenset([op.id]) for op in suspects)

    def upstream(op: Op) -> list[Op]:
        return [maker for maker in graph.producers(op) if not is_arithmetic(graph, maker)]

    def downstream(op: Op) -> list[Op]:
        return [reader for reader in graph.readers(op.outputs) if not is_arithmetic(graph, reader)]

    before, after = by_distance(suspects[:1], upstream), by_distance(suspects[:1], downstream)
    regions = [frozenset(op.id for op in by_distance(after[:_GROWTH], graph.producers))]
    for power in range(1, max(len(before), len(after)).bit_length()):
        # A compiler fuses an op with the few that follow it, so those count too, but less far.
        regions.append(_with_arithmetic(graph, before[: _GROWTH**power + 1] + after[: 2**power + 1]))
    yield from sorted(regions, key=len)


def _kernel(graph: Graph, blamed: list[Op], fused: list[Op]) -> Iterator[frozenset[str]]:
    """Yield the blamed op, the ops that were fused with it, and those with what feeds them.

    This saves 12% of the time on whisper_distribute, and is where a slowdown's search starts.
    """
    yield frozenset(op.id for op in blamed)
    yield _with_arithmetic(graph, fused)
    yield _with_arithmetic(graph, _with_feeders(graph, fused))


def _all_named(graph: Graph, hints: Sequence[Hint]) -> list[Op]:
    return [graph.outermost(op) for hint in hints for op in named(graph, hint)]


def _with_feeders(graph: Graph, ops: list[Op]) -> list[Op]:
    return ops + [maker for op in ops for maker in graph.producers(op)]


def _with_arithmetic(graph: Graph, ops: list[Op]) -> frozenset[str]:
    reached = by_distance(ops, lambda op: [m for m in graph.producers(op) if is_arithmetic(graph, m)])
    return frozenset(op.id for op in reached)


def _unusual(graph: Graph) -> Iterator[frozenset[str]]:
    """With nothing to go by: ops that a model uses once or twice are the least tested, and cheap to try.

    unique_in_if takes 13 probes with this, and 33 without.
    """
    counts = Counter(op.kind for op in graph.top)
    rare = [op for op in graph.top if counts[op.kind] <= _RARE]
    yield frozenset(op.id for op in rare)
    readers = graph.readers(name for op in rare for name in op.outputs)
    yield frozenset(op.id for op in (*_with_feeders(graph, rare), *readers))
