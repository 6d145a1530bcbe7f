"""Ops that quantisers write."""

from ..ops import FLOAT, Node, Ops, contrib_definition, plus
from ..quantization import centred, dequantize, integer_matmul, quantize, saturate
from ..tensor import Tensor, product


def _real(node: Node, position: int) -> Tensor:
    """Dequantise an operand by the scale and the zero point that follow it."""
    zero_point = node.optional(position + 2)
    if zero_point is not None:
        zero_point = zero_point.reshape()
    return dequantize(node.input(position), node.input(position + 1).reshape(), zero_point)


def _quantized(op: Ops, node: Node, result: Tensor, position: int, like: int = 0) -> Tensor:
    """Quantise by the scale at a position and the zero point after it, to the dtype of operand `like`."""
    zero_point = node.optional(position + 1)
    if zero_point is not None:
        zero_point = zero_point.reshape()
    return quantize(op, result, node.input(position).reshape(), zero_point, node.input(like).dtype)


@contrib_definition("QLinearAdd", "QLinearMul")
def qlinear_arithmetic_in_floats(op: Ops, node: Node) -> Tensor:
    """Dequantise the operands of QLinearAdd or QLinearMul, compute in floats, and quantise."""
    left, right = (centred(node.input(at), node.optional(at + 2)).cast(FLOAT) for at in (0, 3))
    left_scale, right_scale, scale = (node.input(at).reshape() for at in (1, 4, 6))
    # Scales in a simple ratio make many ties. They round as in ONNX Runtime only in this order of steps.
    if node.kind == "QLinearAdd":
        steps = left * (left_scale / scale) + right * (right_scale / scale)
    else:
        steps = left * right * (left_scale * right_scale / scale)
    if not node.lacks(7):
        steps += node.input(7).cast(FLOAT)
    return saturate(op.Round(steps), node.input(0).dtype)


@contrib_definition("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax")
def qlinear_activation_in_floats(op: Ops, node: Node) -> Tensor:
    """Dequantise the operand of a quantised activation, compute in floats, and quantise."""
    data = _real(node, 0)
    if node.kind == "QLinearSigmoid":
        result = op.Sigmoid(data)
    elif node.kind == "QLinearLeakyRelu":
        result = op.LeakyRelu(data, alpha=node.get("alpha"))
    elif node.get("opset") >= 13:
        result = op.Softmax(data, axis=node.get("axis", -1))
    else:
        axis = node.get("axis", -1)
        rows = data.reshape(*data.shape[:axis], product(data.shape[axis:]))
        result = op.Softmax(rows, axis=-1).reshape(*data.shape)
    return _quantized(op, node, result, 3)


@contrib_definition("QLinearAveragePool", "QLinearGlobalAveragePool")
def qlinear_pool_in_floats(op: Ops, node: Node) -> Tensor:
    """Dequantise the operand of a quantised pool, compute in floats, and quantise."""
    data, is_channels_last = _real(node, 0), node.get("channels_last")
    if is_channels_last:
        data = data.move(-1, 1)
    result = op.add(node.kind.removeprefix("QLinear"), [data], node.attributes | {"channels_last": None})[0]
    return _quantized(op, node, result.move(1, -1) if is_channels_last else result, 3)


@contrib_definition("QLinearConcat")
def qlinear_concat_in_floats(op: Ops, node: Node) -> Tensor:
    """Dequantise the operands of QLinearConcat, join them, and quantise."""
    pieces = [_real(node, position) for position in range(2, len(node.operands), 3)]
    return _quantized(op, node, op.concat(pieces, node.get("axis")), 0, like=1)


@contrib_definition("QLinearWhere")
def qlinear_where_in_floats(op: Ops, node: Node) -> Tensor:
    """Dequantise the operands of QLinearWhere, choose, and quantise."""
    return _quantized(op, node, op.Where(node.input(0), _real(node, 1), _real(node, 4)), 7, like=1)


@contrib_definition("QGemm")
def qgemm_as_matmul(op: Ops, node: Node) -> Tensor:
    """Write QGemm as a MatMul of int32, which is then scaled."""
    left, left_scale, left_zero, right, right_scale, right_zero = node.inputs(6)
    if node.get("transA"):
        left = left.transpose(1, 0)
    if node.get("transB"):
        right = right.transpose(1, 0)
    sums = plus(integer_matmul(left, left_zero, right, right_zero), node.optional(6))
    result = sums.cast(FLOAT) * (left_scale * right_scale * node.get("alpha", 1.0))
    return result if node.lacks(7) else _quantized(op, node, result, 7, like=8)


@contrib_definition("MatMulIntegerToFloat")
def matmul_integer_to_float_as_matmul(op: Ops, node: Node) -> Tensor:
    """Write MatMulIntegerToFloat as a MatMul of int32, which is then scaled."""
    left, right, left_scale, right_scale = node.inputs(4)
    sums = integer_matmul(left, node.optional(4), right, node.optional(5)).cast(FLOAT)
    result = sums * (left_scale.cast(FLOAT) * right_scale.cast(FLOAT))
    return plus(result.cast(left_scale.dtype), node.optional(6))


@contrib_definition("DynamicQuantizeMatMul")
def dynamic_quantize_matmul_as_matmul(op: Ops, node: Node) -> Tensor:
    """Write DynamicQuantizeMatMul as DynamicQuantizeLinear and a MatMul of int32."""
    data, right, right_scale = node.inputs(3)
    left, left_scale, left_zero = op.add("DynamicQuantizeLinear", [data], outputs=3)
    sums = integer_matmul(left, left_zero, right, node.optional(3))
    return plus(sums.cast(FLOAT) * (left_scale * right_scale), node.optional(4))
