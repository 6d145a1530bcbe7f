"""The same model at a newer opset."""

from collections.abc import Callable

import numpy as np
import onnx
import onnx.version_converter
import onnx_ir as ir
from onnx_ir import DataType

from ..builder import Builder, DoesNotApply, attribute, numbers_of, require, required
from ..graphs import keeping_interface
from ..inference import infer_shapes
from ..rule import Rule, Selection
from ..weightless import weightless_proto, with_weights


def _upgrade_to(opset: int) -> Rule:
    def apply(model: ir.Model, selection: Selection) -> list[str]:
        upgrade(model, opset)
        return ["the model"]

    return Rule(f"opset-{opset}", f"Convert the model to opset {opset}.", apply, is_local=False)


opset_17, opset_18, opset_21, opset_23 = map(_upgrade_to, (17, 18, 21, 23))


def upgrade(model: ir.Model, opset: int) -> None:
    """Convert the model in place, or raise DoesNotApply and leave it as it is."""
    if "" not in model.opset_imports:  # it has only other domains' ops, and a rewrite needs standard ones
        model.opset_imports[""] = opset
        return
    old = model.opset_imports[""]
    require(old < opset, f"the model has opset {old} already")
    require(not model.functions, "the model has functions of its own, which have to be inlined first")
    proto, weights = weightless_proto(model)
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)], ignore_unknown=True)
    proto.ir_version = max(model.ir_version, needed)
    try:
        converted = with_weights(onnx.version_converter.convert_version(proto, opset), weights)
    except Exception as error:  # each adapter has a type of its own
        raise DoesNotApply("onnx's converter refuses the model") from error
    for node in list(converted.graph.all_nodes()):
        since, mend = _MENDS.get(node.op_type, (0, None))
        if mend and not node.domain and old < since <= opset:
            builder = Builder(converted, node)
            if mended := mend(builder, node, old):
                builder.replace_node(mended)
    with keeping_interface(model):
        model.graph, model.ir_version = converted.graph, proto.ir_version
    infer_shapes(model)


def _resize(op: Builder, node: ir.Node, old: int) -> ir.Value:
    """Coordinates were asymmetric. The nearest pixel was the one before, or the one after when shrinking."""

    def resized(data: ir.Value, scales: ir.Value, rounding: str) -> ir.Value:
        operands = [data, node.inputs[1], scales]
        return op.again(node, operands, coordinate_transformation_mode="asymmetric", nearest_mode=rounding)[0]

    data, scales = required(node, 0), required(node, 2)
    numbers = numbers_of(scales)
    only_grows = old < 10 or (numbers is not None and numbers.min() >= 1)  # before 10, it was Upsample
    if only_grows or attribute(node, "mode", "nearest") != "nearest":
        return resized(data, scales, "floor")
    if numbers is None:
        one = op.constant(1, DataType.FLOAT)
        return resized(resized(data, op.Min(scales, one), "ceil"), op.Max(scales, one), "floor")
    shrunk = resized(data, op.constant(np.minimum(numbers, 1)), "ceil")
    return shrunk if numbers.max() <= 1 else resized(shrunk, op.constant(np.maximum(numbers, 1)), "floor")


def _hardmax(op: Builder, node: ir.Node, old: int) -> ir.Value | None:
    """It ran over all the dims from its axis on, as if they were one."""
    data, axis = required(node, 0), attribute(node, "axis", 1)
    if axis == -1:
        return None
    rows = op.Hardmax(op.Flatten(data, axis=axis), axis=-1)
    return op.Reshape(rows, op.Shape(data), allowzero=1 if op.opset >= 14 else None)


def _group_normalization(op: Builder, node: ir.Node, old: int) -> ir.Value:
    """Its scale and bias had a number for each group, and not each channel. It computed in its own dtype."""
    data, groups = required(node, 0), attribute(node, "num_groups")
    channels = None if data.shape is None else data.shape[1]
    if isinstance(channels, int):
        shape = op.constant([groups, channels // groups], DataType.INT64)
    else:
        shape = op.Concat([groups], op.Div(op.Shape(data, start=1, end=2), [groups]), axis=0)
    spread = [op.Reshape(op.Expand(op.Unsqueeze(value, [1]), shape), [-1]) for value in node.inputs[1:]]
    stash_type = data.dtype if data.dtype == DataType.DOUBLE else None
    return op.again(node, [data, *spread], stash_type=stash_type)[0]


def _cast(op: Builder, node: ir.Node, old: int) -> None:
    """A saturating cast to these dtypes made NaN of an infinity, and no later cast does."""
    target = attribute(node, "to", node.outputs[0].dtype)
    is_fnuz = target in (DataType.FLOAT8E4M3FNUZ, DataType.FLOAT8E5M2FNUZ)
    reason = "from opset 24 on, a cast to a float8 of the FNUZ kind treats infinities differently"
    require(not (is_fnuz and attribute(node, "saturate", 1)), reason)


# The ops whose meaning changed at an opset, where onnx's converter, in some release, does not make up for it.
# Each function takes the converted node and the old opset. It returns what takes the node's place, if any.
_MENDS: dict[str, tuple[int, Callable[[Builder, ir.Node, int], ir.Value | None]]] = {
    "Resize": (11, _resize),
    "Hardmax": (13, _hardmax),
    "GroupNormalization": (21, _group_normalization),
    "Cast": (24, _cast),
    "CastLike": (24, _cast),
}
