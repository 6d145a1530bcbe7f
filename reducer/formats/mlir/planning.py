"""Turn edits into a plan for the editor, and leave out those that would change what an operand means."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reducer.core import arrays
from reducer.core import edits as e
from reducer.core.graph import Graph, Value
from reducer.core.program import HEAVY_BYTES, Observe
from reducer.core.rewrite_plan import plan_rewrite
from reducer.formats.mlir import operands, view
from reducer.formats.mlir.parameters import Parameters

RESOURCES, UNNEST = "resources", "unnest"  # the kinds of Canonicalise that are not passes
_MOST_FILLED = 64
_EXTREME = 65000  # near the largest float16


@dataclass(frozen=True)
class MlirPlanner:
    graph: Graph
    about: Mapping[str, Any]  # the editor's description
    steering: frozenset[str]
    parameters: Parameters

    def plan(
        self, edits: Sequence[e.Edit], observe: Observe, names: Mapping[str, str]
    ) -> dict[str, Any] | None:
        """Return None if no edit is left. `names` are the canonical ones."""
        edits = [edit for edit in edits if not isinstance(edit, e.Rewire) or self._may_rewire(edit)]
        if not edits:
            return None
        dropped = [[edit.op, edit.name] for edit in edits if isinstance(edit, e.DropAttribute)]
        canonical = [edit.what for edit in edits if isinstance(edit, e.Canonicalise)]
        hoists = {(edit.op, edit.body) for edit in edits if isinstance(edit, e.Hoist)}
        return self._structure(edits, observe) | {
            "symbols": [edit.name for edit in edits if isinstance(edit, e.DropSymbol)],
            "attributes": self.about["attributes"] if e.Tidy("attributes") in edits else dropped,
            "tidy": [edit.what for edit in edits if isinstance(edit, e.Tidy)],
            "names": names if e.Rename() in edits else {},
            "resize": next((self._resize(edit) for edit in edits if isinstance(edit, e.Resize)), None),
            "static": {edit.dim: edit.size for edit in edits if isinstance(edit, e.MakeStatic)},
            "retype": self._retype([edit.old for edit in edits if isinstance(edit, e.Retype)]),
            "hoists": [hoist for hoist in self.about["hoists"] if tuple(hoist) in hoists],
            "carried": next((edit.value for edit in edits if isinstance(edit, e.DropResult)), None),
            "passes": [what for what in canonical if what not in (RESOURCES, UNNEST)],
            "unnest": UNNEST in canonical,
        }

    def _may_rewire(self, edit: e.Rewire) -> bool:
        """Nothing infers the readers' types afresh, and an empty tensor has no numbers to read."""
        graph = self.graph
        if graph.changes_type(edit.value, edit.source) or edit.value in self.steering:
            return False
        if self._is_in_combiner(graph.values[edit.value]):
            return False
        producer = graph.values[edit.source].producer
        return producer is None or not graph.ops[producer].kind.endswith(".empty")

    def _structure(self, edits: Sequence[e.Edit], observe: Observe) -> dict[str, Any]:
        graph = self.graph
        constants: dict[str, str | None] = {edit.value: None for edit in edits if isinstance(edit, e.Splat)}
        constants |= self._fills([edit for edit in edits if isinstance(edit, e.Fill)])
        if not any(isinstance(edit, e.Structural) for edit in edits):
            return {"removed": [], "arguments": [], "constants": constants, "aliases": {}, "results": {}}
        plan = plan_rewrite(graph, self._sparing_stores(edits), self._can_supply, _is_tensor, True)
        frozen = {edit.op for edit in edits if isinstance(edit, e.Freeze)}
        fixed = [name for name in plan.supplied if graph.values[name].producer in frozen]
        seen = (
            {name: array for name, array in observe(fixed).items() if array.nbytes <= HEAVY_BYTES}
            if fixed
            else {}
        )
        for name in fixed:
            if self._can_be_ones(graph.values[name]) or name in seen:
                constants[name] = view.literal_of(seen[name]) if name in seen else None
        arguments = [name for name in plan.supplied if name not in constants and self._can_be_argument(name)]
        remaining = (body for body in graph.bodies.values() if body.owner in plan.ops or not body.owner)
        return {
            "removed": [op.id for body in remaining for op in body.ops if op.id not in plan.ops],
            "arguments": arguments,
            "constants": dict.fromkeys(sorted(set(plan.supplied).difference(arguments))) | constants,
            "aliases": plan.aliases,
            "results": {name: got for name, got in plan.results.items() if graph.bodies[name].open},
        }

    def _sparing_stores(self, edits: Sequence[e.Edit]) -> list[e.Edit]:
        """A dispatch has no results, so it keeps the last op by which it writes any."""
        graph = self.graph
        stores = {
            function: op.id
            for op in graph.top
            if not op.outputs and (function := view.function_of(graph, op.body)) in self.about["dispatches"]
        }.values()
        return [
            e.Keep(edit.ops.union(stores)) if isinstance(edit, e.Keep) else edit
            for edit in edits
            if not (isinstance(edit, e.Delete | e.Freeze) and edit.op in stores)
        ]

    def _fills(self, edits: Sequence[e.Fill]) -> dict[str, str | None]:
        """A zero or an extreme may be where a reduction starts. Those keep their numbers."""
        found: dict[str, str | None] = {}
        for edit in edits:
            words, type_ = self.about["numbers"].get(edit.value, ()), self.graph.type_of(edit.value)
            array = view.array_of(words, type_) if words else self.parameters.constant(edit.value)
            if array is None or not 0 < abs(float(array.flat[0] if len(words) == 1 else 1)) < _EXTREME:
                continue
            if array.size <= _MOST_FILLED or (len(words) == 1 and edit.pattern != "counting"):
                small = array if array.size <= _MOST_FILLED else np.asarray(array.flat[0])
                found[edit.value] = view.literal_of(arrays.filled(small, edit.pattern))
        return found

    def _can_supply(self, value: Value) -> bool:
        if value.type is None or value.type.dims is None or (value.known and not value.type.is_data):
            return False
        return not self._is_in_combiner(value) and (
            self._can_be_argument(value.name) or self._can_be_ones(value)
        )

    def _is_in_combiner(self, value: Value) -> bool:
        """A reduction calls its body in any order, so one that ignores an argument has no one result."""
        owner = self.graph.bodies[value.body].owner
        return owner is not None and bool(re.search(r"reduce|sort|scan|topk", self.graph.ops[owner].kind))

    def _can_be_argument(self, name: str) -> bool:
        return view.function_of(self.graph, self.graph.values[name].body) in self.about["free"]

    def _can_be_ones(self, value: Value) -> bool:
        """A dispatch keeps loading its tensors."""
        if value.type is None or value.type.elements is None or value.name in self.steering:
            return False
        return not (value.type.dims and view.function_of(self.graph, value.body) in self.about["dispatches"])

    def _resize(self, edit: e.Resize) -> dict[str, Any]:
        return {
            "sizes": edit.sizes,
            "only": edit.only,
            "fixed": sorted(self.steering),
            "size_operands": list(operands.size_operands(self.graph, self.steering, self.about["numbers"])),
            "index_operands": list(operands.index_operands(self.graph)),
        }

    def _retype(self, dtypes: Sequence[str]) -> dict[str, Any] | None:
        elements = [view.element_of(dtype) for dtype in dtypes]
        elements += [f"s{element}" for element in elements if element.startswith("i")]
        return {"elements": elements, "fixed": sorted(self.steering)} if dtypes else None


def _is_tensor(value: Value) -> bool:
    return value.type is not None and value.type.dims is not None
