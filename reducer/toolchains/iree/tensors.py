"""iree-run-module's notation for tensors, and the layout of iree-test-suites' onnx_ops cases."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from reducer.core import Array, Case
from reducer.core.files import input_paths

_ELEMENTS = {"bool": "i1", "bfloat16": "bf16", "float8_e4m3fn": "f8E4M3FN", "float8_e5m2": "f8E5M2"}

MISMATCH_PATTERNS = {
    "values": r"\[FAILED\].*does not match",
    "nan": r"\[FAILED\].*does not match",
    "shape": r"\[FAILED\].*metadata",
    "dtype": r"\[FAILED\].*metadata",
}


def tensor_type(array: Array) -> str:
    name = array.dtype.name
    element = _ELEMENTS.get(name) or re.sub("^u?int", "i", name.replace("float", "f"))
    return "x".join([*map(str, array.shape), element])


def tensor_argument(path: str, array: Array) -> str:
    return f"@{path}" if path.endswith(".npy") else f"{tensor_type(array)}=@{path}"


def output_paths(case: Case) -> list[str]:
    types = map(case.graph.type_of, case.graph.outputs)
    raw = [type_ is not None and type_.dtype.startswith(("bfloat", "float8")) for type_ in types]
    return [f"output_{number}.{'bin' if is_raw else 'npy'}" for number, is_raw in enumerate(raw)]


def read_outputs(case: Case, folder: Path, expected: Sequence[Array]) -> list[Array]:
    outputs = []
    for number, name in enumerate(output_paths(case)):
        like = expected[number] if number < len(expected) else None
        if name.endswith(".npy"):
            array = np.load(folder / name)
        else:
            declared = case.graph.type_of(case.graph.outputs[number])
            array = np.fromfile(folder / name, declared.dtype if declared else "uint8")
            array = array.reshape(like.shape) if like is not None and like.size == array.size else array
        # IREE's integers have no sign, and its booleans may come as bytes.
        if (
            like is not None
            and {like.dtype.kind, array.dtype.kind} <= set("iub")
            and like.itemsize == array.itemsize
        ):
            array = array.view(like.dtype)
        outputs.append(array)
    return outputs


def onnx_ops_case(case: Case, expected: Sequence[Array], mlir: bytes) -> dict[str, bytes]:
    files, flags = {"model.mlir": mlir}, []
    for flag, stem, arrays in (
        ("input", "input", [array for _, array in input_paths(case)]),
        ("expected_output", "output", expected),
    ):
        for number, array in enumerate(arrays):
            files[f"{stem}_{number}.bin"] = array.tobytes()
            flags.append(f"--{flag}={tensor_type(array)}=@{stem}_{number}.bin\n")
    files["run_module_io_flags.txt"] = "".join(flags).encode()
    return {f"onnx_ops/test_repro/{name}": content for name, content in files.items()}
