"""Build the nodes that take another's place, each with its inferred type."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from .graphs import disconnect, refined, remove, schema_of

LOWEST_OPSET = 13  # from here on, axes and sizes are operands of nearly every op
_MOST_SHAPE_ELEMENTS = 64  # shape inference reads constants up to this size

Operand = ir.Value | NDArray[Any] | Sequence[int] | int | None
T = TypeVar("T")


class DoesNotApply(Exception):
    """A condition of a rule does not hold. The message is a clause that can follow "does not apply: "."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise DoesNotApply(reason)


def known(value: T | None, reason: str) -> T:
    """Return what a rule cannot do without, such as a static size or a constant's numbers."""
    if value is None:
        raise DoesNotApply(reason)
    return value


def require_opset(opset: int | None, lowest: int = LOWEST_OPSET) -> None:
    require((opset or 0) >= lowest, f"it needs opset {lowest}, and the model has {opset or 'none'}")


class Builder:
    """`builder.Add(x, y)` adds a node at the model's opset, and returns its output.

    An operand may also be an array. A Python integer, or a list of them, becomes an int64 constant.
    """

    def __init__(self, model: ir.Model, node: ir.Node) -> None:
        self.opset = model.opset_imports[""]
        self._node = node
        self._added: list[ir.Node] = []
        outputs = repr([node.op_type, *(value.name for value in node.outputs)])
        operands = repr([value and value.name for value in node.inputs])
        prefix = f"{node.op_type.lower()}_{hashlib.sha256((outputs + operands).encode()).hexdigest()[:8]}"
        self._names = (f"{prefix}_{number}" for number in itertools.count())

    def __getattr__(self, kind: str) -> Callable[..., ir.Value]:
        if not kind[0].isupper():
            raise AttributeError(kind)
        return lambda *operands, **attributes: self.add(kind, operands, attributes)[0]

    def add(
        self,
        kind: str,
        operands: Sequence[Operand],
        attributes: dict[str, Any] | None = None,
        outputs: int = 1,
        domain: str = "",
    ) -> Sequence[ir.Value]:
        """Add a node, and return all its outputs. An attribute that is None is left out."""
        given = {name: value for name, value in (attributes or {}).items() if value is not None}
        inputs = [self._as_value(operand) for operand in operands]
        node = ir.node(kind, inputs, given, domain=domain, num_outputs=outputs)
        for value in node.outputs:
            value.name = next(self._names)
        node.name = node.outputs[0].name
        self._added.append(node)
        if not domain:
            self._infer_types(node)
        return node.outputs

    def again(
        self, node: ir.Node, operands: Sequence[Operand] | None = None, **changes: Any
    ) -> Sequence[ir.Value]:
        """Add the same op with other operands or attributes. An attribute that is None is dropped."""
        attributes = {**node.attributes, **changes}
        operands = node.inputs if operands is None else operands
        outputs = self.add(node.op_type, operands, attributes, len(node.outputs), node.domain)
        for old, new in zip(node.outputs, outputs, strict=True):
            if not old.name:
                new.name = ""
        return outputs

    def constant(self, numbers: Any, dtype: ir.DataType | None = None) -> ir.Value:
        return self.tensor(ir.tensor(np.asarray(numbers, dtype.numpy() if dtype else None)))

    def tensor(self, tensor: ir.TensorProtocol) -> ir.Value:
        value = self.add("Constant", [], {"value": tensor})[0]
        value.const_value, value.dtype, value.shape = tensor, tensor.dtype, ir.Shape(tensor.shape.numpy())
        return value

    def like(self, numbers: Any, other: ir.Value) -> ir.Value:
        """Return a constant of another value's dtype."""
        return self.constant(numbers, dtype_of(other))

    def reduce(self, kind: str, data: ir.Value, axes: Sequence[int], keepdims: int = 0) -> ir.Value:
        """Add a ReduceSum or the like. The others took their axes as an attribute until opset 18."""
        if kind == "ReduceSum" or self.opset >= 18:
            return self.add(kind, [data, list(axes)], {"keepdims": keepdims})[0]
        return self.add(kind, [data], {"axes": list(axes), "keepdims": keepdims})[0]

    def replace_node(self, results: ir.Value | Sequence[ir.Value | None]) -> None:
        """Put the added nodes in the old node's place. Its outputs keep their names and declared types."""
        node, graph = self._node, self._node.graph
        assert graph is not None
        given = [results] if isinstance(results, ir.Value) else list(results)
        pairs = list(itertools.zip_longest(node.outputs, given[: len(node.outputs)]))
        require(
            all(new is not None for old, new in pairs if is_used(old)),
            "the rule cannot compute one of its outputs",
        )
        olds: list[ir.Value] = []
        news: list[ir.Value] = []
        for old, new in pairs:
            if new is None or not is_used(old):
                continue
            is_fresh = new.producer() in self._added and new not in news
            fresh = new if is_fresh else self.add("Identity", [new])[0]
            fresh.name, fresh.type = old.name, old.type or fresh.type
            is_declared = old.shape is not None and old.is_graph_output()
            fresh.shape = old.shape if is_declared else refined(old.shape, fresh.shape)
            olds.append(old)
            news.append(fresh)
        graph.insert_before(node, self._added)
        ir.convenience.replace_all_uses_with(olds, news, replace_graph_outputs=True)
        remove(node)

    def discard(self) -> None:
        """Forget the added nodes, so that the values which they read have no more users than before."""
        for node in self._added:
            disconnect(node)

    def _as_value(self, operand: Operand) -> ir.Value | None:
        if operand is None or isinstance(operand, ir.Value):
            return operand
        if isinstance(operand, np.ndarray):
            return self.constant(operand)
        return self.constant(operand, ir.DataType.INT64)

    def _infer_types(self, node: ir.Node) -> None:
        schema = known(
            schema_of(node, self.opset), f"it needs {node.op_type}, which opset {self.opset} lacks"
        )
        operands = [value for value in node.inputs if value is not None]
        if node.op_type == "Constant" or any(value.type is None for value in operands):
            return
        types = {value.name or "": ir.serde.serialize_value(value).type for value in operands}
        numbers = {}
        for value in operands:
            tensor = _constant_tensor(value)
            if tensor is not None and tensor.size <= _MOST_SHAPE_ELEMENTS:
                numbers[value.name or ""] = ir.serde.serialize_tensor(tensor)
        # Where inference fails, the checker will refuse the finished model.
        with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            inferred = onnx.shape_inference.infer_node_outputs(
                schema,
                ir.serde.serialize_node(node),
                types,
                numbers,
                None,
                [onnx.helper.make_opsetid("", self.opset)],
            )
            for value in node.outputs:
                if value.name in inferred:
                    value.type = ir.serde.deserialize_type_proto_for_type(inferred[value.name])
                    value.shape = ir.serde.deserialize_type_proto_for_shape(inferred[value.name])


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def operand(node: ir.Node, position: int) -> ir.Value | None:
    """Return an optional operand, or None if it is left out."""
    return node.inputs[position] if position < len(node.inputs) else None


