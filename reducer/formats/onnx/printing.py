"""A model as text, for people to read."""

from __future__ import annotations

from copy import deepcopy

import onnx
from onnx import AttributeProto, ModelProto, helper

from reducer.formats.onnx import protos
from reducer.formats.onnx.weights import Weights

_LONG_LINE = 110
_LONG_VALUE = 30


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
    return "".join(_one_constant_per_line(line.rstrip()) + "\n" for line in text.splitlines())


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
