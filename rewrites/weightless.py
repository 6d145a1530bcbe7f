"""Hand a model to onnx's own tools without reading or copying its weights."""

from __future__ import annotations

from collections.abc import Callable

import onnx
import onnx_ir as ir

_MOST_ELEMENTS = 1024  # axes, sizes and pads are far shorter, and those tools read nothing else

Weights = dict[str, ir.TensorProtocol]


def weightless_proto(model: ir.Model) -> tuple[onnx.ModelProto, Weights]:
    """Return the model with references in the place of large or external tensors, and those tensors."""
    originals: dict[int, ir.TensorProtocol] = {}
    weights: Weights = {}

    def stand_in(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        is_large = tensor.size > _MOST_ELEMENTS and tensor.dtype != ir.DataType.STRING
        if not is_large and not isinstance(tensor, ir.ExternalTensor):
            return tensor
        location, shape = f"#{len(weights)}", ir.Shape(tensor.shape.numpy())  # onnx looks for no such file
        weights[location] = tensor
        light = ir.ExternalTensor(location, None, None, tensor.dtype, shape=shape, name=tensor.name or "")
        originals[id(light)] = tensor
        return light

    try:
        swap_tensors(model, stand_in)
        return ir.serde.serialize_model(model), weights
    finally:
        swap_tensors(model, lambda tensor: originals.get(id(tensor), tensor))


def with_weights(proto: onnx.ModelProto, weights: Weights) -> ir.Model:
    """Return the model of a weightless proto, with the very tensors that were taken out."""

    def original(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        return weights[str(tensor.location)] if isinstance(tensor, ir.ExternalTensor) else tensor

    model = ir.serde.deserialize_model(proto)
    swap_tensors(model, original)
    return model


def swap_tensors(model: ir.Model, swap: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> list[str]:
    """Put `swap(tensor)` in the place of each initializer and tensor attribute. Return where that differs."""
    places = []
    roots = [model.graph, *(function.graph for function in model.functions.values())]
    for graph in (graph for root in roots for graph in (root, *root.subgraphs())):
        for name, value in graph.initializers.items():
            if value.const_value is not None and (new := swap(value.const_value)) is not value.const_value:
                value.const_value = new
                places.append(name)
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                is_tensor = attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref()
                if is_tensor and (new := swap(attribute.value)) is not attribute.value:
                    node.attributes[name] = ir.AttrTensor(name, new)
                    places.append(node.name or node.outputs[0].name or name)
    return places