def required(node: ir.Node, position: int) -> ir.Value:
    return known(operand(node, position), "it leaves out an operand that the rule needs")


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def dtype_of(value: ir.Value) -> ir.DataType:
    return known(value.dtype, "the dtype of an operand is not known")


def shape_of(value: ir.Value) -> ir.Shape:
    return known(value.shape, "the rank of an operand is not known")


def dims_of(value: ir.Value) -> list[int | None]:
    """Return a value's sizes, with None for the dynamic ones. The rank has to be known."""
    return [dim if isinstance(dim, int) else None for dim in shape_of(value)]


def numbers_of(value: ir.Value | None) -> NDArray[Any] | None:
    """Return a constant's numbers. An input is never a constant, even if it has a default."""
    tensor = _constant_tensor(value) if value is not None else None
    return None if tensor is None else tensor.numpy()


def integers_of(node: ir.Node, position: int) -> list[int]:
    """Return the numbers of an operand that has to be a constant, such as axes."""
    name = onnx.defs.get_schema(node.op_type).inputs[position].name
    numbers = known(numbers_of(operand(node, position)), f"its operand '{name}' is not a constant")
    return [int(number) for number in numbers.flat]


def _constant_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    node = value.producer()
    if node is not None and node.op_type == "Constant" and "value" in node.attributes:
        return node.attributes["value"].as_tensor()  # the general function would rename it
    return None if value.is_graph_input() else ir.convenience.get_const_tensor(value)
