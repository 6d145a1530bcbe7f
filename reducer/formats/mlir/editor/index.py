"""Names for a module's ops, blocks and values, which last from one edit to the next."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from iree.compiler import ir

from . import ops

ID = "reduce.id"  # marks each op while the module is edited
_ARGUMENTS = "reduce.arguments"  # and each function, with the names of its arguments


class Index:
    """Ops have ids in the order of a walk. A value is named for its place, unless `names` renames that."""

    def __init__(self, module: Any, ids: Sequence[str] | None, names: Mapping[str, str] | None) -> None:
        self.module = module
        found = list(ops.walk(module))
        self.ids = ids if ids and len(ids) == len(found) else [f"o{number}" for number in range(len(found))]
        self.ops = dict(zip(self.ids, found, strict=True))
        self.op_ids = {op: name for name, op in self.ops.items()}
        self.renamed = self._first_names() if names is None else names
        self.values: dict[str, Any] = {}
        for name, op in self.ops.items():
            places = {f"{name}#{number}": value for number, value in enumerate(op.results)}
            for number, block in enumerate(ops.blocks(op)):
                places |= {f"{name}/{number}%{at}": value for at, value in enumerate(block.arguments)}
            for place, value in places.items():
                wanted = self.renamed.get(place, place)
                self.values[f"{place}'" if wanted in self.values else wanted] = value
        self._value_names = {hash(value): name for name, value in self.values.items()}
        self.called = ops.referenced_symbols(module)

    def _first_names(self) -> dict[str, str]:
        places = (
            f"{name}/0%{position}"
            for name, op in self.functions().items()
            for position in range(len(ops.blocks(op)[0].arguments))
        )
        return {place: f"arg{number}" for number, place in enumerate(places)}

    def functions(self) -> dict[str, Any]:
        return {name: op for name, op in self.ops.items() if op.name in ops.FUNCTIONS and ops.blocks(op)}

    def names(self, values: Any) -> list[str]:
        return [self._value_names[hash(value)] for value in values]

    def is_free(self, function: Any) -> bool:
        """Return whether the signature may change: a top-level function that nothing calls."""
        return bool(function.parent == self.module and ops.string(function, "sym_name") not in self.called)

    def mark(self) -> None:
        for name, op in self.ops.items():
            op.attributes[ID] = ir.StringAttr.get(name)
        for function in self.functions().values():
            name_arguments(function, self.names(ops.blocks(function)[0].arguments))

    def unmark(self) -> tuple[list[str], dict[str, str]]:
        """Remove the marks, and return the ids and names for the edited module. A new op gets a new id."""
        taken = " ".join([*self.ids, *self.renamed, *self.renamed.values()])  # an argument may outlive its op
        number = max(map(int, re.findall(r"\bo(\d+)", taken)), default=0)
        ids: dict[str, None] = {}
        names = {place: name for place, name in self.renamed.items() if "#" in place}
        for op in ops.walk(self.module):
            name = ops.string(op, ID)
            if not name or name in ids:
                number += 1
                name = f"o{number}"
            ids[name] = None
            names |= {f"{name}/0%{at}": argument for at, argument in enumerate(argument_names(op))}
            for mark in (ID, _ARGUMENTS):
                if mark in op.attributes:
                    del op.attributes[mark]
        return list(ids), names


def argument_names(function: Any) -> list[str]:
    return list(json.loads(ops.string(function, _ARGUMENTS) or "[]"))


def name_arguments(function: Any, names: Sequence[str]) -> None:
    function.attributes[_ARGUMENTS] = ir.StringAttr.get(json.dumps(names))


def run_passes_keeping_ids(module: Any, pipeline: str) -> None:
    """Marks would keep equal ops apart, and a pattern drops them. Locations carry the ids through."""
    by_place = {}
    for op in ops.walk(module):
        if ID in op.attributes:
            by_place[op.name, str(op.location)] = op.attributes[ID]
            del op.attributes[ID]
    ops.run_passes(module, pipeline)
    for op in ops.walk(module):
        if (mark := by_place.pop((op.name, str(op.location)), None)) is not None:
            op.attributes[ID] = mark
