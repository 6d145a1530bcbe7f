"""A model as text, for people to read."""

from __future__ import annotations

from copy import deepcopy

import onnx
from onnx import AttributeProto, ModelProto, TensorProto, helper

from reducer.formats.onnx import protos
from reducer.formats.onnx.weights import Weights, is_stub

_LONG_LINE = 110
_LONG_VALUE = 30
_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_KEYS = 4


def as_text(skeleton: ModelProto, weights: Weights) -> str:
    model = deepcopy(skeleton)
    for _, tensor in protos.tensors(model):  # the printer cannot show raw data of the narrowest dtypes
        array = weights.array(tensor) if tensor.HasField("raw_data") else None
        if array is not None and array.itemsize == 1:
            tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, array.shape, array.ravel()))
    try:
        text = onnx.printer.to_text(model)
    except UnicodeDecodeError as error:  # a string constant may hold any bytes
        text = error.object.decode(errors="backslashreplace")
    lines = [_one_constant_per_line(line.rstrip()) for line in text.splitlines()]
    return "".join(line + "\n" for line in [*lines, *_key_to_bits(model, weights)])


def _key_to_bits(model: ModelProto, weights: Weights) -> list[str]:
    """The printer writes a 16-bit float as its bits, so that 2 reads as 16384. A comment says so."""
    halves = (one for _, one in protos.tensors(model) if one.data_type in _HALVES and not is_stub(one))
    arrays = (array.ravel()[:_KEYS] for array in map(weights.array, halves) if array is not None)
    pairs = [f"{one.view('uint16')} is {float(one):.5g}" for array in arrays for one in array if one]
    key = ", ".join(list(dict.fromkeys(pairs))[:_KEYS])
    return [f"# 16-bit floats are written as their bits: {key}"] if key else []


def attribute_text(attribute: AttributeProto) -> str | None:
    """Return a short number, word or list of them as text."""
    value = helper.get_attribute_value(attribute) if attribute.type and not attribute.ref_attr_name else None
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, int | float | bytes) for item in items):
        return None
    text = ",".join(
        item.decode(errors="replace") if isinstance(item, bytes) else f"{item:g}" for item in items
    )
    return None if len(text) > _LONG_VALUE else f"[{text}]" if isinstance(value, list) else text


def _one_constant_per_line(line: str) -> str:
    """The printer lists a graph's initializers on one line. Quoted text, which may hold anything, stays."""
    if len(line) <= _LONG_LINE or not line.lstrip().startswith("<") or '"' in line:
        return line
    return line.replace("}, ", "},\n" + " " * (line.index("<") + 1))
