"""Compute ahead of time what does not depend on the inputs."""

import contextlib
import logging
import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from ..builder import Builder, DoesNotApply, attribute, known, numbers_of, require, required
from ..graphs import bodies_of, keeping_interface
from ..rule import Selection, model_rule, node_rule, place_of
from ..sizes import static_dims
from ..tidying import tidy
from .casts import cast_like_as_cast

_MOST_ELEMENTS = 1 << 16  # of an operand or a result: shapes, masks and tables, and no weight matrices
_MOST_ROUNDS = 8  # each round's constants let inference find the shapes that the next one folds
_FILLING = ("ConstantOfShape", "Expand", "Tile", "Range", "EyeLike")  # may make a huge result of little


@model_rule("there is nothing to compute ahead of time")
def fold_constants(model: ir.Model, selection: Selection) -> list[str]:
    """Compute ahead of time what does not depend on the inputs' values."""
    require("" in model.opset_imports, "the model has no standard ops")
    # Folding tidies, so it works on a copy, which shares the tensors, until it is known to find something.
    copy = model.clone()
    tidy(copy)
    before = [(place_of(node), node) for node in copy.graph.all_nodes() if node.op_type != "Constant"]
    fold(copy)
    left = set(copy.graph.all_nodes())
    gone = [(place, node) for place, node in before if node not in left]
    if all(node.op_type == "Identity" for _, node in gone):
        return []
    model.graph, model.ir_version = copy.graph, copy.ir_version
    return [place for place, _ in gone]


def fold(model: ir.Model) -> None:
    from onnxscript import optimizer  # it takes half a second to import

    logging.getLogger("onnxscript").setLevel(logging.ERROR)  # it warns of each op that it leaves alone
    tidy(model)
    for _ in range(_MOST_ROUNDS):
        with contextlib.suppress(DoesNotApply):
            cast_like_as_cast.apply(model, None)  # onnxscript would drop its attributes
        nodes = set(model.graph.all_nodes())
        with contextlib.suppress(DoesNotApply):
            _split_constant.apply(model, None)  # and it folds no op with several outputs
        with keeping_interface(model), _without_defaults(model), np.errstate(all="ignore"):
            optimizer.fold_constants(
                model,
                onnx_shape_inference=True,
                input_size_limit=_MOST_ELEMENTS,
                output_size_limit=_MOST_ELEMENTS,
                should_fold=_should_fold,
            )
        tidy(model)
        if nodes == set(model.graph.all_nodes()):
            return


@node_rule("Split", domain="")
def _split_constant(op: Builder, node: ir.Node) -> list[ir.Value]:
    data, axis = required(node, 0), attribute(node, "axis", 0)
    require(math.prod(static_dims(data)) <= _MOST_ELEMENTS, "its operand is too large")
    numbers = known(numbers_of(data), "its operand is not a constant")
    ends = np.cumsum([static_dims(output)[axis] for output in node.outputs])
    return [op.constant(piece.copy()) for piece in np.split(numbers, ends[:-1], axis)]


def _should_fold(node: ir.Node) -> bool | None:
    """None leaves it to onnxscript, which keeps quantised weights as they are."""
    if node.op_type in ("Bernoulli", "Dropout"):  # these may be random
        return False
    tensors = [value.const_value for value in node.inputs if value is not None]
    if bodies_of(node) or any(tensor is None or tensor.size > _MOST_ELEMENTS for tensor in tensors):
        return False
    shape = node.outputs[0].shape
    if shape is not None and shape.is_static():
        if np.prod(shape.numpy(), dtype=float) > _MOST_ELEMENTS:
            return False
        if node.op_type in _FILLING:
            return True
    return None


@contextlib.contextmanager
def _without_defaults(model: ir.Model) -> Iterator[None]:
    """Hide the defaults of inputs, which onnxscript would take for constants."""
    defaults = {value: value.const_value for value in model.graph.inputs if value.is_initializer()}
    for value in defaults:
        del model.graph.initializers[value.name or ""]
        value.const_value = None
    try:
        yield
    finally:
        for value, tensor in defaults.items():
            value.const_value = tensor
            model.graph.register_initializer(value)
