"""What of its author's a model holds, apart from its constants."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from copy import deepcopy

from onnx import AttributeProto, ModelProto, NodeProto, numpy_helper
from onnx.defs import OpSchema

from reducer.core import arrays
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
    versions = protos.opsets(model)
    has_text = any(_has_text(node, protos.schema_of(node, versions)) for node in nodes)
    has_text |= any(one.s or one.strings for function in model.functions for one in function.attribute_proto)
    if has_text or any(tensor.string_data for tensor in protos.all_tensors(model)):
        found["strings"] = "in constants or attributes"
    return found


def _changes(edit: Callable[[ModelProto], object], model: ModelProto) -> bool:
    copy = deepcopy(model)
    edit(copy)
    return bool(copy != model)


def _has_text(node: NodeProto, schema: OpSchema | None) -> bool:
    """An attribute's name and its words are public if the op's definition has them."""
    for one in node.attribute:
        texts = [text.decode(errors="replace") for text in (one.s, *one.strings) if text]
        if schema is None or protos.is_constant(node):
            if texts:
                return True
        elif one.name not in schema.attributes:
            return True
        elif texts:
            definition = f"{schema.doc} {schema.attributes[one.name].description}"
            if not set(re.findall(r"\w+", definition)).issuperset(texts):
                return True
    return False


def _numbers(model: ModelProto, nodes: list[NodeProto]) -> dict[str, str]:
    """Classical models keep their coefficients in attributes, and sparse tensors are never shrunk."""
    sizes = [
        len(sparse.values.dims) and sparse.values.dims[0]
        for g in protos.graphs(model)
        for sparse in g.sparse_initializer
    ]
    attributes = [one for function in model.functions for one in function.attribute_proto]
    for node in nodes:  # a constant is judged as a value, unless it is sparse
        attributes += (
            one for one in node.attribute if not protos.is_constant(node) or one.HasField("sparse_tensor")
        )
    sizes += filter(None, map(_count, attributes))
    kind = "weights" if sum(sizes) > _FEW_NUMBERS else "small constants"
    return {kind: f"{counted(sum(sizes), 'number')} in attributes or sparse tensors"} if sizes else {}


def _count(attribute: AttributeProto) -> int:
    """Return how many of the author's numbers it has. A few integers are axes, sizes and the like."""
    count = sum(math.prod(tensor.dims) for tensor in attribute.tensors) + len(attribute.floats)
    count += sum(attribute.sparse_tensor.values.dims[:1])
    if attribute.HasField("t"):
        is_read = math.prod(attribute.t.dims) == 1 and not attribute.t.external_data
        if not (is_read and arrays.is_pattern(numpy_helper.to_array(attribute.t))):
            count += math.prod(attribute.t.dims)
    if len(attribute.ints) > _FEW_NUMBERS:
        count += len(attribute.ints)
    return int(count + (attribute.f not in (0, 1)))
