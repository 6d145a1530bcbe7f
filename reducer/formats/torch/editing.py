"""Edits of a module. Whether the result is a legal program shows when it is exported."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from reducer.core import Array, Graph, Value, arrays
from reducer.core import edits as e
from reducer.core.program import Observe
from reducer.core.rewrite_plan import plan_rewrite
from reducer.formats.torch.module import Argument, Call, Code, Module, Ref, Spec, Weight, leaves, mapped
from reducer.formats.torch.view import MAIN

# The names that PyTorch's ops have for arguments which say how long something is.
_SIZE_ARGUMENT = re.compile(r"(output_|split_)?sizes?|\w*shape|end|length|(num_)?groups?|steps|[knmNC]|HxW")


@dataclass(frozen=True)
class Editor:
    module: Module
    graph: Graph
    specs: Mapping[str, Spec]
    store: Path  # for new weights

    def edited(self, edits: Sequence[e.Edit], observe: Observe, evaluate: Observe) -> Module | None:
        """`observe` gives values from a reference run, and `evaluate` those that need no inputs."""
        module: Module | None = self.module
        if any(isinstance(edit, e.Structural) for edit in edits):
            module = self._restructured(edits, observe, evaluate)
        if module is None or not module.outputs:
            return None
        for kind, change in CHANGES.items():
            for edit in edits:
                if type(edit) is kind:
                    module = change(module, edit, self.store)
        return module

    def _restructured(self, edits: Sequence[e.Edit], observe: Observe, evaluate: Observe) -> Module | None:
        graph, old = self.graph, self.module
        plan = plan_rewrite(graph, edits, self._is_tensor, self._is_tensor)
        supplied = [graph.values[name] for name in plan.supplied]
        frozen_ops = {edit.op for edit in edits if isinstance(edit, e.Freeze)}
        # A small value that was known at compile time stays so.
        folded = [one.name for one in supplied if one.known and not self.specs[one.name].type.is_data]
        frozen = [one.name for one in supplied if one.producer in frozen_ops and one.name not in folded]
        numbers = {**(evaluate(folded) if folded else {}), **(observe(frozen) if frozen else {})}
        if not numbers.keys() >= {*folded, *frozen}:
            return None
        inputs = {**old.inputs, **{name: self.specs[name] for name in plan.supplied if name not in numbers}}
        weights = {name: weight for name, weight in old.weights.items() if name not in inputs}
        weights |= {name: Weight.of(numbers[name], self.store) for name in (*folded, *frozen)}
        calls = tuple(call for call in old.calls if call.id in plan.ops)
        module = Module(inputs, weights, calls, tuple(plan.results[MAIN]), old.externalises)
        return module.substituted({name: Ref(new) for name, new in plan.aliases.items()}).without_unused()

    def _is_tensor(self, value: Value) -> bool:
        """What `empty` returns has no numbers to feed or to compare."""
        is_empty = value.producer is not None and "empty" in self.graph.ops[value.producer].kind
        return value.name in self.specs and not is_empty


def _with_arguments(module: Module, change: Callable[[Call, Argument], Any]) -> Module:
    calls = (
        replace(call, arguments=tuple(replace(one, value=change(call, one)) for one in call.arguments))
        for call in module.calls
    )
    return replace(module, calls=tuple(calls))


def _with_weight(module: Module, name: str, array: Array, store: Path) -> Module:
    is_parameter = name in module.weights and module.weights[name].is_parameter
    return replace(module, weights={**module.weights, name: Weight.of(array, store, is_parameter)})


def _to_input(module: Module, edit: e.ToInput, store: Path) -> Module:
    weights = dict(module.weights)
    if (weight := weights.pop(edit.value, None)) is None:
        return module
    return replace(module, inputs={**module.inputs, edit.value: weight.spec}, weights=weights)


def _to_constant(module: Module, edit: e.ToConstant, store: Path) -> Module:
    inputs = dict(module.inputs)
    if (spec := inputs.pop(edit.value, None)) is None:
        return module
    array = np.frombuffer(edit.data, spec.dtype).reshape(edit.shape)
    return _with_weight(replace(module, inputs=inputs), edit.value, array, store)


def _make_static(module: Module, edit: e.MakeStatic, store: Path) -> Module:
    def static(spec: Spec) -> Spec:
        pairs = zip(spec.dims, spec.example, strict=True)
        example = tuple(edit.size if dim == edit.dim else size for dim, size in pairs)
        return Spec(spec.dtype, tuple(edit.size if dim == edit.dim else dim for dim in spec.dims), example)

    return replace(module, inputs={name: static(spec) for name, spec in module.inputs.items()})


def _resize(module: Module, edit: e.Resize, store: Path) -> Module:
    """An export fixes a dim whose example is 1, so a dynamic dim's example shrinks no further than 2."""
    sizes = dict(edit.sizes)

    def resized(name: str, spec: Spec) -> Spec:
        dims, example = list(spec.dims), list(spec.example)
        for axis, size in enumerate(spec.example):
            if size not in sizes or (edit.only and (name, axis) not in edit.only):
                continue
            if isinstance(dims[axis], str):
                example[axis] = max(sizes[size], 2)
            else:
                dims[axis] = example[axis] = sizes[size]
        return Spec(spec.dtype, tuple(dims), tuple(example))

    def resized_argument(call: Call, argument: Argument) -> Any:
        if edit.only or not _SIZE_ARGUMENT.fullmatch(argument.name):
            return argument.value
        return mapped(argument.value, lambda leaf: sizes.get(leaf, leaf) if type(leaf) is int else leaf)

    module = replace(module, inputs={name: resized(name, spec) for name, spec in module.inputs.items()})
    for name, weight in module.weights.items():
        if (shape := resized(name, weight.spec).example) != weight.shape:
            module = _with_weight(module, name, arrays.cropped(weight.array(), shape), store)
    return _with_arguments(module, resized_argument)


