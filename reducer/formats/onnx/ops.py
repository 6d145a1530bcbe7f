"""What ONNX's ops do with their operands, as tables. This imports no part of onnx."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache

from reducer.core.graph import Tag

_TAGGED = {
    Tag.SHAPE_QUERY: "Shape",
    Tag.LOOKUP: "Gather",
    Tag.CANCELS: "Sub Div Mod",
    Tag.PARTIAL: "Log Sqrt Pow Div Mod Reciprocal Acos Asin Acosh Atanh ReduceLogSum",
    Tag.CAST: "Cast",
    Tag.EXACT: "Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Slice Tile Concat Split Gather "
    "GatherElements GatherND Where Neg Abs Relu Sign Floor Ceil Round Clip Max Min MaxPool ReduceMax "
    "ArgMax ArgMin Hardmax TopK Unique NonZero Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor Not "
    "ReduceMin IsInf IsNaN Shape Size Cast CastLike",
    Tag.APPROXIMATED: "Sigmoid Tanh Erf Softplus Elu Selu Celu Gelu Swish Mish Sin Cos Sinh Asinh Atanh Log "
    "LogSoftmax ReduceLogSum ReduceLogSumExp DFT STFT",  # in a spectrum, most of each sum cancels
    Tag.FINITE_ONLY: "Conv ConvTranspose DeformConv MatMul Gemm Einsum Det RNN GRU LSTM Resize GridSample "
    "RoiAlign DFT STFT NonMaxSuppression",
    Tag.DATA_SHAPED: "NonZero Unique Compress NonMaxSuppression Loop If Scan",
    Tag.BROADCASTS: "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Expand Greater "
    "GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow PRelu Sub Sum Where Xor",
    Tag.SCATTER: "Scatter ScatterElements ScatterND",
    Tag.OPTIONAL_RESULTS: "Dropout GRU LayerNormalization LSTM MaxPool RNN SoftmaxCrossEntropyLoss Unique",
}
RANDOM_OPS = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
# With one of these an op may compute in fewer bits than its operands have.
PRECISION_ATTRIBUTES = frozenset({"accuracy_level", "softmax_precision"})
_USUAL_TERMS = 64  # of a sum whose length is dynamic
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
# Operands that say how long something is, by position.
SIZE_OPERANDS: Mapping[str, tuple[int, ...]] = {
    **dict.fromkeys(("Reshape", "Expand", "Split", "SplitToSequence", "Tile", "TopK", "OneHot"), (1,)),
    **dict.fromkeys(("ConstantOfShape", "HannWindow", "HammingWindow", "BlackmanWindow"), (0,)),
    **dict.fromkeys(("CenterCropPad", "AffineGrid", "DFT", "Upsample"), (1,)),
    "Slice": (1, 2),
    "Range": (0, 1),
    "Resize": (1, 2, 3),
    "STFT": (1, 3),
    "Col2Im": (1, 2),
    "MaxUnpool": (2,),
    "Loop": (0,),
}
# Operands that say where or how: they keep their numbers when sizes change.
PLACE_OPERANDS: Mapping[str, tuple[int, ...]] = {
    **dict.fromkeys(("Squeeze", "Unsqueeze", "CumSum", "Trilu"), (1,)),
    **{f"Reduce{name}": (1,) for name in _REDUCTIONS.split()},
    "Slice": (3, 4),
    "Pad": (1, 3),
    "Range": (2,),
    "DFT": (2,),
}


def terms(kind: str, shapes: Sequence[Sequence[int | str]]) -> int:
    """Return the length of the sums in a product, given the dims of its first two operands."""
    if kind in ("Conv", "FusedConv", "ConvTranspose"):
        filters = shapes[1][:1] if kind == "ConvTranspose" else shapes[1][1:2]
        sizes = [size for size in (*filters, *shapes[1][2:]) if isinstance(size, int)]
        return math.prod(sizes) if sizes else _USUAL_TERMS
    if not re.search("MatMul|Gemm|Einsum|Attention", kind):
        return 1
    inner = [*shapes[0][-1:], *(shapes[1][-2:-1] if kind == "MatMul" else ())]
    return next((size for size in inner if isinstance(size, int)), _USUAL_TERMS)


def is_shape_position(kind: str, position: int) -> bool:
    return position in SIZE_OPERANDS.get(kind, ()) or position in PLACE_OPERANDS.get(kind, ())


@cache
def tags_of(kind: str) -> frozenset[Tag]:
    return frozenset(tag for tag, kinds in _TAGGED.items() if kind in kinds.split())
