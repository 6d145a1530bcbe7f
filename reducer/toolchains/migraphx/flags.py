"""The driver's flags: which subcommand takes which, and how they look in a log."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from reducer.core import Case, Flag, sizes_of
from reducer.core.flags import Kind
from reducer.core.logs import LogReader
from reducer.core.sizes import shape_of
from reducer.errors import BadInput
from reducer.system import process

DRIVER = "migraphx-driver"
TARGETS = ("--gpu", "--cpu", "--ref")
SIZE_FLAGS = ("--batch", "--input-dim", "--dim-param", "--dyn-input-dim", "--default-dyn-dim")
_OTHER_SUBCOMMANDS = ("perf", "time")
# These choose what to run, and how often or in how many pieces.
_OURS = "--iterations -n --onnx --detailed -d --per-instruction -i --reduce -r --bisect -b".split()
_PER_INPUT = ("--input-dim", "--dyn-input-dim", "--fill0", "--fill1", "--load-arg")


class DriverLogs(LogReader):
    programs: Mapping[str, Kind] = {DRIVER: "compile"}
    artefacts = (".mxr",)

    def is_ours(self, flag: Flag) -> bool:
        return flag.name in _OURS


@cache
def flags_of(driver: Path, subcommand: str) -> frozenset[str]:
    """Return the flags that a subcommand's help lists."""
    lines = re.findall(
        r"^ {2,6}(-[\w-]+(?:, -[\w-]+)*)", process.ask([driver, subcommand, "--help"]).output, re.M
    )
    return frozenset(name for line in lines for name in line.split(", "))


def of_no_stage(driver: Path, flags: Sequence[Flag]) -> list[Flag]:
    """Return the flags that only other subcommands take. Raise BadInput for one that none takes.

    The driver itself would read a wrong flag as one more value of the list before it.
    """
    known = flags_of(driver, "verify") | flags_of(driver, "compile")
    strange = [flag for flag in flags if flag.kind != "env" and flag.name not in known] if known else []
    for flag in strange:
        if not any(flag.name in flags_of(driver, other) for other in _OTHER_SUBCOMMANDS):
            raise BadInput(f"{DRIVER} has no flag {flag.name}; correct or remove it")
    return strange


def words_for(case: Case, taken: frozenset[str]) -> list[str]:
    """Return those of the case's flags that a subcommand takes. One that has no help is given all."""
    flags = (flag for flag in case.flags if flag.kind != "env" and (flag.name in taken or not taken))
    return [word for flag in flags for word in _in_step(flag, case)]


def size_words(case: Case, dims: Mapping[str, int]) -> list[str]:
    """Return an --input-dim for the inputs with dynamic dims. The driver would make each of them 1."""
    if any(flag.name in SIZE_FLAGS for flag in case.flags):
        return []
    sizes = sizes_of(case.graph, case.inputs if case.needs_execution else {}, dims)
    dynamic = (
        value for value in case.graph.inputs if value.type and value.type.dims and not value.type.elements
    )
    words = [word for value in dynamic for word in (f"@{value.name}", *map(str, shape_of(value, sizes)))]
    return ["--input-dim", *words] if words else []


def _in_step(flag: Flag, case: Case) -> list[str]:
    """A flag about inputs, for the inputs that this candidate has and with their present static sizes."""
    if flag.name not in _PER_INPUT:
        return list(flag.words)
    types = {value.name: value.type for value in case.graph.inputs}
    if flag.name.startswith("--fill"):
        names = [name for name in flag.words[1:] if name in types]
        return [flag.name, *names] if names else []
    words: list[str] = []
    starts = [index for index, word in enumerate(flag.words) if word.startswith("@")]
    for start, end in zip(starts, [*starts[1:], None], strict=False):
        name, *sizes = flag.words[start:end]
        dims = (type_.dims if (type_ := types.get(name[1:])) else None) or ()
        if flag.name == "--input-dim" and len(dims) == len(sizes):
            sizes = [
                str(dim) if isinstance(dim, int) else size for dim, size in zip(dims, sizes, strict=True)
            ]
        words += [name, *sizes] if name[1:] in types else []
    return [flag.name, *words] if words else []
