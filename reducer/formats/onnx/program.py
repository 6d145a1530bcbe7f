"""An ONNX model as a Program."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from onnx import ModelProto, TypeProto

from reducer.core import arrays
from reducer.core import edits as e
from reducer.core.graph import Graph, Op, Type, Value
from reducer.core.program import HEAVY_BYTES, Array, Measure, Observe, Program, observe_nothing
from reducer.core.repairs import NotApplicable, Rewritten, RuleInfo
from reducer.errors import BadInput, first_line
from reducer.formats.onnx import (
    arithmetic,
    bodies,
    extraction,
    flattening,
    inputs,
    names,
    ops,
    overflowing,
    printing,
    protos,
    remains,
    retyping,
    shapes,
    simplifying,
    storage,
    values,
    view,
    weights,
)
from reducer.formats.onnx.constants import ConstantPropagation
from reducer.formats.onnx.draft import Draft, Impossible
from reducer.formats.onnx.rebuild import Rebuild
from reducer.formats.onnx.storage import Storage

# In the order in which they are applied, after the structural edits.
_REWRITES: Mapping[type[e.Edit], Callable[[Draft, Any], None]] = {
    e.Inline: flattening.inline,
    e.Hoist: flattening.hoist,
    e.StubResult: bodies.stub_results,
    e.DropResult: bodies.drop_results,
    e.StoreAsTensor: values.store_as_tensors,
    e.CopyBody: bodies.copy_bodies,
    e.Seed: values.seed,
    e.Declare: values.declare,
    e.HideRank: values.hide_ranks,
    e.ToInput: values.to_inputs,
    e.ToConstant: values.to_constants,
    e.DropAxes: retyping.drop_axes,
    e.MakeStatic: retyping.make_static,
    e.Resize: retyping.resize,
    e.Retype: retyping.retype,
    e.CountBeyond: overflowing.count_beyond,
    e.LimitRange: overflowing.limit_range,
    e.Saturate: overflowing.saturate,
    e.Splat: simplifying.splat,
    e.Fill: simplifying.fill,
    e.DropAttribute: simplifying.drop_attributes,
    e.DropOperand: simplifying.drop_operands,
    e.Tidy: simplifying.tidy,
    e.Rename: simplifying.rename,
}
_TESTED_OPSETS = (17, 21)
_PLAIN_DTYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.UNDEFINED)


@dataclass(frozen=True)
class Origin:
    """What a program has from its file, beside the model in memory."""

    identity: str
    weights: weights.Weights
    storage: Storage = Storage()

    def within(self, model: ModelProto) -> Origin:
        return replace(self, storage=self.storage.within(model))


class OnnxProgram(Program):
    filename = "repro.onnx"
    listing_name = "repro.onnxtxt"
    noun = "node"
    inlining_rule = "inline-functions"
    preparing_rules = (inlining_rule, "fold-constants")
    precomputing_rule = "precompute-weights"
    overflow_remedy = "float32-region"

    def __init__(
        self,
        model: ModelProto,
        origin: Origin,
        labels: Mapping[str, str],
        inherited: Mapping[str, TypeProto] | None = None,
        source: Path | None = None,
        size: int | None = None,
        made_by: Sequence[e.Edit] = (),
    ) -> None:
        """`model` has stubs for weights. `source` is a file with exactly this content, `size` its bytes."""
        self.model = model
        self.origin = origin
        self._labels = labels
        self._inherited = inherited or {}
        self._source = source
        self._size = size
        self._is_stripped = e.Rename() in made_by and e.Tidy("metadata") in made_by

    @cached_property
    def types(self) -> dict[str, TypeProto]:
        return view.infer_types(self.model, self._inherited)

    @cached_property
    def _view_types(self) -> dict[str, Type | None]:
        return {name: protos.view_type(name, proto) for name, proto in self.types.items()}

    @cached_property
    def constants(self) -> ConstantPropagation:
        return ConstantPropagation(self.model, self._view_types, self.origin.weights)

    @cached_property
    def graph(self) -> Graph:
        return view.build_graph(self.model, self._view_types, self.constants.known, self._labels)

    @cached_property
    def _tensors(self) -> dict[str, onnx.TensorProto]:
        return dict(protos.tensors(self.model))

    @cached_property
    def _nodes(self) -> dict[str, onnx.NodeProto]:
        return {protos.node_id(node): node for node in protos.nodes(self.model)}

    @cached_property
    def _stubs(self) -> list[onnx.TensorProto]:
        return [tensor for tensor in self._tensors.values() if weights.is_stub(tensor)]

    @cached_property
    def digest(self) -> str:
        stored = self.origin.identity if self._stubs or self._size else ""
        stored += repr(self.origin.storage) if self.origin.storage.places else ""
        return hashlib.sha256(stored.encode() + self.model.SerializeToString(deterministic=True)).hexdigest()

    @cached_property
    def nodes(self) -> int:
        return sum(not protos.is_constant(node) for node in protos.nodes(self.model.graph))

    @cached_property
    def bytes(self) -> int:
        held = sum(len(self.origin.weights.content(stub)) for stub in self._stubs)
        return self._size or self.model.ByteSize() + held

    @cached_property
    def measure(self) -> Measure:
        model, tensors = self.model, self._tensors.values()
        nodes = list(protos.nodes(model))
        fed = [entry.type.tensor_type for entry in model.graph.input if entry.name not in self._tensors]
        dims = [[max(dim.dim_value, 1) for dim in tensor.shape.dim] for tensor in fed]
        small = (
            self.constant(name) for name, t in self._tensors.items() if weights.stored_bytes(t) <= HEAVY_BYTES
        )
        clutter = (
            sum(len(node.attribute) + len(node.input) + len(node.output) + bool(node.name) for node in nodes)
            + sum(map(len, (*dims, *(tensor.dims for tensor in tensors))))
            + sum(self.attribute_sizes())
            + len(self.origin.storage.places)
            + sum(tensor.elem_type not in _PLAIN_DTYPES for tensor in fed)
            + sum(tensor.data_type not in _PLAIN_DTYPES for tensor in tensors)
            + sum(old != new for old, new in self.canonical_names.items())
            + sum(arrays.roughness(array) for array in small if array is not None and arrays.is_float(array))
        )
        heavy = sum(weights.stored_bytes(tensor) > HEAVY_BYTES for tensor in tensors)
        return Measure(
            bulk=_expanded(model) + 2 * heavy + 3 * len(list(values.long_lists(model))),
            dynamic_dims=sum(not dim.HasField("dim_value") for tensor in fed for dim in tensor.shape.dim),
            elements=sum(
                Type("", tuple(shape)).elements or 0 for shape in (*dims, *(t.dims for t in tensors))
            ),
            clutter=clutter,
        )

    @cached_property
    def names(self) -> frozenset[str]:
        nodes = list(protos.nodes(self.model))
        found = {name for scope in protos.scopes(self.model) for name in protos.defined(scope)}
        found.update((node.name for node in nodes), [self.model.graph.name])
        return frozenset(found.difference(node.op_type for node in nodes))

    @cached_property
    def problem(self) -> str | None:
        try:
            onnx.checker.check_model(self.origin.storage.with_shared_names(self.model), full_check=True)
        except (
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
            ValueError,
            RuntimeError,
        ) as error:
            return first_line(error)
        return None

    @cached_property
    def flaws(self) -> frozenset[str]:
        return shapes.flaws(self.model, self.types, self._view_types)

    def required_sizes(self) -> Mapping[str, int]:
        return shapes.required_sizes(self.model, self._view_types)

    @property
    def entry(self) -> str:
        return str(self.model.graph.name)

    @property
    def opset(self) -> int | None:
        return protos.opsets(self.model).get("")

    @property
    def newer_opsets(self) -> list[int]:
        return [new for new in _TESTED_OPSETS if new > (self.opset or new)]

    def upgraded(self, opset: int) -> OnnxProgram:
        from reducer.formats.onnx import rewriting  # its libraries take a second to import

        if opset > onnx.defs.onnx_opset_version():
            raise BadInput(f"there is no opset {opset}; the newest is {onnx.defs.onnx_opset_version()}")
        flat = (self.apply([e.Inline()]) if self.model.functions else None) or self
        model = rewriting.upgraded(flat.model, opset)
        result = OnnxProgram(model, self.origin.within(model), self._labels, flat.types)
        if result.problem and not self.problem:
            raise NotApplicable(f"the result is not valid: {result.problem}")
        return result

    @property
    def random_ops(self) -> list[str]:
        return [protos.node_id(node) for node in protos.nodes(self.model.graph) if protos.is_random(node)]

    def constant(self, name: str) -> Array | None:
        return self.origin.weights.array(self._tensors[name]) if name in self._tensors else None

    def is_shape_operand(self, name: str) -> bool:
        return name in self._shape_operands

    @cached_property
    def _shape_operands(self) -> frozenset[str]:
        return frozenset(
            name
            for node in self._nodes.values()
            for position, name in enumerate(node.input)
            if ops.is_shape_position(node.op_type, position)
        )

    def remains(self) -> dict[str, str]:
        return remains.remains_of(self.model, self._is_stripped)

    def attributes(self, op: str) -> dict[str, str]:
        return {one.name: printing.attribute_text(one) or "" for one in self._nodes[op].attribute}

    def spelling(self, op: str) -> str:
        node = self._nodes[op]
        schema = protos.schema_of(node, protos.opsets(self.model))
        attributes = sorted(one.SerializeToString(deterministic=True) for one in node.attribute)
        return repr((node.domain, node.op_type, schema and schema.since_version, attributes))

    def terms(self, op: str) -> int:
        node = self.graph.ops[op]
        return ops.terms(node.kind, [self.graph.dims_of(name) for name in node.inputs[:2]])

    def inexact_attributes(self) -> list[e.Edit]:
        return [
            e.DropAttribute(op, one.name)
            for op, node in self._nodes.items()
            for one in node.attribute
            if one.name in ops.PRECISION_ATTRIBUTES
        ]

    def attribute_sizes(self) -> set[int]:
        return retyping.attribute_sizes(self.model)

    def written_twice(self, op: str, indices: Array, shape: tuple[int, ...]) -> Array | None:
        return shapes.written_twice(self._nodes[op], indices, shape)

    @cached_property
    def canonical_names(self) -> Mapping[str, str]:
        return names.canonical(self.model)

    def simplifications(self, kind: type[e.Edit]) -> list[Any]:
        model = self.model
        finders: dict[type[e.Edit], Callable[[], Iterable[e.Edit]]] = {
            e.DropAttribute: lambda: simplifying.optional_attributes(model),
            e.DropOperand: lambda: simplifying.optional_operands(model),
            e.Rewire: self._rewires,
            e.StubResult: lambda: bodies.stubbable(self.graph),
            e.DropResult: lambda: bodies.droppable(model, self.graph),
            e.CopyBody: lambda: (
                e.CopyBody(op.id, body) for op, body in self._bodies() if len(op.bodies) > 1
            ),
            e.Hoist: lambda: (e.Hoist(op.id, body) for op, body in self._bodies()),
            e.StoreAsTensor: lambda: (e.StoreAsTensor(name) for name, _ in values.long_lists(model)),
            e.Declare: lambda: values.undeclared(model),
            e.HideRank: lambda: values.rankless(model),
            e.Tidy: lambda: map(e.Tidy, (*simplifying.CLUTTER, *self.origin.storage.places)),
            e.Splat: lambda: (e.Splat(name) for name, one in self._tensors.items() if weights.is_heavy(one)),
            e.Inline: lambda: [e.Inline()] if model.functions else [],
            e.Rename: lambda: [e.Rename()],
        }
        return list(finders[kind]()) if kind in finders else []

    def _bodies(self) -> list[tuple[Op, str]]:
        return [(op, body) for op in self.graph.ops.values() for body in op.bodies]

    def _rewires(self) -> Iterable[e.Edit]:
        def short_list(name: str) -> Array | None:
            return self.constant(name) if name in self.constants.known else None

        shortcuts = arithmetic.shortcuts(self.model, self._view_types, short_list)
        return {edit.value: edit for edit in (*simplifying.duplicates(self.model), *shortcuts)}.values()

    def supports(self, kind: type[e.Edit]) -> bool:
        return issubclass(kind, e.Structural) or kind in _REWRITES

    def apply(self, edits: Sequence[e.Edit], observe: Observe = observe_nothing) -> OnnxProgram | None:
        try:
            return self._edited(edits, observe)
        except Impossible:
            return None

    def _edited(self, edits: Sequence[e.Edit], observe: Observe) -> OnnxProgram:
        if any(isinstance(edit, e.Structural) for edit in edits):
            rebuild = Rebuild(self, edits, observe)
            model, types = rebuild.model(), self.types | rebuild.observed
        else:
            model, types = deepcopy(self.model), self.types
        draft = Draft(model, self.origin.weights, self.origin.storage, types, dict(self._labels), observe)
        draft.stale = any(
            self.graph.changes_type(edit.value, edit.source) for edit in edits if isinstance(edit, e.Rewire)
        )
        for kind, rewrite in _REWRITES.items():
            if chosen := [edit for edit in edits if type(edit) is kind]:
                rewrite(draft, chosen)
        if draft.stale:
            draft.redeclare()
        origin = replace(self.origin, storage=draft.storage.within(draft.model))
        return OnnxProgram(draft.model, origin, draft.labels, draft.types, made_by=edits)

    @property
    def rules(self) -> Sequence[RuleInfo]:
        from reducer.formats.onnx import rewriting

        return (*storage.RULES, *rewriting.rules())

    @property
    def usual_remedies(self) -> list[str]:
        upgrades = [f"opset-{opset}" for opset in _TESTED_OPSETS[:1] if opset in self.newer_opsets]
        return [*self.origin.storage.places, *upgrades]

    def rewritten(self, rule: str, ops: Collection[str] | None) -> Rewritten:
        from reducer.formats.onnx import rewriting

        if any(rule == one.name for one in storage.RULES):
            return self._stored_without(rule)
        model, held, places = rewriting.rewrite(self.model, self.origin.weights, rule, ops)
        identity = hashlib.sha256(repr((self.digest, rule, sorted(ops or ()))).encode()).hexdigest()
        labels = {protos.node_id(node): node.name or protos.node_id(node) for node in protos.nodes(model)}
        origin = Origin(identity, held, self.origin.storage).within(model)
        return Rewritten(OnnxProgram(model, origin, labels | dict(self._labels)), places)

    def _stored_without(self, rule: str) -> Rewritten:
        if rule not in self.origin.storage.places:
            raise NotApplicable("the model is stored in that way already")
        origin = replace(self.origin, storage=self.origin.storage.without([rule]))
        program = OnnxProgram(self.model, origin, self._labels, self._inherited)
        return Rewritten(program, self.origin.storage.places[rule])

    def save(self, path: Path) -> None:
        self._write_anew(path)

    def _write_anew(self, path: Path) -> None:
        stored = self.origin.storage
        model = deepcopy(stored.with_shared_names(self.model))
        if stored.has_raw_bytes:
            storage.restore_raw_bytes(model)
        self.origin.weights.write(model, path, stored.external)

    def with_ids_as_names(self) -> OnnxProgram:
        """Return the program with each node named by its id, for a tool that tells nodes apart by name."""
        model = deepcopy(self.model)
        for node in protos.nodes(model):
            node.name = protos.node_id(node)
        return OnnxProgram(model, self.origin, self._labels)

    def readable(self) -> OnnxProgram:
        """Return the program as a reference can load and be fed it. It means the same."""
        stored = self.origin.storage
        if not (stored.has_raw_bytes or stored.external):
            return self
        origin = replace(self.origin, storage=stored.without([storage.RAW, storage.EXTERNAL]))
        return OnnxProgram(self.model, origin, {})

    def extract(self, names: Sequence[str], nearby: bool = False) -> OnnxProgram:
        part = extraction.extract(self.model, self.graph, self.types, names, nearby)
        return OnnxProgram(part, self.origin.within(part), {})

    def generate(self, value: Value, sizes: Mapping[str, int], seed: int, wide: bool = False) -> Array:
        return inputs.generate(self, value, sizes, seed, wide)

    @property
    def parameters(self) -> frozenset[str]:
        return frozenset(protos.parameters(self.model.graph))

    @property
    def files(self) -> list[Path]:
        return sorted(self.origin.weights.files)

    def write(self, folder: Path) -> None:
        if self._source is not None:
            shutil.copyfile(self._source, folder / self.filename)
        else:
            self._write_anew(folder / self.filename)

    def text(self) -> str:
        return printing.as_text(self.origin.storage.with_shared_names(self.model), self.origin.weights)


def _expanded(model: ModelProto) -> int:
    """Nodes, with each call counted as its function's body and one more: inlining is then a gain."""
    functions = {(function.domain, function.name): function for function in model.functions}
    costs: dict[tuple[str, str], int] = {}

    def cost(scope: protos.Scope) -> int:
        total = 0
        for node in protos.nodes(scope):
            key = node.domain, node.op_type
            if key in functions:
                costs[key] = cost(functions.pop(key))
            total += costs.get(key, 0) + (not protos.is_constant(node))
        return total

    return cost(model.graph)
