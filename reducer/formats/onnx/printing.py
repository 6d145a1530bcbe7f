"""A model as text, for people to read."""

from __future__ import annotations

import onnx
from onnx import ModelProto, helper

from reducer.formats.onnx import protos
from reducer.formats.onnx.weights import Weights

_LONG_LINE = 110


def as_text(skeleton: ModelProto, weights: Weights) -> str:
    model = protos.copied(skeleton)
    for _, tensor in protos.tensors(model):  # the printer cannot show raw data of the narrowest dtypes
        array = weights.array(tensor) if tensor.HasField("raw_data") else None
        if array is not None and array.itemsize == 1:
            tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, array.shape, array.ravel()))
    try:
        text = onnx.printer.to_text(model)
    except UnicodeDecodeError as error:  # a string constant may hold any bytes
        text = error.object.decode(errors="backslashreplace")
    return "".join(_one_constant_per_line(line.rstrip()) + "\n" for line in text.splitlines())


def _one_constant_per_line(line: str) -> str:
    """The printer lists a graph's initializers on one line. Quoted text, which may hold anything, stays."""
    if len(line) <= _LONG_LINE or not line.lstrip().startswith("<") or '"' in line:
        return line
    return line.replace("}, ", "},\n" + " " * (line.index("<") + 1))
