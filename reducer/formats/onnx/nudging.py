"""A copy of a model in which values are moved in their last digits, by amounts that each run is fed."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from copy import deepcopy

import ml_dtypes
import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from reducer.core.program import Array
from reducer.core.reference import APPROXIMATION, EXACT_UP_TO, Nudges
from reducer.formats.onnx import protos

_PHASE = "nudge/phase"
_ANY_OPSET = 17
_LAST_RANDOM_OPSET = 21  # ONNX Runtime has no kernel for the random ops of later ones
_PRIME = 16_777_213
_LEAST_FLOAT16 = 2.0**-24


def feeds_of(nudges: Nudges, inputs: Mapping[str, Array]) -> list[dict[str, Array]]:
    """An interpreter may draw the same numbers in every run, so each run multiplies them by its own phase."""
    random = np.random.default_rng(nudges.seed)
    return [
        {
            **inputs,
            **{_size(dtype): np.array(size, np.float32) for dtype, size in sizes.items()},
            _PHASE: np.array(random.uniform(100, 1000), np.float32),
        }
        for sizes in nudges.sizes
    ]


def nudged(model: ModelProto, nudges: Nudges) -> ModelProto:
    """The added ops are all in opset 7, but for those that only a newer model gets."""
    model, writer = deepcopy(model), _Writer(nudges, protos.opsets(model).get("", _ANY_OPSET))
    for graph in reversed(list(protos.graphs(model))):  # a body is copied along with the node that holds it
        protos.refill(graph.node, [one for node in graph.node for one in writer.around(node)])
    protos.refill(model.graph.node, [*writer.constants.values(), *model.graph.node])
    for name in (_PHASE, *map(_size, nudges.sizes[0])):
        model.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, []))
    if "" not in protos.opsets(model):
        model.opset_import.append(helper.make_opsetid("", _ANY_OPSET))
    return model


def _size(dtype: str) -> str:
    return f"nudge/{dtype}"


class _Writer:
    def __init__(self, nudges: Nudges, opset: int) -> None:
        self.constants: dict[str, NodeProto] = {}
        self._nudges, self._opset = nudges, opset
        self._numbers = itertools.count()
        self._nodes: list[NodeProto] = []

    def around(self, node: NodeProto) -> list[NodeProto]:
        """Return the node, between those that move its operands and its results."""
        self._nodes = []
        operands = self._nudges.operands.get(protos.node_id(node), ())
        moved = {name: self._moved(name, self._nudges.dtypes[name], False) for name in operands}
        node.input[:] = [moved.get(name, name) for name in node.input]
        self._nodes.append(node)
        for position, name in enumerate(node.output):
            if name in self._nudges.results:
                node.output[position] = unmoved = f"nudge/{next(self._numbers)}"
                self._moved(
                    unmoved,
                    self._nudges.dtypes[name],
                    self._nudges.results[name],
                    self._nudges.sums.get(name, 0),
                )
                self._nodes[-1].output[0] = name
        return self._nodes

    def _moved(self, value: str, dtype: str, is_approximated: bool, as_sum: float = 0) -> str:
        add, number = self._add, self._constant
        single = self._cast(value, dtype, "float32")
        draw = add("Mul", self._drawn(single), _PHASE)
        share = add("Sub", add("Sub", draw, add("Floor", draw)), number(0.5))
        change = add("Mul", share, add("Add", _size(dtype), _size(dtype)))

        size = add("Abs", single)
        highest = min(float(ml_dtypes.finfo(dtype).max), 3e38) / 2  # type: ignore[no-untyped-call]
        is_large = add("And", add("Greater", size, number(EXACT_UP_TO)), add("Less", size, number(highest)))
        is_rounded = add("Or", add("Less", add("Floor", size), size), is_large)
        wide = "float64" if dtype == "float64" else "float32"
        relative = add("Mul", change, self._cast(is_rounded, "bool", "float32"))
        factor = add("Add", self._cast(relative, "float32", wide), self._cast(number(1), "float32", wide))
        moved = add("Mul", value if dtype == wide else single, factor)
        if is_approximated:
            moved = add("Add", moved, self._cast(add("Mul", change, number(APPROXIMATION)), "float32", wide))
        if as_sum:  # a small sum has had large parts, so the usual size of the others counts too
            parts = add("Add", size, add("ReduceMean", size, keepdims=0))
            moved = add("Add", moved, add("Mul", add("Mul", change, number(as_sum)), parts))
        if dtype == "float16":  # ONNX Runtime drops the last cast, and would so keep the smallest numbers
            steps = add("Floor", add("Add", add("Div", moved, number(_LEAST_FLOAT16)), number(0.5)))
            moved = add("Mul", steps, number(_LEAST_FLOAT16))
        return self._cast(moved, wide, dtype)

    def _drawn(self, like: str) -> str:
        """Return numbers from 0 to 1. Where no op draws them, they are a hash of each element's position."""
        add, seed = self._add, (self._nudges.seed * 100_003 + next(self._numbers)) % 2**24
        if self._opset <= _LAST_RANDOM_OPSET:
            return add("RandomUniformLike", like, seed=float(seed))
        first, step, prime = (self._constant(number, "int64") for number in (0, 1, _PRIME))
        hashed = add(
            "Add", add("Range", first, add("Size", like), step), self._constant(seed * 7919, "int64")
        )
        for _ in range(2):
            hashed = add("Mod", hashed, prime)
            hashed = add("Mul", add("Add", hashed, self._constant(seed, "int64")), hashed)
        shares = add("Div", self._cast(add("Mod", hashed, prime), "int64", "float32"), self._constant(_PRIME))
        return add("Reshape", shares, add("Shape", like), allowzero=1)

    def _add(self, kind: str, *operands: str, **attributes: float) -> str:
        result = f"nudge/{next(self._numbers)}"
        self._nodes.append(helper.make_node(kind, operands, [result], None, None, None, None, **attributes))
        return result

    def _cast(self, value: str, old: str, new: str) -> str:
        return value if old == new else self._add("Cast", value, to=protos.dtype_code(new))

    def _constant(self, number: float, dtype: str = "float32") -> str:
        name = f"nudge/{dtype} {number}"
        if name not in self.constants:
            tensor = numpy_helper.from_array(np.array(number, dtype))
            self.constants[name] = helper.make_node("Constant", [], [name], value=tensor)
        return name
