"""The numbers of constants, as MLIR prints them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from iree.compiler import ir

from . import ops, spelling

_HOLDERS = ("value", "values", "torch.onnx.value", "initial_value")
_TOKEN = re.compile(r"\([^)]*\)|[^\[\],\s]+")
_NUMPY = {"f16": "float16", "f64": "float64"}
HEAVY_ELEMENTS = 64


def holder(op: Any) -> str | None:
    """Return the name of the attribute that has a constant's numbers, if they can be read."""
    return next((name for name in _HOLDERS if name in op.attributes and ops.can_read(op, name)), None)


def is_heavy(op: Any) -> bool:
    """Return whether a constant's numbers are many, and are not one number repeated."""
    if (spelling.static_elements(str(op.results[0].type)) or 0) <= HEAVY_ELEMENTS:
        return False
    try:
        return not ir.DenseElementsAttr(op.attributes[holder(op) or "value"]).is_splat
    except (KeyError, ValueError, TypeError, RuntimeError):
        return True


def tokens(op: Any) -> list[str] | None:
    """Return the numbers of a constant that is not heavy. One stands for all, where they are equal."""
    name = holder(op) if ops.is_constant(op) and not is_heavy(op) else None
    text = str(op.attributes[name]).partition(" : ")[0] if name else ""
    if found := re.fullmatch(r'dense<([^"]*)>|(-?\d[\w.+-]*|true|false)', text):
        return _TOKEN.findall(found[1] or found[2] or "")
    return None


def written_integers(op: Any | None) -> list[int] | None:
    """Return a constant's integers. One stands for all, where they are equal."""
    found = tokens(op) if op is not None else None
    if not found or not all(re.fullmatch(r"-?\d+", token) for token in found):
        return None
    return [int(token) for token in found]


def integers(op: Any | None) -> list[int] | None:
    """Return each element of a short constant of integers."""
    found = written_integers(op)
    if op is None or found is None or len(found) > 1:
        return found
    count = spelling.static_elements(str(op.results[0].type)) or 1
    return found * count if count <= HEAVY_ELEMENTS else None


def one(element: str) -> str:
    if element.startswith("complex"):
        return "(1.0,0.0)"
    return "true" if element == "i1" else "1.0" if re.match("b?f", element) else "1"


def nested(words: Any) -> str:
    """Return an array of tokens as the inside of dense<>."""
    return str(np.asarray(words).tolist()).replace("'", "")


def new_constant(type_: Any, numbers: str | None, before: Any) -> Any:
    """Insert a constant. `numbers` are as inside dense<>, and are ones by default."""
    text = str(type_)
    numbers = numbers or one(spelling.element_in(text))
    if spelling.is_tensor(text):
        name = "torch.vtensor.literal" if text.startswith("!torch") else "arith.constant"
        builtin = spelling.with_dims(f"tensor<{spelling.element_in(text)}>", spelling.dims_of(text) or ())
        literal = f"dense<{numbers}> : {builtin}"
    elif text == "!torch.int":
        name, literal = "torch.constant.int", numbers
    else:
        name, literal = "arith.constant", numbers if text == "i1" else f"{numbers} : {text}"
    try:
        attributes = {"value": ir.Attribute.parse(literal)}
    except (TypeError, RuntimeError):  # see ops.can_read
        raise ops.Refused(f"the bindings cannot make a constant of {text}") from None
    return ir.Operation.create(name, [type_], attributes=attributes, ip=ir.InsertionPoint(before)).results[0]


def set_numbers(op: Any, numbers: str) -> None:
    name = holder(op) or "value"
    start, colon, type_ = str(op.attributes[name]).partition(" : ")
    text = f"dense<{numbers}>" if start.startswith("dense") else numbers
    op.attributes[name] = ir.Attribute.parse(text + colon + type_)


def with_integers(op: Any, numbers: Sequence[int], before: Any) -> Any:
    """Insert a copy of a constant that has other numbers. The constant's other readers keep theirs."""
    copy = op.clone(ir.InsertionPoint(before)).operation
    dims = spelling.dims_of(str(op.attributes[holder(op)])) or ()
    set_numbers(copy, nested(np.reshape(numbers, [dim or 0 for dim in dims])))
    return copy.results[0]


def cropped(literal: str, dims: spelling.Dims) -> str:
    """Return a literal with the first elements along each axis. Numbers kept elsewhere become ones."""
    start, _, type_ = literal.rpartition(" : ")
    old = [dim or 0 for dim in spelling.dims_of(type_) or ()]
    part = tuple(slice(dim) for dim in dims)
    numbers = one(spelling.element_in(type_))
    if start.startswith('dense<"0x') and spelling.element_in(type_) != "i1":
        data = np.frombuffer(bytes.fromhex(start[9:-2]), np.uint8).reshape([*old, -1])
        numbers = f'"0x{data[part].tobytes().hex()}"'
    elif start.startswith("dense<") and '"' not in start:
        words = _TOKEN.findall(start[6:-1])
        numbers = words[0] if len(words) == 1 else nested(np.reshape(words, old)[part])
    return f"dense<{numbers}> : {spelling.with_dims(type_, dims)}"


def as_float32(literal: str, old: str) -> str:
    """Return a literal of element type `old` in float32. Numbers that numpy cannot read become ones."""

    def converted(token: re.Match[str]) -> str:
        word = {"true": "1", "false": "0"}.get(token[0], token[0])
        if word.startswith("0x"):  # an infinity or a NaN
            return _float32_bits(int(word, 16), old)
        return word if "." in word else f"{word}.0"

    start, _, type_ = literal.rpartition(" : ")
    if start.startswith('dense<"0x') and old in _NUMPY:
        data = np.frombuffer(bytes.fromhex(start[9:-2]), _NUMPY[old]).astype(np.float32)
        start = f'dense<"0x{data.tobytes().hex()}">'
    elif start.startswith("dense<") and '"' not in start:
        start = f"dense<{_TOKEN.sub(converted, start[6:-1])}>"
    else:
        start = "dense<1.0>" if spelling.is_tensor(type_) else _TOKEN.sub(converted, start)
    return f"{start} : {spelling.with_element(type_, old, 'f32')}"


def _float32_bits(bits: int, element: str) -> str:
    if element == "bf16":
        return f"0x{bits << 16:08X}"
    if element not in _NUMPY:
        return "1.0"
    number = np.frombuffer(bits.to_bytes(8, "little"), _NUMPY[element])[0]
    return f"0x{int(number.astype(np.float32).view(np.uint32)):08X}"
