"""An MLIR module as a Program. The toolchain's own bindings read and edit it, in worker.py."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
import weakref
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from reducer.core import edits as e
from reducer.core.graph import Body, Graph, Op, Type, Value
from reducer.core.program import Array, Measure, Observe, Program, observe_nothing
from reducer.core.rewrite_plan import plan_rewrite
from reducer.errors import BadInput, first_line
from reducer.formats.onnx import inputs
from reducer.formats.onnx.ops import tags_of
from reducer.system import folders, text
from reducer.system.process import Limits, Outcome, RunContext
from reducer.system.warm import warm

_DTYPES = {"i1": "bool", "f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
BYTECODE_MAGIC = b"ML\xefR"
_SHOWN_BYTES = 1 << 20
_WORKER_SECONDS = 1800  # parsing is linear: 470 MB of text takes two seconds


def load_mlir(path: Path, python: Path) -> MlirProgram:
    folder = folders.new_scratch()
    source = path.absolute()
    with source.open("rb") as file:
        start = file.read(200)
    if text.encoding_of(start) != "utf-8":
        source = folder / "decoded.mlir"  # as PowerShell's redirection saves it; MLIR reads only bare UTF-8
        source.write_bytes(text.decode(path.read_bytes()).encode())
    outcome = _ask_worker(python, folder, {"source": str(source)})
    if re.search(r"^Traceback .*worker\.py", outcome.output, re.M | re.S) and not re.search(
        "ImportError|ModuleNotFoundError", outcome.output
    ):
        raise RuntimeError(f"reading the MLIR raised {outcome.output.strip().splitlines()[-1]}")
    if not outcome.ok:
        found = re.search(r'"?[^\s"]*"?:(\d+):\d+\)?: (?:error: )?(.*)', outcome.output)
        place, reason = (f"{path}:{found[1]}", found[2]) if found else (path, outcome.output.strip()[-200:])
        raise BadInput(
            f"{place}: not valid MLIR ({first_line(reason)}); "
            "correct it, or name the release that wrote it with --toolchain"
        )
    return MlirProgram(source, python, folder)


def _ask_worker(python: Path, folder: Path, request: dict[str, Any]) -> Outcome:
    (folder / "request.json").write_text(json.dumps(request), encoding="utf-8")
    context = RunContext(folder, Limits(_WORKER_SECONDS))
    return warm(python, "iree.compiler.ir").run([str(Path(__file__).with_name("worker.py"))], context)


class MlirProgram(Program):
    filename = listing_name = "repro.mlir"
    noun = "op"

    def __init__(
        self, path: Path, python: Path, folder: Path, labels: Mapping[str, str] | None = None
    ) -> None:
        """`folder` holds the worker's description of the file at `path`, and goes when this object does."""
        self._path = path
        self._python = python
        self._about = json.loads((folder / "answer.json").read_text(encoding="utf-8"))
        own = {op[0]: op[5] for body in self._about["bodies"] for op in body[1]}
        self._labels = own if labels is None else labels  # the lines of the original
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)

    @cached_property
    def graph(self) -> Graph:
        about = self._about
        values = {
            name: Value(name, _type(name, spelling), role, body, producer, known)
            for name, spelling, role, body, producer, known in about["values"]
        }
        bodies = {}
        for name, ops, results, owner, is_open in about["bodies"]:
            inside = tuple(
                Op(
                    op,
                    kind,
                    tuple(reads),
                    tuple(outputs),
                    name,
                    self._labels.get(op, ""),
                    tuple(inner),
                    location,
                    tags_of(kind),
                )
                for op, kind, reads, outputs, inner, _, location in ops
            )
            bodies[name] = Body(name, inside, tuple(results), owner, is_open)
        return Graph(bodies, values)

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
            return hashlib.file_digest(file, "sha256").hexdigest()

    @property
    def nodes(self) -> int:
        return len(self.graph.ops)

    @cached_property
    def bytes(self) -> int:
        return self._path.stat().st_size

    @cached_property
    def measure(self) -> Measure:
        about = self._about
        return Measure(
            self.nodes + len(about["symbols"]) + 2 * len(about["heavy"]),
            0,
            0,
            about["clutter"] + len(self._own_text),
        )

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(self._about["names"])

    def generate(self, value: Value, sizes: Mapping[str, int], seed: int) -> Array:
        """Imported ONNX ops keep their names, so their rules for inputs hold here too."""
        return inputs.generate(self, value, sizes, seed)

    def remains(self) -> dict[str, str]:
        found = {}
        if self._own_text - {"comments", "locations"}:
            found["names"] = "those of its functions, globals or resources"
        if self._own_text & {"comments", "locations"} or self._about["attributes"]:
            found["metadata"] = "attributes, comments or locations, which may hold paths"
        strings = re.findall(r'(?:onnx\S* = )?"[^"\n]*"', self.text())
        if not all(
            re.fullmatch(r'onnx.*|"(0x.*|[a-z_]+(\.\w+)+|parallel|reduction|)"', one) for one in strings
        ):
            found["strings"] = "in attributes, such as messages and the names of parameters"
        return found

    @cached_property
    def _own_text(self) -> frozenset[str]:
        """The author's names, and the kinds of note, that stripping would take away."""
        shown = self.text()
        names = (f"@{name}" for name in (*self.names, *re.findall(r"dense_resource<([^>]*)>", shown)))
        found = [name for name in names if not re.fullmatch(r"@(main|module|[fc]\d+|__elided__)", name)]
        if self._path.name != "edited.mlir":  # printing leaves no comments, and no names of values
            found.append("comments")
        return frozenset([*found, "locations"] if " loc(" in shown else found)

    def supports(self, kind: type[e.Edit]) -> bool:
        return kind is not e.Freeze and issubclass(
            kind, e.Structural | e.Splat | e.DropSymbol | e.DropAttribute | e.Tidy
        )

    def simplifications(self, kind: type[e.Edit]) -> list[e.Edit]:
        if kind is e.DropSymbol:
            return [e.DropSymbol(name) for name in self._about["symbols"]]
        if kind is e.DropAttribute:
            return [e.DropAttribute(op, name) for op, name in self._about["attributes"]]
        if kind is e.Splat:
            return [e.Splat(name) for name in self._about["heavy"]]
        return [e.Tidy("locations"), e.Tidy("names"), e.Tidy("attributes")] if kind is e.Tidy else []

    def apply(self, edits: Sequence[e.Edit], observe: Observe = observe_nothing) -> MlirProgram | None:
        if any(
            self.graph.changes_type(edit.value, edit.source) for edit in edits if isinstance(edit, e.Rewire)
        ):
            return None  # nothing would infer the readers' types afresh, and torch ops verify with any
        plan = plan_rewrite(self.graph, edits, self._can_supply, _is_tensor)
        splats = {edit.value for edit in edits if isinstance(edit, e.Splat)}
        for edit in edits:  # a frozen op becomes a splat, since nothing records an MLIR value
            if isinstance(edit, e.Freeze) and edit.op in self.graph.ops:
                splats.update(self.graph.ops[edit.op].outputs)
        arguments = [name for name in plan.supplied if name not in splats and self._can_be_argument(name)]
        remaining = (body for body in self.graph.bodies.values() if body.owner in plan.ops or not body.owner)
        dropped = [[edit.op, edit.name] for edit in edits if isinstance(edit, e.DropAttribute)]
        request = {
            "source": str(self._path),
            "ids": self._about["ids"],
            "edit": {
                "removed": [op.id for body in remaining for op in body.ops if op.id not in plan.ops],
                "arguments": arguments,
                "splats": sorted(splats.union(plan.supplied).difference(arguments)),
                "aliases": plan.aliases,
                "results": {name: got for name, got in plan.results.items() if self.graph.bodies[name].open},
                "symbols": [edit.name for edit in edits if isinstance(edit, e.DropSymbol)],
                "attributes": self._about["attributes"] if e.Tidy("attributes") in edits else dropped,
                "tidy": [edit.what for edit in edits if isinstance(edit, e.Tidy)],
            },
        }
        folder = folders.new_scratch()
        if not _ask_worker(self._python, folder, request).ok:  # above all, the result does not verify
            shutil.rmtree(folder, ignore_errors=True)
            return None
        return MlirProgram(folder / "edited.mlir", self._python, folder, self._labels)

    def _can_supply(self, value: Value) -> bool:
        if value.type is None or value.type.dims is None or (value.known and not value.type.is_data):
            return False
        return self._can_be_argument(value.name) or value.type.elements is not None

    def _can_be_argument(self, name: str) -> bool:
        body = self.graph.bodies[self.graph.values[name].body]
        while body.owner is not None:
            body = self.graph.bodies[self.graph.ops[body.owner].body]
        return body.open

    def write(self, folder: Path) -> None:
        shutil.copyfile(self._path, folder / self.filename)

    def text(self) -> str:
        with self._path.open("rb") as file:
            start = file.read(_SHOWN_BYTES)
        return "// MLIR bytecode\n" if start.startswith(BYTECODE_MAGIC) else start.decode(errors="replace")


def element_of(dtype: str) -> str:
    return next((name for name, its in _DTYPES.items() if its == dtype), dtype.replace("int", "i"))


def _is_tensor(value: Value) -> bool:
    return value.type is not None and value.type.dims is not None


def _type(name: str, spelling: str) -> Type:
    """Ranked tensors and plain numbers have dims; any other type is known only by its spelling."""
    found = re.fullmatch(
        r"!torch\.vtensor<\[([\d?,]*)\], ?(\w+)>|tensor<((?:[\d?]+x)*)(\w+)>|()([if]\d+|bf16)", spelling
    )
    if found is None:
        return Type(spelling)
    sizes, element = (group for group in found.groups() if group is not None)
    dims = tuple(
        f"{name}:{axis}" if size == "?" else int(size)
        for axis, size in enumerate(re.findall(r"\d+|\?", sizes))
    )
    integer = re.fullmatch(r"(u|s?)i(8|16|32|64)", element)
    return Type(f"{integer[1].strip('s')}int{integer[2]}" if integer else _DTYPES.get(element, element), dims)
