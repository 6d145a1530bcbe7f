"""The same model at an older opset or IR version, where it uses nothing that came later."""

import onnx
import onnx_ir as ir

from ..builder import attribute, require
from ..graphs import bodies_of, defaults_of, schema_of
from ..rule import Selection, model_rule

# The opsets at which an op's meaning changed in a way that its signature does not show.
_CHANGED_AT = {
    "BitShift": [28],
    "DFT": [20],
    "GatherND": [29],
    "Gemm": [29],
    "GridSample": [20],
    "GroupNormalization": [21],
    "HammingWindow": [29],
    "Mod": [28],
    "OptionalGetElement": [18],
    "OptionalHasElement": [18],
    "ScatterElements": [29],
    "ScatterND": [29],
}
# The opset that brought a value of an attribute, or changed its meaning.
_VALUES_SINCE = {
    ("ceil_mode", 1): 22,
    ("coordinate_transformation_mode", "half_pixel_symmetric"): 19,
    ("mode", "wrap"): 19,
    ("reduction", "max"): 18,
    ("reduction", "min"): 18,
}
# The IR version that brought each of the later dtypes, which are numbered in that order.
_IR_VERSIONS = ((ir.DataType.BFLOAT16, 4), (ir.DataType.FLOAT8E5M2FNUZ, 9), (ir.DataType.INT4, 10))


@model_rule("no older opset, down to 21, has all ops as they are used")
def older_opset(model: ir.Model, selection: Selection) -> list[str]:
    """Declare the oldest opset, down to 21, at which every op means the same."""
    return _lower(model, range(21, model.opset_imports.get("", 0)))


@model_rule("the opset is not above 17, or an op uses something that came later")
def back_to_opset_17(model: ir.Model, selection: Selection) -> list[str]:
    """Declare opset 17, at which every op means the same."""
    return _lower(model, range(17, min(18, model.opset_imports.get("", 0))))


@model_rule("no older IR version has all that the model uses")
def older_ir_version(model: ir.Model, selection: Selection) -> list[str]:
    """Declare the oldest IR version that has all that the model uses."""
    needed = _needed_ir_version(model)
    if needed >= model.ir_version:
        return []
    model.ir_version = needed
    return ["the model"]


def _needed_ir_version(model: ir.Model) -> int:
    values = [value for node in model.graph.all_nodes() for value in (*node.inputs, *node.outputs) if value]
    newest = max((value.dtype or 0 for value in (*values, *model.graph.inputs)), default=0)
    by_dtypes = next((version for last, version in _IR_VERSIONS if newest <= last), model.ir_version)
    opsets = [onnx.helper.make_opsetid(*entry) for entry in model.opset_imports.items()]
    by_opsets = onnx.helper.find_min_ir_version_for(opsets, ignore_unknown=True)
    return max(by_dtypes, by_opsets, 10 if model.functions else 8)


def _lower(model: ir.Model, candidates: range) -> list[str]:
    require(not model.functions, "the model has functions of its own")
    nodes = [node for node in model.graph.all_nodes() if not node.domain]
    for opset in candidates:
        if all(_means_the_same(node, model.opset_imports[""], opset) for node in nodes):
            for node in nodes:
                known = onnx.defs.get_schema(node.op_type, opset).attributes
                for name in set(node.attributes) - set(known):
                    del node.attributes[name]
            model.opset_imports[""] = opset
            model.ir_version = min(model.ir_version, _needed_ir_version(model))
            return ["the model"]
    return []


def _means_the_same(node: ir.Node, current: int, opset: int) -> bool:
    new, old = schema_of(node, current), schema_of(node, opset)
    if new is None or old is None or old.deprecated:
        return False
    if new.since_version == old.since_version:
        return True
    changes = _CHANGED_AT.get(node.op_type, [])
    changes = changes + [at for (name, value), at in _VALUES_SINCE.items() if attribute(node, name) == value]
    if any(opset < change <= current for change in changes):
        return False
    defaults = defaults_of(new)
    for name in set(node.attributes) - set(old.attributes):
        if name not in defaults or defaults[name].value != attribute(node, name):
            return False
    if len(node.inputs) > old.max_input or len(node.outputs) > old.max_output:
        return False
    return _has_types_of(old, node)


def _has_types_of(schema: onnx.defs.OpSchema, node: ir.Node) -> bool:
    bound: dict[str, str] = {}
    for values, formals in ((node.inputs, schema.inputs), (node.outputs, schema.outputs)):
        for position, value in enumerate(values):
            if value is None or not value.name:
                continue
            if not isinstance(value.type, ir.TensorType):
                return False
            formal = formals[min(position, len(formals) - 1)]
            name = f"tensor({value.type.dtype.name.lower()})"
            if name not in formal.types:
                return False
            if not bodies_of(node) and bound.setdefault(formal.type_str, name) != name:
                return False
    return True
