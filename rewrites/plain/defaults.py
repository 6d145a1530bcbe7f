"""What a node leaves to its defaults, written out."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ..builder import Builder, Operand, attribute, dims_of, dtype_of, operand, require, required
from ..graphs import defaults_of, schema_of
from ..kinds import WINDOWS
from ..rule import Selection, model_rule, node_rule, place_of, selected
from ..sizes import static_dims

_WITH_OPTIONAL_OPERANDS = (
    "Clip Conv ConvInteger DequantizeLinear Gemm LayerNormalization MatMulInteger Pad QuantizeLinear Slice "
    "Squeeze Trilu"
).split()


@model_rule("it leaves no attribute to its default", is_local=True)
def write_out_attributes(model: ir.Model, selection: Selection) -> list[str]:
    """Write out the attributes that a node leaves to their defaults."""
    places = []
    for node in selected(model, selection):
        schema = schema_of(node, model.opset_imports.get("", 0))
        if schema is None or node.op_type == "CastLike":  # onnx's evaluator refuses its round_mode
            continue
        defaults = {**defaults_of(schema), **_defaults_by_rank(node)}
        missing = {name: default for name, default in defaults.items() if name not in node.attributes}
        if missing:
            node.attributes.update(missing)
            places.append(place_of(node))
    return places


def _defaults_by_rank(node: ir.Node) -> dict[str, ir.Attr]:
    data = operand(node, 0)
    if data is None or data.shape is None or len(data.shape) == 0:
        return {}
    rank, lists = len(data.shape), {}
    if node.op_type == "Transpose":
        lists["perm"] = list(reversed(range(rank)))
    if node.op_type in (*WINDOWS, "ConvTranspose"):
        lists["strides"] = [1] * (rank - 2)
        if attribute(node, "auto_pad", "NOTSET") == "NOTSET" and "output_shape" not in node.attributes:
            lists["pads"] = [0] * 2 * (rank - 2)
    return {name: ir.AttrInt64s(name, numbers) for name, numbers in lists.items()}


@node_rule(*_WITH_OPTIONAL_OPERANDS, domain="")
def write_out_operands(op: Builder, node: ir.Node) -> Sequence[ir.Value]:
    """Write out the optional operands that a node leaves to their defaults."""
    defaults = _default_operands(op, node)
    missing = {position: value for position, value in defaults.items() if operand(node, position) is None}
    require(missing, "it leaves out no operand that can be written out")
    count = max(len(node.inputs), max(missing) + 1)
    return op.again(node, [missing.get(position, operand(node, position)) for position in range(count)])


def _default_operands(op: Builder, node: ir.Node) -> dict[int, Operand]:
    kind, data = node.op_type, required(node, 0)
    if kind == "Slice":
        count = static_dims(required(node, 1))[0]
        index_dtype = dtype_of(required(node, 1)).numpy()
        return {3: np.arange(count, dtype=index_dtype), 4: np.ones(count, index_dtype)}
    if kind == "Squeeze":
        axes = [axis for axis, size in enumerate(static_dims(data)) if size == 1]
        return {1: axes} if axes else {}
    if kind == "Trilu":
        return {1: 0}
    if kind == "QuantizeLinear":
        return {2: np.zeros(static_dims(required(node, 1)), dtype_of(node.outputs[0]).numpy())}
    dtype = dtype_of(data)
    require(dtype != ir.DataType.STRING, "its operand holds strings")
    if kind == "Clip":
        lowest, highest = np.array(dtype.min, dtype.numpy()), np.array(dtype.max, dtype.numpy())
        return {1: lowest, 2: highest}
    if kind == "Conv":
        channels = dims_of(required(node, 1))[0]
        return {} if channels is None else {2: np.zeros(channels, dtype.numpy())}
    if kind in ("DequantizeLinear", "LayerNormalization"):
        return {2: np.zeros(static_dims(required(node, 1)), dtype.numpy())}
    if kind in ("MatMulInteger", "ConvInteger"):
        return {2: np.zeros((), dtype.numpy()), 3: np.zeros((), dtype_of(required(node, 1)).numpy())}
    return {2: np.zeros((), dtype.numpy())}  # Gemm's bias, or what Pad fills in
