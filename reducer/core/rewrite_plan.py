"""Work out what follows from structural edits: which ops stay, and what becomes an input or an output."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from reducer.core.edits import Delete, DropOutput, Edit, Expose, Freeze, Keep, Lift, Rewire
from reducer.core.graph import Body, Graph, Op, Value


@dataclass
class RewritePlan:
    ops: set[str] = field(default_factory=set)  # those that stay
    needed: set[str] = field(default_factory=set)  # values that are still read
    supplied: list[str] = field(default_factory=list)  # needed, but their producer or their data is gone
    aliases: dict[str, str] = field(default_factory=dict)
    results: dict[str, list[str]] = field(default_factory=dict)  # by body

    def resolve(self, name: str) -> str:
        return self.aliases.get(name, name)


def plan_rewrite(
    graph: Graph,
    edits: Iterable[Edit],
    can_supply: Callable[[Value], bool],
    can_expose: Callable[[Value], bool],
    supplies_results: bool = False,
) -> RewritePlan:
    """An op whose results cannot be supplied in another way stays, so the result is always well formed.

    With `supplies_results`, a body may return a value that it does not compute.
    """
    edits = list(edits)
    keeps = any(isinstance(edit, Keep) for edit in edits)
    plan = _Planner(graph, edits, can_supply, can_expose, supplies_results, expose_known=keeps).run()
    if not plan.ops and not keeps:
        return _Planner(graph, edits, can_supply, can_expose, supplies_results, expose_known=True).run()
    return plan


class _Planner:
    """One pass from the results back to the inputs."""

    def __init__(
        self,
        graph: Graph,
        edits: list[Edit],
        can_supply: Callable[[Value], bool],
        can_expose: Callable[[Value], bool],
        supplies_results: bool,
        expose_known: bool,
    ) -> None:
        self.graph = graph
        self.can_supply = can_supply
        self.can_expose = can_expose
        self.supplies_results = supplies_results
        self.expose_known = expose_known
        self.deleted = {edit.op for edit in edits if isinstance(edit, Delete | Freeze)}
        for edit in edits:
            if isinstance(edit, Keep):
                self.deleted.update(op.id for op in graph.top if op.id not in edit.ops)
        self.pruned = {edit.op for edit in edits if isinstance(edit, Delete) and edit.prune}
        self.dropped = {edit.value for edit in edits if isinstance(edit, DropOutput)}
        self.exposed = [graph.values[edit.value] for edit in edits if isinstance(edit, Expose)]
        self.lifted = [edit.value for edit in edits if isinstance(edit, Lift)]
        self.returned = {name for body in graph.bodies.values() for name in body.results}
        # Values that lost a reader become outputs, or dead-code removal would hide the bug.
        self.orphans: set[str] = set()
        self.plan = RewritePlan(aliases=_aliases(graph, edits))

    def run(self) -> RewritePlan:
        for body in reversed(list(self.graph.bodies.values())):  # a later block may read an earlier one
            if body.owner is None:
                self.visit(body)
        plan = self.plan
        plan.supplied.reverse()
        lifted = (self.graph.values[name] for name in self.lifted if name in plan.needed)
        plan.supplied += (value.name for value in lifted if value.is_weight and self.can_supply(value))
        return plan

    def visit(self, body: Body) -> None:
        results = [self.plan.resolve(name) for name in body.results if name not in self.dropped]
        if body.open:
            results += (
                value.name for value in self.exposed if value.body == body.id and self.can_expose(value)
            )
            results = [name for name in dict.fromkeys(results) if self.still_computed(name)]
        self.plan.needed.update(results)
        exposed: list[str] = []
        for op in reversed(body.ops):
            if self.stays(op, body, results, exposed):
                self.plan.ops.add(op.id)
                self.plan.needed.update(map(self.plan.resolve, op.inputs))
                for inner in op.bodies:
                    self.visit(self.graph.bodies[inner])
            elif op.id not in self.pruned and (
                op.id in self.deleted or not self.orphans.isdisjoint(op.outputs)
            ):
                self.orphans.update(map(self.plan.resolve, self.graph.reads(op)))
        self.plan.results[body.id] = results + exposed[::-1]

    def still_computed(self, name: str) -> bool:
        value = self.graph.values.get(name)
        if value is None or value.producer is None:
            return name in self.returned and not self.deleted
        return value.producer not in self.deleted

    def stays(self, op: Op, body: Body, results: list[str], exposed: list[str]) -> bool:
        outputs = [self.graph.values[name] for name in op.outputs if name]
        needed = [value for value in outputs if value.name in self.plan.needed]
        if op.id in self.deleted:
            computed = () if self.supplies_results and body.owner else results
            if any(value.name in computed or not self.can_supply(value) for value in needed):
                return True
            self.plan.supplied += (value.name for value in needed)
            return False
        if needed:
            return True
        # An op that nothing read before is there for its effect, or is the bug itself: it goes only by name.
        unread = not any(value.name in self.graph.users or value.name in self.returned for value in outputs)
        loose = [
            value.name
            for value in outputs
            if body.open
            and (unread or (value.name in self.orphans and (self.expose_known or not value.known)))
            and self.can_expose(value)
        ]
        exposed += reversed(loose)
        self.plan.needed.update(loose)
        return unread or bool(loose)


def _aliases(graph: Graph, edits: list[Edit]) -> dict[str, str]:
    """Each rewired value's final source. Sources come earlier than their values, so chains end."""
    sources = {
        edit.value: edit.source
        for edit in edits
        if isinstance(edit, Rewire) and edit.value in graph.values and edit.source in graph.values
    }
    aliases: dict[str, str] = {}
    if not sources:
        return aliases
    for name in graph.values:
        if name in sources:
            aliases[name] = aliases.get(sources[name], sources[name])
    return aliases
