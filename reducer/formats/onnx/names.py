"""Unique names for editing, and canonical ones for reading."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator

from google.protobuf.message import Message
from onnx import FunctionProto, ModelProto, NodeProto, TensorShapeProto

from reducer.formats.onnx import protos

_LOCAL = "local"


def make_readable(message: Message) -> None:
    """Escape the bytes of each name, and any other text, that is not UTF-8. protobuf refuses to copy them."""
    for descriptor, value in message.ListFields():
        if descriptor.type == descriptor.TYPE_MESSAGE:
            for inner in [value] if isinstance(value, Message) else value:
                make_readable(inner)
        elif descriptor.type == descriptor.TYPE_STRING and isinstance(value, str | bytes):
            setattr(message, descriptor.name, _readable(value))
        elif descriptor.type == descriptor.TYPE_STRING:
            value[:] = [_readable(text) for text in value]


def _readable(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")


def has_unreadable_names(model: ModelProto) -> bool:
    names: list[object] = [model.graph.name, *(dim.dim_param for dim in declared_dims(model))]
    names += (name for scope in protos.scopes(model) for name in protos.defined(scope))
    names += (name for node in protos.nodes(model) for name in (node.name, node.op_type, node.domain))
    return any(isinstance(name, bytes) for name in names)


def make_unique(model: ModelProto) -> tuple[tuple[str, ...], ...]:
    """Sibling bodies and functions may reuse a name; the view needs one name for one value.

    Return the values that had one name, with that name first.
    """
    seen: set[str] = set()
    used = {name for scope in protos.scopes(model) for name in protos.defined(scope)}
    namesakes: dict[str, list[str]] = {}
    for scope in protos.scopes(model):
        names = protos.defined(scope)
        clashes = {name: fresh(name, seen, used) for name in names if name in seen}
        if clashes:
            protos.rename_values(scope, clashes)
        seen.update(names, clashes.values())
        for name, new in clashes.items():
            namesakes.setdefault(name, [name]).append(new)
    return tuple(map(tuple, namesakes.values()))


def fresh(name: str, *taken: set[str] | list[str]) -> str:
    candidates = (f"{name}_{number}" for number in itertools.count(1))
    return next(new for new in candidates if not any(new in names for names in taken))


def canonical(model: ModelProto) -> dict[str, str]:
    """x for inputs, c for constants, y for outputs and t for the rest, numbered in order of first use."""
    graph = model.graph
    letters = dict.fromkeys(protos.results(graph), "y") | dict.fromkeys(protos.parameters(graph), "x")
    letters |= {name: "c" for name, _ in protos.tensors(model)}
    order = [name for node in protos.nodes(model) for name in (*node.input, *node.output) if name]
    order += (name for scope in protos.scopes(model) for name in protos.defined(scope))
    counts: Counter[str] = Counter()
    names = {}
    for name in dict.fromkeys(order):
        letter = letters.get(name, "t")
        names[name] = f"{letter}{counts[letter]}"
        counts[letter] += 1
    return names


def make_canonical(model: ModelProto) -> dict[str, str]:
    """Rename everything, and return what each value's name has become.

    Nothing but names may change here: a failure that needs any other change undone would keep all names.
    """
    names = canonical(model)
    for scope in (model.graph, *model.functions):
        protos.rename_values(scope, names)
    for graph in protos.graphs(model):
        graph.name = "body"
    model.graph.name = "main"
    for node in protos.nodes(model):
        node.ClearField("name")
    used = {id(tensor): tensor for graph in protos.graphs(model) for tensor in protos.initializers(graph)}
    for tensor in (tensor for tensor in protos.all_tensors(model) if id(tensor) not in used):
        tensor.ClearField("name")
    for scope in protos.scopes(model):  # an exporter may have left entries for values that are gone
        defined = set(protos.defined(scope))
        protos.refill(scope.value_info, (entry for entry in scope.value_info if entry.name in defined))
    _name_functions(model)
    _name_dims(model)
    return names


def put_in_order(model: ModelProto) -> None:
    """Sort the inputs and the constants by their canonical names."""
    place = {old: (new[0] != "x", len(new), new) for old, new in canonical(model).items()}
    for entries in (model.graph.input, model.graph.initializer):
        protos.refill(entries, sorted(entries, key=lambda entry: place[entry.name]))


def forget_inner_dims(model: ModelProto) -> None:
    """Make each dynamic dim anonymous that no input has. Its name seldom says anything."""
    fed = {dim.dim_param for entry in model.graph.input for dim in entry.type.tensor_type.shape.dim}
    for dim in declared_dims(model):
        if dim.HasField("dim_param") and not (dim.dim_param and dim.dim_param in fed):
            dim.ClearField("dim_param")


def _name_functions(model: ModelProto) -> None:
    """PyTorch names each function, and its domain, after the class and the module that it came from."""
    new = {(one.domain, one.name): f"f{number}" for number, one in enumerate(model.functions) if one.domain}
    for function in (one for one in model.functions if one.domain):
        _name_attributes(
            function,
            [n for n in protos.nodes(model) if (n.domain, n.op_type) == (function.domain, function.name)],
        )
    for function in (one for one in model.functions if one.domain):
        function.domain, function.name = _LOCAL, new[function.domain, function.name]
    for node in (node for node in protos.nodes(model) if (node.domain, node.op_type) in new):
        node.domain, node.op_type = _LOCAL, new[node.domain, node.op_type]
    gone = {domain for domain, _ in new} - {node.domain for node in protos.nodes(model)}
    if not new:
        return
    for imports in (model.opset_import, *(one.opset_import for one in model.functions)):
        protos.refill(imports, (entry for entry in imports if entry.domain not in (*gone, _LOCAL)))
        imports.add(domain=_LOCAL, version=1)


def _name_attributes(function: FunctionProto, calls: list[NodeProto]) -> None:
    declared = [*function.attribute, *(attribute.name for attribute in function.attribute_proto)]
    new = {name: f"a{number}" for number, name in enumerate(declared)}
    function.attribute[:] = [new[name] for name in function.attribute]
    for attribute in (*function.attribute_proto, *(one for call in calls for one in call.attribute)):
        attribute.name = new.get(attribute.name, attribute.name)
    for attribute in (one for node in protos.nodes(function) for one in node.attribute if one.ref_attr_name):
        attribute.ref_attr_name = new.get(attribute.ref_attr_name, attribute.ref_attr_name)


def _name_dims(model: ModelProto) -> None:
    """The inputs' dynamic dims become N, M, K..., and then those that have a name elsewhere."""
    symbols = itertools.chain("NMKLPQRS", (f"D{number}" for number in itertools.count()))
    names: dict[str, str] = {}
    for entry in model.graph.input:
        for dim in entry.type.tensor_type.shape.dim:
            if not dim.HasField("dim_value"):
                dim.dim_param = dim.dim_param or f"{entry.name}:{len(names)}"
                if dim.dim_param not in names:
                    names[dim.dim_param] = next(symbols)
    every = defaultdict(lambda: next(symbols), names)
    for dim in declared_dims(model):
        if dim.dim_param:
            dim.dim_param = every[dim.dim_param]


def declared_dims(model: ModelProto) -> Iterator[TensorShapeProto.Dimension]:
    entries = [entry for scope in protos.scopes(model) for entry in scope.value_info]
    entries += (entry for graph in protos.graphs(model) for entry in (*graph.input, *graph.output))
    for type_ in (entry.type for entry in entries):
        while (kind := type_.WhichOneof("value")) in ("sequence_type", "optional_type"):
            type_ = getattr(type_, kind).elem_type
        yield from type_.tensor_type.shape.dim
