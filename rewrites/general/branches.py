"""If."""

import onnx_ir as ir

from ..bodies import call
from ..builder import Builder, attribute, dtype_of, integers_of, require, required
from ..kinds import BROADCASTING, UNARY
from ..rule import node_rule
from ..sizes import named_dims, static_dims

_MOST_NODES = 32  # of a branch that is cheap enough to compute in vain
# With static shapes these cannot fail, whatever the numbers are. Division of integers can.
_HARMLESS = {*UNARY, *BROADCASTING, "Concat", "Constant", "Flatten", "Identity", "Softmax", "Transpose"}
_DIVIDING = ("Div", "Mod", "Pow")


@node_rule("If", domain="")
def inline_constant_if(op: Builder, node: ir.Node) -> list[ir.Value]:
    """Put the branch that is always taken in the place of an If."""
    (is_true,) = integers_of(node, 0)
    return call(op, attribute(node, "then_branch" if is_true else "else_branch"), [])


@node_rule("If", domain="")
def if_as_where(op: Builder, node: ir.Node) -> list[ir.Value]:
    """Compute both branches of an If, which are cheap and cannot fail, and choose with Where."""
    branches = [attribute(node, "then_branch"), attribute(node, "else_branch")]
    require(
        all(len(branch) <= _MOST_NODES and all(map(_cannot_fail, branch)) for branch in branches),
        "a branch is long, or may fail",
    )
    condition = required(node, 0)
    if static_dims(condition):
        condition = op.Reshape(condition, [])
    results = []
    for first, second in zip(*(call(op, branch, []) for branch in branches), strict=True):
        require(isinstance(first.type, ir.TensorType), "a result is not a tensor")
        require(
            named_dims(first) == named_dims(second) and None not in named_dims(first),
            "the branches may give different shapes",
        )
        results.append(op.Where(condition, first, second))
    return results


def _cannot_fail(node: ir.Node) -> bool:
    """A branch may be guarded by a test of sizes, so operands have to fit each other at any size."""
    operands = [value for value in node.inputs if value is not None]
    if node.domain or node.op_type not in _HARMLESS:
        return False
    if any(dtype_of(value) == ir.DataType.STRING for value in operands):
        return False
    if node.op_type in _DIVIDING and not dtype_of(operands[0]).is_floating_point():
        return False
    shapes = [tuple(named_dims(value)) for value in operands if named_dims(value)]
    if len(shapes) <= 1 or all(isinstance(dim, int) for shape in shapes for dim in shape):
        return True
    return len(set(shapes)) == 1 and None not in shapes[0]
