"""Give the driver inputs of ours. Those that it makes up may be wrong indices, or outside an op's domain."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from reducer.core import Array, Case, files
from reducer.core.commands import Command, Comparison, Margins, Timer
from reducer.core.runtime import Runtime
from reducer.stages import INFERENCE, NUMERICS

LOAD = "--load-arg"
_TYPES = {
    "float16": "half",
    "float32": "float",
    "float64": "double",
    "bfloat16": "bf16",
    **{f"float8_{kind}": f"fp8{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
}
_NARROWED = {"--bf16": "bfloat16", "--fp16": "float16"}  # given both, the driver takes the first
_NARROW_TOLERANCE = 8e-2


def argument_files(case: Case) -> dict[str, tuple[str, Array]]:
    """Return each input's file and value, by its name. Those that the user's own flags set are left out."""
    theirs = {
        word.removeprefix("@")
        for flag in case.flags
        if flag.name in (LOAD, "--fill0", "--fill1")
        for word in flag.words[1:]
    }
    fed = enumerate(files.fed_inputs(case).items())
    return {name: (f"inputs/argument_{n}.msgpack", array) for n, (name, array) in fed if name not in theirs}


def as_argument(array: Array) -> bytes:
    """Return an array as MIGraphX stores an argument. A scalar has one element, and a stride of 0."""
    lens = list(array.shape) or [1]
    strides = [math.prod(lens[axis + 1 :]) if array.ndim else 0 for axis in range(len(lens))]
    type_ = f"{_TYPES.get(array.dtype.name, array.dtype.name)}_type"
    shape = {"type": type_, "lens": lens, "strides": strides, "sub_shapes": [], "dynamic_dimensions": []}
    return msgspec.msgpack.encode({"shape": shape, "data": [array.tobytes()]})


class DriverRuntime(Runtime):
    judges_itself = True

    def __init__(self, command: Callable[[Case, str], Command]) -> None:
        self._command = command

    def timer(self, case: Case) -> Timer:
        command = self._command(case, INFERENCE)
        argv = (command.argv[0], "perf", *command.argv[2:], "--iterations", "10")
        return Timer(replace(command, argv=argv), "Total time:", is_cpu_time=False)

    def outputs(self, case: Case, folder: Path, expected: Sequence[Array]) -> list[Array]:
        raise ValueError("the driver writes no outputs")

    def comparison(self, case: Case, expected: Sequence[Array], margins: Margins) -> Comparison:
        raise ValueError("the driver compares with its own reference")

    def narrowing(self, case: Case) -> tuple[str, float] | None:
        names = {flag.name for flag in case.flags}
        found = [dtype for name, dtype in _NARROWED.items() if name in names]
        if not found:
            return None
        words = " ".join(self._command(case, NUMERICS).argv)
        given = re.findall(r" --(?:rms-tol|atol|rtol)[ =](\d*\.?\d+(?:e[-+]?\d+)?)", words)
        return found[0], min(map(float, given), default=_NARROW_TOLERANCE)
