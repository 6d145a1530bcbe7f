"""The two interpreters of ONNX models. Each runs in a process of its own, through worker.py."""

from __future__ import annotations

import copy
import pickle
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from reducer.core import Array, Case, Program
from reducer.core.reference import Feeds, Interpreter, Nudges, Unrunnable, Values
from reducer.formats.onnx.packing import Packer, unpack
from reducer.system import folders
from reducer.system.environment import Environment, own_environment
from reducer.system.process import Cancel, Limits, RunContext
from reducer.system.warm import WarmPython, warm

if TYPE_CHECKING:
    from reducer.formats.onnx.program import OnnxProgram

_WORKER = Path(__file__).with_name("worker.py")
RUNTIME_MODULE = "onnxruntime"
RUNTIME_VARIABLES = {"ORT_DISABLE_TELEMETRY": "1"}  # or it starts a thread that no fork would keep
_BESIDE_IT = re.compile(r"-(ep-|genai|extensions|tools)")  # packages that only add to a build
# The last line of a failed run, where it says more than that the run failed.
_BEYOND_IT = re.compile(r"NotImplemented|NOT_IMPLEMENTED")
_INVALID = re.compile(r"InvalidArgument|(Shape|Type)InferenceError")
# ONNX Runtime's status code, and the C++ file and function that raised it.
_PLUMBING = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(?:cc|h):\d+ .*?\w\([^()]*\)(?: const)?(?: \[with [^]]*\])? "
)
_NOT_NUMPYS = re.compile(r"bfloat|float\d_|u?int[24]$")
_EVALUATOR_SECONDS = 60  # it is plain numpy, and would take hours on a full-size model


def runtime_versions(environment: Environment) -> dict[str, str]:
    """Return the installed build of ONNX Runtime. Most providers have one under a name of their own."""
    found = environment.package_versions(RUNTIME_MODULE, f"{RUNTIME_MODULE}-*")
    return {name: version for name, version in found.items() if not _BESIDE_IT.search(name)}


class _InWorker(Interpreter):
    _module: str
    _is_optimised = False

    def __init__(self, limits: Limits, python: Path | None = None) -> None:
        super().__init__()
        self._limits = limits
        self._packer = Packer()
        self._python = python or Path(sys.executable)

    def start(self) -> None:
        self._server()

    def _server(self) -> WarmPython:
        return warm(self._python, self._module, env=RUNTIME_VARIABLES)

    def nudged(self, case: Case, nudges: Nudges, cancel: Cancel) -> list[Values]:
        from reducer.formats.onnx import nudging  # onnx takes a second to import
        from reducer.formats.onnx.program import OnnxProgram

        assert isinstance(case.program, OnnxProgram)
        program = OnnxProgram(nudging.nudged(case.program.model, nudges), case.program.origin, {})
        feeds = nudging.feeds_of(nudges, case.inputs)
        return list(filter(None, self._run(program, case.graph.outputs, feeds, cancel, False, True)))

    def _part(self, program: Program, names: Sequence[str]) -> Program:
        """Only what the values depend on is run, or held in memory."""
        return program.extract(names) or program

    def _as_run(self, program: OnnxProgram) -> OnnxProgram:
        return program

    def _run(
        self,
        program: Program,
        names: Sequence[str],
        feeds: Feeds,
        cancel: Cancel,
        brief: bool,
        tolerant: bool,
    ) -> list[Values | None]:
        """With random ops each feed loads the model anew, so that they start from their seeds."""
        from reducer.formats.onnx.program import OnnxProgram

        assert isinstance(program, OnnxProgram)
        request = {"module": self._module, "names": list(names), "brief": brief, "tolerant": tolerant}
        request |= {"afresh": bool(program.random_ops), "optimised": self._is_optimised}
        with folders.scratch() as folder:
            self._as_run(program).readable().write(folder)
            packed = self._packer.pack(feeds, program.parameters)
            (folder / "request.pickle").write_bytes(pickle.dumps(request | {"feeds": packed}, protocol=4))
            outcome = self._server().run([str(_WORKER)], RunContext(folder, self._limits, cancel))
            if not outcome.ok:
                raise _unrunnable(outcome.output)
            answers = pickle.loads((folder / "answer.pickle").read_bytes())
        return [
            answer
            and {name: unpack(value, brief) for name, value in zip(names, answer, strict=True) if value}
            for answer in answers
        ]


def _unrunnable(output: str) -> Unrunnable:
    """The reason is the last exception, whose message may go on over several lines."""
    raised = re.search(r"^(?:[\w.]+\.)?([A-Z]\w*: .*)", output.rpartition("Traceback (most")[2], re.M | re.S)
    message = raised[1] if raised else output.strip().rpartition("\n")[2]
    is_loading = re.search(r", in (onnx_runtime|onnx_evaluator|unpack)$", output, re.M)
    at_load, invalid = bool(is_loading or _BEYOND_IT.search(message)), bool(_INVALID.search(message))
    return Unrunnable(_PLUMBING.sub("", message), at_load, invalid)


class PlainRuntime(_InWorker):
    _module = RUNTIME_MODULE

    def __init__(self, limits: Limits, environment: Environment | None = None) -> None:
        environment = environment or own_environment()
        super().__init__(limits, environment.python)
        versions = runtime_versions(environment).values()
        self.name = " ".join(["ONNX Runtime", *list(versions)[:1], "with optimisations off"])

    def optimised(self) -> Interpreter:
        twin = copy.copy(self)
        Interpreter.__init__(twin)  # it has outputs of its own to remember
        twin._is_optimised = True
        return twin

    def outputs_of_each(
        self, program: Program, feeds: Feeds, cancel: Cancel, tolerant: bool = True
    ) -> list[list[Array] | None]:
        _require_numpys(program, program, program.graph.outputs)
        return super().outputs_of_each(program, feeds, cancel, tolerant)

    def _part(self, program: Program, names: Sequence[str]) -> Program:
        part = super()._part(program, names)
        _require_numpys(program, part, names)
        return part

    def _as_run(self, program: OnnxProgram) -> OnnxProgram:
        from reducer.formats.onnx.program import OnnxProgram
        from reducer.formats.onnx.unsigned import with_unsigned_weights

        exact = with_unsigned_weights(program.model)
        return OnnxProgram(exact, program.origin, {}) if exact else program


def _require_numpys(program: Program, part: Program, names: Sequence[str]) -> None:
    """ONNX Runtime's Python API takes and gives only the dtypes that numpy has."""
    fed = sorted(part.parameters.intersection(value.name for value in program.graph.inputs))
    types = map(program.graph.type_of, (*fed, *names))
    if narrow := [type_.dtype for type_ in types if type_ and _NOT_NUMPYS.match(type_.dtype)]:
        raise Unrunnable(f"its Python API does not pass {narrow[0]} tensors", at_load=True)


class Evaluator(_InWorker):
    name = "onnx's reference evaluator"
    most_bytes = 10 << 20
    _module = "onnx.reference.ops"  # or each run would import the ops anew, which is most of a small one

    def __init__(self, limits: Limits) -> None:
        super().__init__(replace(limits, seconds=min(limits.seconds, _EVALUATOR_SECONDS)))
