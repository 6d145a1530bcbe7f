"""Walking and converting ONNX protobufs."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import onnx
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper

from reducer.core.graph import Type
from reducer.core.program import Array
from reducer.formats.onnx.ops import RANDOM_OPS

Scope = GraphProto | FunctionProto
PLAIN_INITIALIZERS = 4  # the first IR version in which an initializer need not be an input too


def is_standard(node: NodeProto) -> bool:
    return node.domain in ("", "ai.onnx")


def is_constant(node: NodeProto) -> bool:
    return node.op_type == "Constant" and is_standard(node) and len(node.output) == 1


def is_random(node: NodeProto) -> bool:
    return node.op_type in RANDOM_OPS or (node.op_type == "Dropout" and any(node.input[2:]))


def node_id(node: NodeProto) -> str:
    """Names of nodes may repeat or be empty; names of outputs may not."""
    return next((name for name in node.output if name), None) or f"{node.op_type}({','.join(node.input)})"


def bodies_of(node: NodeProto) -> list[tuple[str, GraphProto]]:
    """By attribute name, which is the order in which importers emit them."""
    found = [(a.name, a.g) for a in node.attribute if a.type == onnx.AttributeProto.GRAPH]
    return sorted(found, key=lambda pair: pair[0]) if len(found) > 1 else found


def scopes(root: ModelProto | Scope) -> Iterator[Scope]:
    """Every graph and function at or under `root`, outer ones first."""
    if isinstance(root, ModelProto):
        for scope in (root.graph, *root.functions):
            yield from scopes(scope)
        return
    yield root
    for node in root.node:
        if not node.attribute:  # most nodes of a large model, which this saves a call each
            continue
        for _, body in bodies_of(node):
            yield from scopes(body)


def graphs(root: ModelProto | Scope) -> Iterator[GraphProto]:
    return (scope for scope in scopes(root) if isinstance(scope, GraphProto))


def nodes(root: ModelProto | Scope) -> Iterator[NodeProto]:
    return (node for scope in scopes(root) for node in scope.node)


def tensors(model: ModelProto) -> Iterator[tuple[str, TensorProto]]:
    """Every constant that is stored as a tensor, with the name of its value."""
    for scope in scopes(model):
        if isinstance(scope, GraphProto):
            yield from ((tensor.name, tensor) for tensor in scope.initializer)
        for node in scope.node:
            if is_constant(node):
                yield from ((node.output[0], a.t) for a in node.attribute if a.HasField("t"))


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every stored tensor, also those in attributes and the parts of sparse ones."""
    attributes = [attribute for node in nodes(model) for attribute in node.attribute]
    attributes += (attribute for function in model.functions for attribute in function.attribute_proto)
    sparse = [tensor for graph in graphs(model) for tensor in graph.sparse_initializer]
    yield from (tensor for graph in graphs(model) for tensor in graph.initializer)
    for attribute in attributes:
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        sparse += (
            [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else attribute.sparse_tensors
        )
    yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))


def parameters(scope: Scope) -> list[str]:
    return [entry if isinstance(entry, str) else entry.name for entry in scope.input]


def results(scope: Scope) -> list[str]:
    return [entry if isinstance(entry, str) else entry.name for entry in scope.output]


def read(root: ModelProto | Scope) -> set[str]:
    """The values that some node or some result reads."""
    return {name for node in nodes(root) for name in node.input}.union(*map(results, scopes(root)))


def initializers(scope: Scope) -> list[TensorProto]:
    """A sparse one is given by its values, which hold its name."""
    if isinstance(scope, FunctionProto):
        return []
    return [*scope.initializer, *(sparse.values for sparse in scope.sparse_initializer)]


def defined(scope: Scope) -> list[str]:
    names = parameters(scope) + [tensor.name for tensor in initializers(scope)]
    names += (name for node in scope.node for name in node.output if name)
    return list(dict.fromkeys(names))


def rename_values(root: Scope, names: Mapping[str, str]) -> None:
    for scope in scopes(root):
        lists: list[Any] = [field for node in scope.node for field in (node.input, node.output)]
        named: list[Any] = list(scope.value_info)
        if isinstance(scope, GraphProto):
            named += [*scope.input, *scope.output, *initializers(scope)]
        else:
            lists += [scope.input, scope.output]
        for field in lists:
            field[:] = [names.get(name, name) for name in field]
        for entry in named:
            entry.name = names.get(entry.name, entry.name)


def refill(field: Any, entries: Iterable[Any]) -> None:
    """Replace the messages of a repeated field, perhaps by some of its own."""
    entries = list(entries)
    del field[:]
    field.extend(entries)


def remove(names: Container[str], *fields: Any) -> None:
    """Take the entries with these names out of some repeated fields."""
    for field in fields:
        refill(field, (entry for entry in field if entry.name not in names))


def allow_plain_initializers(model: ModelProto) -> None:
    """Raise the IR version, so that an initializer need not be an input."""
    model.ir_version = max(model.ir_version, PLAIN_INITIALIZERS)


def opsets(model: ModelProto) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in model.opset_import}


def schema_of(node: NodeProto, versions: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    domain = "" if is_standard(node) else node.domain
    try:
        return onnx.defs.get_schema(node.op_type, versions.get(domain, 1), domain)
    except onnx.defs.SchemaError:
        return None


@cache
def dtype_name(code: int) -> str:
    try:
        return str(helper.tensor_dtype_to_np_dtype(code).name)
    except KeyError:
        return f"type{code}"


@cache
def dtype_code(name: str) -> int:
    return next(code for code in helper.get_all_tensor_dtypes() if dtype_name(code) == name)


def is_complete(proto: TypeProto | None) -> bool:
    """Whether the checker takes this as the type of a graph's input or output."""
    if proto is not None and proto.HasField("tensor_type"):
        return bool(proto.tensor_type.elem_type and proto.tensor_type.HasField("shape"))
    return proto is not None and proto.WhichOneof("value") is not None


def view_type(name: str, proto: TypeProto | None) -> Type | None:
    """An unnamed dynamic dim is called after its value and axis."""
    if proto is None or (kind := proto.WhichOneof("value")) is None:
        return None
    if kind != "tensor_type":
        inner = (
            view_type(name, getattr(getattr(proto, kind), "elem_type", None))
            if "sparse" not in kind
            else None
        )
        return Type(f"{kind.removesuffix('_type')}({inner.dtype if inner else ''})")
    tensor = proto.tensor_type
    if not tensor.elem_type:
        return None
    dims = tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else dim.dim_param or f"{name}:{axis}"
        for axis, dim in enumerate(tensor.shape.dim)
    )
    return Type(dtype_name(tensor.elem_type), dims if tensor.HasField("shape") else None)


def dynamic_like(array: Array) -> TypeProto:
    """One run shows a value's dtype and rank, but not which of its sizes are fixed."""
    return helper.make_tensor_type_proto(dtype_code(array.dtype.name), [None] * array.ndim)