def _retype(module: Module, edit: e.Retype, store: Path) -> Module:
    old, new = Code(f"torch.{edit.old}"), Code(f"torch.{edit.new}")
    for name, weight in module.weights.items():
        if weight.dtype == edit.old:
            module = _with_weight(module, name, weight.array().astype(edit.new), store)
    inputs = {
        name: replace(spec, dtype=edit.new) if spec.dtype == edit.old else spec
        for name, spec in module.inputs.items()
    }
    calls = tuple(call.mapped(lambda leaf: new if leaf == old else leaf) for call in module.calls)
    return replace(module, inputs=inputs, calls=calls)


def _splat(module: Module, edit: e.Splat, store: Path) -> Module:
    weights = dict(module.weights)
    if (weight := weights.pop(edit.value, None)) is None:
        return module
    arguments = (
        Argument("size", list(weight.shape)),
        Argument("dtype", Code(f"torch.{weight.dtype}"), is_keyword=True),
    )
    taken = {call.id for call in module.calls}
    free = next(f"ones{number}" for number in range(len(taken) + 1) if f"ones{number}" not in taken)
    ones = Call(free, "aten.ones.default", arguments, (edit.value,))
    return replace(module, weights=weights, calls=(ones, *module.calls))


def _fill(module: Module, edit: e.Fill, store: Path) -> Module:
    if edit.value not in module.weights:
        return module
    return _with_weight(
        module, edit.value, arrays.filled(module.weights[edit.value].array(), edit.pattern), store
    )


def _drop_attribute(module: Module, edit: e.DropAttribute, store: Path) -> Module:
    def value(call: Call, argument: Argument) -> Any:
        is_dropped = (call.id, argument.name) == (edit.op, edit.name) and argument.plain is not ...
        return argument.plain if is_dropped else argument.value

    return _with_arguments(module, value)


def _drop_operand(module: Module, edit: e.DropOperand, store: Path) -> Module:
    def value(call: Call, argument: Argument) -> Any:
        is_dropped = call.id == edit.op and argument.value == Ref(edit.value) and argument.plain is None
        return None if is_dropped else argument.value

    return _with_arguments(module, value).without_unused()


def _rename(module: Module, edit: e.Rename, store: Path) -> Module:
    return module.renamed(canonical_names(module))


# In the order in which they are applied, after the structural edits.
CHANGES: Mapping[type[e.Edit], Callable[[Module, Any, Path], Module]] = {
    e.ToInput: _to_input,
    e.ToConstant: _to_constant,
    e.MakeStatic: _make_static,
    e.Resize: _resize,
    e.Retype: _retype,
    e.Splat: _splat,
    e.Fill: _fill,
    e.DropAttribute: _drop_attribute,
    e.DropOperand: _drop_operand,
    e.Rename: _rename,
}


def canonical_names(module: Module) -> dict[str, str]:
    results = [name for call in module.calls for name in call.outputs]
    groups = {"x": list(module.inputs), "w": list(module.weights), "y": results}
    return {name: f"{letter}{n}" for letter, names in groups.items() for n, name in enumerate(names)}


def optional_parts(module: Module) -> Iterator[e.DropAttribute | e.DropOperand]:
    for call in module.calls:
        for argument in call.arguments:
            if isinstance(argument.value, Ref) and argument.plain is None:
                yield e.DropOperand(call.id, argument.value.name)
            elif argument.plain is not ... and not argument.is_plain and not argument.reads:
                yield e.DropAttribute(call.id, argument.name)


def sizes_in_arguments(module: Module) -> list[int]:
    arguments = (one for call in module.calls for one in call.arguments if _SIZE_ARGUMENT.fullmatch(one.name))
    numbers = (leaf for argument in arguments for leaf in leaves(argument.value) if type(leaf) is int)
    return [number for number in numbers if 1 < number < 1 << 31]  # a slice to the end has a huge `end`


def duplicates(module: Module) -> Iterator[e.Rewire]:
    """Yield edits that read an earlier call's results in place of those of the same call made again."""
    first: dict[str, Call] = {}
    for call in module.calls:
        earlier = first.setdefault(repr((call.target, call.arguments)), call)
        if earlier is not call:
            yield from map(e.Rewire, call.outputs, earlier.outputs)


def with_reshapes(module: Module) -> Module:
    """A view rests on how its operand lies in memory, and a cut changes that. A reshape does not."""

    def reshaping(call: Call) -> Call:
        if call.target not in ("aten.view.default", "aten._unsafe_view.default"):
            return call
        data, size = call.arguments
        return replace(call, target="aten.reshape.default", arguments=(data, replace(size, name="shape")))

    return replace(module, calls=tuple(map(reshaping, module.calls)))
