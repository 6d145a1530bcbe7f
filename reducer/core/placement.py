"""Which ops an accelerator takes, in a tool that leaves the rest to the CPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass

from reducer.core.graph import Graph, Op, Tag

CPU = "CPU"


@dataclass(frozen=True)
class Placement:
    """The ops are those that the tool has made of the program. Some may not be in the program itself."""

    accelerator: str
    taken: Mapping[str, int]  # how many of each kind
    left: tuple[tuple[str, str], ...]  # the kind and the name of each op on the CPU

    @property
    def is_untouched(self) -> bool:
        """Whether there are ops to run, and the accelerator has none of them."""
        return bool(self.left) and not self.taken

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """The ops of each kind, on each side."""
        sides = {self.accelerator: Counter(self.taken), CPU: Counter(kind for kind, _ in self.left)}
        return {side: dict(kinds.most_common()) for side, kinds in sides.items()}


def _from_inputs(graph: Graph) -> Set[str]:
    """Return the values that depend on the numbers of the inputs."""
    return graph.from_numbers(one.name for one in graph.values.values() if one.role in ("input", "parameter"))


def size_arithmetic(graph: Graph) -> list[Op]:
    """Return the ops that compute from sizes alone. A tool keeps those on the CPU by choice."""
    data = _from_inputs(graph)
    queries = (op for op in graph.ops.values() if Tag.SHAPE_QUERY in op.tags)
    sizes = graph.from_numbers(name for op in queries for name in op.outputs)
    reads = ((op, graph.reads(op)) for op in graph.ops.values())
    return [op for op, names in reads if data.isdisjoint(names) and not sizes.isdisjoint(names)]


def parts(graph: Graph, on_cpu: Collection[str]) -> int:
    """Return the fewest stretches in which the ops can run, when each is on the other side than the last.

    `on_cpu` has the ids of ops. Only those count that work on the numbers of the inputs.
    """
    data = _from_inputs(graph)

    def stretches(cpu_is_first: bool) -> int:
        turns: dict[str, int] = {}  # in which each value is made

        def turn_of(op: Op, earliest: int) -> int:
            is_cpus_turn = (earliest % 2 == 0) == cpu_is_first
            return earliest + ((op.id in on_cpu) != is_cpus_turn)

        def run(ops: Sequence[Op], start: int) -> set[int]:
            """An op with bodies has a turn before those, and one after them."""
            used = set()
            for op in (op for op in ops if not data.isdisjoint(graph.reads(op))):
                first = turn_of(op, max([start, *(turns.get(name, 0) for name in op.inputs)]))
                inside = {turn for body in op.bodies for turn in run(graph.bodies[body].ops, first)}
                last = turn_of(op, max([first, *inside]))
                turns.update(dict.fromkeys(op.outputs, last) if Tag.SHAPE_QUERY not in op.tags else {})
                used |= {first, *inside, last}
            return used

        return len(run(graph.main, 0))

    return max(min(stretches(True), stretches(False)), 1)
