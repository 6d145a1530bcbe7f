"""Read IREE's output: usage errors, and where in the program a diagnostic points."""

from __future__ import annotations

import itertools
import re
from pathlib import Path

from reducer.case import Hint

_COMPLAINTS = re.compile(
    r"^.*(Unknown command line argument|for the -+\S+ option:|Too many positional arguments"
    r"|error: unrecognized arguments|error: argument -|flag '[^']*' not recognized"
    r"|does not refer to a registered pass|Unknown CPU for target|is not a recognized processor"
    r"|Unknown \w+ target '|target backend '[^']*' not registered"
    r"|ModuleNotFoundError: "
    r"|^ERROR: .*pipeline).*",  # this last one comes with exit status 0
    re.M,
)
_ONNX_OP = re.compile(rb'= torch\.operator "onnx\.(\w+)"')
_DISPATCH = re.compile(r"[\w$.]*dispatch_\d+(?:_(\w+))?")
# From words in a dispatch's name to words in the kinds of the ops that it may come from.
_DISPATCH_WORDS = {
    "mat": ("matmul", "gemm", "einsum", ".mm", ".bmm", "linear", "dot"),
    "mmt4d": ("matmul", "gemm"),
    "conv": ("conv",),
    "pool": ("pool",),
    "softmax": ("softmax",),
    "attention": ("attention",),
    "transpose": ("transpose", "permute"),
    "reduction": ("reduce", "norm", "softmax", "argm"),
    "scan": ("cumsum",),
    "sort": ("topk", "sort"),
    "topk": ("topk",),
    "scatter": ("scatter",),
    "fft": ("ft",),
}


def complaint(output: str) -> str | None:
    found = _COMPLAINTS.search(output)
    return re.sub(r"\s+Try: .*|^\S*:\d+(:\d+)?: (error: )?", "", found[0]).strip() if found else None


def hint(output: str, folder: Path, is_mlir: bool) -> Hint | None:
    found = re.search(r"^(.+?):(\d+):(\d+): error: ", output, re.M)
    if found and is_mlir:  # the bindings read from memory, and call that file "-"
        return Hint(location=f"{'-' if found[1] == 'repro.mlir' else found[1]}:{found[2]}:{found[3]}")
    if found and found[1] == "repro.mlir" and (op := _imported_op(folder / found[1], int(found[2]))):
        return op
    if named := re.search(r'error: .*(?:\n.*)?"onnx\.(\w+)"', output):
        return Hint(kind=named[1])
    description = next((match[1] for match in _DISPATCH.finditer(output) if match[1]), "")
    words = next((words for part, words in _DISPATCH_WORDS.items() if part in description), None)
    sizes = tuple(map(int, re.findall(r"(?<=[_x])\d+(?=[_x])", description)))
    return Hint(words=words, sizes=sizes) if words else None


def dispatch_name(output: str) -> str | None:
    """The first that the output names, with its description if it has one."""
    names = [match[0].removeprefix("module_") for match in _DISPATCH.finditer(output)]
    return max((name for name in names if f"{name}_".startswith(f"{names[0]}_")), key=len) if names else None


def _imported_op(mlir: Path, line: int) -> Hint | None:
    """The importer writes one line for each node, in order, so a line is the n-th node of its kind."""
    with mlir.open("rb") as file:
        kinds = [found and found[1].decode() for found in map(_ONNX_OP.search, itertools.islice(file, line))]
    if not kinds or not kinds[-1] or kinds[-1] == "Constant":
        return None
    return Hint(kind=kinds[-1], ordinal=kinds.count(kinds[-1]) - 1)
