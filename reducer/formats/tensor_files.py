"""Read the tensors that a user gives for a program's inputs or outputs, and check them against it."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from reducer.core import arrays
from reducer.core.graph import Graph, Type, Value
from reducer.core.program import Array
from reducer.errors import BadInput, first_line
from reducer.system import text

_SUFFIXES = (".npy", ".npz", ".pb", ".bin", ".json")


@dataclass(frozen=True)
class Boundary:
    """A program's inputs, or its outputs."""

    noun: str
    option: str
    values: Sequence[Value]

    @classmethod
    def inputs(cls, graph: Graph) -> Boundary:
        return cls("input", "--input", graph.inputs)

    @classmethod
    def outputs(cls, graph: Graph) -> Boundary:
        return cls(
            "output", "--expected", [graph.values[name] for name in graph.outputs if name in graph.values]
        )

    def named(self, name: str) -> Value:
        """Return the value with this name, or at this position."""
        by_name = {value.name: value for value in self.values}
        if name not in by_name and name.isdecimal() and int(name) < len(self.values):
            return self.values[int(name)]
        if name not in by_name:
            listed = ", ".join(map(repr, by_name)) or "none"
            raise BadInput(f"the model has no {self.noun} {name!r}; its {self.noun}s are {listed}")
        return by_name[name]

    def files_in(self, folder: Path) -> dict[str, Path]:
        """Return the numbered files of a test_data_set folder, by their number."""
        files = sorted(folder.glob(f"{self.noun}[_.]*"), key=lambda file: file.suffix == ".npy")
        return {found[1]: file for file in files if (found := re.fullmatch(r"\w+?[_.](\d+)\.\w+", file.name))}

    def sources_in(self, path: Path) -> dict[str, Any]:
        """Return what a file or folder of several tensors holds for each value, by the value's name."""
        if path.is_dir():
            numbered = self.files_in(path)
            if not numbered:
                raise BadInput(
                    f"{path} holds no {self.noun}_0.pb; "
                    f"give a test_data_set folder, or {self.option} NAME=FILE"
                )
            names = {value.name for value in self.values}
            own = {n: _tensor_proto(file).name for n, file in numbered.items() if file.suffix == ".pb"}
            return self.by_name({own[n] if own.get(n) in names else n: file for n, file in numbered.items()})
        content = _read_file(path) if path.suffix.lower() in (".npz", ".json") else path
        if isinstance(content, dict):
            return self.by_name(content)
        if len(self.values) != 1:
            raise BadInput(
                f"{path} holds one value and the model has {len(self.values)} {self.noun}s; "
                f"write {self.option} NAME={path}"
            )
        return {self.values[0].name: content}

    def by_name(self, sources: Mapping[str, Any]) -> dict[str, Any]:
        """np.savez calls the arrays that it is given no name for arr_0, arr_1 and so on."""
        names = {value.name for value in self.values}
        return {
            self.named(key if key in names else key.removeprefix("arr_")).name: source
            for key, source in sources.items()
        }

    def read(self, sources: Mapping[str, Any], dims: Mapping[str, int]) -> dict[str, Array]:
        """`sources` maps a name or a position to an array, a file or JSON."""
        found, sizes = {}, dict(dims)
        for name, source in self.by_name(sources).items():
            type_, label = self.named(name).type or Type(""), f"{self.noun} {name!r}"
            content = _read_one(name, label, type_, source, sizes)
            # Exporters give the dims of outputs names that they do not live up to.
            found[name] = _checked(label, type_, content, sizes if self.noun == "input" else None)
        return found


def _read_one(name: str, label: str, type_: Type, source: Any, sizes: Mapping[str, int]) -> Any:
    if isinstance(source, str) and (literal := _json(source)) is not None:
        return literal
    if not isinstance(source, str | Path):
        return source
    path = Path(source)
    if path.suffix.lower() not in _SUFFIXES:
        raise BadInput(
            f"{label}: {str(source)!r} is neither JSON nor a file ending in {', '.join(_SUFFIXES)}"
        )
    content = _read_file(path)
    if isinstance(content, bytes):
        return _from_raw(label, type_, content, path, sizes)
    if isinstance(content, dict):
        if name not in content and len(content) != 1:
            raise BadInput(
                f"{path} has no {name!r}, only {', '.join(map(repr, content))}; rename one of them"
            )
        return content.get(name, next(iter(content.values())))
    return content


def _json(source: str) -> Any:
    try:
        return json.loads(text.plain(source))
    except ValueError:
        return None


def _read_file(path: Path) -> Any:
    text.require_file(path, "tensor")
    suffix = path.suffix.lower()
    try:
        if suffix == ".json":
            return json.loads(text.plain(text.read_text(path, "tensor")))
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


def _from_raw(label: str, type_: Type, data: bytes, path: Path, sizes: Mapping[str, int]) -> Array:
    shape = [dim if isinstance(dim, int) else sizes.get(dim, -1) for dim in type_.dims or ()]
    if type_.dims is None or shape.count(-1) > 1:
        raise BadInput(
            f"{path} has no header, and {label} is {type_}; give its sizes with --dim, or use .npy"
        )
    try:
        return np.frombuffer(data, type_.dtype).reshape(shape)
    except ValueError:
        raise BadInput(
            f"{path} has {len(data)} bytes, which do not fit {label}, {type_}; check the file and --dim"
        ) from None


def _checked(label: str, wanted: Type, content: Any, sizes: dict[str, int] | None) -> Array:
    """`sizes`, where given, gains the dynamic dims that this value settles."""
    array = content if isinstance(content, np.ndarray) else _from_numbers(label, wanted, content)
    dtype = np.dtype(wanted.dtype or array.dtype.name)
    if array.dtype.name == f"void{8 * dtype.itemsize}":  # bare bytes, as numpy saves bfloat16
        array = array.view(dtype)
    if array.dtype.name != dtype.name:
        raise BadInput(f"{label} has dtype {array.dtype.name}, but the model wants {wanted}; convert it")

    def fits(dim: int | str, size: int) -> bool:
        return size == dim if isinstance(dim, int) else sizes is None or size == sizes.setdefault(dim, size)

    dims = wanted.dims
    if dims is not None and not (array.ndim == len(dims) and all(map(fits, dims, array.shape))):
        settled = "".join(f" with {dim}={size}" for dim, size in (sizes or {}).items() if dim in dims)
        raise BadInput(
            f"{label} has shape {list(array.shape)}, but the model wants {wanted}{settled}; reshape it"
        )
    return array.astype(dtype)  # in this machine's byte order


def _from_numbers(label: str, wanted: Type, numbers: Any) -> Array:
    try:
        exact = np.array(numbers)
        if exact.dtype.kind not in "biuf":
            raise ValueError
        with np.errstate(all="ignore"):
            array = exact.astype(wanted.dtype or "float32")
    except (ValueError, TypeError):
        raise BadInput(f"{label} is not a rectangular list of numbers; the model wants {wanted}") from None
    if not arrays.is_float(array) and not np.array_equal(array, exact):
        raise BadInput(f"{label} has numbers that dtype {wanted.dtype} cannot hold; correct them")
    if array.ndim == 0 and wanted.elements == 1:
        return array.reshape([1] * len(wanted.dims or ()))
    return array
