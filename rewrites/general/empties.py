"""Tensors with no elements, for which compilers often have no code."""

import numpy as np
import onnx_ir as ir

from ..builder import Builder, dtype_of, is_used, require, required
from ..kinds import REDUCTIONS, reduction_of_nothing
from ..rule import node_rule
from ..sizes import static_dims


@node_rule(domain="")
def empty_as_constant(op: Builder, node: ir.Node) -> list[ir.Value | None]:
    """Put a constant in the place of a result that has no elements, or that reduces none."""
    require(node.op_type not in ("Constant", "Identity"), "it computes nothing")
    outputs = [value for value in node.outputs if is_used(value)]
    require(all(isinstance(value.type, ir.TensorType) for value in outputs), "a result is not a tensor")
    filler: float = 0
    if not all(0 in static_dims(value) for value in outputs):
        require(node.op_type in REDUCTIONS and 0 in static_dims(required(node, 0)), "its result has elements")
        kind, dtype = node.op_type, dtype_of(outputs[0])
        require(kind != "ReduceMean", "the mean of no elements is not defined")
        require(dtype.is_floating_point() or "Log" not in kind, "no integer is the logarithm of 0")
        filler = reduction_of_nothing(kind, dtype)
    return [
        op.constant(np.full(static_dims(value), filler), dtype_of(value)) if is_used(value) else None
        for value in node.outputs
    ]
