"""Edits that change shapes and dtypes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper

from reducer.core import arrays
from reducer.core.edits import DropAxes, MakeStatic, Resize, Retype
from reducer.core.graph import Type
from reducer.core.program import Array
from reducer.formats.onnx import ops, protos, weights
from reducer.formats.onnx.draft import Draft, Impossible

# Attributes that repeat a size of the data.
_COUNT_ATTRIBUTES = frozenset("group num_heads q_num_heads kv_num_heads num_groups".split())
_SIZE_ATTRIBUTES = _COUNT_ATTRIBUTES.union(
    "split shape kernel_shape hidden_size output_shape starts ends k value_int value_ints".split()
)
_DTYPE_ATTRIBUTES = ("to", "dtype", "output_datatype")
_LOOKUPS = ("Gather", "GatherElements", "Scatter", "ScatterElements")
_TUPLE_LOOKUPS = ("GatherND", "ScatterND")
_UNBOUNDED = 2**31 - 1
# Cropping reads a weight into memory. One that stays larger than this is better lifted out first.
_MOST_CROPPED = 64 << 20


def resize(draft: Draft, edits: Sequence[Resize]) -> None:
    for edit in edits:
        _resize_inputs(draft, edit)
        _resize_constants(draft, edit)
        if not edit.only:
            _resize_attributes(draft.model, dict(edit.sizes))
    draft.stale = True


def _shrunk(edit: Resize, name: str, axis: int, size: int) -> int:
    return dict(edit.sizes).get(size, size) if not edit.only or (name, axis) in edit.only else size


def _resize_inputs(draft: Draft, edit: Resize) -> None:
    shape_operands = draft.shape_operands()
    for graph in protos.graphs(draft.model):
        for entry in (entry for entry in graph.input if entry.name not in shape_operands):
            for axis, dim in enumerate(entry.type.tensor_type.shape.dim):
                if dim.HasField("dim_value"):
                    dim.dim_value = _shrunk(edit, entry.name, axis, dim.dim_value)


def _resize_constants(draft: Draft, edit: Resize) -> None:
    """Indices are kept inside their table, sizes get the new numbers, and other constants are cropped."""
    shape_operands, places = draft.shape_operands(), draft.operands(ops.PLACE_OPERANDS)
    tables = _table_sizes(draft)
    for name, tensor in protos.tensors(draft.model):
        type_ = Type(protos.dtype_name(tensor.data_type), tuple(tensor.dims))
        shape = [_shrunk(edit, name, axis, size) for axis, size in enumerate(tensor.dims)]
        is_size = tensor.data_type == TensorProto.INT64 and len(shape) <= 1 and not type_.is_data
        if name in tables and (array := draft.weights.array(tensor)) is not None:
            bounds = np.array([_shrunk(edit, *axis) for axis in tables[name]]).squeeze()
            if len(tables[name]) > 1:  # the last axis has one index for each of the table's
                shape[-1] = tensor.dims[-1]
            clipped = np.clip(arrays.cropped(array, shape), -bounds, bounds - 1)
            weights.overwrite(tensor, clipped.astype(array.dtype))
        elif name in shape_operands or is_size:
            if name not in places and not edit.only and (array := draft.weights.array(tensor)) is not None:
                weights.overwrite(tensor, _renumbered(array, dict(edit.sizes)))
        elif shape != list(tensor.dims):
            array = draft.weights.array(tensor)
            if array is None or np.prod(shape) * array.itemsize > _MOST_CROPPED:
                raise Impossible
            weights.overwrite(tensor, arrays.cropped(array, shape))


def _resize_attributes(model: ModelProto, sizes: Mapping[int, int]) -> None:
    for node in protos.nodes(model):
        for attribute in (a for a in node.attribute if a.name in _SIZE_ATTRIBUTES):
            attribute.ints[:] = [sizes.get(number, number) for number in attribute.ints]
            if attribute.type == onnx.AttributeProto.INT:
                attribute.i = sizes.get(attribute.i, attribute.i)


def _renumbered(array: Array, sizes: Mapping[int, int]) -> Array:
    if array.dtype.kind != "i":
        return array
    return np.array([sizes.get(number, number) for number in array.flat], array.dtype).reshape(array.shape)


def _table_sizes(draft: Draft) -> dict[str, list[tuple[str, int, int]]]:
    """For each value used as indices: the table, the axis and its size, for each axis that it indexes."""
    tables = {}
    for node in protos.nodes(draft.model):
        if node.op_type not in (*_LOOKUPS, *_TUPLE_LOOKUPS) or len(node.input) < 2:
            continue
        table, indices = (protos.view_type(name, draft.types.get(name)) for name in node.input[:2])
        dims = (table.dims if table else None) or ("",)
        first = next((one.i for one in node.attribute if one.name in ("axis", "batch_dims")), 0) % len(dims)
        count = indices.dims[-1] if node.op_type in _TUPLE_LOOKUPS and indices and indices.dims else 1
        # A shape is not a table that shrinks, nor is one of unknown size: their indices stay.
        is_shape = len(dims) == 1 and table is not None and table.dtype == "int64"
        sizes = [size if isinstance(size, int) and not is_shape else _UNBOUNDED for size in dims]
        if isinstance(count, int) and 0 < count <= len(dims) - first:
            tables[node.input[1]] = [
                (node.input[0], axis, sizes[axis]) for axis in range(first, first + count)
            ]
    return tables


def attribute_sizes(model: ModelProto) -> set[int]:
    attributes = (attribute for node in protos.nodes(model) for attribute in node.attribute)
    return {one.i for one in attributes if one.name in _COUNT_ATTRIBUTES and one.i > 1}


def drop_axes(draft: Draft, edits: Sequence[DropAxes]) -> None:
    count, graph, operands = edits[-1].count, draft.model.graph, draft.shape_operands()
    shapes = [entry.type.tensor_type.shape.dim for entry in graph.input if entry.name not in operands]
    tensors = [tensor for name, tensor in protos.tensors(draft.model) if name not in operands]
    rank = max(map(len, (*shapes, *(tensor.dims for tensor in tensors))), default=0)
    for dims in shapes:
        extra = max(len(dims) - rank + count, 0)
        if any(dim.dim_value != 1 for dim in dims[:extra]):
            raise Impossible
        del dims[:extra]
    for tensor in tensors:
        extra = max(len(tensor.dims) - rank + count, 0)
        if any(dim != 1 for dim in tensor.dims[:extra]) or (extra and weights.is_stub(tensor)):
            raise Impossible
        del tensor.dims[:extra]
    for attribute in (attribute for node in protos.nodes(graph) for attribute in node.attribute):
        if attribute.name == "axis" and attribute.i >= count:
            attribute.i -= count
        elif attribute.name in ("axes", "perm"):
            attribute.ints[:] = [n - count if n >= 0 else n for n in attribute.ints if not 0 <= n < count]
    draft.stale = True


def make_static(draft: Draft, edits: Sequence[MakeStatic]) -> None:
    sizes = {edit.dim: edit.size for edit in edits}
    for graph in protos.graphs(draft.model):
        for entry in graph.input:
            for axis, dim in enumerate(entry.type.tensor_type.shape.dim):
                name = dim.dim_param or f"{entry.name}:{axis}"
                if name in sizes:
                    dim.dim_value = sizes[name]
    draft.stale = True


def retype(draft: Draft, edits: Sequence[Retype]) -> None:
    codes = {protos.dtype_code(edit.old): protos.dtype_code(edit.new) for edit in edits}
    shape_operands = draft.shape_operands() - draft.operands({"Range": (0, 1, 2)})
    model = draft.model
    for graph in protos.graphs(model):
        for entry in (*graph.input, *graph.output):
            tensor_type = entry.type.tensor_type
            if tensor_type.elem_type in codes and entry.name not in shape_operands:
                tensor_type.elem_type = codes[tensor_type.elem_type]
    _retype_attributes(draft, codes)
    stubs = {}
    for name, tensor in protos.tensors(model):
        if tensor.data_type in codes and name not in shape_operands:
            if weights.is_stub(tensor):
                stubs[name] = codes[tensor.data_type]
            else:
                _convert(draft, tensor, codes[tensor.data_type])
    _cast_when_run(draft, stubs)
    draft.stale = True


def _retype_attributes(draft: Draft, codes: Mapping[int, int]) -> None:
    for node in protos.nodes(draft.model):
        for attribute in node.attribute:
            if attribute.name in _DTYPE_ATTRIBUTES and attribute.i in codes:
                attribute.i = codes[attribute.i]
            elif node.op_type == "ConstantOfShape" and attribute.t.data_type in codes:
                _convert(draft, attribute.t, codes[attribute.t.data_type])


def _convert(draft: Draft, tensor: TensorProto, code: int) -> None:
    array = draft.weights.array(tensor)
    if array is None or not arrays.is_numeric(array):
        raise Impossible
    weights.overwrite(tensor, array.astype(protos.dtype_name(code)))


def _cast_when_run(draft: Draft, codes: Mapping[str, int]) -> None:
    """Weights stay on disk as they are, behind a Cast."""

    def cast(name: str) -> NodeProto:
        return helper.make_node("Cast", [f"{name}/stored"], [name], to=codes[name])

    if not codes:
        return
    for graph in protos.graphs(draft.model):
        protos.refill(graph.input, (entry for entry in graph.input if entry.name not in codes))
        nodes = [cast(tensor.name) for tensor in graph.initializer if tensor.name in codes]
        for tensor in (tensor for tensor in graph.initializer if tensor.name in codes):
            tensor.name += "/stored"
        for node in graph.node:
            nodes.append(node)
            if protos.is_constant(node) and node.output[0] in codes:
                nodes.append(cast(node.output[0]))
                node.output[0] += "/stored"
        protos.refill(graph.node, nodes)
        protos.allow_plain_initializers(draft.model)
