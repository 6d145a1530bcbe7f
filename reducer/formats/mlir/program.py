"""An MLIR module as a Program. The toolchain's own bindings read and edit it, in editor/."""

from __future__ import annotations

import graphlib
import hashlib
import json
import re
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from reducer.core import arrays
from reducer.core import edits as e
from reducer.core.graph import Graph, Value
from reducer.core.program import Array, ExternalWeight, Measure, Observe, Program, observe_nothing
from reducer.errors import BadInput, first_line
from reducer.formats.mlir import operands, remains, view
from reducer.formats.mlir.editor import spelling
from reducer.formats.mlir.parameters import Parameters, Stored
from reducer.formats.mlir.planning import RESOURCES, MlirPlanner
from reducer.formats.mlir.printing import with_inline_numbers
from reducer.formats.onnx import inputs
from reducer.system import folders, stamps, text
from reducer.system.process import Limits, Outcome, RunContext
from reducer.system.warm import warm

BYTECODE_MAGIC = b"ML\xefR"
_SHOWN_BYTES = 1 << 20
_SHOWN_NUMBERS = 64
_BYTECODE = "// MLIR bytecode\n"
_CLUTTER = ("locations", "names", "attributes", "parameters")
_WORKER_SECONDS = 1800  # parsing is linear: 470 MB of text takes two seconds
_RETYPED_BYTES = 32 << 20  # a change of types goes through the text of each constant
_RETYPING = (e.Resize, e.MakeStatic, e.Retype)
_EDITS = (
    e.Splat,
    e.Fill,
    e.DropSymbol,
    e.DropAttribute,
    e.DropResult,
    e.Hoist,
    e.Canonicalise,
    e.Tidy,
    e.Rename,
)


def load_mlir(path: Path, python: Path) -> MlirProgram:
    folder = folders.Temporary()
    source = path.absolute()
    with source.open("rb") as file:
        start = file.read(200)
    if text.encoding_of(start) != "utf-8":
        # PowerShell's redirection saves it so, and MLIR reads only bare UTF-8.
        source = folder.path / "decoded.mlir"
        source.write_bytes(text.decode(path.read_bytes()).encode())
    outcome = _ask_worker(python, folder.path, {"source": str(source)})
    _pass_on_exception(outcome, "reading")
    if not outcome.ok:
        found = re.search(r'"?[^\s"]*"?:(\d+):\d+\)?: (?:error: )?(.*)', outcome.output)
        place, reason = (f"{path}:{found[1]}", found[2]) if found else (path, outcome.output.strip()[-200:])
        raise BadInput(
            f"{place}: not valid MLIR ({first_line(reason)}); "
            "correct it, or name the release that wrote it with --toolchain"
        )
    return MlirProgram(source, python, folder)


def _ask_worker(python: Path, folder: Path, request: dict[str, Any], needs_onnx: bool = False) -> Outcome:
    (folder / "request.json").write_text(json.dumps(request), encoding="utf-8")
    context = RunContext(folder, Limits(_WORKER_SECONDS))
    modules = ["iree.compiler.ir", "iree.compiler.passmanager", "numpy", *(["onnx"] if needs_onnx else [])]
    return warm(python, *modules).run([str(Path(__file__).with_name("worker.py"))], context)


def _pass_on_exception(outcome: Outcome, doing: str) -> None:
    """Raise RuntimeError if the editor itself has raised an exception."""
    is_ours = re.search(r"^Traceback .*worker\.py", outcome.output, re.M | re.S)
    if is_ours and not re.search("ImportError|ModuleNotFoundError", outcome.output):
        raise RuntimeError(f"{doing} the MLIR raised {outcome.output.strip().splitlines()[-1]}")


