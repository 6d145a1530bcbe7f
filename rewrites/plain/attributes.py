"""How a node's attributes are written."""

from collections.abc import Sequence

import onnx_ir as ir

from ..builder import Builder, DoesNotApply, attribute, dims_of, integers_of, require, required
from ..kinds import REDUCTIONS, WINDOWS
from ..rule import node_rule

# Ops whose attribute `axis` counts the dims of their first operand.
_WITH_AXIS = (
    "ArgMax ArgMin Compress Concat DequantizeLinear Flatten Gather GatherElements Hardmax LayerNormalization "
    "LogSoftmax LpNormalization OneHot QuantizeLinear RMSNormalization ScatterElements Softmax Split TopK"
).split()
# The position of the operand that holds axes.
_AXES_OPERAND = dict.fromkeys([*REDUCTIONS, "CumProd", "CumSum", "Squeeze", "Unsqueeze"], 1)
_AXES_OPERAND |= {"Pad": 3, "Slice": 3}


@node_rule(*_WITH_AXIS, *_AXES_OPERAND, domain="")
def positive_axes(op: Builder, node: ir.Node) -> Sequence[ir.Value]:
    """Count axes from the front."""
    rank = len(dims_of(required(node, 0)))
    if node.op_type in _WITH_AXIS:
        axis = attribute(node, "axis", 0)
        require(axis < 0, "it has no negative axis")
        return op.again(node, axis=axis + rank + (node.op_type == "OneHot"))
    require(rank > 0 or node.op_type == "Unsqueeze", "its operand is a scalar")
    if "axes" in node.attributes:
        require(min(attribute(node, "axes"), default=0) < 0, "it has no negative axis")
        return op.again(node, axes=[axis % rank for axis in attribute(node, "axes")])
    position, operands = _AXES_OPERAND[node.op_type], list(node.inputs)
    given = required(node, position)
    axes = integers_of(node, position)
    require(min(axes, default=0) < 0, "it has no negative axis")
    if node.op_type == "Unsqueeze":
        rank += len(axes)
    axes = [axis % rank for axis in axes]
    operands[position] = op.like(axes if dims_of(given) else axes[0], given)
    return op.again(node, operands)


@node_rule(*WINDOWS, domain="")
def explicit_pads(op: Builder, node: ir.Node) -> Sequence[ir.Value]:
    """Write auto_pad as the pads that it stands for."""
    mode, sizes = attribute(node, "auto_pad", "NOTSET"), dims_of(required(node, 0))[2:]
    require(mode != "NOTSET", "it has no auto_pad")
    require(not attribute(node, "ceil_mode"), "it has ceil_mode")
    if mode == "VALID":
        return op.again(node, auto_pad=None, pads=[0] * 2 * len(sizes))
    kernel = attribute(node, "kernel_shape")
    if kernel is None:
        kernel = dims_of(required(node, 3 if node.op_type == "QLinearConv" else 1))[2:]
    strides = attribute(node, "strides", [1] * len(sizes))
    dilations = attribute(node, "dilations", [1] * len(sizes))
    totals = [_total_pad(*along) for along in zip(sizes, kernel, strides, dilations, strict=True)]
    smaller = [total // 2 for total in totals]
    larger = [total - total // 2 for total in totals]
    return op.again(node, auto_pad=None, pads=smaller + larger if mode == "SAME_UPPER" else larger + smaller)


def _total_pad(size: int | None, kernel: int | None, stride: int, dilation: int) -> int:
    if kernel is None or (size is None and stride > 1):
        raise DoesNotApply("its pads depend on a dynamic size")
    last_step = ((size or 1) - 1) % stride + 1
    total = (kernel - 1) * dilation + 1 - last_step
    require(total >= 0, "runtimes differ on windows that leave part of the input out")
    return total
