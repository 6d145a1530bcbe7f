"""Edits of a model in float32 that show what a narrower range would do to it. They need opset 8 at most."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from reducer.core.edits import CountBeyond, LimitRange, Saturate
from reducer.formats.onnx import protos
from reducer.formats.onnx.draft import Draft

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def count_beyond(draft: Draft, edits: Sequence[CountBeyond]) -> None:
    def counting(name: str, limit: float) -> list[NodeProto]:
        return [
            *_sizes(name, name, limit),
            _constant(f"{name}/largest", _LARGEST_FLOAT32),
            helper.make_node("Greater", [f"{name}/size", f"{name}/limit"], [f"{name}/large"]),
            helper.make_node("Less", [f"{name}/size", f"{name}/largest"], [f"{name}/finite"]),
            helper.make_node("And", [f"{name}/large", f"{name}/finite"], [f"{name}/beyond"]),
            helper.make_node("Cast", [f"{name}/beyond"], [f"{name}/ones"], to=TensorProto.FLOAT),
            helper.make_node("ReduceSum", [f"{name}/ones"], [f"{name}/count"], keepdims=0),
        ]

    _put_behind(draft, {edit.value: edit.limit for edit in edits}, counting)
    counts = (helper.make_tensor_value_info(f"{edit.value}/count", TensorProto.FLOAT, []) for edit in edits)
    draft.model.graph.output.extend(counts)


def limit_range(draft: Draft, edits: Sequence[LimitRange]) -> None:
    """A number that does not fit is divided by zero."""

    def limiting(name: str, limit: float) -> list[NodeProto]:
        return [
            *_sizes(f"{name}/unlimited", name, limit),
            helper.make_node("Less", [f"{name}/size", f"{name}/limit"], [f"{name}/fits"]),
            helper.make_node("Cast", [f"{name}/fits"], [f"{name}/divisor"], to=TensorProto.FLOAT),
            helper.make_node("Div", [f"{name}/unlimited", f"{name}/divisor"], [name]),
        ]

    _put_behind(draft, {edit.value: edit.limit for edit in edits}, limiting, "/unlimited")


def saturate(draft: Draft, edits: Sequence[Saturate]) -> None:
    def clipping(name: str, limit: float) -> list[NodeProto]:
        return [
            _constant(f"{name}/highest", limit),
            _constant(f"{name}/lowest", -limit),
            helper.make_node("Min", [f"{name}/unlimited", f"{name}/highest"], [f"{name}/below"]),
            helper.make_node("Max", [f"{name}/below", f"{name}/lowest"], [name]),
        ]

    _put_behind(draft, {edit.value: edit.limit for edit in edits}, clipping, "/unlimited")


def _put_behind(
    draft: Draft,
    limits: Mapping[str, float],
    nodes: Callable[[str, float], list[NodeProto]],
    suffix: str = "",
) -> None:
    """Add nodes behind the producer of each value, whose result gets the suffix."""
    for graph in reversed(list(protos.graphs(draft.model))):  # a body is copied along with its owner
        longer = []
        for node in graph.node:
            names = [name for name in node.output if name in limits]
            node.output[:] = [name + suffix if name in limits else name for name in node.output]
            longer += [node, *(added for name in names for added in nodes(name, limits[name]))]
        protos.refill(graph.node, longer)


def _sizes(value: str, name: str, limit: float) -> list[NodeProto]:
    return [helper.make_node("Abs", [value], [f"{name}/size"]), _constant(f"{name}/limit", limit)]


def _constant(name: str, number: float) -> NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(number, "f")))
