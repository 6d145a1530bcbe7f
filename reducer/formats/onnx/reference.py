"""The two interpreters of ONNX models. Each runs in a process of its own, through worker.py."""

from __future__ import annotations

import pickle
import re
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from reducer.core import Array, Case, Program
from reducer.core.reference import Interpreter, Unrunnable, Values
from reducer.system import folders
from reducer.system.environment import Environment, own_environment
from reducer.system.process import Cancel, Limits, RunContext
from reducer.system.warm import WarmPython, warm

_WORKER = Path(__file__).with_name("worker.py")
RUNTIME_MODULE = "onnxruntime"
RUNTIME_VARIABLES = {"ORT_DISABLE_TELEMETRY": "1"}  # or it starts a thread that no fork would keep
# The last line of a failed run, where it says more than that the run failed.
_BEYOND_IT = re.compile(r"NotImplemented|NOT_IMPLEMENTED")
_INVALID = re.compile(r"InvalidArgument|(Shape|Type)InferenceError")
_NOT_NUMPYS = re.compile(r"bfloat|float\d_|u?int[24]$")
_REMEMBERED = 4  # the outputs of a case are asked for by several checks in a row
_EVALUATOR_SECONDS = 60  # it is plain numpy, and would take hours on a full-size model


class _InWorker(Interpreter):
    _module: str

    def __init__(self, limits: Limits, python: Path | None = None) -> None:
        self._limits = limits
        self._python = python or Path(sys.executable)
        self._recent: deque[tuple[str, list[Array]]] = deque(maxlen=_REMEMBERED)

    def start(self) -> None:
        self._server()

    def _server(self) -> WarmPython:
        return warm(self._python, self._module, env=RUNTIME_VARIABLES)

    def outputs(self, case: Case, cancel: Cancel) -> list[Array]:
        names, key = case.graph.outputs, Case(case.program, (), case.inputs, needs_execution=True).digest
        if (known := dict(self._recent.copy()).get(key)) is not None:
            return known
        values = self._run(self._part(case.program, names, whole=True), names, [case.inputs], cancel)[0] or {}
        if missing := [name for name in names if name not in values]:
            raise Unrunnable(f"output {missing[0]!r} is not a tensor of numbers", at_load=True)
        outputs = [values[name] for name in names]
        self._recent.append((key, outputs))
        return outputs

    def values(
        self,
        program: Program,
        names: Sequence[str],
        feeds: Sequence[Mapping[str, Array]],
        cancel: Cancel,
        brief: bool = False,
    ) -> list[Values]:
        """Only what the values depend on is run, or held in memory."""
        answers = self._run(self._part(program, names), names, feeds, cancel, brief)
        return [answer or {} for answer in answers]

    def try_feeds(
        self, program: Program, names: Sequence[str], feeds: Sequence[Mapping[str, Array]], cancel: Cancel
    ) -> list[Values | None]:
        return self._run(self._part(program, names), names, feeds, cancel, brief=True, tolerant=True)

    def _part(self, program: Program, names: Sequence[str], whole: bool = False) -> Program:
        """Return the program to run for these values."""
        return program if whole else program.extract(names) or program

    def _run(
        self,
        program: Program,
        names: Sequence[str],
        feeds: Sequence[Mapping[str, Array]],
        cancel: Cancel,
        brief: bool = False,
        tolerant: bool = False,
    ) -> list[Values | None]:
        request = {"module": self._module, "names": list(names), "brief": brief, "tolerant": tolerant}
        with folders.scratch() as folder:
            program.write(folder)
            packed = _pack(feeds, program.parameters)
            (folder / "request.pickle").write_bytes(pickle.dumps(request | {"feeds": packed}, protocol=4))
            outcome = self._server().run([str(_WORKER)], RunContext(folder, self._limits, cancel))
            if not outcome.ok:
                raise _unrunnable(outcome.output)
            answers = pickle.loads((folder / "answer.pickle").read_bytes())
        return [
            answer
            and {name: _unpack(value, brief) for name, value in zip(names, answer, strict=True) if value}
            for answer in answers
        ]


def _unrunnable(output: str) -> Unrunnable:
    raised = re.findall(r"^(?:[\w.]+\.)?([A-Z]\w*: .*)", output.rpartition("Traceback (most")[2], re.M)
    message = raised[0] if raised else output
    is_loading = re.search(r", in (onnx_runtime|onnx_evaluator|unpack)$", output, re.M)
    return Unrunnable(message, bool(is_loading or _BEYOND_IT.search(message)), bool(_INVALID.search(message)))


class PlainRuntime(_InWorker):
    _module = RUNTIME_MODULE

    def __init__(self, limits: Limits, environment: Environment | None = None) -> None:
        environment = environment or own_environment()
        super().__init__(limits, environment.python)
        versions = environment.package_versions(RUNTIME_MODULE, f"{RUNTIME_MODULE}-*").values()
        self.name = " ".join(["ONNX Runtime", *list(versions)[:1], "with optimisations off"])

    def _part(self, program: Program, names: Sequence[str], whole: bool = False) -> Program:
        """Its Python API takes and gives only the dtypes that numpy has."""
        part = super()._part(program, names, whole)
        fed = sorted(part.parameters.intersection(value.name for value in program.graph.inputs))
        types = map(program.graph.type_of, (*fed, *names))
        if narrow := [type_.dtype for type_ in types if type_ and _NOT_NUMPYS.match(type_.dtype)]:
            raise Unrunnable(f"its Python API does not pass {narrow[0]} tensors", at_load=True)
        return part


class Evaluator(_InWorker):
    name = "onnx's reference evaluator"
    rounds_each_op = True
    _module = "onnx.reference.ops"  # or each run would import the ops anew, which is most of a small one

    def __init__(self, limits: Limits) -> None:
        super().__init__(replace(limits, seconds=min(limits.seconds, _EVALUATOR_SECONDS)))


Packed = tuple[str, tuple[int, ...], bytes]


def _pack(feeds: Sequence[Mapping[str, Array]], wanted: frozenset[str]) -> list[dict[str, Packed]]:
    """An array that several feeds share is packed once."""
    arrays = {id(array): array for feed in feeds for name, array in feed.items() if name in wanted}
    once = {key: (array.dtype.name, array.shape, array.tobytes()) for key, array in arrays.items()}
    return [{name: once[id(array)] for name, array in feed.items() if name in wanted} for feed in feeds]


def _unpack(packed: Packed, brief: bool) -> Array:
    dtype, shape, data = packed
    return np.broadcast_to(np.zeros((), dtype), shape) if brief else np.frombuffer(data, dtype).reshape(shape)
