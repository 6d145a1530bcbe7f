"""An exported program as a Program. Compilers are given the MLIR that its script writes."""

from __future__ import annotations

import contextlib
import hashlib
import math
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from reducer.core import Array, Graph, Program, Value, arrays
from reducer.core import edits as e
from reducer.core.program import ExternalWeight, Measure, Observe, observe_nothing
from reducer.core.repairs import NotApplicable, Rewritten, RuleInfo
from reducer.core.sizes import shape_of
from reducer.errors import first_line
from reducer.formats.onnx import inputs
from reducer.formats.torch import client, editing, script, view
from reducer.formats.torch.module import Module, Trace, Weight, leaves
from reducer.system import folders
from reducer.system.process import Limits, RunContext

_SCOPE = "model"  # of the parameters that iree-turbine writes
_SERVER_SECONDS = 1800
_INLINE_BYTES = 32 << 20  # past this, each probe would spend seconds on the text of the weights
_BAD_VIEW = re.compile(r"Cannot view|view size is not compatible")
_FIX_SCRIPT = "decompositions.py"
_FIX_LINE = "exported = exported.run_decompositions(aot.current_aot_decompositions() | {})"


def ask(task: str, *arguments: object, folder: Path | None = None) -> Any:
    with contextlib.nullcontext(folder) if folder else folders.scratch() as work:
        return client.ask(task, arguments, RunContext(work, Limits(_SERVER_SECONDS)))


def as_users_import(module: Module, store: Path, examples: Mapping[str, Weight]) -> TorchProgram:
    """Weights become parameters if they are large, or if the importer takes them in no other way."""
    outside = replace(module, externalises=True)
    if sum(weight.bytes for weight in module.weights.values()) > _INLINE_BYTES:
        return TorchProgram(outside, store, examples)
    inline = TorchProgram(module, store, examples)
    if not inline.import_script or not outside.external:
        return inline
    program = TorchProgram(outside, store, examples)
    return inline if program.import_script else program


