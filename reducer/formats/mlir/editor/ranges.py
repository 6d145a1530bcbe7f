"""What no verifier checks after sizes have changed: that an op still reads within its operands."""

from __future__ import annotations

import re
from typing import Any

from . import literals, ops, spelling

_CONVOLUTION = re.compile(r"aten\._?conv(olution|\dd)$|onnx\.Conv(Transpose|Integer)?$")
_AT_INDICES = {"tensor.extract": 0, "tensor.insert": 1}  # the position of the tensor; its indices follow it


def check(op: Any, was: list[str]) -> None:
    """Raise Refused if an op whose operands had the types `was` is not legal with those that it has now."""
    if _CONVOLUTION.search(ops.kind(op)) and not _channels_agree(op):
        raise ops.Refused("a convolution's channels would not agree with its groups")
    if not (_slice_fits(op) and _indices_fit(op, was)):
        raise ops.Refused(f"{op.name} would read past the end of its operand")


def _dims(value: Any) -> spelling.Dims:
    return spelling.dims_of(str(value.type)) or ()


def _numbers(op: Any, name: str) -> list[int]:
    text = str(op.attributes[name]) if name in op.attributes else ""
    return [int(word) for word in re.findall(r"(?<![\w.])-?\d+", text)]


def _channels_agree(op: Any) -> bool:
    data, weight = _dims(op.operands[0]), _dims(op.operands[1])
    if op.name == "torch.operator":
        groups, is_transposed = _numbers(op, "torch.onnx.group") or [1], "Transpose" in ops.kind(op)
    else:
        position = 8 if op.name.endswith("olution") else 6
        groups = literals.integers(ops.producer(op.operands[position])) or []
        flag = ops.producer(op.operands[6]) if position == 8 else None
        is_transposed = flag is not None and literals.tokens(flag) == ["true"]
    if not groups or min(len(data), len(weight)) < 2 or not (data[1] and weight[0] and weight[1]):
        return True
    return weight[0] % groups[0] == 0 and data[1] == (weight[0] if is_transposed else weight[1] * groups[0])


def _slice_fits(op: Any) -> bool:
    if op.name == "tosa.slice":
        given = [literals.integers(ops.producer(one)) or [] for one in list(op.operands)[1:]]
        offsets, sizes = given or (_numbers(op, "start"), _numbers(op, "size"))
        whole, strides = op.operands[0], [1] * len(sizes)
    elif op.name in ("tensor.extract_slice", "tensor.insert_slice"):
        offsets, sizes, strides = (_numbers(op, f"static_{name}") for name in ("offsets", "sizes", "strides"))
        whole = op.operands[int("insert" in op.name)]
    else:
        return True
    axes = zip(_dims(whole), offsets, sizes, strides, strict=False)
    # A dynamic entry is a large negative number.
    return all(
        not dim or min(at, size, step) < 0 or at + (size - 1) * step < dim for dim, at, size, step in axes
    )


def _indices_fit(op: Any, was: list[str]) -> bool:
    if op.name in _AT_INDICES:
        position = _AT_INDICES[op.name]
        indices = list(op.operands)[position + 1 :]
    elif re.search(r"aten\._?index(\.Tensor|_put)", op.name) and (listed := ops.producer(op.operands[1])):
        position, indices = 0, list(listed.operands)
    else:
        return True
    axes = zip(spelling.dims_of(was[position]) or (), _dims(op.operands[position]), indices, strict=False)
    return all(not now or now == old or _is_below(index, now) for old, now, index in axes)


def _is_below(index: Any, size: int) -> bool:
    producer = ops.producer(index)
    owner = None if producer is not None else index.owner.owner.operation
    if owner is not None and owner.name == "scf.for":
        bound = literals.integers(ops.producer(owner.operands[1]))
        return bound is None or bound[0] <= size
    if producer is not None and ops.is_constant(producer) and str(index.type) != "!torch.none":
        numbers = literals.written_integers(producer)
        return numbers is not None and all(-size <= number < size for number in numbers)
    return True
