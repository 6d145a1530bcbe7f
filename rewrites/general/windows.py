"""Convolutions and pooling at the rank that compilers know best."""

import onnx_ir as ir

from ..builder import Builder, attribute, dims_of, require, required
from ..rule import node_rule


@node_rule("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool", domain="")
def windows_in_two_dims(op: Builder, node: ir.Node) -> ir.Value:
    """Compute a convolution or pooling of one dim as one of two dims, with a height of 1."""
    require(len(dims_of(required(node, 0))) == 3, "its windows have more than one dim")
    require("output_shape" not in node.attributes, "it has an output_shape")
    require(len(node.outputs) == 1, "it also gives indices")
    fillers = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0}
    lists = {name: [one, *attribute(node, name)] for name, one in fillers.items() if name in node.attributes}
    if "pads" in node.attributes:
        before, after = attribute(node, "pads")
        lists["pads"] = [0, before, 0, after]
    lifted = [op.Unsqueeze(value, [2]) for value in node.inputs[:2]]
    return op.Squeeze(op.again(node, [*lifted, *node.inputs[2:]], **lists)[0], [2])
