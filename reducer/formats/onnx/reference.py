"""The two interpreters of ONNX models. Each runs in a process of its own, through worker.py."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from reducer.core import Array, Case, Program
from reducer.core.reference import Interpreter, Unrunnable, Values
from reducer.system import folders
from reducer.system.process import Cancel, Limits, RunContext
from reducer.system.warm import WarmPython, warm

_WORKER = Path(__file__).with_name("worker.py")
RUNTIME_MODULE = "onnxruntime"
RUNTIME_VARIABLES = {"ORT_DISABLE_TELEMETRY": "1"}  # or it starts a thread that no fork would keep


class _InWorker(Interpreter):
    _module: str

    def __init__(self, limits: Limits, python: Path | None = None) -> None:
        self._limits = limits
        self._python = python or Path(sys.executable)

    def start(self) -> None:
        self._server()

    def _server(self) -> WarmPython:
        return warm(self._python, self._module, env=RUNTIME_VARIABLES)

    def outputs(self, case: Case, cancel: Cancel) -> list[Array]:
        names = case.graph.outputs
        values = self._run(case.program, names, [case.inputs], cancel, brief=False)[0]
        if missing := [name for name in names if name not in values]:
            raise Unrunnable(f"output {missing[0]!r} is not a tensor of numbers")
        return [values[name] for name in names]

    def values(
        self,
        program: Program,
        names: Sequence[str],
        feeds: Sequence[Mapping[str, Array]],
        cancel: Cancel,
        brief: bool = False,
    ) -> list[Values]:
        """Only what the values depend on is run, or held in memory."""
        return self._run(program.extract(names) or program, names, feeds, cancel, brief)

    def _run(
        self,
        program: Program,
        names: Sequence[str],
        feeds: Sequence[Mapping[str, Array]],
        cancel: Cancel,
        brief: bool,
    ) -> list[Values]:
        request = {"module": self._module, "names": list(names), "brief": brief}
        with folders.scratch() as folder:
            program.write(folder)
            packed = _pack(feeds, program.parameters)
            (folder / "request.pickle").write_bytes(pickle.dumps(request | {"feeds": packed}, protocol=4))
            outcome = self._server().run([str(_WORKER)], RunContext(folder, self._limits, cancel))
            if not outcome.ok:
                raise Unrunnable(outcome.output, at_load="in onnx_runtime" in outcome.output)
            answers = pickle.loads((folder / "answer.pickle").read_bytes())
        return [
            {name: _unpack(value, brief) for name, value in zip(names, answer, strict=True) if value}
            for answer in answers
        ]


class PlainRuntime(_InWorker):
    name = "ONNX Runtime with optimisations off"
    _module = RUNTIME_MODULE


class Evaluator(_InWorker):
    name = "onnx's reference evaluator"
    rounds_each_op = True
    _module = "onnx.reference"


Packed = tuple[str, tuple[int, ...], bytes]


def _pack(feeds: Sequence[Mapping[str, Array]], wanted: frozenset[str]) -> list[dict[str, Packed]]:
    """An array that several feeds share is packed once."""
    arrays = {id(array): array for feed in feeds for name, array in feed.items() if name in wanted}
    once = {key: (array.dtype.name, array.shape, array.tobytes()) for key, array in arrays.items()}
    return [{name: once[id(array)] for name, array in feed.items() if name in wanted} for feed in feeds]


def _unpack(packed: Packed, brief: bool) -> Array:
    dtype, shape, data = packed
    return np.broadcast_to(np.zeros((), dtype), shape) if brief else np.frombuffer(data, dtype).reshape(shape)
