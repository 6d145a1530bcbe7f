"""How constants are stored."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import LiftConstantsToInitializersPass

from ..builder import require_opset
from ..rule import Selection, model_rule, place_of, selected
from ..weightless import swap_tensors

_MOST_INLINE_ELEMENTS = 4096  # weights stay initializers, which can be kept in a file of their own
_SHORT_FORMS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@model_rule("all tensors are stored as raw bytes already")
def raw_tensor_data(model: ir.Model, selection: Selection) -> list[str]:
    """Store tensors as raw bytes."""

    def as_raw(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, ir.serde.TensorProtoTensor):
            return tensor
        if tensor.raw.HasField("raw_data") or tensor.dtype == ir.DataType.STRING:
            return tensor
        return ir.Tensor(tensor.numpy(), tensor.dtype, name=tensor.name)

    return swap_tensors(model, as_raw)


@model_rule("no Constant holds a bare number or list")
def constants_as_tensors(model: ir.Model, selection: Selection) -> list[str]:
    """Give each Constant a tensor, in the place of a bare number or list."""
    places = []
    for node in selected(model, None, ["Constant"]):
        form = next(iter(node.attributes), None)
        if form in _SHORT_FORMS:
            numbers = np.array(node.attributes.pop(form).value, _SHORT_FORMS[form])
            node.attributes["value"] = ir.AttrTensor("value", ir.tensor(numbers))
            places.append(place_of(node))
    return places


@model_rule("there is no Constant node to move")
def constants_as_initializers(model: ir.Model, selection: Selection) -> list[str]:
    """Store Constant nodes as initializers."""
    constants = selected(model, None, ["Constant"])
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    return [place_of(node) for node in constants if node.graph is None]


@model_rule("there is no small initializer")
def initializers_as_constants(model: ir.Model, selection: Selection) -> list[str]:
    """Store small initializers as Constant nodes."""
    require_opset(model.opset_imports.get(""), 9)  # until then, a Constant held only floats
    places = []
    for graph in model.graphs():
        for name, value in list(graph.initializers.items()):
            tensor = value.const_value
            if (
                tensor is None
                or tensor.size > _MOST_INLINE_ELEMENTS
                or value.is_graph_input()
                or not len(graph)
            ):
                continue
            if isinstance(tensor, ir.ExternalTensor):
                tensor = ir.Tensor(tensor.numpy().copy(), tensor.dtype)
            del graph.initializers[name]
            constant = ir.Value(name=name, type=value.type, shape=value.shape)
            graph.insert_before(graph[0], ir.node("Constant", [], {"value": tensor}, outputs=[constant]))
            value.replace_all_uses_with(constant, replace_graph_outputs=True)
            places.append(name)
    return places
