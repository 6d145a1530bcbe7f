"""The user's input values, checked against the program."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from reducer.core.graph import Graph, Value
from reducer.core.program import Array
from reducer.core.sizes import can_generate
from reducer.errors import BadInput, first_line
from reducer.system import text

_SUFFIXES = (".npy", ".npz", ".pb", ".bin", ".raw", ".json")


def read_inputs(
    graph: Graph, named: Mapping[str, Any], sets: Sequence[str], dims: Mapping[str, int]
) -> dict[str, Array]:
    """`named` maps an input's name or position to an array, a file or JSON; each of `sets` holds several."""
    given: dict[str, Any] = {}
    for path in sets:
        given |= _read_set(Path(path), graph)
    given |= named
    inputs = {}
    sizes = dict(dims)
    for name, source in given.items():
        value = _input_named(graph, name)
        inputs[value.name] = _checked(value, _read_one(value, source, sizes), sizes)
    return inputs


def _input_named(graph: Graph, name: str) -> Value:
    inputs = {value.name: value for value in graph.inputs}
    if name not in inputs and name.isdigit() and int(name) < len(inputs):
        name = graph.inputs[int(name)].name
    if name not in inputs:
        raise BadInput(
            f"the model has no input {name!r}; its inputs are {', '.join(map(repr, inputs)) or 'none'}"
        )
    if not can_generate(inputs[name]):
        raise BadInput(f"input {name!r} is a {inputs[name].type}; only tensors of numbers can be given")
    return inputs[name]


def _read_set(path: Path, graph: Graph) -> dict[str, Any]:
    if path.is_dir():
        files = sorted(path.glob("input[_.]*"), key=lambda file: file.suffix == ".npy")
        numbered = {
            match[1]: file for file in files if (match := re.fullmatch(r"input[_.](\d+)\.\w+", file.name))
        }
        if not numbered:
            raise BadInput(f"{path} holds no input_0.pb; give a test_data_set folder, or --input NAME=FILE")
        names = {value.name for value in graph.inputs}
        protos = {
            number: _tensor_proto(file).name for number, file in numbered.items() if file.suffix == ".pb"
        }
        return {protos[n] if protos.get(n) in names else n: file for n, file in numbered.items()}
    content = _read_file(path) if path.suffix.lower() in (".npz", ".json") else path
    if isinstance(content, dict):
        return content
    if len(graph.inputs) != 1:
        raise BadInput(
            f"{path} holds one value and the model has {len(graph.inputs)} inputs; write --input NAME={path}"
        )
    return {graph.inputs[0].name: content}


def _read_one(value: Value, source: Any, sizes: Mapping[str, int]) -> Any:
    if isinstance(source, str) and (literal := _json(source)) is not None:
        return literal
    if not isinstance(source, str | Path):
        return source
    path = Path(str(source).removeprefix("@"))
    if path.suffix.lower() not in _SUFFIXES:
        raise BadInput(
            f"input {value.name!r}: {str(source)!r} is neither JSON nor a file ending in "
            f"{', '.join(_SUFFIXES)}"
        )
    content = _read_file(path)
    if isinstance(content, bytes):
        return _from_raw(value, content, path, sizes)
    if isinstance(content, dict):
        if value.name not in content and len(content) != 1:
            raise BadInput(
                f"{path} has no {value.name!r}, only {', '.join(map(repr, content))}; rename one of them"
            )
        return content.get(value.name, next(iter(content.values())))
    return content


def _json(source: str) -> Any:
    try:
        return json.loads(text.plain(source))
    except ValueError:
        return None


def _read_file(path: Path) -> Any:
    text.require_file(path, "input")
    suffix = path.suffix.lower()
    try:
        if suffix == ".json":
            return json.loads(text.plain(text.read_text(path, "input")))
        if suffix == ".pb":
            from onnx import numpy_helper

            return numpy_helper.to_array(_tensor_proto(path))
        if suffix in (".npy", ".npz"):
            loaded = np.load(path, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise BadInput(
            f"{path} is not a readable {suffix} file ({first_line(error, 90)}); save it again"
        ) from None
    return path.read_bytes()


def _tensor_proto(path: Path) -> Any:
    from google.protobuf.message import DecodeError
    from onnx import TensorProto

    try:
        return TensorProto.FromString(path.read_bytes())
    except DecodeError:
        raise BadInput(f"{path} is not an ONNX tensor; save it with onnx.save_tensor") from None


def _from_raw(value: Value, data: bytes, path: Path, sizes: Mapping[str, int]) -> Array:
    assert value.type is not None and value.type.dims is not None
    shape = [dim if isinstance(dim, int) else sizes.get(dim, -1) for dim in value.type.dims]
    if shape.count(-1) > 1:
        raise BadInput(
            f"{path} has no header, and input {value.name!r} is {value.type}; give its sizes with --dim"
        )
    try:
        return np.frombuffer(data, value.type.dtype).reshape(shape)
    except ValueError:
        raise BadInput(
            f"{path} has {len(data)} bytes, which do not fit input {value.name!r}, {value.type}; check the "
            "file and --dim"
        ) from None


def _checked(value: Value, content: Any, sizes: dict[str, int]) -> Array:
    """`sizes` gains the dynamic dims that this input settles."""
    assert value.type is not None and value.type.dims is not None
    wanted, dims = value.type, value.type.dims
    array = content if isinstance(content, np.ndarray) else _from_numbers(value, content)
    if array.dtype.name != wanted.dtype:
        raise BadInput(
            f"input {value.name!r} has dtype {array.dtype.name}, but the model wants {wanted}; convert it"
        )
    fits = array.ndim == len(dims) and all(
        size == (dim if isinstance(dim, int) else sizes.setdefault(dim, size))
        for dim, size in zip(dims, array.shape, strict=True)
    )
    if not fits:
        settled = "".join(
            f" with {dim}={sizes[dim]}" for dim in dims if isinstance(dim, str) and dim in sizes
        )
        raise BadInput(
            f"input {value.name!r} has shape {list(array.shape)}, but the model wants {wanted}{settled}; "
            "reshape it"
        )
    return array.astype(wanted.dtype)  # in this machine's byte order


def _from_numbers(value: Value, numbers: Any) -> Array:
    assert value.type is not None
    try:
        exact = np.array(numbers)
        if exact.dtype.kind not in "biuf":
            raise ValueError
        with np.errstate(all="ignore"):
            array = exact.astype(value.type.dtype)
    except (ValueError, TypeError):
        raise BadInput(
            f"input {value.name!r} is not a rectangular list of numbers; the model wants {value.type}"
        ) from None
    if not value.type.is_float and not np.array_equal(array, exact):
        raise BadInput(
            f"input {value.name!r} has numbers that dtype {value.type.dtype} cannot hold; correct them"
        )
    if array.ndim == 0 and value.type.elements == 1:
        return array.reshape([1] * len(value.type.dims or ()))
    return array
