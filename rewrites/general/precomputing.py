"""Store weights in the form in which they are used, where a model unpacks or transposes them in each run."""

import hashlib
import math
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ..builder import DoesNotApply, numbers_of, require
from ..graphs import bodies_of
from ..rule import Selection, model_rule, place_of, selected

_LEAST_WEIGHT_ELEMENTS = 1025  # smaller constants are left to `fold_constants`
_MOST_BYTES = 3 << 29  # of the new weights. They are held in memory, and a model's file ends at 2 GB
_RANDOM = ("Bernoulli", "Dropout", "Multinomial", "RandomNormalLike", "RandomUniformLike")


@model_rule("no operand is computed from weights alone", is_local=True)
def precompute_weights(model: ir.Model, selection: Selection) -> list[str]:
    """Store the weights as they are used: unpacked, scaled or transposed ahead of time."""
    from_weights = _from_weights(model)
    readers = [node for node in selected(model, selection) if from_weights.isdisjoint(node.outputs)]
    wanted = {value: None for node in readers for value in node.inputs if value in from_weights}
    operands = [value for value in wanted if value and value.producer() and numbers_of(value) is None]
    require(sum(map(_declared_bytes, operands)) <= _MOST_BYTES, "the weights would be too large")
    stored: dict[object, ir.Value] = {}  # equal weights, as in the branches of an If, are stored once
    places, size = [], 0
    for value in operands:
        numbers = np.asarray(_computed(value, model.opset_imports[""], {}), order="C")
        key = numbers.dtype, numbers.shape, hashlib.sha256(numbers.reshape(-1).view(np.uint8).data).digest()
        if key not in stored:
            size += numbers.nbytes
            require(size <= _MOST_BYTES, "the weights would be too large")
            tensor = ir.tensor(numbers, name=f"precomputed_{key[2].hex()[:12]}_{len(stored)}")
            stored[key] = ir.val(tensor.name, tensor.dtype, ir.Shape(numbers.shape), const_value=tensor)
            model.graph.register_initializer(stored[key])
        for node, position in value.uses():
            node.replace_input_with(position, stored[key])
            places.append(place_of(node))
    return list(dict.fromkeys(places))


def _from_weights(model: ir.Model) -> set[ir.Value]:
    """Return the weights, and the values that follow from those and from other constants alone."""
    constants = {value for graph in model.graphs() for value in graph.initializers.values()}
    constants -= set(model.graph.inputs)
    weights = {value for value in constants if _is_large(value.const_value)}
    for node in model.graph.all_nodes():
        is_plain = node.domain == "" and node.op_type not in _RANDOM and not bodies_of(node)
        if node.op_type == "Constant":
            constants.update(node.outputs)
            weights.update(one for one in node.outputs if _is_large(ir.convenience.get_const_tensor(one)))
        elif is_plain and node.inputs and constants.issuperset(filter(None, node.inputs)):
            constants.update(node.outputs)
            weights.update(() if weights.isdisjoint(node.inputs) else node.outputs)
    return weights


def _is_large(tensor: ir.TensorProtocol | None) -> bool:
    return tensor is not None and tensor.size >= _LEAST_WEIGHT_ELEMENTS


def _declared_bytes(value: ir.Value) -> float:
    if value.dtype is None or value.shape is None or not value.shape.is_static():
        return 0
    return math.prod(value.shape.numpy()) * value.dtype.itemsize


def _computed(value: ir.Value, opset: int, known: dict[ir.Value, NDArray[Any]]) -> NDArray[Any]:
    from onnx.reference import ReferenceEvaluator  # slow to import, and most runs never need it

    node, numbers = value.producer(), numbers_of(value)
    if numbers is not None or node is None or value in known:
        return known[value] if numbers is None else numbers
    feed = {one.name or "": _computed(one, opset, known) for one in node.inputs if one is not None}
    try:
        with np.errstate(all="ignore"):
            results: Any = ReferenceEvaluator(ir.serde.serialize_node(node), {"": opset}).run(None, feed)
    except Exception as error:  # the evaluator raises whatever numpy does
        raise DoesNotApply(f"its {node.op_type} of weights cannot be worked out") from error
    require(isinstance(results[0], np.ndarray | np.generic), "its weights are no tensor")
    known.update(zip(node.outputs, map(np.asarray, results), strict=False))
    return known[value]