class MlirProgram(Program):
    filename = listing_name = "repro.mlir"
    noun = "op"

    def __init__(
        self, path: Path, python: Path, folder: folders.Temporary, parent: MlirProgram | None = None
    ) -> None:
        """`folder` holds the worker's description of the file at `path`."""
        self._folder = folder
        self._path = path
        self._python = python
        self._about = json.loads((folder.path / "answer.json").read_text(encoding="utf-8"))
        ops = (op for body in self._about["bodies"] for op in body[1])
        # The lines are those of the original.
        self._labels: Mapping[str, str] = (
            parent._labels if parent else {op[0]: view.label_of(op[0], op[5]) for op in ops}
        )
        inherited = parent._parameters if parent else Parameters(())
        self._parameters: Parameters = replace(inherited, described=self._about["parameters"])

    def with_parameters(
        self, found: Mapping[tuple[str, str], Stored], archives: Sequence[Path]
    ) -> MlirProgram:
        """Return the program with these bytes for each scope and key, which are from `archives`."""
        program = MlirProgram(self._path, self._python, self._folder, self)
        program._parameters = self._parameters.filled(found, archives)
        return program

    @property
    def files(self) -> list[Path]:
        return list(self._parameters.archives)

    @property
    def external_weights(self) -> Sequence[ExternalWeight]:
        return self._parameters.weights

    @cached_property
    def _heavy(self) -> list[str]:
        """A parameter of any size counts, since it takes a file of its own."""
        return list(dict.fromkeys([*self._about["heavy"], *self._parameters.by_value]))

    @cached_property
    def graph(self) -> Graph:
        return view.build_graph(self._about, self._labels)

    @cached_property
    def _steering(self) -> frozenset[str]:
        return operands.steering_values(self.graph)

    @property
    def entry(self) -> str | None:
        entry: str | None = self._about["entry"]
        return entry

    @property
    def is_executable(self) -> bool:
        """A dumped dispatch, which the compiler takes in a mode of its own."""
        return bool(self._about["executable"])

    @cached_property
    def digest(self) -> str:
        with self._path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256")
        if self.external_weights:
            content.update(repr(stamps.of_files(self.files)).encode())
        return content.hexdigest()

    @property
    def nodes(self) -> int:
        return len(self.graph.ops)

    @cached_property
    def bytes(self) -> int:
        return self._file_bytes + self._parameters.bytes

    @cached_property
    def _file_bytes(self) -> int:
        return self._path.stat().st_size

    @cached_property
    def measure(self) -> Measure:
        about, values = self._about, self.graph.values.values()
        shapes = [dims for _, type_, *_ in about["values"] if (dims := spelling.dims_of(type_)) is not None]
        floats = (value for value in self.graph.constants if value.type and value.type.is_float)
        numbers = (view.array_of(about["numbers"].get(one.name, ()), one.type) for one in floats)
        return Measure(
            bulk=self._expanded() + len(about["symbols"]) + 2 * len(self._heavy),
            dynamic_dims=sum(dims.count(None) for dims in shapes),
            elements=sum(map(spelling.static_product, shapes)),
            clutter=about["clutter"]
            + len(self._own_text)
            + sum(old != new for old, new in self.canonical_names.items())
            + sum(value.type.dtype != "float32" for value in values if value.type)
            + sum(arrays.roughness(array.flat[:_SHOWN_NUMBERS]) for array in numbers if array is not None),
        )

    def _expanded(self) -> int:
        """Count the ops, and each call as its callee's ops and one more: inlining is then a gain."""
        graph, calls = self.graph, self._about["calls"]
        inside = defaultdict(list)
        for op in graph.ops.values():
            inside[view.function_of(graph, op.body)].append(op.id)
        callees = {function: {calls[op] for op in ops if op in calls} for function, ops in inside.items()}
        try:
            order = list(graphlib.TopologicalSorter(callees).static_order())
        except graphlib.CycleError:  # a function that calls itself
            order = list(reversed(inside))
        costs: dict[str, int] = {}
        for function in order:
            costs[function] = sum(1 + costs.get(calls.get(op, ""), 0) for op in inside.get(function, ()))
        blocks, called = sum(body.owner is None for body in graph.bodies.values()), set(calls.values())
        return blocks + sum(cost for function, cost in costs.items() if function not in called)

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(self._about["names"])

    def generate(self, value: Value, sizes: Mapping[str, int], seed: int, wide: bool = False) -> Array:
        """Imported ONNX ops keep their names, so their rules for inputs hold here too."""
        return inputs.generate(self, value, sizes, seed, wide)

    def remains(self) -> dict[str, str]:
        found = {}
        # A file that we do not read may hold anything.
        is_unread = self._file_bytes > _SHOWN_BYTES or self.text().startswith(_BYTECODE)
        if is_unread or self._own_text - {"comments", "locations"}:
            found["names"] = "those of its functions, globals, parameters or resources"
        if self._own_text & {"comments", "locations"} or self._about["attributes"]:
            found["metadata"] = "attributes, comments or locations, which may hold paths"
        if is_unread or remains.has_strings(self.text()):
            found["strings"] = "in attributes, such as messages"
        return found

    @cached_property
    def _own_text(self) -> frozenset[str]:
        """The author's names, and the kinds of note, that stripping would take away."""
        shown = self.text()
        names = (f"@{name}" for name in (*self.names, *re.findall(r"dense_resource<([^>]*)>", shown)))
        found = [name for name in names if not re.fullmatch(r"@(main|module|[fc]\d+|__elided__)", name)]
        found += remains.parameter_names(shown)
        if self._path.name != "edited.mlir":  # printing leaves no comments, and no names of values
            found.append("comments")
        return frozenset([*found, "locations"] if " loc(" in shown else found)

    def constant(self, name: str) -> Array | None:
        if name in self._parameters.by_value:
            return self._parameters.constant(name)
        return view.array_of(self._about["numbers"].get(name, ()), self.graph.type_of(name))

    def is_shape_operand(self, name: str) -> bool:
        return name in self._steering

    def attributes(self, op: str) -> dict[str, str]:
        return dict(self._about["sizes"].get(op, {}))

    def attribute_sizes(self) -> set[int]:
        """Every size is written in a type, and any may be one that an attribute or a constant sets."""
        types = (type_ for name, type_, *_ in self._about["values"] if name not in self._steering)
        return {dim for type_ in types for dim in spelling.dims_of(type_) or () if dim and dim > 1}

    @property
    def output_labels(self) -> Sequence[str]:
        """Results have no names, and go by their positions."""
        return [str(position) for position in range(len(self.graph.outputs))]

    @cached_property
    def canonical_names(self) -> Mapping[str, str]:
        graph = self.graph
        results = (name for name in dict.fromkeys(graph.outputs) if graph.values[name].producer)
        names = {name: f"result{number}" for number, name in enumerate(results)}
        return names | {value.name: f"arg{number}" for number, value in enumerate(graph.inputs)}

    def supports(self, kind: type[e.Edit]) -> bool:
        if kind in _RETYPING:
            return self._file_bytes < _RETYPED_BYTES
        return issubclass(kind, e.Structural) or kind in _EDITS

    def simplifications(self, kind: type[e.Edit]) -> list[Any]:
        about = self._about
        if kind is e.DropSymbol:
            return [e.DropSymbol(name) for name in about["symbols"]]
        if kind is e.DropAttribute:
            return [e.DropAttribute(op, name) for op, name in (*about["attributes"], *about["windows"])]
        if kind is e.Splat:
            return [e.Splat(name) for name in self._heavy]
        if kind is e.Hoist:
            return [e.Hoist(op, body) for op, body in about["hoists"]]
        if kind is e.DropResult:
            return [e.DropResult(name) for name in about["carried"]]
        if kind is e.Canonicalise and self._file_bytes < _RETYPED_BYTES:
            inlines = self._file_bytes < _SHOWN_BYTES and with_inline_numbers(self.text()) != self.text()
            return list(map(e.Canonicalise, [*([RESOURCES] if inlines else []), "canonicalize", "cse"]))
        if kind is e.Rename:
            return [e.Rename()]
        return [e.Tidy(what) for what in _CLUTTER] if kind is e.Tidy else []

    def apply(self, edits: Sequence[e.Edit], observe: Observe = observe_nothing) -> MlirProgram | None:
        if len(edits) > 1 and all(isinstance(edit, e.DropResult) for edit in edits):  # the editor takes one
            rest = self.apply(edits[1:])  # first, since a value's name comes from its position
            return rest and rest.apply(edits[:1])
        if [type(edit) for edit in edits] == [e.DropAttribute, e.Resize]:  # it takes these one at a time too
            resized = self.apply(edits[1:])
            return resized and resized.apply(edits[:1])
        if any(isinstance(edit, e.DropResult) and edit.value not in self._about["carried"] for edit in edits):
            return None
        plan = self._planner.plan(edits, observe, self.canonical_names)
        return self._edited(plan, edits) if plan else None

    def extract(self, names: Sequence[str], nearby: bool = False) -> MlirProgram | None:
        """The compiler drops the ops that these values do not need."""
        plan = self._planner.plan([e.Tidy("")], observe_nothing, {})
        bodies = {self.graph.values[name].body for name in names}
        if plan is None or len(bodies) != 1 or not self.graph.bodies[min(bodies)].open:
            return None
        return self._edited(plan | {"results": {min(bodies): list(names)}}, ())

    @cached_property
    def _planner(self) -> MlirPlanner:
        return MlirPlanner(self.graph, self._about, self._steering, self._parameters)

    def _edited(self, plan: dict[str, Any], edits: Sequence[e.Edit]) -> MlirProgram | None:
        about, folder, source = self._about, folders.Temporary(), self._path
        if e.Canonicalise(RESOURCES) in edits:
            source = folder.path / "inlined.mlir"
            source.write_text(with_inline_numbers(self.text()), encoding="utf-8")
        request = {"source": str(source), "ids": about["ids"], "renamed": about["renamed"], "edit": plan}
        needs_onnx = about["has_onnx"] and any(isinstance(edit, _RETYPING) for edit in edits)
        outcome = _ask_worker(self._python, folder.path, request, needs_onnx)
        if outcome.ok:
            return MlirProgram(folder.path / "edited.mlir", self._python, folder, self)
        _pass_on_exception(outcome, "editing")
        return None  # above all, the result does not verify

    def write(self, folder: Path) -> None:
        shutil.copyfile(self._path, folder / self.filename)

    def text(self) -> str:
        with self._path.open("rb") as file:
            start = file.read(_SHOWN_BYTES)
        return _BYTECODE if start.startswith(BYTECODE_MAGIC) else start.decode(errors="replace")
