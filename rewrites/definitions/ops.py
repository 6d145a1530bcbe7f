"""What a definition is given: the node that it replaces, and the means to add others."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ..builder import Builder, attribute, integers_of, is_used, operand, require, required
from ..rule import Replacement, Rule, node_rule
from .tensor import Number, Size, Tensor, emit

BOOL, INT32, INT64, FLOAT = ir.DataType.BOOL, ir.DataType.INT32, ir.DataType.INT64, ir.DataType.FLOAT
MICROSOFT = "com.microsoft"

Results = Sequence[Tensor | None]


class Node:
    """The node that is being replaced."""

    def __init__(self, builder: Builder, node: ir.Node) -> None:
        self._builder, self._node = builder, node
        self.kind = node.op_type
        self.attributes = {name: attribute(node, name) for name in node.attributes}
        self.operands = [self.optional(position) for position in range(len(node.inputs))]
        self.output_count = len(node.outputs)

    def input(self, position: int) -> Tensor:
        return Tensor(self._builder, required(self._node, position))

    def inputs(self, count: int) -> list[Tensor]:
        return [self.input(position) for position in range(count)]

    def optional(self, position: int) -> Tensor | None:
        value = operand(self._node, position)
        return None if value is None else Tensor(self._builder, value)

    def lacks(self, *positions: int) -> bool:
        return all(operand(self._node, position) is None for position in positions)

    def integers(self, position: int) -> list[int] | None:
        """Return an optional operand that has to be constant."""
        return None if self.lacks(position) else self.required_integers(position)

    def required_integers(self, position: int) -> list[int]:
        return integers_of(self._node, position)

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def require_only(self, names: str) -> None:
        """Refuse other attributes. Ops outside the standard gain new ones without a new version."""
        require(set(self.attributes) <= set(names.split()), "it has an attribute that the rule does not know")

    def is_used(self, output: int) -> bool:
        return output < self.output_count and is_used(self._node.outputs[output])

    def declared_size(self, axis: int, output: int = 0) -> int | None:
        """Return an output's size, if the model states it."""
        shape = self._node.outputs[output].shape if output < self.output_count else None
        size = None if shape is None else shape[axis]
        return size if isinstance(size, int) else None


class Ops:
    """`op.Floor(x)` adds any op. A size, or a list of sizes, may stand for an int64 operand."""

    def __init__(self, builder: Builder) -> None:
        self.builder, self.opset = builder, builder.opset
        self.add = functools.partial(emit, builder)

    def __getattr__(self, kind: str) -> Callable[..., Tensor]:
        if not kind[0].isupper():
            raise AttributeError(kind)
        return lambda *operands, **attributes: self.add(kind, operands, attributes)[0]

    def tensor(self, number: Number | Sequence[float], dtype: ir.DataType = INT64) -> Tensor:
        if isinstance(number, Tensor):
            return number.cast(dtype)
        return Tensor(self.builder, np.asarray(number, dtype.numpy()))

    def arange(self, size: Size) -> Tensor:
        return self.Range(0, size, 1).with_shape([size])

    def full(self, shape: Sequence[Size], number: float, dtype: ir.DataType) -> Tensor:
        return self.tensor(number, dtype).expand(*shape)

    def where(self, condition: Tensor, chosen: Tensor, otherwise: Number) -> Tensor:
        return self.Where(condition, chosen, chosen.like(otherwise))

    def concat(self, pieces: Sequence[Tensor], axis: int) -> Tensor:
        return pieces[0] if len(pieces) == 1 else self.Concat(*pieces, axis=axis % pieces[0].rank)

    def stack(self, pieces: Sequence[Tensor], axis: int) -> Tensor:
        return self.concat([piece.unsqueeze(axis) for piece in pieces], axis)

    def flip(self, data: Tensor, axis: int) -> Tensor:
        return data.take(data.size(axis) - 1 - self.arange(data.size(axis)), axis)

    def pad(self, data: Tensor, axis: int, before: Size, after: Size) -> Tensor:
        """Add zeros along one axis."""
        if before == 0 and after == 0:
            return data
        pads: list[Size] = [0] * (2 * data.rank)
        pads[axis % data.rank], pads[axis % data.rank + data.rank] = before, after
        shape = data.shape
        shape[axis] += before + after
        return self.Pad(data, pads).with_shape(shape)

    def pad_or_cut(self, data: Tensor, axis: int, before: Size, after: Size) -> Tensor:
        """Add zeros along one axis, or take elements away where an amount is negative."""
        padded = self.pad(data, axis, larger(before, 0), larger(after, 0))
        if larger(-before, 0) == 0 and larger(-after, 0) == 0:
            return padded
        return padded.slice(axis, larger(-before, 0), data.size(axis) + before + after)


def larger(size: Size, other: int) -> Size:
    return size.at_least(other) if isinstance(size, Tensor) else max(size, other)


def plus(tensor: Tensor, bias: Tensor | None) -> Tensor:
    return tensor if bias is None else tensor + bias


def definition(
    *kinds: str, domains: Sequence[str] = ("",)
) -> Callable[[Callable[[Ops, Node], Tensor | Results]], Rule]:
    """Make a rule of a function that returns what takes the place of a node's outputs."""

    def decorate(define: Callable[[Ops, Node], Tensor | Results]) -> Rule:
        def replace(builder: Builder, node: ir.Node) -> Replacement:
            require(node.domain in domains, "it is another domain's op of the same name")
            results = define(Ops(builder), Node(builder, node))
            if isinstance(results, Tensor):
                return results.value
            return [None if result is None else result.value for result in results]

        replace.__name__, replace.__doc__ = define.__name__, define.__doc__
        return node_rule(*kinds)(replace)

    return decorate


contrib_definition = functools.partial(definition, domains=(MICROSOFT,))
