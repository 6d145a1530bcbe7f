"""Large tensors live outside the protobuf, so that an edit costs nothing for weights that it leaves alone.

In the protobuf such a tensor is a stub: external data at "#<key>", which onnx's checker, shape inference and
version converter all accept without looking for a file.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from reducer.core.graph import Type
from reducer.core.program import HEAVY_BYTES, Array
from reducer.errors import BadInput
from reducer.formats.onnx import protos
from reducer.system import folders

_DATA_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")
_BLOCK = 8 << 20


@dataclass(frozen=True)
class Extent:
    """Bytes of an external-data file."""

    path: Path
    offset: int
    length: int

    def __len__(self) -> int:
        return self.length

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.length)

    def copy_to(self, target: BinaryIO) -> None:
        for start in range(0, self.length, _BLOCK):
            target.write(Extent(self.path, self.offset + start, min(_BLOCK, self.length - start)).read())


@dataclass(frozen=True)
class Parked:
    """A tensor that was inside its model, and waits in a temporary file to keep memory free."""

    raw: Extent | None  # its `raw_data`, if it has that
    rest: Extent  # the TensorProto without it
    folder: folders.Temporary  # which lasts for as long as this does

    def __len__(self) -> int:
        return len(self.raw or ()) + len(self.rest)

    def read_into(self, tensor: TensorProto) -> TensorProto:
        tensor.ParseFromString(self.rest.read())
        if self.raw is not None:
            tensor.raw_data = self.raw.read()
        return tensor


@dataclass
class Weights:
    """Filled when a model is loaded, then shared by all that is made from it."""

    held: list[Parked | Extent] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)
    _parking: folders.Temporary | None = None

    def take_from(self, model: ModelProto, folder: Path) -> list[str]:
        """Leave stubs for the large constants of `model`, and read all its other external tensors.

        Return the constants among those others.
        """
        external = [tensor for tensor in protos.all_tensors(model) if is_stub(tensor)]
        extents = {id(tensor): _extent(tensor.name, tensor, folder) for tensor in external}
        self.files.update(extent.path for extent in extents.values())
        for tensor in external:
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
        for _, tensor in protos.tensors(model):
            if _is_weight(tensor):
                extent = extents.pop(id(tensor), None)
                self._stub(tensor, extent or self._parked(tensor))
        for tensor in (tensor for tensor in external if id(tensor) in extents):
            tensor.raw_data = extents[id(tensor)].read()
        return [name for name, tensor in protos.tensors(model) if id(tensor) in extents]

    def _parked(self, tensor: TensorProto) -> Parked:
        self._parking = self._parking or folders.Temporary()
        path = self._parking.path / "weights"
        with folders.writing_to(path.parent), path.open("ab") as file:
            raw = (
                Extent(path, file.tell(), file.write(tensor.raw_data))
                if tensor.HasField("raw_data")
                else None
            )
            tensor.ClearField("raw_data")
            return Parked(
                raw, Extent(path, file.tell(), file.write(tensor.SerializeToString())), self._parking
            )

    def _stub(self, tensor: TensorProto, content: Parked | Extent) -> None:
        for name in _DATA_FIELDS:
            tensor.ClearField(name)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=f"#{len(self.held)}")
        self.held.append(content)

    def content(self, stub: TensorProto) -> Parked | Extent:
        return self.at(stub.external_data[0].value)

    def at(self, location: str) -> Parked | Extent:
        return self.held[int(location.removeprefix("#"))]

    def with_those_of(self, model: ModelProto) -> Weights:
        """Return these weights and the model's new ones, which become stubs. They go to a file if any did."""
        more = Weights(list(self.held), self.files)
        data = folders.new_scratch() / "weights" if self.files else None
        for _, tensor in protos.tensors(model):
            if is_stub(tensor) or not _is_weight(tensor):
                continue
            if data is None or not tensor.HasField("raw_data"):
                more._stub(tensor, more._parked(tensor))
                continue
            with data.open("ab") as file:
                more._stub(tensor, Extent(data, file.tell(), file.write(tensor.raw_data)))
        return more

    def array(self, tensor: TensorProto) -> Array | None:
        """The numbers, unless the tensor is malformed. Those in a file are mapped, not read."""
        try:
            if is_stub(tensor):
                content = self.content(tensor)
                dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
                if isinstance(content, Parked):
                    tensor = content.read_into(TensorProto())
                elif content.length == stored_bytes(tensor):
                    return np.memmap(content.path, dtype, "r", content.offset, tuple(tensor.dims))
                else:  # several elements to a byte
                    tensor = TensorProto(
                        dims=tensor.dims, data_type=tensor.data_type, raw_data=content.read()
                    )
            if tensor.data_type == TensorProto.STRING:  # as bytes, since they need not be UTF-8
                return np.array(list(tensor.string_data), object).reshape(tuple(tensor.dims))
            return numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError):
            return None

    def write(self, model: ModelProto, path: Path, external: Collection[str] = ()) -> None:
        """Write a model with each weight stored as it came: inside it, or in `<path>.data`.

        The `external` constants go there too. This fills `model` with its weights.
        """
        data = path.with_name(path.name + ".data")
        data.unlink(missing_ok=True)
        for name, tensor in protos.tensors(model):
            content = self.content(tensor) if is_stub(tensor) else None
            if isinstance(content, Parked):
                _fill(tensor, content)
            elif content is not None or (name in external and tensor.HasField("raw_data")):
                with data.open("ab") as file:
                    offset = file.tell()
                    if content is None:
                        file.write(tensor.raw_data)
                    else:
                        content.copy_to(file)
                    _refer(tensor, location=data.name, offset=offset, length=file.tell() - offset)
        path.write_bytes(model.SerializeToString())


