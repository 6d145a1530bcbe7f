"""Eager PyTorch as the reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from reducer.core import Array, Case, Program
from reducer.core.reference import Feeds, Interpreter, Nudges, Unrunnable, Values
from reducer.formats.torch import client
from reducer.formats.torch.module import Module, Spec
from reducer.formats.torch.program import TorchProgram
from reducer.system import folders
from reducer.system.environment import own_environment
from reducer.system.process import Cancel, Limits, RunContext


class Eager(Interpreter):
    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self._limits = limits
        self.name = " ".join(["eager PyTorch", *own_environment().package_versions("torch").values()])

    def nudged(self, case: Case, nudges: Nudges, cancel: Cancel) -> list[Values]:
        feeds = [case.inputs] * len(nudges.sizes)
        return list(
            filter(None, self._run(case.program, case.graph.outputs, feeds, cancel, False, True, nudges))
        )

    def seconds(self, program: Program, inputs: Mapping[str, Array], cancel: Cancel) -> float:
        assert isinstance(program, TorchProgram)
        return float(self._ask("seconds", (program.module, dict(inputs)), cancel))

    def _ask(self, task: str, arguments: Sequence[object], cancel: Cancel) -> Any:
        with folders.scratch() as folder:
            try:
                return client.ask(task, arguments, RunContext(folder, self._limits, cancel))
            except client.TorchFailed as error:
                raise Unrunnable(str(error), at_load="not implemented" in str(error)) from None

    def _run(
        self,
        program: Program,
        names: Sequence[str],
        feeds: Feeds,
        cancel: Cancel,
        brief: bool,
        tolerant: bool,
        nudges: Nudges | None = None,
    ) -> list[Values | None]:
        assert isinstance(program, TorchProgram)
        part = program.module.needed_for(tuple(names))
        conflicts = [_conflict(program.module, feed) for feed in feeds]
        if any(conflicts) and not tolerant:
            raise Unrunnable(next(filter(None, conflicts)), invalid=True)
        wanted = [{name: feed[name] for name in part.inputs if name in feed} for feed in feeds]
        answers = self._ask("run", (part, wanted, brief, tolerant, nudges), cancel)
        return [
            None if answer is None or conflict else {name: _array(value) for name, value in answer.items()}
            for answer, conflict in zip(answers, conflicts, strict=True)
        ]


def _conflict(module: Module, feed: Mapping[str, Array]) -> str | None:
    """Eager PyTorch would broadcast a dim of size 1, where the export has taken two dims to be equal."""
    sizes: dict[str, int] = {}
    for name, spec in module.inputs.items():
        for dim, size in zip(spec.dims, feed[name].shape if name in feed else (), strict=False):
            wanted = sizes.setdefault(dim, size) if isinstance(dim, str) else dim
            if size != wanted:
                return f"input {name!r} has size {size} where the export needs {wanted}"
    return None


def _array(value: Array | Spec) -> Array:
    return np.broadcast_to(np.zeros((), value.dtype), value.example) if isinstance(value, Spec) else value
