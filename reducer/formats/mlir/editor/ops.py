"""Walk a module, and tell its kinds of op apart."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from iree.compiler import ir, passmanager

FUNCTIONS = ("func.func", "util.func")
CALLS = ("func.call", "util.call")
RETURNS = ("func.return", "util.return")
SYMBOL = r'@("(?:[^"\\\n]|\\[0-9A-F]{2}|\\\\)*"|[\w$.-]+)'
_TERMINATOR = re.compile(r"(return|yield|terminator|condition|_end|\.br|\.cond_br|cf\.switch|in_parallel)$")
_CONSTANT = re.compile(r"(\.constant(\.\w+)?|\.const|\.const_shape|\.literal)$")


class Refused(Exception):
    """The edit would not leave a legal program."""


def walk(op: Any) -> Iterator[Any]:
    for inner in children(op):
        yield inner
        yield from walk(inner)


def blocks(op: Any) -> list[Any]:
    return [block for region in op.regions for block in region.blocks]


def operations(block: Any) -> list[Any]:
    return [op.operation for op in block.operations]


def children(op: Any) -> list[Any]:
    return [inner for block in blocks(op) for inner in operations(block)]


def function_of(op: Any) -> Any:
    while op.parent is not None and op.name not in FUNCTIONS:
        op = op.parent
    return op


def terminator(block: Any) -> Any | None:
    last = operations(block)[-1:]
    return last[0] if last and _TERMINATOR.search(last[0].name) and not len(last[0].regions) else None


def attribute_names(op: Any) -> list[str]:
    names = (op.attributes[index].name for index in range(len(op.attributes)))
    return [name for name in names if "value" not in name or can_read(op, name)]


def can_read(op: Any, attribute: str) -> bool:
    """The bindings have no class for a tensor of complex numbers. Their error varies by release."""
    try:
        op.attributes[attribute]
    except (KeyError, TypeError, RuntimeError):
        return False
    return True


def attributes_of(op: Any) -> dict[str, Any]:
    return {name: op.attributes[name] for name in attribute_names(op)}


def string(op: Any, name: str) -> str:
    return str(ir.StringAttr(op.attributes[name]).value) if name in op.attributes else ""


def kind(op: Any) -> str:
    return string(op, "name") if op.name == "torch.operator" else str(op.name)


def types_of(values: Any) -> list[str]:
    return [str(value.type) for value in values]


def producer(value: Any) -> Any | None:
    return None if isinstance(value.owner, ir.Block) else value.owner.operation


def is_constant(op: Any) -> bool:
    return (
        len(op.operands) == 0
        and len(op.results) == 1
        and (kind(op) == "onnx.Constant" or op.name == "util.global.load" or bool(_CONSTANT.search(op.name)))
    )


def is_unused(value: Any) -> bool:
    return next(iter(value.uses), None) is None


def is_public(function: Any) -> bool:
    return string(function, "sym_visibility") in ("", "public")


def callee(op: Any) -> str | None:
    return symbol_name(str(op.attributes["callee"]).removeprefix("@")) if op.name in CALLS else None


def symbol_name(printed: str) -> str:
    """Return the name in a reference as it is printed, less its @."""
    return str(ir.StringAttr(ir.Attribute.parse(printed)).value) if printed.startswith('"') else printed


def referenced_symbols(module: Any) -> set[str]:
    names: set[str] = set()
    for op in walk(module):
        if is_constant(op) and op.name != "util.global.load":
            continue
        for name in attribute_names(op):
            if name not in ("initial_value", "value"):
                printed = "" if isinstance(op.attributes[name], ir.StringAttr) else str(op.attributes[name])
                names.update(map(symbol_name, re.findall(SYMBOL, printed)))
    return names


def with_operands(op: Any, operands: Any) -> None:
    """Replace an op that has no results by one with other operands."""
    ir.Operation.create(
        op.name, operands=list(operands), attributes=attributes_of(op), ip=ir.InsertionPoint(op)
    )
    op.erase()


def declare_signature(function: Any) -> None:
    """Make a function's type agree with its arguments and with what it returns."""
    old = ir.FunctionType(ir.TypeAttr(function.attributes["function_type"]).value)
    returns = [op for op in children(function) if op.name in RETURNS]
    inputs = [value.type for value in blocks(function)[0].arguments]
    results = [value.type for value in returns[0].operands] if returns else list(old.results)
    new = ir.FunctionType.get(inputs, results)
    if new != old:
        function.attributes["function_type"] = ir.TypeAttr.get(new)
        for name in ("arg_attrs", "res_attrs", "tied_operands", "iree.reflection"):
            if name in function.attributes:
                del function.attributes[name]


def complaint(op: Any) -> str:
    try:
        op.verify()
    except ir.MLIRError as error:
        return str(error)
    return ""


def run_passes(module: Any, pipeline: str) -> None:
    passmanager.PassManager.parse(f"builtin.module({pipeline})").run(module)
