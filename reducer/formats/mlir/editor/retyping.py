"""Edits of shapes and dtypes. inference.py then works out the types that follow."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from iree.compiler import ir

from . import inference, literals, ops, spelling
from .index import Index

SIZE_ATTRIBUTE = re.compile(
    r"(?i)(?!.*(segment|workgroup|subgroup))"
    r".*(size|shape|window_dimensions|limit|pad|kernel|multiples|split|group|heads|static_(low|high)|\.k$)"
)
_NUMBER = re.compile(r"(?<![\w.-])\d+(?![\w.])")
_MOST_AXES = 8
_NEAR = 6  # a window's result, or a padding, differs from its input's size by about this at most
_REINTERPRETS = re.compile(r"bitcast|view\.dtype|view_as_(real|complex)")
_CONVERTS = re.compile(r"arith\.(extf|truncf|[su]itofp|fpto[su]i)")
# The ops that take a dtype, and its position: counted from the end if it is negative.
_DTYPE_OPERANDS = (
    (re.compile(r"\.to\.dtype|convert_element_type"), 1),
    (re.compile(r"\.to\.device"), 2),
    (re.compile(r"_to_copy|(zeros|ones|empty|randn?)_like"), 1),
    (re.compile(r"full_like"), 2),
    (re.compile(r"empty\.memory_format"), -5),
    (re.compile(r"\.(new_)?(zeros|ones|full|empty|empty_strided)$|arange|linspace|scalar_tensor|\.eye"), -4),
    (re.compile(r"softmax\.int|\.(sum|mean|prod|cumsum|cumprod)\b|linalg_(vector_)?norm"), -1),
)
_TORCH_CODES = {"f16": 5, "f32": 6, "f64": 7, "bf16": 15}
_ONNX_CODES = {
    "f32": 1,
    "ui8": 2,
    "si8": 3,
    "si16": 5,
    "si32": 6,
    "si64": 7,
    "i1": 9,
    "f16": 10,
    "f64": 11,
    "bf16": 16,
}


def resize(index: Index, plan: dict[str, Any], with_neighbours: bool) -> None:
    """Change sizes. `with_neighbours` moves the sizes that lie near each by as much."""
    before = inference.types_now(index)
    exact: dict[int, int] = dict(plan["sizes"])
    near = {
        old + step: new + step
        for old, new in exact.items()
        for step in range(-_NEAR, _NEAR + 1)
        if old + step > _NEAR and new + step >= 0
    }
    sizes = {**{old: new for old, new in near.items() if new and with_neighbours}, **exact}
    only = {tuple(place) for place in plan["only"]}

    def changed(name: str | None, text: str) -> str:
        dims = spelling.dims_of(text)
        if dims is None or name in plan["fixed"]:
            return text
        wanted = [not only or (name, axis) in only for axis in range(len(dims))]
        return spelling.with_dims(
            text, [sizes.get(dim, dim) if dim and it else dim for dim, it in zip(dims, wanted, strict=True)]
        )

    _set_types(index, changed, lambda literal, new: literals.cropped(literal, spelling.dims_of(new) or ()))
    if only and any(
        _is_unchecked(op) and ops.types_of(op.operands) != before[n][0] for n, op in index.ops.items()
    ):
        raise ops.Refused("nothing checks that the operands of a torch op still agree")
    touched = set() if only else _renumber_sizes(index, plan["size_operands"], sizes, {**near, **sizes})
    for name, position in plan["index_operands"]:
        _keep_in_range(index.ops[name], position, sizes, before[name][0])
    for name, op in index.ops.items():
        if ops.types_of(op.operands) != before[name][0] and any(map(_is_unread_shape, op.operands)):
            raise ops.Refused(f"{ops.kind(op)} takes sizes whose numbers are kept elsewhere")
    inference.refresh(index, before, touched)


def _renumber_sizes(
    index: Index, operands: list[tuple[str, int]], sizes: Mapping[int, int], paddings: Mapping[int, int]
) -> set[str]:
    """Change the attributes and the operands that repeat a size, and return their ops."""
    touched = set()
    for name, op in index.ops.items():
        for attribute in filter(SIZE_ATTRIBUTE.match, ops.attribute_names(op)):
            if _renumber_attribute(op, attribute, paddings if "pad" in attribute else sizes):
                touched.add(name)
    for name, position in operands:
        if _renumber_operand(index.ops[name], position, lambda number: sizes.get(number, number)):
            touched.add(name)
    return touched


def _is_unread_shape(value: Any) -> bool:
    constant, text = ops.producer(value), str(value.type)
    is_few = len(spelling.dims_of(text) or ()) <= 1 and (spelling.static_elements(text) or 0) <= _MOST_AXES
    is_shape = is_few and re.fullmatch(r"s?i64|index", spelling.element_in(text)) is not None
    return (
        is_shape and constant is not None and ops.is_constant(constant) and literals.tokens(constant) is None
    )


def _is_unchecked(op: Any) -> bool:
    return bool(op.name.startswith("torch.") and op.name != "torch.operator")


def _keep_in_range(op: Any, position: int, sizes: Mapping[int, int], types: list[str]) -> None:
    shrunk = [sizes[dim] for dim in spelling.dims_of(types[0]) or () if dim in sizes and dim]
    constant = ops.producer(op.operands[position])
    if shrunk and constant is not None and ops.is_constant(constant) and literals.tokens(constant) is None:
        op.operands[position] = literals.new_constant(op.operands[position].type, "0", op)
    elif shrunk:
        _renumber_operand(op, position, lambda number: max(min(number, min(shrunk) - 1), -min(shrunk)))


def _renumber_attribute(op: Any, name: str, sizes: Mapping[int, int]) -> bool:
    old = str(op.attributes[name])
    new = old if old.startswith('"') else _NUMBER.sub(lambda n: str(sizes.get(int(n[0]), n[0])), old)
    if new != old:
        op.attributes[name] = ir.Attribute.parse(new)
    return new != old


def _renumber_operand(op: Any, position: int, change: Callable[[int], int]) -> bool:
    constant = ops.producer(op.operands[position])
    old = literals.integers(constant) or []
    new = list(map(change, old))
    if new != old:
        op.operands[position] = literals.with_integers(constant, new, op)
    return new != old


def _set_types(
    index: Index, changed: Callable[[str | None, str], str], rewritten: Callable[[str, str], str]
) -> None:
    """Give each value and each global its changed type. `rewritten` gives a literal for a new type."""

    def rewrite_literal(op: Any, new: str) -> None:
        if (name := literals.holder(op)) is not None:
            op.attributes[name] = ir.Attribute.parse(rewritten(str(op.attributes[name]), new))

    for name, value in index.values.items():
        if (new := changed(name, str(value.type))) != str(value.type):
            value.set_type(ir.Type.parse(new))
            if (op := ops.producer(value)) is not None and ops.is_constant(op):
                rewrite_literal(op, new)
    for op in (op for op in index.ops.values() if op.name == "util.global"):
        if (new := changed(None, str(op.attributes["type"]))) != str(op.attributes["type"]):
            op.attributes["type"] = ir.Attribute.parse(new)
            rewrite_literal(op, new)


def make_static(index: Index, sizes: Mapping[str, int]) -> None:
    """`sizes` names each dim as value:axis."""
    before = inference.types_now(index)
    for dim, size in sizes.items():
        name, _, axis = dim.rpartition(":")
        if name in index.values:
            value = index.values[name]
            dims = list(spelling.dims_of(str(value.type)) or ())
            dims[int(axis)] = size
            value.set_type(ir.Type.parse(spelling.with_dims(str(value.type), dims)))
    inference.refresh(index, before, set(), sharpen=True)
    for name, op in index.ops.items():  # it would say that the size is still open
        if op.name == "torch.bind_symbolic_shape" and ops.types_of(op.operands) != before[name][0]:
            op.erase()


def retype(index: Index, elements: list[str], fixed: list[str]) -> None:
    """Use f32 in place of these element types."""
    before = inference.types_now(index)

    def changed(name: str | None, text: str) -> str:
        old = spelling.element_in(text)
        return spelling.with_element(text, old, "f32") if old in elements and name not in fixed else text

    def rewritten(literal: str, new: str) -> str:
        literal = f"{literal} : i1" if literal in ("true", "false") else literal
        return literals.as_float32(literal, spelling.element_in(literal.rpartition(" : ")[2]))

    _set_types(index, changed, rewritten)
    copies = []
    for name, op in index.ops.items():
        if (ops.types_of(op.operands), ops.types_of(op.results)) == before[name] or ops.is_constant(op):
            continue
        if _REINTERPRETS.search(op.name) or (_is_unchecked(op) and not set(elements) <= _TORCH_CODES.keys()):
            raise ops.Refused(f"{op.name} depends on the dtype")
        if _CONVERTS.match(op.name) and op.operands[0].type == op.results[0].type:
            copies.append(op)
        _retype_codes(op, [old for old in map(spelling.element_in, before[name][1]) if old in elements])
    inference.refresh(index, before, set())
    for op in copies:
        op.results[0].replace_all_uses_with(op.operands[0])
        op.erase()


def _retype_codes(op: Any, elements: list[str]) -> None:
    """Change the attributes and operands in which an op names the dtypes that its results had."""
    codes = {_TORCH_CODES[old]: _TORCH_CODES["f32"] for old in elements if old in _TORCH_CODES}
    for old in elements:
        for name, attribute in ops.attributes_of(op).items():
            if name in ("torch.onnx.to", "torch.onnx.dtype") and old in _ONNX_CODES:
                _renumber_attribute(op, name, {_ONNX_CODES[old]: _ONNX_CODES["f32"]})
            elif str(attribute) == old:
                op.attributes[name] = ir.Attribute.parse("f32")
            elif name == "torch.onnx.value":
                op.attributes[name] = ir.Attribute.parse(literals.as_float32(str(attribute), old))
        position = next((at for names, at in _DTYPE_OPERANDS if names.search(op.name)), None)
        if position is not None and op.name.startswith("torch.") and old in _TORCH_CODES:
            _renumber_operand(op, position % len(op.operands), lambda code: codes.get(code, code))
