"""The driver's flags: which subcommand takes which, and how they look in a log."""

from __future__ import annotations

from collections.abc import Mapping

from reducer.core import Case, Flag
from reducer.core.flags import Kind
from reducer.core.logs import LogReader
from reducer.stages import IMPORT, NUMERICS

DRIVER = "migraphx-driver"
TARGETS = ("--gpu", "--cpu", "--ref")
_LOADING = (
    "--onnx --batch --input-dim --dim-param --dyn-input-dim --default-dyn-dim --skip-unknown-operators --trim"
).split()
_VERIFYING = ("--rms-tol", "--atol", "--rtol", "--ref-use-double")
_PER_INPUT = ("--input-dim", "--dyn-input-dim", "--fill0", "--fill1", "--load-arg")


class DriverLogs(LogReader):
    programs: Mapping[str, Kind] = {DRIVER: "compile"}
    artefacts = (".mxr",)

    def is_ours(self, flag: Flag) -> bool:
        return flag.name in ("--iterations", "-n", "--onnx")


def words_for(case: Case, stage: str) -> list[str]:
    """Return the case's flags that the subcommand of this stage takes."""
    flags = [flag for flag in case.flags if flag.kind != "env"]
    if stage == IMPORT:
        flags = [flag for flag in flags if flag.name in _LOADING]
    elif stage != NUMERICS:
        flags = [flag for flag in flags if flag.name not in _VERIFYING]
    return [word for flag in flags for word in _in_step(flag, case)]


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
