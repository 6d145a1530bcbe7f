"""The reference that says what a program should compute."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np

from reducer.case import Array, Case, Flag, Program
from reducer.options import INFERENCE
from reducer.system import folders
from reducer.system.process import Cancel, Limits, Outcome, Setting
from reducer.system.warm import warm
from reducer.toolchains.base import Mode, Toolchain
from reducer.toolchains.files import write_case

if TYPE_CHECKING:
    from reducer.case.onnx.program import OnnxProgram

Values = dict[str, Array]


class Unrunnable(Exception):
    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.output.strip().rpartition("\n")[2] or "it crashed or timed out")
        self.outcome = outcome

    @property
    def blames_inputs(self) -> bool:
        return "in onnx_runtime" not in self.outcome.output


class Reference(Protocol):
    def outputs(self, case: Case, cancel: Cancel) -> list[Array]:
        """Raises Unrunnable."""


class OnnxReference:
    """ONNX Runtime with optimisations off, in a process of its own; or, with `evaluator`, onnx's own."""

    def __init__(self, limits: Limits, python: Path | None = None) -> None:
        self._limits = limits
        self._python = python or Path(sys.executable)
        self.evaluator = False

    def start(self) -> None:
        warm(self._python, "onnxruntime")

    def outputs(self, case: Case, cancel: Cancel) -> list[Array]:
        names = case.graph.outputs
        values = self._run(case.program, names, [case.inputs], cancel, False, self.evaluator)[0]
        if missing := [name for name in names if name not in values]:
            raise Unrunnable(Outcome(0, f"output {missing[0]!r} is not a tensor of numbers"))
        return [values[name] for name in names]

    def values(
        self,
        program: Program,
        names: Sequence[str],
        feeds: Sequence[Mapping[str, Array]],
        cancel: Cancel,
        brief: bool = False,
        evaluator: bool = False,
    ) -> list[Values]:
        """Any values of the main graph, for each feed. Only what they depend on is run, or held in memory."""
        part = cast("OnnxProgram", program).computing(names)
        return self._run(part, names, feeds, cancel, brief, evaluator or self.evaluator)

    def _run(
        self,
        program: Program,
        names: Sequence[str],
        feeds: Sequence[Mapping[str, Array]],
        cancel: Cancel,
        brief: bool,
        evaluator: bool,
    ) -> list[Values]:
        wanted = {entry.name for entry in cast("OnnxProgram", program).model.graph.input}
        arrays = {id(array): array for feed in feeds for name, array in feed.items() if name in wanted}
        once = {key: (array.dtype.name, array.shape, array.tobytes()) for key, array in arrays.items()}
        packed = [{name: once[id(array)] for name, array in feed.items() if name in wanted} for feed in feeds]
        request = {"names": list(names), "feeds": packed, "brief": brief, "evaluator": evaluator}
        worker = (
            warm(Path(sys.executable), "onnx.reference") if evaluator else warm(self._python, "onnxruntime")
        )
        with folders.scratch() as folder:
            program.write(folder)
            (folder / "request.pickle").write_bytes(pickle.dumps(request, protocol=4))
            outcome = worker.run(
                [str(folders.WORKERS / "reference.py")], Setting(folder, self._limits, cancel)
            )
            if not outcome.ok:
                raise Unrunnable(outcome)
            answers = pickle.loads((folder / "answer.pickle").read_bytes())
        return [
            {name: _unpack(value, brief) for name, value in zip(names, answer, strict=True) if value}
            for answer in answers
        ]


def _unpack(packed: tuple[str, tuple[int, ...], bytes], brief: bool) -> Array:
    dtype, shape, data = packed
    return np.broadcast_to(np.zeros((), dtype), shape) if brief else np.frombuffer(data, dtype).reshape(shape)


class CompiledReference:
    """For MLIR, which has no runtime of its own: another backend, or other flags."""

    def __init__(self, toolchain: Toolchain, flags: Sequence[Flag], limits: Limits) -> None:
        self._toolchain = toolchain
        self._flags = tuple(flags)
        self._limits = limits

    def outputs(self, case: Case, cancel: Cancel) -> list[Array]:
        case = replace(case, flags=self._flags)
        with folders.scratch() as folder:
            write_case(self._toolchain, case, folder)
            setting = Setting(folder, self._limits, cancel, self._toolchain.variables(case))
            for command in self._toolchain.commands(case, INFERENCE):
                outcome = self._toolchain.run(command, setting, Mode(fast=True, backtrace=False))
                if not outcome.ok:
                    raise Unrunnable(outcome)
            return self._toolchain.outputs(case, folder, ())
