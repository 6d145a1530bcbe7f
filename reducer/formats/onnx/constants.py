"""What a model knows at compile time: the values that follow from its constants and static shapes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from onnx import ModelProto, NodeProto, helper

from reducer.core.graph import Tag, Type
from reducer.core.program import Array, Observe
from reducer.formats.onnx import ops, protos
from reducer.formats.onnx.weights import Weights

_PASS_THROUGH = frozenset({"Identity", "Squeeze", "Unsqueeze", "Reshape"})
_LONGEST_SHAPE = 32

Partial = list[int | None]  # a shape, or a piece of one, with None for each dynamic size


class ConstantPropagation:
    """Settles in one pass which values are known, and works out their numbers on demand.

    Several threads may ask at once. Only finished numbers are shared, and only those that follow from the
    model alone, so no answer depends on who asked before.
    """

    def __init__(self, model: ModelProto, types: Mapping[str, Type | None], weights: Weights) -> None:
        self._types = types
        self._weights = weights
        self._versions = protos.opsets(model)
        self._tensors = dict(protos.tensors(model))
        self._producers: dict[str, NodeProto] = {}
        self._arrays: dict[str, Array] = {}
        self._partial: dict[str, Partial] = {}
        self.known = {name for name in self._tensors if not (types.get(name) or Type("")).is_data}
        # Values whose shape is static, whether or not shape inference can tell.
        self._fixed = {name for name, type_ in types.items() if type_ and type_.elements is not None}
        for node in protos.nodes(model.graph):
            self._learn(node)

    def _learn(self, node: NodeProto) -> None:
        inputs, outputs = list(node.input), list(node.output)
        self._producers.update(dict.fromkeys(outputs, node))
        if not protos.is_standard(node) or (outputs and outputs[0] in self._tensors):
            return
        unknown = [position for position, name in enumerate(inputs) if name and name not in self.known]
        kind = node.op_type
        if Tag.DATA_SHAPED not in ops.tags_of(kind) and all(
            inputs[position] in self._fixed and not ops.is_shape_position(kind, position)
            for position in unknown
        ):
            self._fixed.update(outputs)
        if not unknown:
            if not protos.is_random(node) and not protos.bodies_of(node):
                self.known.update(outputs)
        elif (partial := self._trace(node, inputs)) is not None and outputs:
            self._partial[outputs[0]] = partial
            if None not in partial:
                self.known.add(outputs[0])
        if kind in ("Shape", "Size") and self._fixed.issuperset(inputs):
            self.known.update(outputs)

    def _trace(self, node: NodeProto, inputs: list[str]) -> Partial | None:
        """Follow a partly static shape through the ops that pick and join its sizes."""
        kind = node.op_type
        if kind == "Shape":
            dims = dims_read_by(node, self._types)
            return None if dims is None else [dim if isinstance(dim, int) else None for dim in dims]
        if self._partial.keys().isdisjoint(inputs):
            return None
        pieces = [self._piece(name) for name in inputs]
        whole = [piece for piece in pieces if piece is not None]
        if pieces[0] is not None and (kind in _PASS_THROUGH or (kind == "Cast" and self._is_index(node))):
            return pieces[0]
        if len(whole) < len(pieces):
            return None
        if kind == "Concat":
            return [size for piece in whole for size in piece]
        data, *rest = whole
        picks = [[number for number in piece if number is not None] for piece in rest]
        if picks != rest:
            return None
        if kind == "Gather" and picks and all(-len(data) <= index < len(data) for index in picks[0]):
            return [data[index] for index in picks[0]]
        if kind == "Slice" and len(picks) >= 2 and all(len(piece) == 1 for piece in picks):
            return data[picks[0][0] : picks[1][0] : (picks[3][0] or 1) if len(picks) > 3 else 1]
        return None

    def _is_index(self, node: NodeProto) -> bool:
        return (self._types.get(node.output[0]) or Type("")).dtype in ("int32", "int64")

    def _piece(self, name: str) -> Partial | None:
        if name in self._partial:
            return self._partial[name]
        # Exporters wrap each constant of a shape in an Unsqueeze; anything dearer is left alone here.
        producer = self._producers.get(name)
        if producer is not None and producer.op_type == "Unsqueeze" and name in self.known:
            name = producer.input[0]
        array = self.constant(name) if name in self.known else None
        if array is None or array.ndim > 1 or array.dtype.kind != "i" or array.size > _LONGEST_SHAPE:
            return None
        return list(map(int, array.flat))

    def constant(self, name: str) -> Array | None:
        return self._weights.array(self._tensors[name]) if name in self._tensors else None

    def evaluate(self, name: str, observe: Observe) -> Array | None:
        """Return the numbers of a known value, or None if they cannot be had."""
        found: dict[str, Array | None] = {}
        observed = False
        pending = [name]
        while pending:
            current = pending[-1]
            node = None if current in self._tensors else self._producers.get(current)
            if current in found:
                pending.pop()
            elif current in self._arrays:
                found[current] = self._arrays[current]
            elif node is None:
                found[current] = self.constant(current)
            elif (direct := self._from_shapes(current, node)) is not None:
                found[current] = direct
            elif not self.known.issuperset(filter(None, node.input)):
                found |= {current: None} | self._observed_shapes(node, observe)
                observed = True
            elif waiting := [read for read in node.input if read and read not in found]:
                pending += waiting
            else:
                found |= dict.fromkeys(node.output) | self._run(node, found)
        if not observed:
            self._arrays.update({value: array for value, array in found.items() if array is not None})
        return found[name]

    def _from_shapes(self, name: str, node: NodeProto) -> Array | None:
        type_, partial = self._types.get(name), self._partial.get(name, [None])
        if type_ and type_.dims is not None and type_.elements == len(partial) and None not in partial:
            return np.array(partial, type_.dtype).reshape(tuple(map(int, type_.dims)))
        if node.op_type not in ("Shape", "Size"):
            return None
        source = self._types.get(node.input[0])
        if source and source.elements is not None:
            return np.array(
                source.elements if node.op_type == "Size" else self._trace(node, [*node.input]), "int64"
            )
        return None

    def _observed_shapes(self, node: NodeProto, observe: Observe) -> dict[str, Array]:
        """Return the shapes that are static, but not to shape inference. One run settles them all."""
        if node.op_type not in ("Shape", "Size"):
            return {}
        shapes = [known for known, maker in self._producers.items() if maker.op_type in ("Shape", "Size")]
        return dict(observe([known for known in shapes if known in self.known]))

    def _run(self, node: NodeProto, found: Mapping[str, Array | None]) -> dict[str, Array]:
        return {
            name: np.asarray(value, type_.dtype if (type_ := self._types.get(name)) else None)
            for name, value in evaluated(node, found, self._versions).items()
        }


def dims_read_by(shape: NodeProto, types: Mapping[str, Type | None]) -> tuple[int | str, ...] | None:
    """Return the dims that a Shape node gives, or None if the rank of its operand is not known."""
    dims = (types.get(shape.input[0]) or Type("")).dims
    bounds = {attribute.name: attribute.i for attribute in shape.attribute}
    return None if dims is None else dims[bounds.get("start") : bounds.get("end")]


def evaluated(
    node: NodeProto, operands: Mapping[str, Array | None], versions: Mapping[str, int]
) -> dict[str, Array]:
    """Return the tensors that one node computes, or none if it cannot be worked out."""
    from onnx.reference import ReferenceEvaluator

    feed = {name: operands[name] for name in node.input if name}
    if any(array is None for array in feed.values()):
        return {}
    outputs = [name for name in node.output if name]
    declare = helper.make_empty_tensor_value_info
    graph = helper.make_graph([node], "fold", list(map(declare, feed)), list(map(declare, outputs)))
    try:
        with np.errstate(all="ignore"):
            values = ReferenceEvaluator(graph, opsets=dict(versions)).run(None, feed)
    except Exception:  # the evaluator raises whatever numpy does; the op then simply stays
        return {}
    pairs = zip(outputs, values, strict=False)
    return {name: np.asarray(value) for name, value in pairs if isinstance(value, np.ndarray | np.generic)}
