"""Run a module's script: export it, and import the result to MLIR."""

from __future__ import annotations

import contextlib
import re
import runpy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import sympy
import torch
from iree.turbine import aot

from reducer.formats import origins
from reducer.formats.torch import script
from reducer.formats.torch.module import Call, Module, Trace
from reducer.formats.torch.server.devices import load_on_cpu
from reducer.formats.torch.server.reading import read
from reducer.formats.torch.server.tensors import as_tensor, spec_of

MLIR = "repro.mlir"


@dataclass(frozen=True)
class _Export:
    program: Any
    values: dict[str, Any]  # the variables of `forward`, as they were traced
    calls: dict[str, Call]  # by their line in the script


def run_script(module: Module, values: dict[str, Any]) -> dict[str, Any]:
    """Return what the script defines. Each call of its `forward` leaves its variables in `values`."""
    Path(script.NAME).write_text(script.source(module, in_server=True), encoding="utf-8")
    helpers = {"stored": lambda name: as_tensor(module.weights[name].array()), "watch": values.update}
    return runpy.run_path(script.NAME, helpers)


def _export(module: Module) -> _Export:
    values: dict[str, Any] = {}
    defined = run_script(module, values)
    first = defined["Repro"].forward.__code__.co_firstlineno + 1
    calls = {str(line): call for line, call in enumerate(module.calls, first)}
    return _Export(defined["export"](), values, calls)


def trace(module: Module) -> Trace:
    """Leave the module's MLIR in this folder, unless the importer fails. The script then shows how."""
    export = _export(module)
    names = _dim_names(module, export.values)
    values = export.values.items()
    specs = {name: spec_of(value, names) for name, value in values if isinstance(value, torch.Tensor)}
    numbers = {name: number for name, value in values if (number := _static(value)) is not None}
    targets = {call.target for call in module.calls if call.target.startswith("aten.")}
    tables = {target: table for target in sorted(targets) if (table := _decomposition(target))}
    traced = Trace(specs, numbers, tables)
    with contextlib.suppress(Exception):
        imported = aot.export(export.program)
        imported.save_mlir(MLIR)
        return replace(traced, locations=_locations(imported.mlir_module, export.calls))
    return traced


def import_trivial() -> None:
    """Take a model that any working installation imports through the steps that the user's goes through."""
    torch.export.save(torch.export.export(torch.nn.Linear(2, 2), (torch.ones(2, 2),)), "trivial.pt2")
    exported = load_on_cpu(Path("trivial.pt2"))
    aot.export(exported.run_decompositions(aot.current_aot_decompositions())).save_mlir(MLIR)


def decompose(module: Module, table: str, store: Path) -> Module:
    """Return the module after one more decomposition, done by the line that the user is given."""
    export = _export(module)

    def label(node: Any) -> str:
        lines = (line for _, line in origins.frames_in(node.meta.get("stack_trace") or ""))
        return next((export.calls[line].label for line in lines if line in export.calls), "")

    decompositions = aot.current_aot_decompositions() | eval(table, {"torch": torch})
    new = read(export.program.run_decompositions(decompositions), store, label)
    names = dict(zip((*new.inputs, *new.outputs), (*module.inputs, *module.outputs), strict=True))
    others = (name for call in new.calls for name in call.outputs if name not in names)
    names |= {name: f"{name}_" for name in others if name in module.outputs}
    return replace(new.renamed(names), inputs=module.inputs, externalises=module.externalises)


def _decomposition(target: str) -> str | None:
    """PyTorch keeps its decompositions in two places: some are in Python, and some are the op's kernel."""
    name = f"torch.ops.{target}"
    op = eval(name)
    if torch._decomp.get_decompositions([op]):
        return f"torch._decomp.get_decompositions([{name}])"
    return f"{{{name}: torch.export.default_decompositions()[{name}]}}" if op._can_decompose() else None


def _dim_names(module: Module, values: dict[str, Any]) -> dict[Any, Any]:
    """Return our name for each symbol of this export: that of the first input's dim to have it."""
    names: dict[Any, Any] = {}
    for name, spec in module.inputs.items():
        for dim, size in zip(spec.dims, values[name].shape, strict=True):
            if isinstance(size, torch.SymInt) and size.node.expr.is_symbol and isinstance(dim, str):
                names.setdefault(size.node.expr, sympy.Symbol(dim, integer=True, positive=True))
    return names


def _static(value: Any) -> int | float | None:
    if isinstance(value, torch.SymInt) and value.node.expr.is_number:
        return int(value)
    return value if isinstance(value, int | float) else None


def _locations(imported: Any, calls: dict[str, Call]) -> dict[str, str]:
    """Return where each call's own op is in the MLIR: after the constants and lists that it reads."""
    listing = imported.get_asm(large_elements_limit=0, enable_debug_info=True, use_local_scope=True)
    op = re.compile(rf'( *(?:%\S+ = )?)torch\.(?:aten|operator|prims).*"{re.escape(script.NAME)}":(\d+)')
    found = {}
    for number, line in enumerate(listing.splitlines(), 1):
        if (match := op.match(line)) and match[2] in calls:
            found[calls[match[2]].id] = f"{number}:{len(match[1]) + 1}"
    return found
