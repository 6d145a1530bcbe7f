"""Ops that move blocks between the channels and the image."""

from .ops import Node, Ops, definition
from .tensor import Tensor


@definition("DepthToSpace")
def depth_to_space_as_transpose(op: Ops, node: Node) -> Tensor:
    """Write DepthToSpace as Reshape, Transpose and Reshape."""
    data, block = node.input(0), node.get("blocksize")
    batch, channels, height, width = data.shape
    depth = channels // (block * block)
    if node.get("mode", "DCR") == "DCR":
        moved = data.reshape(batch, block, block, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        moved = data.reshape(batch, depth, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return moved.reshape(batch, depth, height * block, width * block)


@definition("SpaceToDepth")
def space_to_depth_as_transpose(op: Ops, node: Node) -> Tensor:
    """Write SpaceToDepth as Reshape, Transpose and Reshape."""
    data, block = node.input(0), node.get("blocksize")
    batch, channels, height, width = data.shape
    rows, columns = height // block, width // block
    order = (0, 3, 5, 1, 2, 4) if node.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    moved = data.reshape(batch, channels, rows, block, columns, block).transpose(*order)
    return moved.reshape(batch, channels * block * block, rows, columns)
