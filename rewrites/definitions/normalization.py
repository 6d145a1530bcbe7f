"""Normalisations. Their statistics are in float32 at least."""

from collections.abc import Sequence

from ..builder import require
from .ops import FLOAT, Node, Ops, Results, definition, plus
from .tensor import Tensor, product
from .windows import Window, taps_of


def _mean(op: Ops, data: Tensor, axes: Sequence[int]) -> Tensor:
    return data.sum(*axes, keepdims=1) / op.tensor(product([data.size(axis) for axis in axes]), data.dtype)


def _moments(op: Ops, data: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    mean = _mean(op, data, axes)
    deviation = data - mean
    return mean, _mean(op, deviation * deviation, axes)


def standardize(op: Ops, data: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    wide = data.widened()
    mean, variance = _moments(op, wide, axes)
    return ((wide - mean) / op.Sqrt(variance + epsilon)).cast(data.dtype)


def divide_by_rms(op: Ops, data: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    wide = data.widened()
    return (wide / op.Sqrt(_mean(op, wide * wide, axes) + epsilon)).cast(data.dtype)


def _scale_channels(data: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return data * scale.cast(data.dtype).along(1, data.rank) + bias.cast(data.dtype).along(1, data.rank)


@definition("InstanceNormalization")
def instance_norm_as_arithmetic(op: Ops, node: Node) -> Tensor:
    """Write InstanceNormalization as its mean and variance."""
    data, scale, bias = node.inputs(3)
    return _scale_channels(standardize(op, data, range(2, data.rank), node.get("epsilon", 1e-5)), scale, bias)


@definition("GroupNormalization")
def group_norm_as_arithmetic(op: Ops, node: Node) -> Tensor:
    """Write GroupNormalization as each group's mean and variance."""
    data, scale, bias = node.inputs(3)
    batch, channels, *image = data.shape
    groups = node.get("num_groups")
    grouped = data.reshape(batch, groups, channels // groups, *image)
    grouped = standardize(op, grouped, range(2, grouped.rank), node.get("epsilon", 1e-5))
    if op.opset < 21:  # the scale and the bias were for each group then
        return _scale_channels(grouped, scale, bias).reshape(*data.shape)
    return _scale_channels(grouped.reshape(*data.shape), scale, bias)


@definition("BatchNormalization")
def batch_norm_as_arithmetic(op: Ops, node: Node) -> Results:
    """Write BatchNormalization as arithmetic, with the batch's own statistics in training mode."""
    data, scale, bias, *running = node.inputs(5)
    wide, updated = data.widened(), []
    require(data.rank > 1, "its operand has no dim of channels")
    mean, variance = (each.cast(wide.dtype).along(1, data.rank) for each in running)
    if node.get("training_mode"):
        mean, variance = _moments(op, wide, [0, *range(2, data.rank)])
        momentum = node.get("momentum", 0.9)
        for old, new in zip(running, (mean, variance), strict=True):
            updated.append(old * momentum + new.flatten().cast(old.dtype) * (1 - momentum))
    else:
        # Before opset 14, more outputs meant training.
        require(node.output_count == 1, "it has the outputs of training")
    normal = (wide - mean) / op.Sqrt(variance + node.get("epsilon", 1e-5))
    return [_scale_channels(normal, scale, bias).cast(data.dtype), *updated]


@definition("LayerNormalization")
def layer_norm_as_arithmetic(op: Ops, node: Node) -> Results:
    """Write LayerNormalization as its mean and variance."""
    data, scale = node.inputs(2)
    require(node.get("stash_type", 1) == FLOAT, "its stash_type is not float32")
    wide = data.widened()
    mean, variance = _moments(op, wide, range(node.get("axis", -1) % data.rank, data.rank))
    inverse = 1 / op.Sqrt(variance + node.get("epsilon", 1e-5))
    result = plus(((wide - mean) * inverse).cast(data.dtype) * scale, node.optional(2))
    return [result, mean.cast(FLOAT), inverse.cast(FLOAT)]


@definition("MeanVarianceNormalization")
def mean_variance_norm_as_arithmetic(op: Ops, node: Node) -> Tensor:
    """Write MeanVarianceNormalization as its mean and variance."""
    wide = node.input(0).widened()
    mean, variance = _moments(op, wide, node.get("axes", [0, 2, 3]))
    return ((wide - mean) / (op.Sqrt(variance) + 1e-9)).cast(node.input(0).dtype)


@definition("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm_as_arithmetic(op: Ops, node: Node) -> Tensor:
    """Write a normalisation by the root mean square as arithmetic."""
    data, scale = node.inputs(2)
    axes = range(node.get("axis", -1) % data.rank, data.rank)
    return divide_by_rms(op, data, axes, node.get("epsilon", 1e-5)).cast(scale.dtype) * scale


@definition("LpNormalization")
def lp_norm_as_arithmetic(op: Ops, node: Node) -> Tensor:
    """Write LpNormalization as a division by the norm."""
    data, axis = node.input(0), node.get("axis", -1)
    wide = data.widened()
    if node.get("p", 2) == 1:
        norm = op.Abs(wide).sum(axis, keepdims=1)
    else:
        norm = op.Sqrt((wide * wide).sum(axis, keepdims=1))
    return (wide / op.where(~norm.equals(0), norm, 1)).cast(data.dtype)


@definition("LRN")
def lrn_as_gather(op: Ops, node: Node) -> Tensor:
    """Write LRN with sums of squares over gathered channels."""
    data, size = node.input(0).widened(), node.get("size")
    window = Window(1, data.size(1), size, stride=1, dilation=1, before=(size - 1) // 2, after=size // 2)
    sums = taps_of(op, data * data, window).sum(2)
    base = node.get("bias", 1.0) + node.get("alpha", 1e-4) / size * sums
    return (data / op.Pow(base, base.like(node.get("beta", 0.75)))).cast(node.input(0).dtype)


def log_softmax(op: Ops, data: Tensor, axis: int) -> Tensor:
    shifted = data - data.reduce("ReduceMax", axis, keepdims=1)
    return shifted - op.Log(op.Exp(shifted).sum(axis, keepdims=1))


@definition("Softmax", "LogSoftmax")
def softmax_as_arithmetic(op: Ops, node: Node) -> Tensor:
    """Write Softmax or LogSoftmax as Exp and reductions."""
    data, axis = node.input(0).widened(), node.get("axis", -1)
    if node.kind == "LogSoftmax":
        return log_softmax(op, data, axis).cast(node.input(0).dtype)
    powers = op.Exp(data - data.reduce("ReduceMax", axis, keepdims=1))
    return (powers / powers.sum(axis, keepdims=1)).cast(node.input(0).dtype)
