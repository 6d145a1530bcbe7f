"""iree-run-module's notation for tensors, and the layout of iree-test-suites' onnx_ops cases."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np

from reducer.core import Array, Case
from reducer.core.files import input_paths

_ELEMENTS = {"bool": "i1", "bfloat16": "bf16"}
_MOST_ELEMENTS = 1 << 28  # that a log may ask for

MISMATCH_PATTERNS = {
    "values": r"\[FAILED\].*does not match",
    "nan": r"\[FAILED\].*does not match",
    "shape": r"\[FAILED\].*metadata",
    "dtype": r"\[FAILED\].*metadata",
}


def tensor_type(array: Array) -> str:
    name = array.dtype.name
    element = _ELEMENTS.get(name) or re.sub("^u?int", "i", name.replace("float", "f"))
    element = re.sub("_(.*)", lambda variant: variant[1].upper(), element)  # such as f8E4M3FN
    return "x".join([*map(str, array.shape), element])


def dtype_of(element: str) -> str:
    """Return numpy's name for an element type such as f32."""
    odd = {name: dtype for dtype, name in _ELEMENTS.items()}.get(element)
    return odd or re.sub("^f", "float", re.sub("^s?(u?)i", r"\1int", re.sub("^f8", "f8_", element.lower())))


def tensor_argument(path: str, array: Array) -> str:
    return f"@{path}" if path.endswith(".npy") else f"{tensor_type(array)}=@{path}"


def comparable(paths: Sequence[tuple[str, Array]]) -> list[tuple[str, Array]]:
    """Integers go in raw files. Those in a .npy have a sign, so never equal IREE's, which have none."""
    return [
        (str(PurePosixPath(path).with_suffix(".bin")) if array.dtype.kind in "iub" else path, array)
        for path, array in paths
    ]


def read_argument(argument: str, folders: Sequence[Path]) -> Array | Path | None:
    """Return the tensor of an --input or --expected_output in a log, if it can be had.

    A log may name any file on this machine, so only one that lies in one of `folders` is read.
    """
    found = re.fullmatch(r"(?:((?:\d+x)*)x?([a-z]+\d\w*)(?:=|$))?(@?)(.*)", argument.strip(), re.S)
    assert found is not None
    sizes, element, is_file, content = found.groups()
    file = _file_in(content, folders) if is_file else None
    if element is None or (is_file and file is None):
        return file if file and file.suffix == ".npy" else None
    dtype, shape = dtype_of(element), [int(size) for size in sizes.split("x") if size]
    try:
        if math.prod(shape) > _MOST_ELEMENTS:
            return None
        numbers = re.sub(r"[][,]", " ", content).split() or ["0"]
        if file:
            array = np.fromfile(file, dtype)
        else:
            array = np.array(numbers, np.float64 if "float" in dtype else np.int64).astype(dtype)
        array = np.full(shape, array[0]) if not file and array.size == 1 else array.reshape(shape)
    except (ValueError, TypeError, OverflowError):
        return None
    return array.view(f"V{array.itemsize}") if dtype.startswith("int") else array  # the model has the sign


def _file_in(name: str, folders: Sequence[Path]) -> Path | None:
    path = PureWindowsPath(name)
    places = ((folder, folder / form) for folder in folders for form in (path.as_posix(), path.name))
    inside = (file for folder, file in places if file.resolve().is_relative_to(folder.resolve()))
    return next((file for file in inside if file.suffix in (".bin", ".npy") and file.is_file()), None)


def output_paths(case: Case, changed: Mapping[str, str] | None = None) -> list[str]:
    """`changed` has the dtypes that the compiled function gives in the place of the declared ones."""
    dtypes = [type_.dtype if type_ else "" for type_ in map(case.graph.type_of, case.graph.outputs)]
    raw = [(changed or {}).get(dtype, dtype).startswith(("bfloat", "float8")) for dtype in dtypes]
    return [f"output_{number}.{'bin' if is_raw else 'npy'}" for number, is_raw in enumerate(raw)]


def read_outputs(
    case: Case, folder: Path, expected: Sequence[Array], changed: Mapping[str, str]
) -> list[Array]:
    outputs = []
    for number, name in enumerate(output_paths(case, changed)):
        like = expected[number] if number < len(expected) else None
        declared = case.graph.type_of(case.graph.outputs[number])
        dtype = declared.dtype if declared else "uint8"
        if name.endswith(".npy"):
            array = np.load(folder / name)
        else:
            array = np.fromfile(folder / name, changed.get(dtype, dtype))
            array = array.reshape(like.shape) if like is not None and like.size == array.size else array
        if dtype in changed:
            array = array.astype(dtype)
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
