"""Some flags change the dtypes that a compiled function takes and gives. A run has to follow them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

import ml_dtypes
import numpy as np

from reducer.core import Array, Case, arrays, files
from reducer.core.commands import Mode
from reducer.core.flags import words_of
from reducer.core.toolchain import Toolchain
from reducer.stages import COMPILATION
from reducer.system import folders
from reducer.system.process import Limits, RunContext
from reducer.toolchains.iree.installation import compile_trivial

# float64 is narrowed with no flag at all, and IreeRuntime.precision_flag tells the user of that.
_DTYPES = {"i64": "int64", "i32": "int32", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_TO_THE_SIGNATURE = "--compile-to=abi"
_ROUNDINGS = 32  # in units of a dtype's precision: what a thousand roundings of random sign add up to
_LARGEST_SHARE = 0.06  # of an element and of the usual one; more is never taken for rounding


@lru_cache(maxsize=64)
def changed_dtypes(toolchain: Toolchain, compiler: Path, case: Case) -> Mapping[str, str]:
    """Return the dtype that the compiled function has in the place of each that its program declares."""
    flags = tuple(words_of(case.flags, "compile"))
    if not flags or not _changes_any(compiler, (*toolchain.target_flags, *flags)):
        return {}
    with folders.scratch() as folder:
        files.write_case(replace(case, needs_execution=False), folder, {})
        context = RunContext(folder, Limits(), env=toolchain.variables(case))
        *earlier, last = toolchain.commands(case, COMPILATION)
        for command in earlier:
            toolchain.run(command, context, Mode(fast=True))
        toolchain.run(last.with_flags(_TO_THE_SIGNATURE), context, Mode(fast=True))
        written = folder / "repro.vmfb"
        module = written.read_text(encoding="utf-8", errors="replace") if written.exists() else ""
    graph = case.graph
    declared = [graph.type_of(name) for name in (*(value.name for value in graph.inputs), *graph.outputs)]
    compiled = _declared_in(module, case.program.entry or "")
    pairs = zip(declared, compiled, strict=True) if len(compiled) == len(declared) else ()
    return {
        old.dtype: _DTYPES[new]
        for old, new in pairs
        if old and old.dtype in _DTYPES.values() and _DTYPES.get(new, old.dtype) != old.dtype
    }


@cache
def _changes_any(compiler: Path, flags: tuple[str, ...]) -> bool:
    """Most flags change no signature, which one trivial program shows for all candidates."""
    arguments = ", ".join(f"%{name}: tensor<4x{name}>" for name in _DTYPES)
    program = f"func.func @main({arguments}) {{\n  return\n}}\n"
    with folders.scratch() as folder:
        output = compile_trivial(compiler, (*flags, _TO_THE_SIGNATURE), folder, program).output
    return _declared_in(output, "main") not in ([], list(_DTYPES))


def _declared_in(module: str, function: str) -> list[str]:
    """Return the element types of a function's arguments and results, if the module declares them."""
    found = re.search(rf'iree\.abi\.declaration = "a?sync func @{re.escape(function)}\(([^"]*)', module)
    return re.findall(r"%\w+: (?:tensor<(?:[\d?]+x)*)?(\w+)", found[1]) if found else []


def converted(array: Array, dtypes: Mapping[str, str]) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(dtypes.get(array.dtype.name, array.dtype), copy=False)


def misfit(dtypes: Mapping[str, str], tensors: Sequence[Array]) -> str | None:
    """Return which of the dtypes that the flags ask for is too narrow for these numbers, in words."""
    for array in (array for array in tensors if array.dtype.name in dtypes):
        back = converted(array, dtypes).astype(array.dtype)
        fits = np.isfinite(back) == np.isfinite(array) if arrays.is_float(array) else back == array
        if not fits.all():
            return f"some numbers do not fit {dtypes[array.dtype.name]}, which the flags ask for"
    return None


def lost_in_conversion(
    dtypes: Mapping[str, str], expected: Sequence[Array], actual: Sequence[Array]
) -> str | None:
    """Return why outputs may differ, if the precision that the flags ask for accounts for it."""
    floats = [name for pair in dtypes.items() for name in pair if "float" in name]
    if not floats:
        return None
    precisions = {name: float(ml_dtypes.finfo(name).eps) for name in floats}  # type: ignore[no-untyped-call]
    coarsest = max(precisions, key=precisions.__getitem__)
    for want, got in zip(expected, actual, strict=True):
        truth, ours = want.astype(np.float64), got.astype(np.float64)
        share = min(_ROUNDINGS * precisions[coarsest], _LARGEST_SHARE) if arrays.is_float(want) else 0
        usual = float(np.median(np.abs(np.nan_to_num(truth)))) if truth.size else 0
        if not np.allclose(ours, truth, share, share * usual, equal_nan=True):
            return None
    return f"the flags change the dtypes, and the outputs agree within the precision of {coarsest}"
