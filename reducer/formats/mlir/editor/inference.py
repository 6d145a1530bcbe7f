"""Work out the types of results after their operands' types have changed.

Most dialects have a verifier that knows an op's result types. The torch dialect's takes any, so there the
types come from its shape functions, and those of imported ONNX ops from onnx's.
"""

from __future__ import annotations

import re
from fractions import Fraction
from typing import Any

from iree.compiler import ir

from . import ops, ranges, spelling
from .index import Index

Types = dict[str, tuple[list[str], list[str]]]  # of each op's operands and results
_IMPOSSIBLE = 987654321  # a size that no op infers
_DATA_SHAPED = re.compile(r"(?i)unique|nonzero|masked_select|compress|slice|pad|resize|repeat|tile")
_TORCH_SHAPES = (
    "torch-reify-shape-calculations,inline,"
    "func.func(torch-simplify-shape-calculations,cse,torch-simplify-shape-calculations)"
)


def types_now(index: Index) -> Types:
    return {name: (ops.types_of(op.operands), ops.types_of(op.results)) for name, op in index.ops.items()}


def refresh(index: Index, before: Types, touched: set[str], sharpen: bool = False) -> None:
    """Set the result types of all ops that have changed. `sharpen` makes dims static that could stay open."""
    from_torch: dict[int, spelling.Dims] | None = None
    new_lists: set[int] = set()
    for name, op in index.ops.items():
        is_changed = (ops.types_of(op.operands), ops.types_of(op.results)) != before[name]
        reads_new_list = not new_lists.isdisjoint(map(hash, op.operands))
        if not (is_changed or name in touched or reads_new_list) or ops.is_constant(op):
            continue
        if op.name == "torch.prim.ListConstruct":  # its own type stays, but what reads it has changed
            new_lists.add(hash(op.results[0]))
        ranges.check(op, before[name][0])
        if op.name == "torch.operator":
            from . import onnx_ops

            _adopt(op, onnx_ops.inferred_dims(op), before[name])
        elif op.name.startswith("torch."):
            from_torch = _torch_dims(index) if from_torch is None else from_torch
            _adopt(op, [from_torch.get(hash(value)) for value in op.results], before[name])
        elif op.name not in ops.CALLS and len(op.results) == 1 and (sharpen or ops.complaint(op)):
            _ask_verifier(op)
    for function in index.functions().values():
        ops.declare_signature(function)


def _ask_verifier(op: Any) -> None:
    """Give the result an impossible shape, and try the types in the verifier's complaint about that."""
    result, old = op.results[0], str(op.results[0].type)
    dims = spelling.dims_of(old)
    if not dims:
        return
    result.set_type(ir.Type.parse(spelling.with_dims(old, [_IMPOSSIBLE] * len(dims))))
    for its in _shapes_in(ops.complaint(op)):
        if len(its) == len(dims) and _IMPOSSIBLE not in its and its.count(None) <= dims.count(None):
            result.set_type(ir.Type.parse(spelling.with_dims(old, its)))
            if 0 not in its and not ops.complaint(op):
                return
    result.set_type(ir.Type.parse(old))


def _shapes_in(complaint: str) -> list[spelling.Dims]:
    """A verifier names a shape as a type, or as a list of sizes."""
    types = re.findall(r"(?:tensor|memref)<[^<>]*(?:<\w+>)?[,>]", complaint)
    lists = re.findall(r"'\[(\d+(?:, \d+)*)\]'", complaint)
    return [
        *(spelling.dims_of(one) or () for one in types),
        *(list(map(int, one.split(","))) for one in lists),
    ]


def _adopt(op: Any, inferred: list[spelling.Dims | None], before: tuple[list[str], list[str]]) -> None:
    """Take the inferred sizes. A declared one that nothing confirms has to follow from how the op was."""
    for value, dims, old in zip(op.results, inferred, before[1], strict=True):
        declared = spelling.dims_of(str(value.type))
        if declared is None:
            continue
        dims = dims if dims is not None and len(dims) == len(declared) else [None] * len(declared)
        if None in declared and not any(dims):
            declared = _like_operand(op, old, before[0], declared)
        if any(dim is not None and dim < 1 for dim in dims) and 0 not in (spelling.dims_of(old) or ()):
            raise ops.Refused(f"{ops.kind(op)} would give an empty result")
        merged = [theirs or ours for ours, theirs in zip(declared, dims, strict=True)]
        value.set_type(ir.Type.parse(spelling.with_dims(str(value.type), merged)))
        unconfirmed = [axis for axis, dim in enumerate(dims) if dim is None and merged[axis]]
        if not _still_follows(op, value, unconfirmed, before[0], old):
            raise ops.Refused(f"nothing confirms the shape that {ops.kind(op)} declares")


