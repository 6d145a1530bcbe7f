"""What of its author's a model holds, apart from its constants."""

from __future__ import annotations

import math
from collections.abc import Callable

from onnx import ModelProto, NodeProto

from reducer.formats.onnx import names, protos, simplifying
from reducer.system.text import counted

_PUBLIC_DOMAINS = ("ai.onnx", "com.microsoft")
_FEW_NUMBERS = 16


def remains_of(model: ModelProto, is_stripped: bool = False) -> dict[str, str]:
    nodes, local = list(protos.nodes(model)), {"", *(function.domain for function in model.functions)}
    custom = [
        node for node in nodes if node.domain not in local and not node.domain.startswith(_PUBLIC_DOMAINS)
    ]
    found = _numbers(model, nodes)
    if not is_stripped and _changes(names.make_canonical, model):
        found["names"] = "those of its values, nodes, dims or functions"
    if not is_stripped and _changes(simplifying.CLUTTER["metadata"], model):
        found["metadata"] = "doc strings or properties, which may hold paths and source lines"
    if custom:
        found["custom ops"] = ", ".join(sorted({f"{node.domain}.{node.op_type}" for node in custom})[:5])
    if any(map(_has_text, nodes)) or any(tensor.string_data for tensor in protos.all_tensors(model)):
        found["strings"] = "in constants or attributes"
    return found


def _changes(edit: Callable[[ModelProto], object], model: ModelProto) -> bool:
    copy = protos.copied(model)
    edit(copy)
    return bool(copy != model)


def _has_text(node: NodeProto) -> bool:
    """A standard op's single string is one of a few words that its definition lists."""
    is_free = not protos.is_standard(node) or protos.is_constant(node) or node.op_type == "RegexFullMatch"
    return any(one.strings or (one.s and is_free) for one in node.attribute)


def _numbers(model: ModelProto, nodes: list[NodeProto]) -> dict[str, str]:
    """Classical models keep their coefficients in attributes, and sparse tensors are never shrunk."""
    sizes = [
        len(sparse.values.dims) and sparse.values.dims[0]
        for g in protos.graphs(model)
        for sparse in g.sparse_initializer
    ]
    for node in nodes:
        for one in node.attribute:
            is_constant = protos.is_constant(node)
            tensors = (
                [one.t]
                if one.HasField("t") and not is_constant and node.op_type != "ConstantOfShape"
                else one.tensors
            )
            sizes += (math.prod(tensor.dims) for tensor in tensors)
            sizes += one.sparse_tensor.values.dims[:1]
            if not is_constant and (one.floats or len(one.ints) > _FEW_NUMBERS):
                sizes.append(len(one.floats or one.ints))
    kind = "weights" if sum(sizes) > _FEW_NUMBERS else "small constants"
    return {kind: f"{counted(sum(sizes), 'number')} in attributes or sparse tensors"} if sizes else {}
