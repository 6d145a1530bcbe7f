"""Describe a module as plain data: its bodies, its values, and the edits that it allows."""

from __future__ import annotations

import re
from pathlib import PureWindowsPath
from typing import Any

from . import control, literals, ops, retyping, spelling
from .attributes import Optional
from .index import Index

_SHAPE_QUERIES = ("onnx.Shape", "onnx.Size", "tensor.dim", "torch.aten.size.int", "torch.aten.size")
# These have a default. Without one, the verifier says what the op's result becomes.
_WINDOW_ATTRIBUTE = re.compile(r"padding|\w*(strides|dilations?|reversal)")
_SMALL_OPS, _SHORT_TEXT = 400, 80


class Description:
    def __init__(self, index: Index) -> None:
        self.index = index
        self.values: list[list[Any]] = []
        self.bodies: list[list[Any]] = []
        self.heavy: list[str] = []
        self.numbers: dict[str, list[str]] = {}
        self.known: set[str] = set()
        self.free: list[str] = []
        self.entry: str | None = None
        for name, op in index.ops.items():
            if op.name in ops.FUNCTIONS or op.name == "util.initializer":
                self.function(name, op)

    def function(self, name: str, op: Any) -> None:
        is_free = op.name in ops.FUNCTIONS and self.index.is_free(op)
        is_entry = is_free and self.entry is None and ops.is_public(op)
        if is_free:
            self.free.append(name)
        if is_entry:
            self.entry = ops.string(op, "sym_name")
        ends = [ops.terminator(block) for block in ops.blocks(op)]
        returning = [number for number, end in enumerate(ends) if end is not None and end.name in ops.RETURNS]
        for number, block in enumerate(ops.blocks(op)):
            role = "input" if is_entry and number == 0 else "parameter"
            self.block(block, f"{name}/{number}", None, is_free and returning == [number], role)

    def block(self, block: Any, body: str, owner: str | None, is_open: bool, role: str) -> None:
        index = self.index
        for name, value in zip(index.names(block.arguments), block.arguments, strict=True):
            self.values.append([name, str(value.type), role, body, None, False])
        inside = ops.operations(block)
        results = [] if ops.terminator(block) is None else index.names(inside.pop().operands)
        described = []
        for op in inside:
            if ops.is_constant(op):
                self.constant(op, body)
            else:
                described.append(self.op(op, body))
        self.bodies.append([body, described, results, owner, is_open])

    def op(self, op: Any, body: str) -> list[Any]:
        index, kind = self.index, ops.kind(op)
        name, inputs, outputs = index.op_ids[op], index.names(op.operands), index.names(op.results)
        is_implied = op.name.startswith("linalg.") and op.name != "linalg.generic"  # by the op's name
        inner = [] if is_implied else [f"{name}/{number}" for number in range(len(ops.blocks(op)))]
        for inner_name, inner_block in zip(inner, ops.blocks(op), strict=False):
            self.block(inner_block, inner_name, name, False, "parameter")
        static = kind in _SHAPE_QUERIES and spelling.static_elements(str(op.operands[0].type)) is not None
        if static or (inputs and not inner and self.known.issuperset(inputs)):
            self.known.update(outputs)
        for output, value in zip(outputs, op.results, strict=True):
            self.values.append([output, str(value.type), "result", body, name, output in self.known])
        label, location = name, ""
        if place := re.search(r'"([^"]*)":(\d+):(\d+)', str(op.location)):
            location = ":".join(place.groups())
            label = f"line {place[2]}" if place[1] == "-" else f"{PureWindowsPath(place[1]).name}:{place[2]}"
        return [name, kind.removeprefix("onnx."), inputs, outputs, inner, label, location]

    def constant(self, op: Any, body: str) -> None:
        name = self.index.names(op.results)[0]
        if literals.is_heavy(op):
            self.heavy.append(name)
        elif op.name != "util.global.load":
            self.known.add(name)
            self.numbers[name] = literals.tokens(op) or []
        self.values.append([name, str(op.results[0].type), "constant", body, None, name in self.known])

    def answer(self) -> dict[str, Any]:
        index = self.index
        top = ops.children(index.module)
        holders = {"module": index.module, **index.ops}
        optional = Optional()
        attributes = [[name, attribute] for name, op in holders.items() for attribute in optional.of(op)]
        small = index.ops if len(index.ops) <= _SMALL_OPS else {}
        functions = {ops.string(op, "sym_name"): name for name, op in index.functions().items()}
        return {
            "ids": index.ids,
            "renamed": index.renamed,
            "values": self.values,
            "bodies": self.bodies,
            "heavy": self.heavy,
            "numbers": self.numbers,
            "entry": self.entry,
            "free": self.free,
            "dispatches": [name for name in functions.values() if _is_in_executable(index.ops[name])],
            "executable": bool(top) and all(op.name == "hal.executable" for op in top),
            "symbols": [index.op_ids[op] for op in top],
            "names": [ops.string(op, "sym_name") for op in holders.values() if "sym_name" in op.attributes],
            "attributes": attributes,
            "windows": [
                [name, attribute]
                for name, op in small.items()
                for attribute in filter(_WINDOW_ATTRIBUTE.fullmatch, ops.attribute_names(op))
            ],
            "sizes": {name: _size_attributes(op) for name, op in small.items()},
            "calls": {
                name: functions[to] for name, op in index.ops.items() if (to := ops.callee(op)) in functions
            },
            "hoists": list(control.hoistable(index)),
            "carried": list(control.carried_values(index)),
            "has_onnx": any(op.name == "torch.operator" for op in index.ops.values()),
            "clutter": len(index.ops) + len(attributes) + len(self.values),
        }


def _size_attributes(op: Any) -> dict[str, str]:
    names = filter(retyping.SIZE_ATTRIBUTE.match, ops.attribute_names(op))
    return {name: str(op.attributes[name])[:_SHORT_TEXT] for name in names}


def _is_in_executable(op: Any) -> bool:
    while op is not None and not op.name.endswith(".executable"):
        op = op.parent
    return op is not None