class TorchProgram(Program):
    filename = "repro.mlir"
    listing_name = script.NAME
    noun = "op"

    def __init__(
        self, module: Module, store: Path, examples: Mapping[str, Weight], fixes: Sequence[str] = ()
    ) -> None:
        """Export the module, or raise TorchFailed. `fixes` are the lines that made it of the original."""
        self._folder = folders.Temporary()
        try:
            trace: Trace = ask("trace", module, folder=self._folder.path)
        except client.TorchFailed as error:
            if not _BAD_VIEW.search(str(error)):
                raise
            module = editing.with_reshapes(module)
            trace = ask("trace", module, folder=self._folder.path)
        self.module = _as_traced(module, trace)
        self._trace = trace
        self._store = store
        self._examples = examples
        self._fixes = fixes

    @property
    def import_script(self) -> str | None:
        return None if (self._folder.path / self.filename).exists() else script.NAME

    @cached_property
    def graph(self) -> Graph:
        return view.build_graph(self.module, self._trace)

    @cached_property
    def digest(self) -> str:
        numbers = [weight.path.name for weight in self.module.weights.values()]
        return hashlib.sha256(repr((self.text(), numbers)).encode()).hexdigest()

    @property
    def nodes(self) -> int:
        return len(self.module.calls)

    @cached_property
    def bytes(self) -> int:
        return len(self.text()) + sum(weight.bytes for weight in self.module.weights.values())

    @cached_property
    def measure(self) -> Measure:
        module = self.module
        weights = module.weights.values()
        specs = [*module.inputs.values(), *(weight.spec for weight in weights)]
        inner = sum(len(function.calls) for function in script.functions_in(module.calls))
        small = (weight.array() for weight in weights if not weight.is_heavy)
        return Measure(
            bulk=self.nodes + inner + 2 * sum(weight.is_heavy for weight in weights),
            dynamic_dims=sum(isinstance(dim, str) for spec in specs for dim in spec.dims),
            elements=sum(math.prod(spec.example) for spec in specs),
            clutter=len(list(editing.optional_parts(module)))
            + len(module.outputs)
            + sum(editing.sizes_in_arguments(module))
            + sum(spec.dtype != "float32" for spec in specs)
            + sum(old != new for old, new in self.canonical_names.items())
            + sum(arrays.roughness(array) for array in small if arrays.is_float(array)),
        )

    @property
    def names(self) -> frozenset[str]:
        """A compiler sees no other names."""
        return frozenset(self.module.external)

    @property
    def entry(self) -> str:
        return "main"

    @property
    def examples(self) -> Mapping[str, Array]:
        shapes = {name: spec.example for name, spec in self.module.inputs.items()}
        return {name: one.array() for name, one in self._examples.items() if one.shape == shapes.get(name)}

    def required_sizes(self) -> Mapping[str, int]:
        specs = self.module.inputs.values()
        pairs = (pair for spec in specs for pair in zip(spec.dims, spec.example, strict=True))
        return {dim: size for dim, size in pairs if isinstance(dim, str)}

    def generate(self, value: Value, sizes: Mapping[str, int], seed: int, wide: bool = False) -> Array:
        """The example's integers are known to be valid, whatever they index."""
        example = self._examples.get(value.name)
        if example and value.type and example.dtype == value.type.dtype and not (value.type.is_float or wide):
            return arrays.cropped(example.array(), shape_of(value, sizes))
        return inputs.generate(self, value, sizes, seed, wide)

    @property
    def external_weights(self) -> Sequence[ExternalWeight]:
        weights = self.module.weights
        return [
            ExternalWeight(_SCOPE, key, weights[key].bytes, weights[key].array)
            for key in self.module.external
        ]

    @property
    def random_ops(self) -> list[str]:
        return [call.id for call in self.module.calls if view.is_random(call)]

    def constant(self, name: str) -> Array | None:
        return self.module.weights[name].array() if name in self.module.weights else None

    def remains(self) -> dict[str, str]:
        found, module = {}, self.module
        if any(self.canonical_names[name] != name for name in (*module.inputs, *module.weights)):
            found["names"] = "those of its inputs and weights"
        values = leaves([argument.value for call in module.calls for argument in call.arguments])
        if any(isinstance(value, str) and not value.isidentifier() for value in values):
            found["strings"] = "in arguments, such as the messages of checks"
        return found

    def attributes(self, op: str) -> dict[str, str]:
        call = next(call for call in self.module.calls if call.id == op)
        settings = (one for one in call.arguments if one.name and not one.reads and not one.is_plain)
        return {one.name: script.literal(one.value) for one in settings}

    def attribute_sizes(self) -> set[int]:
        return set(editing.sizes_in_arguments(self.module))

    @cached_property
    def canonical_names(self) -> Mapping[str, str]:
        return editing.canonical_names(self.module)

    def supports(self, kind: type[e.Edit]) -> bool:
        return issubclass(kind, e.Structural) or kind in editing.CHANGES

    def simplifications(self, kind: type[e.Edit]) -> list[Any]:
        if kind is e.Splat:
            return [e.Splat(name) for name, weight in self.module.weights.items() if weight.is_heavy]
        if kind is e.Rewire:
            return list(editing.duplicates(self.module))
        if kind is e.Rename:
            return [e.Rename()]
        return [edit for edit in editing.optional_parts(self.module) if type(edit) is kind]

    def apply(self, edits: Sequence[e.Edit], observe: Observe = observe_nothing) -> TorchProgram | None:
        specs = {**self._trace.specs, **{name: one.spec for name, one in self.module.weights.items()}}
        editor = editing.Editor(self.module, self.graph, specs, self._store)
        try:
            module = editor.edited(edits, observe, self._evaluate)
            if module == self.module:
                return self
            return TorchProgram(module, self._store, self._examples, self._fixes) if module else None
        except client.TorchFailed:
            return None

    def _evaluate(self, names: Sequence[str], brief: bool = False) -> Mapping[str, Array]:
        values: Mapping[str, Array] = ask("run", self.module.needed_for(tuple(names)), [{}], brief, False)[0]
        return values

    @property
    def rules(self) -> Sequence[RuleInfo]:
        kinds = {call.target: call.kind for call in self.module.calls}
        return [
            RuleInfo(
                f"decompose-{target}",
                f"Decompose {target} as PyTorch does.",
                (kinds[target],),
                is_local=False,
            )
            for target in self._trace.decompositions
            if target in kinds
        ]

    def rewritten(self, rule: str, ops: Collection[str] | None) -> Rewritten:
        target = rule.removeprefix("decompose-")
        table = self._trace.decompositions[target]
        try:
            module = ask("decompose", self.module, table, self._store)
            if any(call.target == target for call in module.calls):
                raise NotApplicable(f"PyTorch's decomposition leaves {target} in place")
            program = TorchProgram(
                module, self._store, self._examples, [*self._fixes, _FIX_LINE.format(table)]
            )
        except client.TorchFailed as error:
            raise NotApplicable(f"PyTorch cannot decompose it: {first_line(error)}") from error
        return Rewritten(
            program, [call.label or call.id for call in self.module.calls if call.target == target]
        )

    @property
    def advice(self) -> str | None:
        return f"{_FIX_SCRIPT} has the lines to add to your export script" if self._fixes else None

    def write(self, folder: Path) -> None:
        folders.write_whole(folder / script.NAME, self.text())
        if not self.import_script:
            shutil.copyfile(self._folder.path / self.filename, folder / self.filename)

    def save(self, path: Path) -> None:
        if not self.import_script:
            shutil.copyfile(self._folder.path / self.filename, path)
        if self._fixes:
            lines = ["# Add these between torch.export.export() and aot.export(exported).", *self._fixes]
            folders.write_whole(path.with_name(_FIX_SCRIPT), "\n".join(lines) + "\n")

    def text(self) -> str:
        return self._source

    @cached_property
    def _source(self) -> str:
        return script.source(self.module)


def _as_traced(module: Module, trace: Trace) -> Module:
    """Return the module with the dims that the export has left dynamic, and numbers for the other sizes."""
    calls = tuple(call for call in module.calls if not trace.numbers.keys() >= set(call.outputs or [""]))
    traced = {name: trace.specs[name] for name in module.inputs}
    return replace(module, inputs=traced, calls=calls).substituted(trace.numbers)
