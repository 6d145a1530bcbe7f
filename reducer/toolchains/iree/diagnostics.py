"""Read IREE's output: usage errors, and where in the program a diagnostic points."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from reducer.core import Case, Hint, messages
from reducer.core.diagnostics import Diagnostics, KnownFailure
from reducer.system.process import Outcome

_USAGE_ERRORS = re.compile(
    r"^.*(Unknown command line argument|for the -+\S+ option:|Too many positional arguments"
    r"|error: unrecognized arguments|error: argument -|flag '[^']*' not recognized"
    r"|does not refer to a registered pass|Unknown CPU for target|is not a recognized processor"
    r"|Unknown \w+ target '|target backend '[^']*' not registered"
    r"|ModuleNotFoundError: "
    r"|^ERROR: .*pipeline).*",  # this last one comes with exit status 0
    re.M,
)
_ONNX_OP = re.compile(rb'= torch\.operator "onnx\.(\w+)"')
_LOCATION = r'"repro\.mlir":(\d+):(\d+)'
_RESOURCES = b"{-#"  # the weights follow, at the end of the file
_DISPATCH = re.compile(r"[\w$.]*dispatch_\d+(?:_(\w+))?")
# From words in a dispatch's name to words in the kinds of the ops that it may come from.
_DISPATCH_WORDS = {
    "mat": ("matmul", "gemm", "einsum", ".mm", ".bmm", "linear", "dot"),
    "mmt4d": ("matmul", "gemm"),
    "conv": ("conv",),
    "pool": ("pool",),
    "softmax": ("softmax",),
    "attention": ("attention",),
    "transpose": ("transpose", "permute"),
    "reduction": ("reduce", "norm", "softmax", "argm"),
    "scan": ("cumsum",),
    "sort": ("topk", "sort"),
    "topk": ("topk",),
    "scatter": ("scatter",),
    "fft": ("ft",),
}


PHASES_FOLDER, SOURCES = "phases", "dispatches"
# Each op of a dumped dispatch then has the lines of the program that it came from.
DUMP_SOURCES = (f"--iree-hal-dump-executable-sources-to={SOURCES}", "--mlir-print-debuginfo")
# A size that went below zero is noticed wherever it is first used, which depends on the rest of the program.
_WRAPPED_SIZE = (
    r"(OUT_OF_RANGE|RESOURCE_EXHAUSTED);[^;]*"
    r"(size overflow|count overflows|(length|size)[= ]1844674[0-9]{13})"
)
_RUNTIME_STATUS = re.compile(r"^(?:\S+:\d+: )?([A-Z][A-Z_]{4,}; [^;\n]*)", re.M)
_PASSED_ON = ("CompilerToolError", "MLIRError")  # Python exceptions that only carry a compiler's message


class IreeDiagnostics(Diagnostics):
    alarm = "^ERROR: "
    generated_names = (r"[\w$@.]*dispatch_\d+\w*",)
    # The pass manager, and the accessors and builders that every pattern calls.
    plumbing_frames = (
        r"^mlir::(detail|OpTrait|Op|Operation|OperationState|OpOperand|OpResult|OpBuilder|Builder|StorageUniquer)::",
        r"^mlir::\w*(Type|Value|Attr|Attribute|Range|Pattern)::",
    )

    def __init__(self, phases: Callable[[], Sequence[str]] = tuple) -> None:
        """`phases` lists those of the installed compiler, in order."""
        self._phases = phases

    def usage_error(self, outcome: Outcome) -> str | None:
        return usage_error(outcome.output)

    def known_failure(self, output: str) -> KnownFailure | None:
        found = re.search(_WRAPPED_SIZE, output)
        if found is None:
            return super().known_failure(output)
        summary = f"{found[1]}; a size is below zero, or overflows"
        return KnownFailure(summary, _WRAPPED_SIZE, messages.line_of(found))

    def key_lines(self, output: str) -> list[str]:
        lines, error = super().key_lines(output), messages.first_error(output)
        if not lines:
            return _RUNTIME_STATUS.findall(output)[:1]
        if error is None or not (lines[0] == error[1] or lines[0].startswith(_PASSED_ON)):
            return lines
        # The ONNX or PyTorch op is on the error's line or, in old releases, on the next.
        ops = (
            re.findall(r'"(onnx\.\w+|torch\.\w+\.[\w.]+)"', error[0])
            if "'torch.operator'" in error[1]
            else []
        )
        return [*messages.with_causes(error[1], output), *ops[:1]]

    def is_vague(self, key_lines: Sequence[str]) -> bool:
        return any("failed to legalize" in line for line in key_lines)

    def hint(self, case: Case, outcome: Outcome, folder: Path) -> Hint | None:
        found = _hint(outcome.output, folder, case.program.filename) or super().hint(case, outcome, folder)
        source = next(iter(named_sources(outcome.output, folder)), None)
        ops = LocatedOps(folder, case.program.filename)
        fused = ops.named_in(source.read_text(errors="replace")) if source else ()
        return replace(found or Hint(), fused=fused) if fused else found

    def phase(self, folder: Path) -> str | None:
        if not (folder / PHASES_FOLDER).is_dir():
            return None
        done = {file.stem.rpartition(".")[2] for file in (folder / PHASES_FOLDER).iterdir()} | {"start"}
        phases = self._phases()
        last = max((index for index, phase in enumerate(phases) if phase in done), default=0)
        return phases[min(last + 1, len(phases) - 1)]

    def title(self, case: Case, key_lines: Sequence[str]) -> str | None:
        if len(key_lines) != 2 or "legalize" not in key_lines[0] or not key_lines[1].startswith("onnx."):
            return None
        opset = f"opset {case.program.opset}" if case.program.opset else ""
        dtypes = ", ".join(
            dict.fromkeys(type_.dtype for type_ in case.graph.boundary_types().values() if type_)
        )
        details = "; ".join(filter(None, (opset, dtypes)))
        return f"Failed to legalize {key_lines[1]} ({details})".removesuffix(" ()")


def usage_error(output: str) -> str | None:
    found = _USAGE_ERRORS.search(output)
    return re.sub(r"\s+Try: .*|^\S*:\d+(:\d+)?: (error: )?", "", found[0]).strip() if found else None


def _hint(output: str, folder: Path, program: str) -> Hint | None:
    found = re.search(r"^(.+?):(\d+):(\d+): error: ", output, re.M)
    if found and found[1].startswith(SOURCES):
        found = _before_dumping(folder / found[1], int(found[2]))
    if found and program == "repro.mlir":  # the bindings read from memory, and call that file "-"
        return Hint(location=f"{'-' if found[1] == 'repro.mlir' else found[1]}:{found[2]}:{found[3]}")
    if found and found[1] == "repro.mlir" and (op := LocatedOps(folder, program).at_line(int(found[2]))):
        return op
    if named := re.search(r'error: .*(?:\n.*)?"onnx\.(\w+)"', output):
        return Hint(kind=named[1])
    return hint_in_name(output)


def _before_dumping(source: Path, line: int) -> re.Match[str] | None:
    """Return the file, line and column that the op at a line of a dumped dispatch came from.

    A compiler that dumps its dispatches reports errors at their lines. An op ends in its location.
    """
    lines = source.read_text(errors="replace").splitlines()[line - 1 :] if source.is_file() else []
    indent = lines[0].removesuffix(lines[0].lstrip()) if lines else ""
    end = next((one for one in lines if re.match(rf"{indent}[^ ^].*\)$", one)), "")
    return re.search(r'"([^"]+)":(\d+):(\d+)', end.rpartition(" loc(")[2])


def hint_in_name(output: str) -> Hint | None:
    """Return what the name of a dispatch says about its main op."""
    description = next((match[1] for match in _DISPATCH.finditer(output) if match[1]), "")
    words = next((words for part, words in _DISPATCH_WORDS.items() if part in description), None)
    sizes = tuple(map(int, re.findall(r"(?<=[_x])\d+(?=[_x])", description)))
    return Hint(words=words, sizes=sizes) if words else None


def dispatch_name(output: str) -> str | None:
    """The first that the output names, with its description if it has one."""
    names = [match[0].removeprefix("module_") for match in _DISPATCH.finditer(output)]
    return max((name for name in names if f"{name}_".startswith(f"{names[0]}_")), key=len) if names else None


def named_sources(output: str, folder: Path) -> list[Path]:
    """Return the dumped dispatch that the output names, if there is one."""
    number = re.search(r"dispatch_\d+", dispatch_name(output) or "")
    return sorted((folder / SOURCES).glob(f"*{number[0]}.mlir")) if number else []


class LocatedOps:
    """Tells which ops of a program the locations in an error, or in a dumped dispatch, point at."""

    def __init__(self, folder: Path, program: str) -> None:
        self._mlir, self._is_imported = folder / "repro.mlir", program != "repro.mlir"

    def named_in(self, dispatch: str) -> tuple[Hint, ...]:
        found = set(re.findall(_LOCATION, dispatch))
        places = sorted((int(line), column) for line, column in found)
        if not self._is_imported:
            return tuple(Hint(location=f"-:{line}:{column}") for line, column in places)
        return tuple(filter(None, map(self.at_line, dict.fromkeys(line for line, _ in places))))

    def main_of(self, dispatch: str) -> Hint | None:
        """A dispatch ends in its location. Where that is fused from several, its own op comes first."""
        own = re.search(_LOCATION, dispatch.rstrip().rpartition("\n")[2])
        return next(iter(self.named_in(own[0] if own else dispatch)), None)

    def at_line(self, line: int) -> Hint | None:
        return self._by_line.get(line)

    @cached_property
    def _by_line(self) -> dict[int, Hint]:
        """The importer writes one line for each node, in order, so a line is the n-th node of its kind."""
        ops, counts = {}, Counter[str]()
        with self._mlir.open("rb") as file:
            code = itertools.takewhile(lambda line: not line.startswith(_RESOURCES), file)
            for number, found in enumerate(map(_ONNX_OP.search, code), 1):
                if found and (kind := found[1].decode()) != "Constant":
                    ops[number] = Hint(kind=kind, ordinal=counts[kind])
                    counts[kind] += 1
        return ops