def _like_operand(op: Any, result: str, operands: list[str], declared: spelling.Dims) -> spelling.Dims:
    """Return the dims of a result that nothing infers, where its op's one tensor has become more static."""
    tensors = [
        (old, str(one.type))
        for old, one in zip(operands, op.operands, strict=True)
        if spelling.is_tensor(old)
    ]
    was, now = (spelling.dims_of(text) or () for text in tensors[0]) if tensors else ((), ())
    if now.count(None) >= was.count(None):
        return declared
    if len(tensors) > 1 or was != spelling.dims_of(result) or _DATA_SHAPED.search(ops.kind(op)):
        raise ops.Refused(f"{ops.kind(op)} would keep a dynamic dim that comes from nowhere")
    return now


def _still_follows(op: Any, value: Any, axes: list[int], operands: list[str], result: str) -> bool:
    """Return whether these sizes were copies of operands' sizes and still are, or keep their proportion."""
    if axes and any(text.startswith("!torch.list<vtensor") for text in operands):
        return False
    old, new = spelling.dims_of(result) or (), spelling.dims_of(str(value.type)) or ()
    shapes = [
        (was, spelling.dims_of(now) or ())
        for text, now in zip(operands, ops.types_of(op.operands), strict=True)
        if (was := spelling.dims_of(text)) is not None
    ]
    changes = {pair for was, now in shapes for pair in zip(was, now, strict=True)} | {(1, 1)}
    if not shapes or all((old[axis], new[axis]) in changes for axis in axes):
        return True
    was, now = shapes[0]
    shares = (
        Fraction(spelling.static_product(top), spelling.static_product(bottom) or 1)
        for top, bottom in ((old, was), (new, now))
    )
    return was == now or len(set(shares)) == 1


def _torch_dims(index: Index) -> dict[int, spelling.Dims]:
    """Return the sizes that torch's shape functions find, by value. A copy returns each value, unsized."""
    copy = ir.Module.create()
    asked: dict[str, list[int]] = {}
    for function in (op for op in ops.children(index.module) if op.name in ops.FUNCTIONS and ops.blocks(op)):
        twin = function.clone(ir.InsertionPoint(copy.body)).operation
        pairs = [
            (value, theirs)
            for op, other in zip(ops.children(function), ops.children(twin), strict=True)
            for value, theirs in zip(op.results, other.results, strict=True)
            if op.name.startswith(("torch.aten.", "torch.prims.")) and spelling.is_tensor(str(value.type))
        ]
        for _, theirs in pairs:
            unsized = [None] * len(spelling.dims_of(str(theirs.type)) or ())
            theirs.set_type(ir.Type.parse(spelling.with_dims(str(theirs.type), unsized)))
        ops.with_operands(ops.children(twin)[-1], [theirs for _, theirs in pairs])
        ops.declare_signature(twin)
        if not ops.is_public(twin):
            del twin.attributes["sym_visibility"]
        asked[ops.string(twin, "sym_name")] = [hash(value) for value, _ in pairs]
    ops.run_passes(copy.operation, _TORCH_SHAPES)
    for op in ops.walk(copy.operation):
        if op.name == "torch.prim.RaiseException" and op.parent.name == "torch.shape.calculate":
            raise ops.Refused("an op's shape function rejects its operands")
    found = {}
    for twin in (op for op in ops.children(copy.operation) if ops.string(op, "sym_name") in asked):
        for key, value in zip(
            asked[ops.string(twin, "sym_name")], ops.children(twin)[-1].operands, strict=True
        ):
            while (cast := ops.producer(value)) is not None and cast.name == "torch.tensor_static_info_cast":
                value = cast.operands[0]
            if (dims := spelling.dims_of(str(value.type))) is not None:
                found[key] = dims
    return found
