"""Ops that move blocks between the channels and the image."""

import onnx_ir as ir

from ..builder import Builder, attribute, required
from ..rule import Tier, node_rule


@node_rule(Tier.DEFINITION, "DepthToSpace")
def depth_to_space_as_transpose(op: Builder, node: ir.Node) -> ir.Value:
    """Write DepthToSpace as Reshape, Transpose and Reshape."""
    data, block = required(node, 0), attribute(node, "blocksize")
    batch, channels, height, width = (op.Gather(op.Shape(data), [axis]) for axis in range(4))
    depth = op.Div(channels, [block * block])
    if attribute(node, "mode", "DCR") == "DCR":
        split, order = op.Concat(batch, [block, block], depth, height, width, axis=0), [0, 3, 4, 1, 5, 2]
    else:
        split, order = op.Concat(batch, depth, [block, block], height, width, axis=0), [0, 1, 4, 2, 5, 3]
    joined = op.Concat(batch, depth, op.Mul(height, [block]), op.Mul(width, [block]), axis=0)
    return op.Reshape(op.Transpose(op.Reshape(data, split), perm=order), joined)
