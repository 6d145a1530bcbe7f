"""From an ExportedProgram to a Module."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from reducer.formats.torch import script
from reducer.formats.torch.module import Argument, Call, Code, Function, Module, Ref, Weight, mapped
from reducer.formats.torch.server.tensors import as_array, spec_of

Labeller = Callable[[Any], str]


def read(exported: Any, store: Path, label: Labeller) -> Module:
    """The new value of a buffer or an input that the program changes becomes one more output."""
    nodes = {node.name: node for node in exported.graph.nodes}
    held = {**exported.state_dict, **exported.constants}
    inputs, weights, numbers = {}, {}, {}
    for given in exported.graph_signature.input_specs:
        node = nodes[given.arg.name]
        value = node.meta.get("val")
        if given.kind.name in ("PARAMETER", "BUFFER", "CONSTANT_TENSOR"):
            is_parameter = given.kind.name != "CONSTANT_TENSOR"
            weights[_name(node)] = Weight.of(as_array(held[given.target]), store, is_parameter)
        elif isinstance(value, torch.Tensor):
            inputs[_name(node)] = spec_of(value)
        else:
            numbers[_name(node)] = value.node.hint if isinstance(value, torch.SymInt) else value
    results = zip(exported.graph_signature.output_specs, exported.graph.output_node().args[0], strict=True)
    outputs = [
        _name(node)
        for _, node in sorted(results, key=lambda pair: pair[0].kind.name != "USER_OUTPUT")
        if isinstance(node, torch.fx.Node) and isinstance(node.meta.get("val"), torch.Tensor)
    ]
    calls = tuple(_calls(exported.graph_module, label, ""))
    module = Module(inputs, weights, calls, tuple(dict.fromkeys(outputs))).substituted(numbers)
    return Module(inputs, module.without_unused().weights, module.calls, module.outputs)


def _name(node: Any) -> str:
    """An item of a call's results is named for its position."""
    if node.target is operator.getitem:
        return _item_name(*node.args)
    return f"{node.name}_" if node.name in script.RESERVED else str(node.name)


def _item_name(node: Any, position: int) -> str:
    return f"{node.name}_out{position}"


def _calls(owner: Any, label: Labeller, prefix: str) -> Iterator[Call]:
    def plain(value: Any) -> Any:
        return mapped(value, lambda leaf: _leaf(leaf, owner, label, prefix))

    for node in owner.graph.nodes:
        # An export notes the dtype before each cast. That check computes nothing, and would hinder cuts.
        is_note = "_assert_tensor_metadata" in str(node.target)
        if node.op != "call_function" or node.target is operator.getitem or is_note:
            continue
        value = node.meta.get("val")
        unpacks = isinstance(value, list | tuple)
        if unpacks:
            outputs = tuple(_item_name(node, position) for position in range(len(value)))
        else:
            outputs = (_name(node),) if value is not None or node.users else ()
        yield Call(
            node.name, _target(node.target), tuple(_arguments(node, plain)), outputs, unpacks, label(node)
        )


def _target(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target) if target.namespace == "aten" else f"torch.ops.{target}"
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"torch.ops.higher_order.{target.name()}"
    return f"{target.__module__.lstrip('_')}.{target.__name__}"  # arithmetic on sizes


def _arguments(node: Any, plain: Callable[[Any], Any]) -> Iterator[Argument]:
    if not isinstance(node.target, torch._ops.OpOverload):
        yield from (Argument("", plain(value)) for value in node.args)
        yield from (Argument(name, plain(value), is_keyword=True) for name, value in node.kwargs.items())
        return
    for position, declared in enumerate(node.target._schema.arguments):
        default = plain(declared.default_value)
        given = node.args[position] if position < len(node.args) else node.kwargs.get(declared.name, ...)
        has_default = declared.has_default_value()
        yield Argument(
            declared.name,
            default if given is ... else plain(given),
            default if has_default else _plainest(declared),
            has_default,
            declared.kwarg_only,
        )


def _plainest(declared: Any) -> Any:
    """Return the value that asks for nothing special, for an argument that has to be given."""
    kind = str(declared.type)
    if kind == "int" and declared.name.endswith("mode"):
        return 0
    return {"bool": False, "Optional[Tensor]": None}.get(kind, ...)


def _leaf(value: Any, owner: Any, label: Labeller, prefix: str) -> Any:
    if isinstance(value, torch.fx.Node) and value.op == "get_attr":
        return _function(getattr(owner, value.target), label, f"{prefix}{value.target}")
    if isinstance(value, torch.fx.Node):
        return Ref(_name(value))
    if isinstance(value, torch.device):
        return Code('torch.device("cpu")')
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return Code(str(value))
    if isinstance(value, torch._ops.OpOverload):
        return Code(_target(value))
    return value


def _function(body: Any, label: Labeller, name: str) -> Function:
    parameters = tuple(_name(node) for node in body.graph.nodes if node.op == "placeholder")
    result = mapped(body.graph.output_node().args[0], lambda leaf: _leaf(leaf, body, label, name))
    return Function(name, parameters, tuple(_calls(body, label, f"{name}_")), result)
