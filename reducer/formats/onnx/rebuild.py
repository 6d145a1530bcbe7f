"""Carry out structural edits by building a new model from what stays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto, helper, numpy_helper

from reducer.core.edits import Edit, Freeze
from reducer.core.graph import Value
from reducer.core.program import HEAVY_BYTES, Array, Observe
from reducer.core.rewrite_plan import plan_rewrite
from reducer.formats.onnx import protos, view
from reducer.formats.onnx.draft import Impossible

if TYPE_CHECKING:
    from reducer.formats.onnx.program import OnnxProgram


class Rebuild:
    def __init__(self, program: OnnxProgram, edits: Sequence[Edit], observe: Observe) -> None:
        self.program = program
        self.observe = observe
        self.frozen = {edit.op for edit in edits if isinstance(edit, Freeze)}
        self.constants: dict[str, Array] = {}
        self.observed: dict[str, TypeProto] = {}
        self.asked: set[str] = set()
        self.in_main = {
            name for scope in protos.scopes(program.model.graph) for name in protos.defined(scope)
        }
        self.plan = plan_rewrite(program.graph, edits, self.can_supply, self.can_declare)
        self.supplied = set(self.plan.supplied)

    def can_supply(self, value: Value) -> bool:
        """A known value is supplied as a constant or not at all; any other becomes an input."""
        if value.name not in self.in_main:
            return False
        if value.producer in self.frozen:
            array = self.observe([value.name]).get(value.name)
            array = array if array is not None and array.nbytes <= HEAVY_BYTES else None
        elif value.known and not (value.type and value.type.is_data):
            array = self.program.constants.evaluate(value.name, self.observe)
        else:
            return self.can_declare(value)
        if array is not None:
            self.constants[value.name] = array
        return array is not None

    def can_declare(self, value: Value) -> bool:
        return protos.is_complete(self.type_of(value.name))

    def type_of(self, name: str) -> TypeProto | None:
        types = self.program.types
        if protos.is_complete(types.get(name)):
            return types[name]
        if name not in self.asked:
            self.asked.add(name)
            self.observed |= {
                seen: protos.dynamic_like(array) for seen, array in self.observe([name], True).items()
            }
        return self.observed.get(name) or self.guess(name)

    def guess(self, name: str) -> TypeProto | None:
        """Nothing can infer or run this value, so no type contradicts the model: take its data's."""
        graph, types = self.program.graph, self.program.types
        dtype = types[name].tensor_type.elem_type if name in types else 0
        for _ in graph.ops:
            producer = graph.values[name].producer if name in graph.values else None
            if producer is None or not graph.ops[producer].inputs:
                break
            operands = graph.ops[producer].inputs
            alike = (one for one in operands if one in types and types[one].tensor_type.elem_type == dtype)
            name = next(alike, operands[0])
            if protos.is_complete(types.get(name)) and types[name].HasField("tensor_type"):
                like = types[name].tensor_type
                return helper.make_tensor_type_proto(dtype or like.elem_type, [None] * len(like.shape.dim))
        return None

    def model(self) -> ModelProto:
        old, model = self.program.model, ModelProto()
        if not self.plan.results[view.MAIN]:
            raise Impossible
        _copy_fields(old, model, ("graph", "functions", "training_info"))
        self.graph(old.graph, model.graph, view.MAIN)
        for name in self.plan.supplied:
            if name in self.constants:
                model.graph.initializer.append(numpy_helper.from_array(self.constants[name], name))
            if name not in self.constants or model.ir_version < protos.PLAIN_INITIALIZERS:
                self.declare(model.graph.input, name)
        functions = {(function.domain, function.name): function for function in old.functions}
        pending: list[protos.Scope] = [model.graph]
        while pending:
            for node in protos.nodes(pending.pop()):
                if (function := functions.pop((node.domain, node.op_type), None)) is not None:
                    self.function(function, model.functions.add())
                    pending.append(model.functions[-1])
        return model

    def declare(self, entries: object, name: str) -> None:
        entry = entries.add(name=name)  # type: ignore[attr-defined]
        if (type_ := self.type_of(name)) is not None:
            entry.type.CopyFrom(type_)

    def stays(self, name: str) -> bool:
        return name in self.plan.needed and name not in self.supplied

    def graph(self, old: GraphProto, new: GraphProto, body: str) -> None:
        edited = ("node", "input", "output", "initializer", "sparse_initializer", "value_info")
        _copy_fields(old, new, (*edited, "quantization_annotation"))
        new.input.extend(entry for entry in old.input if body != view.MAIN or self.stays(entry.name))
        new.initializer.extend(tensor for tensor in old.initializer if self.stays(tensor.name))
        new.sparse_initializer.extend(
            sparse for sparse in old.sparse_initializer if self.stays(sparse.values.name)
        )
        self.nodes(old, new)
        declared = {entry.name: entry for entry in old.output}
        results = self.plan.results[body]
        if body != view.MAIN and results != protos.results(old):
            # Tools expect a body to compute each of its results, and would fail for that new reason.
            computed = {name for node in new.node for name in node.output}
            if len(computed.intersection(results)) < len(results):
                raise Impossible
        for name in results:
            if name in declared:
                new.output.append(declared[name])
            else:
                self.declare(new.output, name)
        inner = set(protos.defined(new)).difference(protos.results(new))
        new.value_info.extend(entry for entry in old.value_info if entry.name in inner)

    def function(self, old: FunctionProto, new: FunctionProto) -> None:
        _copy_fields(old, new, ("node", "output", "value_info"))
        self.nodes(old, new)
        new.output.extend(self.plan.results[view.function_id(old)])

    def nodes(self, old: protos.Scope, new: protos.Scope) -> None:
        for node in old.node:
            op = protos.node_id(node)
            if op in self.plan.ops or (protos.is_constant(node) and self.stays(op)):
                new.node.append(node)
                self.connect(op, node, new.node[-1])

    def connect(self, op: str, old: NodeProto, new: NodeProto) -> None:
        if self.plan.aliases:
            new.input[:] = map(self.plan.resolve, old.input)
        for (attribute, source), (_, target) in zip(
            protos.bodies_of(old), protos.bodies_of(new), strict=True
        ):
            target.Clear()
            self.graph(source, target, view.body_id(op, attribute))


def _copy_fields(old: ModelProto | protos.Scope, new: object, omitted: Sequence[str]) -> None:
    for descriptor, value in old.ListFields():
        if descriptor.name in omitted:
            continue
        if isinstance(value, bytes):  # a doc string or the like that is not UTF-8
            setattr(new, descriptor.name, value.decode(errors="backslashreplace"))
        elif isinstance(value, str | int):
            setattr(new, descriptor.name, value)
        else:
            getattr(new, descriptor.name).MergeFrom(value)
