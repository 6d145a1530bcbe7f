"""A module as the Python script that exports it. The server runs the same text, so the two cannot differ."""

from __future__ import annotations

import keyword
import math
from collections.abc import Iterable, Iterator
from typing import Any

from reducer.formats.torch.module import Call, Code, Function, Module, Ref, Spec, Weight, leaves
from reducer.system import templates

NAME = "repro.py"
RESERVED = frozenset({"aten", "math", "operator", "self", "torch"})  # no value may have these names


def source(module: Module, in_server: bool = False) -> str:
    """`in_server`, the script takes its heavy weights from `stored()`, and shows its values to `watch()`."""
    functions = {function.name: _definition(function) for function in functions_in(module.calls)}
    attributes = {name: Code(f"self.{name}") for name in module.weights}
    statements = [statement(call) for call in module.substituted(attributes).calls]
    weights = list(_attributes(module, in_server))
    used = " ".join([*functions.values(), *statements, *weights])
    dynamic_shapes = tuple(map(_dynamic_axes, module.inputs.values()))
    return templates.render(
        "formats/torch/script.py.j2",
        imports=[name for name in ("math", "operator") if f"{name}." in used],
        functions=functions.values(),
        weights=weights,
        parameters=", ".join(["self", *module.inputs]),
        statements=statements,
        results=", ".join(literal(attributes.get(name, Ref(name))) for name in module.outputs),
        inputs=literal(
            tuple(Code(_tensor("empty", list(one.example), one)) for one in module.inputs.values())
        ),
        dynamic_shapes=literal(dynamic_shapes) if any(dynamic_shapes) else None,
        is_external=bool(module.external),
        in_server=in_server,
    )


def statement(call: Call) -> str:
    """Tensors are given by position, and from the first argument that is none, all by name."""
    words, by_name = [], False
    has_names = all(one.name and not keyword.iskeyword(one.name) for one in call.arguments[1:])
    for position, argument in enumerate(call.arguments):
        is_omitted = argument.has_default and argument.is_plain and (has_names or argument.is_keyword)
        is_tensor = any(isinstance(leaf, Ref | Code) for leaf in leaves(argument.value))
        if argument.is_keyword or is_omitted or (has_names and position > 0 and not is_tensor):
            by_name = True
        if not is_omitted:
            words.append(f"{argument.name}={literal(argument.value)}" if by_name else literal(argument.value))
    results = ", ".join(call.outputs)
    if call.unpacks and len(call.outputs) == 1:
        results = f"[{results}]"
    expression = f"{call.target}({', '.join(words)})"
    return f"{results} = {expression}" if results else expression


def literal(value: Any) -> str:
    if isinstance(value, Ref | Function):
        return value.name
    if isinstance(value, Code):
        return value.text
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "math.inf").replace("nan", "math.nan")
    return repr(value)


def functions_in(calls: Iterable[Call]) -> Iterator[Function]:
    for call in calls:
        for leaf in leaves([argument.value for argument in call.arguments]):
            if isinstance(leaf, Function):
                yield from functions_in(leaf.calls)
                yield leaf


def _definition(function: Function) -> str:
    body = [*map(statement, function.calls), f"return {literal(function.result)}"]
    return "\n    ".join([f"def {function.name}({', '.join(function.parameters)}):", *body])


def _attributes(module: Module, in_server: bool) -> Iterator[str]:
    """iree-turbine externalises each parameter and buffer, so the other weights are plain attributes."""
    external = set(module.external)
    for name, weight in module.weights.items():
        data = f"stored({name!r})" if weight.is_heavy and in_server else _numbers(weight)
        if name in external:
            data = f"torch.nn.Parameter({data}, requires_grad=False)"
        yield f"self.{name} = {data}" + ("  # its numbers are left out" if weight.is_heavy else "")


def _numbers(weight: Weight) -> str:
    if weight.is_heavy or 0 in weight.shape:
        return _tensor("zeros", list(weight.shape), weight.spec)
    array = weight.array().astype(float) if weight.spec.type.is_float else weight.array()
    return _tensor("tensor", array.tolist(), weight.spec)


def _tensor(function: str, first: Any, spec: Spec) -> str:
    dtype = "" if spec.dtype == "float32" else f", dtype=torch.{spec.dtype}"
    return f"torch.{function}({literal(first)}{dtype})"


def _dynamic_axes(spec: Spec) -> Code | None:
    axes = [f"{axis}: Dim.AUTO" for axis, dim in enumerate(spec.dims) if isinstance(dim, str)]
    return Code(f"{{{', '.join(axes)}}}") if axes else None
