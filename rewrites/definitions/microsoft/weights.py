"""Weights of a few bits each, which are quantised in blocks."""

import math

import onnx_ir as ir

from ...builder import require
from ..ops import INT32, MICROSOFT, Node, Ops, contrib_definition, plus
from ..tensor import Tensor


def _unpack(op: Ops, packed: Tensor, bits: int) -> Tensor:
    """Split each byte along the last axis into its numbers, the lowest bits first. Return int32."""
    require(
        packed.dtype == ir.DataType.UINT8 and bits in (2, 4, 8),
        "its weights are not bytes that hold numbers of 2, 4 or 8 bits",
    )
    if bits == 8:
        return packed.cast(INT32)
    places = op.tensor([2**shift for shift in range(0, 8, bits)], INT32)
    numbers = packed.cast(INT32).unsqueeze(-1) // places % (1 << bits)
    return numbers.reshape(*packed.shape[:-1], packed.size(-1) * (8 // bits))


@contrib_definition("MatMulNBits")
def matmul_nbits_at_full_accuracy(op: Ops, node: Node) -> Tensor:
    """Drop MatMulNBits's accuracy_level, which allows it to round its input to fewer bits."""
    require("accuracy_level" in node.attributes, "it has no accuracy_level")
    attributes = node.attributes | {"accuracy_level": None}
    return op.add(node.kind, node.operands, attributes, domain=MICROSOFT)[0]


@contrib_definition("MatMulNBits")
def matmul_nbits_as_matmul(op: Ops, node: Node) -> Tensor:
    """Unpack the weights of MatMulNBits, and use MatMul."""
    return plus(node.input(0) @ _weights(op, node), node.optional(5))


@contrib_definition("MatMulNBits")
def matmul_nbits_with_int8_input(op: Ops, node: Node) -> Tensor:
    """Unpack the weights of MatMulNBits, round its input to int8 as accuracy_level 4 does, and use MatMul."""
    require(node.get("accuracy_level") == 4, "its accuracy_level is not 4")
    data, depth, block = node.input(0), node.get("K"), node.get("block_size")
    leading, count = data.shape[:-1], math.ceil(depth / block)
    blocks = op.pad(data.widened(), -1, 0, count * block - depth).reshape(*leading, count, block)
    largest = op.Abs(blocks).reduce("ReduceMax", -1, keepdims=1)
    rounded = op.Round(blocks * (127 / op.where(largest > 0, largest, 1))) * (largest / 127)
    rounded = rounded.reshape(*leading, count * block).slice(-1, 0, depth).cast(data.dtype)
    return plus(rounded @ _weights(op, node), node.optional(5))


def _weights(op: Ops, node: Node) -> Tensor:
    """Return the weights of MatMulNBits as floats, [K, N]."""
    node.require_only("K N bits block_size accuracy_level weight_prepacked")
    require(node.lacks(4) and not node.get("weight_prepacked"), "its weights are reordered or prepacked")
    packed, scales, zero_points = node.input(1), node.input(2), node.optional(3)
    depth, width, bits, block = node.get("K"), node.get("N"), node.get("bits", 4), node.get("block_size")
    blocks = math.ceil(depth / block)
    steps = _unpack(op, packed.reshape(width, blocks, block * bits // 8), bits).cast(scales.dtype)
    if zero_points is None:
        steps -= 2 ** (bits - 1)
    elif zero_points.dtype == scales.dtype:
        steps -= zero_points.reshape(width, blocks, 1)
    else:
        zero_points = _unpack(op, zero_points.reshape(width, math.ceil(blocks * bits / 8)), bits)
        steps -= zero_points.slice(1, 0, blocks).cast(scales.dtype).unsqueeze(2)
    weights = (steps * scales.reshape(width, blocks, 1)).reshape(width, blocks * block).slice(1, 0, depth)
    return weights.transpose(1, 0)


@contrib_definition("GatherBlockQuantized")
def gather_block_quantized_as_gather(op: Ops, node: Node) -> Tensor:
    """Write GatherBlockQuantized as Gathers of the weights and their scales, and arithmetic."""
    node.require_only("bits block_size gather_axis quantize_axis")
    (data, indices, scales), zero_points = node.inputs(3), node.optional(3)
    gathered, quantized = node.get("gather_axis", 0) % data.rank, node.get("quantize_axis", 1) % data.rank
    bits, is_packed = node.get("bits", 4), data.dtype == ir.DataType.UINT8
    require(
        gathered < quantized and (quantized == data.rank - 1 or not is_packed),
        "it is quantised along an axis that the rule does not handle",
    )

    def numbers(table: Tensor) -> Tensor:
        if is_packed:
            return _unpack(op, table.take(indices, gathered), bits)
        return table.cast(INT32).take(indices, gathered)

    steps, axis = numbers(data), quantized - data.rank
    blocks = op.arange(steps.size(axis)) // node.get("block_size", 128)
    if zero_points is not None:
        steps -= numbers(zero_points).take(blocks, axis)
    elif is_packed:
        steps -= 2 ** (bits - 1)
    return steps.cast(scales.dtype) * scales.take(indices, gathered).take(blocks, axis)
