"""An exported program as plain data: inputs, weights, calls of ops, and outputs."""

from __future__ import annotations

import hashlib
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  # it teaches numpy the names of bfloat16 and the float8 types
import numpy as np

from reducer.core import Array, Type
from reducer.core.program import HEAVY_BYTES
from reducer.system import folders


@dataclass(frozen=True)
class Ref:
    """An argument that is an input, a weight or the result of a call."""

    name: str


@dataclass(frozen=True)
class Code:
    """An argument that is spelt as it is here, such as `torch.float16`."""

    text: str


@dataclass(frozen=True)
class Function:
    """An argument that is a branch or a loop's body. It reads only its parameters, and is never edited."""

    name: str
    parameters: tuple[str, ...]
    calls: tuple[Call, ...]
    result: Any


@dataclass(frozen=True)
class Argument:
    name: str  # empty where it can only be given by position
    value: Any  # a Python constant, one of the three classes above, or a list of any of those
    plain: Any = ...  # the value that asks for nothing special, if there is one
    has_default: bool = False  # the plain value need not be written
    is_keyword: bool = False

    @property
    def is_plain(self) -> bool:
        return bool(self.plain is not ... and self.value == self.plain)

    @property
    def reads(self) -> list[str]:
        return [leaf.name for leaf in leaves(self.value) if isinstance(leaf, Ref)]


@dataclass(frozen=True)
class Call:
    id: str
    target: str  # as the script spells it, such as `aten.add.Tensor`
    arguments: tuple[Argument, ...]
    outputs: tuple[str, ...]
    unpacks: bool = False  # it returns a sequence, even of one
    label: str = ""  # the user's line

    @property
    def kind(self) -> str:
        """The op without its overload, such as `aten.add`."""
        return ".".join(self.target.removeprefix("torch.ops.").split(".")[:2])

    @property
    def reads(self) -> list[str]:
        return [name for argument in self.arguments for name in argument.reads]

    def mapped(self, change: Callable[[Any], Any]) -> Call:
        """Return the call with a change made to each leaf of its arguments."""
        arguments = (replace(one, value=mapped(one.value, change)) for one in self.arguments)
        return replace(self, arguments=tuple(arguments))


@dataclass(frozen=True)
class Spec:
    """A tensor's type, and a shape that it can have."""

    dtype: str
    dims: tuple[int | str, ...]
    example: tuple[int, ...]

    @property
    def type(self) -> Type:
        return Type(self.dtype, self.dims)


@dataclass(frozen=True)
class Weight:
    """Numbers in a file that is named for its content. They are in memory only while they are used."""

    dtype: str
    shape: tuple[int, ...]
    path: Path
    is_parameter: bool = False  # it was a parameter or a buffer of the model, and not a mere constant

    @classmethod
    def of(cls, array: Array, store: Path, is_parameter: bool = False) -> Weight:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        path = store / hashlib.sha256(data).hexdigest()
        if not path.exists():
            # Two edits may make the same numbers at once, so a file is whole before it has its name.
            with folders.writing_to(store), tempfile.NamedTemporaryFile(dir=store, delete=False) as file:
                file.write(data)
            Path(file.name).replace(path)
        return cls(array.dtype.name, array.shape, path, is_parameter)

    @property
    def spec(self) -> Spec:
        return Spec(self.dtype, self.shape, self.shape)

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def is_heavy(self) -> bool:
        return self.bytes > HEAVY_BYTES

    def array(self) -> Array:
        """A large one is mapped. Each mapping holds a file open, so the many small ones are read."""
        if self.bytes < 1 << 20:
            return np.fromfile(self.path, self.dtype).reshape(self.shape)
        return np.asarray(np.memmap(self.path, self.dtype, "c", shape=self.shape))


@dataclass(frozen=True)
class Module:
    inputs: Mapping[str, Spec]
    weights: Mapping[str, Weight]
    calls: tuple[Call, ...]
    outputs: tuple[str, ...]
    externalises: bool = False  # as by aot.externalize_module_parameters

    @property
    def external(self) -> list[str]:
        """The weights that the MLIR names, and does not hold."""
        weights = self.weights.items() if self.externalises else ()
        return [name for name, weight in weights if weight.is_heavy or weight.is_parameter]

    def needed_for(self, names: tuple[str, ...]) -> Module:
        """Return the part that computes these values."""
        needed, calls = set(names), []
        for call in reversed(self.calls):
            if needed.intersection(call.outputs):
                needed.update(call.reads)
                calls.append(call)
        return replace(self, calls=tuple(reversed(calls)), outputs=names).without_unused()

    def without_unused(self) -> Module:
        used = {*self.outputs, *(name for call in self.calls for name in call.reads)}
        inputs = {name: spec for name, spec in self.inputs.items() if name in used}
        weights = {name: weight for name, weight in self.weights.items() if name in used}
        return replace(self, inputs=inputs, weights=weights)

    def substituted(self, values: Mapping[str, Any]) -> Module:
        """Return the module in which calls are given these in place of the values of those names."""

        def substitute(leaf: Any) -> Any:
            return values.get(leaf.name, leaf) if isinstance(leaf, Ref) else leaf

        return replace(self, calls=tuple(call.mapped(substitute) for call in self.calls))

    def renamed(self, names: Mapping[str, str]) -> Module:
        def new(name: str) -> str:
            return names.get(name, name)

        calls = self.substituted({old: Ref(name) for old, name in names.items()}).calls
        return Module(
            {new(name): spec for name, spec in self.inputs.items()},
            {new(name): weight for name, weight in self.weights.items()},
            tuple(replace(call, outputs=tuple(map(new, call.outputs))) for call in calls),
            tuple(map(new, self.outputs)),
            self.externalises,
        )


@dataclass(frozen=True)
class Trace:
    """What exporting a module has shown."""

    specs: Mapping[str, Spec]  # of each tensor
    numbers: Mapping[str, int | float]  # the sizes, and what is computed from them, that are not dynamic
    decompositions: Mapping[str, str]  # by target: Python for a table in which PyTorch decomposes it
    locations: Mapping[str, str] = field(default_factory=dict)  # by call: "line:column" in the MLIR


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple):
        items = [mapped(item, change) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return change(value)
