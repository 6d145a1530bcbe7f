"""Which ops take the time of a run, by the names that they have in the user's model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from reducer.core import Case, Graph, Op
from reducer.core.commands import Kernel
from reducer.passes import strategies

_MOST_OPS = 3  # that stand for a spot
_LEAST_OF_HOTTEST = 1 / 3  # of the time of its hottest op, for another to be one of those


@dataclass(frozen=True)
class HotSpot:
    """Ops of one kind that come from one kind in the user's model, such as the products of an attention."""

    kind: str
    ops: tuple[str, ...]  # the ids of the hottest. A compiler may have one kernel for each and all like it
    share: float  # of the time of all kernels
    users_kind: str
    users_name: str  # of the hottest op
    is_measured: bool  # or else the share is an estimate


def hot_spots(kernels: Sequence[Kernel], case: Case, original: Graph) -> list[HotSpot]:
    """Return the spots of a case that steps have made from `original`, the hottest first."""
    graph = case.graph
    guess = max(filter(None, (one.seconds for one in kernels)), default=1.0)  # it may be the slowest
    seconds = [guess if one.seconds is None else one.seconds for one in kernels]
    groups: dict[tuple[str, str], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for kernel, spent in zip(kernels, seconds, strict=True):
        for op in strategies.named(graph, kernel.op)[:1] if spent else ():
            reader = _first_to_read_inputs(case, op)
            groups[reader.kind, _in_original(graph, reader, original).kind][reader.id] += spent
    is_measured, spots = not any(one.is_estimate for one in kernels), []
    for (kind, users_kind), times in groups.items():
        hottest = sorted(times.items(), key=lambda entry: -entry[1])[:_MOST_OPS]
        ops = tuple(op for op, spent in hottest if spent >= _LEAST_OF_HOTTEST * hottest[0][1])
        users = _in_original(graph, graph.ops[ops[0]], original)
        share = sum(times.values()) / sum(seconds)
        spots.append(HotSpot(kind, ops, share, users_kind, users.label or users.id, is_measured))
    return sorted(spots, key=lambda spot: -spot.share)


def _first_to_read_inputs(case: Case, op: Op) -> Op:
    """The time to unpack a weight counts for the op that uses it."""
    later = _downstream(case.graph, op) if op.id in case.from_weights else []
    return next((one for one in later if one.id not in case.from_weights), op)


def _in_original(graph: Graph, op: Op, original: Graph) -> Op:
    """The last of the ops that a rule puts in another's place has that one's id."""
    later = [op] if op.id in original.ops else _downstream(graph, op)
    return next((original.ops[one.id] for one in later if one.id in original.ops), op)


def _downstream(graph: Graph, op: Op) -> list[Op]:
    return strategies.by_distance(
        [op], lambda one: [user for name in one.outputs if name for user in graph.users.get(name, ())]
    )
