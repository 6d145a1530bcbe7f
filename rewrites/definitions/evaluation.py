"""Work out a simple op of constants while a definition is being written."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from ..builder import numbers_of

_BROADCASTING = {*"Add Sub Mul Div Mod Min Max Less Greater Equal And Or Where".split()}
_SIMPLE = {
    *_BROADCASTING,
    *"Neg Not Abs Floor Ceil Round Sin Cos Cast Range ReduceSum ReduceMax".split(),
    *"Reshape Squeeze Unsqueeze Transpose Concat Gather Slice".split(),
}
# A larger constant of the model is a weight. It stays unread, and as compact as it is.
_MOST_ELEMENTS_READ = 1024
# A larger table would swell the file, so it is left for the compiler to work out.
_MOST_ELEMENTS_WRITTEN = 2**20


def evaluate(
    kind: str, operands: Sequence[ir.Value | NDArray[Any] | None], attributes: dict[str, Any], opset: int
) -> NDArray[Any] | None:
    """Return the op's result, or None if it has to be a node."""
    if kind not in _SIMPLE:
        return None
    arrays = {}
    for position, operand in enumerate(operands):
        array = _small_constant(operand) if isinstance(operand, ir.Value) else operand
        if array is None:
            return None
        arrays[f"operand{position}"] = array
    if kind in _BROADCASTING:
        shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
        if math.prod(shape) > _MOST_ELEMENTS_WRITTEN:
            return None

    from onnx.reference import ReferenceEvaluator  # slow to import, and most runs never need it

    node = onnx.helper.make_node(kind, list(arrays), ["result"], **attributes)
    with np.errstate(all="ignore"):
        results: Any = ReferenceEvaluator(node, opsets={"": opset}).run(None, arrays)
    return np.asarray(results[0])


def _small_constant(value: ir.Value) -> NDArray[Any] | None:
    tensor = ir.convenience.get_const_tensor(value)
    if tensor is None or tensor.size > _MOST_ELEMENTS_READ:
        return None
    return numbers_of(value)
