"""Read the module that request.json names, edit it if asked, and describe it in answer.json.

An edited module is verified and written to edited.mlir.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from iree.compiler import ir
from iree.compiler._mlir_libs import _mlir

from . import control, naming, ops, retyping, structure
from .description import Description
from .index import Index, run_passes_keeping_ids


def main() -> None:
    request = json.loads(Path("request.json").read_text(encoding="utf-8"))
    data = Path(request["source"]).read_bytes()
    # Or the bindings look for a Python module of each op's dialect, anew for each op.
    _mlir.globals.dialect_search_modules = []
    with ir.Context() as context, ir.Location.unknown():
        context.enable_multithreading(False)
        try:
            try:
                module, index = _answer(request, data, with_neighbours=False)
            except (ir.MLIRError, ops.Refused):
                if not request.get("edit", {}).get("resize"):
                    raise
                module, index = _answer(request, data, with_neighbours=True)
        except (ir.MLIRError, ops.Refused) as error:
            sys.exit(str(error))
        Path("answer.json").write_text(json.dumps(Description(index).answer()), encoding="utf-8")
        del module  # it owns the ops, and so has to last until here


def _answer(request: dict[str, Any], data: bytes, with_neighbours: bool) -> tuple[Any, Index]:
    module = ir.Module.parse(data)
    index, plan = Index(module.operation, request.get("ids"), request.get("renamed")), request.get("edit")
    if plan is None:
        return module, index
    index.mark()
    _edit(index, plan, with_neighbours)
    ids, names = index.unmark()
    names = {place: plan["names"].get(name, name) for place, name in names.items()}
    names |= {old: new for old, new in plan["names"].items() if "#" in old and new not in names.values()}
    module.operation.verify()
    locations = b" loc(" in data and "locations" not in plan["tidy"]
    data = module.operation.get_asm(binary=True, enable_debug_info=locations, assume_verified=True)
    if "parameters" in plan["tidy"]:
        data = naming.with_plain_parameters(data)
    if "names" in plan["tidy"]:
        # Printed once more, since a loaded value is named after its global.
        renamed = ir.Module.parse(naming.with_plain_names(data, module.operation))
        data = renamed.operation.get_asm(binary=True, enable_debug_info=locations, assume_verified=True)
    Path("edited.mlir").write_bytes(data.rstrip() + b"\n")
    edited = ir.Module.parse(data)  # for the lines that the compiler's messages will name
    return edited, Index(edited.operation, ids, names)


def _edit(index: Index, plan: dict[str, Any], with_neighbours: bool) -> None:
    """Each kind of edit may erase ops that the index still names, so a request mixes few of them."""
    module, had_entry = index.module, structure.has_entry(index.module)
    if plan["resize"]:
        retyping.resize(index, plan["resize"], with_neighbours)
    elif plan["static"]:
        retyping.make_static(index, plan["static"])
    elif plan["retype"]:
        retyping.retype(index, **plan["retype"])
    elif plan["hoists"]:
        control.hoist(index, dict(plan["hoists"]))
    elif plan["carried"]:
        was_unused = {hash(value) for value in index.values.values() if ops.is_unused(value)}
        control.drop_carried(index.values[plan["carried"]])
        control.erase_dead_ops(module, was_unused)
    elif plan["passes"]:
        run_passes_keeping_ids(module, ",".join(plan["passes"]))
    elif plan["unnest"]:
        structure.unnest(module)
    else:
        structure.edit(index, plan)
    structure.erase(module, set())
    structure.settle(module, had_entry, index.called)
