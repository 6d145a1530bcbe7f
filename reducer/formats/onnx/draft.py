"""A model while it is being edited."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from onnx import ModelProto, TypeProto

from reducer.core.program import Observe
from reducer.formats.onnx import ops, protos, view
from reducer.formats.onnx.storage import Storage
from reducer.formats.onnx.weights import Weights


class Impossible(Exception):
    """This edit cannot be made to this model."""


@dataclass
class Draft:
    model: ModelProto
    weights: Weights
    storage: Storage
    types: dict[str, TypeProto]  # as they were before the edits
    labels: dict[str, str]
    observe: Observe
    stale: bool = False  # declared shapes may no longer follow from the ops

    def operands(self, table: Mapping[str, tuple[int, ...]]) -> set[str]:
        """The values that some op reads at one of the table's positions."""
        return {
            name
            for node in protos.nodes(self.model)
            for position, name in enumerate(node.input)
            if position in table.get(node.op_type, ())
        }

    def shape_operands(self) -> set[str]:
        return self.operands(ops.SIZE_OPERANDS) | self.operands(ops.PLACE_OPERANDS)

    def redeclare(self) -> None:
        """Infer the outputs' types afresh. Where that gives no rank, the old rank stays."""
        before = []
        for graph in protos.graphs(self.model):
            del graph.value_info[:]
            for entry in graph.output:
                if entry.type.HasField("tensor_type"):
                    before.append(
                        (entry, entry.type.tensor_type.elem_type, len(entry.type.tensor_type.shape.dim))
                    )
                    entry.ClearField("type")
        self.types = view.infer_types(self.model, {})
        symbols = {
            dim.dim_param for entry in self.model.graph.input for dim in entry.type.tensor_type.shape.dim
        }
        for entry, dtype, rank in before:
            if entry.name in self.types:
                entry.type.CopyFrom(self.types[entry.name])
            if not protos.is_complete(entry.type):
                tensor = entry.type.tensor_type
                tensor.elem_type = tensor.elem_type or dtype
                tensor.shape.SetInParent()
                for _ in range(rank):
                    tensor.shape.dim.add()
            for dim in entry.type.tensor_type.shape.dim:
                if dim.dim_param and dim.dim_param not in symbols:
                    dim.ClearField("dim_param")
        self.types = {}