def _fill(stub: TensorProto, content: Parked) -> None:
    """The stub's name stays. It is merged in, as protobuf assigns no name that is not UTF-8."""
    for descriptor, _ in stub.ListFields():
        if descriptor.name != "name":
            stub.ClearField(descriptor.name)
    name = stub.SerializeToString()
    content.read_into(stub)
    stub.ClearField("name")
    stub.MergeFromString(name)


def _refer(tensor: TensorProto, **place: object) -> None:
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))


def is_stub(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def _is_weight(tensor: TensorProto) -> bool:
    return Type(protos.dtype_name(tensor.data_type), tuple(tensor.dims)).is_data and is_heavy(tensor)


def is_heavy(tensor: TensorProto) -> bool:
    """Return whether a tensor holds more numbers than an issue can show. Strings are not numbers."""
    return stored_bytes(tensor) > HEAVY_BYTES and tensor.data_type != TensorProto.STRING


def stored_bytes(tensor: TensorProto) -> int:
    try:
        return math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    except KeyError:
        return 0


def _packed_bytes(tensor: TensorProto) -> int:
    """In a file, elements of under a byte share their bytes."""
    narrow = re.fullmatch(r"(?:u?int|float)([246])(_\w+)?", protos.dtype_name(tensor.data_type))
    return math.ceil(math.prod(tensor.dims) * int(narrow[1]) / 8) if narrow else stored_bytes(tensor)


def overwrite(tensor: TensorProto, array: Array) -> None:
    """Give a tensor new numbers, stored as the old ones were: some bugs are in reading one way of storing."""
    code = protos.dtype_code(array.dtype.name)
    if code == TensorProto.STRING:
        tensor.CopyFrom(
            TensorProto(name=tensor.name, data_type=code, dims=array.shape, string_data=array.flat)
        )
    elif is_stub(tensor) or tensor.HasField("raw_data") or code != tensor.data_type:
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(array), tensor.name))
    else:
        tensor.CopyFrom(helper.make_tensor(tensor.name, code, array.shape, array.ravel()))


def _extent(name: str, tensor: TensorProto, folder: Path) -> Extent:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    path = folder / location
    # A model hub's cache links a model and its data into one other folder; that is the model's folder too.
    if Path(location).is_absolute() or ".." in Path(location).parts or not _stays_with_model(path, folder):
        raise BadInput(
            f"tensor {name!r} keeps its data in {location!r}, outside the model's folder; "
            "save the model and its data in one folder"
        )
    if not path.is_file():
        raise BadInput(f"the model's external-data file {path} is missing; put it beside the model")
    size = path.stat().st_size
    try:
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", _packed_bytes(tensor)))
    except ValueError:
        offset = length = -1
    if min(offset, length) < 0 or offset + length > size:
        raise BadInput(
            f"{path} is too short for tensor {name!r}; copy it again (with Git LFS, `git lfs pull`)"
        )
    return Extent(path.resolve(), offset, length)


def _stays_with_model(path: Path, folder: Path) -> bool:
    if path.resolve().is_relative_to(folder.resolve()):
        return True
    return any(
        model.resolve().parent == path.resolve().parent for model in folder.glob("*.onnx") if model != path
    )
