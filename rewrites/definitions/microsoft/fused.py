"""Ops that an optimiser makes by fusing several."""

import math
from collections.abc import Sequence

from ...builder import require
from ..normalization import divide_by_rms, standardize
from ..ops import INT32, Node, Ops, Results, contrib_definition, plus
from ..tensor import Tensor

# The attributes of each activation, in the order in which a fused op lists their values.
_PARAMETERS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign"], ()),
    **dict.fromkeys(["LeakyRelu", "Elu", "ThresholdedRelu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
}


def _activate(op: Ops, kind: str | None, data: Tensor, parameters: Sequence[float | None]) -> Tensor:
    if not kind:
        return data
    if kind == "Clip":
        bounds = [bound for bound in parameters if bound is not None]
        require(len(parameters) == len(bounds) == 2, "its Clip lacks a bound")
        return data.clip(*bounds)
    require(kind in _PARAMETERS, "its activation is not known")
    attributes = dict(zip(_PARAMETERS[kind], parameters, strict=False))
    # The fused ops have other defaults than the plain ones.
    require(None not in attributes.values(), "its activation lacks a parameter")
    return op.add(kind, [data], attributes)[0]


@contrib_definition("FusedConv")
def fused_conv_as_conv(op: Ops, node: Node) -> Tensor:
    """Write FusedConv as a Conv and its activation."""
    attributes = node.attributes | {"activation": None, "activation_params": None}
    result = plus(op.Conv(*node.operands[:3], **attributes), node.optional(3))
    return _activate(op, node.get("activation"), result, node.get("activation_params", []))


@contrib_definition("FusedGemm")
def fused_gemm_as_gemm(op: Ops, node: Node) -> Tensor:
    """Write FusedGemm as a Gemm and its activation."""
    result = op.Gemm(
        *node.operands, **{name: node.get(name) for name in ("alpha", "beta", "transA", "transB")}
    )
    parameters = [node.get("activation_alpha"), node.get("activation_beta")]
    return _activate(op, node.get("activation"), result, parameters)


@contrib_definition("FusedMatMul", "TransposeMatMul")
def fused_matmul_as_matmul(op: Ops, node: Node) -> Tensor:
    """Write FusedMatMul as Transposes, a MatMul and a Mul."""
    factors = []
    for letter, factor in zip("AB", node.inputs(2), strict=True):
        if node.get(f"transBatch{letter}"):
            factor = factor.move(0, -2)
        if node.get(f"trans{letter}") and factor.rank > 1:
            factor = factor.move(-1, -2)
        factors.append(factor)
    return op.MatMul(*factors) * float(node.get("alpha", 1))


@contrib_definition("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
def gelu_as_arithmetic(op: Ops, node: Node) -> Tensor:
    """Write a Gelu, or an approximation of it, by its formula."""
    x = plus(node.input(0), node.optional(1)).widened()
    if node.kind == "QuickGelu":
        share = op.Sigmoid(x * node.get("alpha", 1.702))
    elif node.kind == "FastGelu":
        share = (1 + op.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2
    else:
        share = (1 + op.Erf(x / math.sqrt(2))) / 2
    return (x * share).cast(node.input(0).dtype)


@contrib_definition("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def skip_norm_as_arithmetic(op: Ops, node: Node) -> Results:
    """Write a normalisation with a skip connection as Add and arithmetic."""
    data, skip, scale = node.inputs(3)
    epsilon = node.get("epsilon", 1e-12)
    if node.kind == "SkipLayerNormalization":
        total = plus(data + skip, node.optional(4))
        result = plus(standardize(op, total, [-1], epsilon) * scale, node.optional(3))
    else:
        total = plus(data + skip, node.optional(3))
        result = divide_by_rms(op, total, [-1], epsilon) * scale
    return [result, None, None, total]


@contrib_definition("EmbedLayerNormalization")
def embed_norm_as_gather(op: Ops, node: Node) -> Results:
    """Write EmbedLayerNormalization as Gathers and arithmetic."""
    tokens, mask, positions = node.input(0), node.optional(7), node.optional(8)
    if positions is None:
        positions = op.arange(tokens.size(1))
    total = node.input(2).take(tokens) + node.input(3).take(positions)
    if not node.lacks(1):
        total += node.input(4).take(node.input(1))
    result = standardize(op, total, [-1], node.get("epsilon", 1e-12)) * node.input(5) + node.input(6)
    lengths = op.full([tokens.size(0)], 0, INT32) if mask is None else mask.equals(1).cast(INT32).sum(1)
    return [result, lengths, total]
