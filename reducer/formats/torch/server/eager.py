"""Run a module in eager PyTorch, one statement at a time, and keep only what is still to be read."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from reducer.core import Array
from reducer.core.reference import APPROXIMATION, EXACT_UP_TO, Feeds, Nudges
from reducer.formats.torch import script
from reducer.formats.torch.module import Call, Module, Spec
from reducer.formats.torch.server.exporting import run_script
from reducer.formats.torch.server.tensors import as_array, as_tensor, spec_of

Results = dict[str, Array | Spec]


def run(
    module: Module, feeds: Feeds, brief: bool, tolerant: bool, nudges: Nudges | None = None
) -> list[Results | None]:
    """Return the outputs for each feed, or with `brief` their specs. If `tolerant`, a failure gives None."""
    defined = run_script(replace(module, weights={}), {})
    answers: list[Results | None] = []
    for number, feed in enumerate(feeds):
        try:
            with torch.no_grad():
                values = _outputs(module, feed, defined, _Nudger(nudges, number) if nudges else None)
        except Exception:
            if not tolerant:
                raise
            answers.append(None)
        else:
            tensors = {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
            answers.append({name: spec_of(one) if brief else as_array(one) for name, one in tensors.items()})
    return answers


def seconds(module: Module, feed: Mapping[str, Array]) -> float:
    """Return the CPU time of a run, once the weights are loaded and a first run has warmed up."""
    defined = run_script(replace(module, weights={}), {})
    given = {name: as_tensor(feed[name]) for name in module.inputs}
    given |= {name: as_tensor(weight.array()) for name, weight in module.weights.items()}
    code = compile("\n".join(map(script.statement, module.calls)), "model", "exec")
    times = []
    with torch.no_grad():
        for _ in range(2):
            started = time.process_time()
            exec(code, defined, dict(given))
            times.append(time.process_time() - started)
    return min(times)


class _Nudger:
    """Moves values for one of the runs that the nudges ask for."""

    def __init__(self, nudges: Nudges, number: int) -> None:
        self._nudges, self._sizes = nudges, nudges.sizes[number]
        self._random = torch.Generator().manual_seed(nudges.seed * 1000 + number)

    def execute(self, call: Call, defined: dict[str, Any], values: dict[str, Any]) -> None:
        unmoved = {name: values[name] for name in self._nudges.operands.get(call.id, ())}
        values.update({name: self._moved(name, value, False) for name, value in unmoved.items()})
        exec(script.statement(call), defined, values)
        values.update(unmoved)
        for name in filter(self._nudges.results.__contains__, call.outputs):
            values[name] = self._moved(name, values[name], self._nudges.results[name])

    def _moved(self, name: str, value: Any, is_approximated: bool) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        wide, size = value.double(), value.double().abs()
        share = 2 * torch.rand(value.shape, generator=self._random, dtype=torch.float64) - 1
        change = share * self._sizes[self._nudges.dtypes[name]]
        is_rounded = (size.floor() < size) | (
            (size > EXACT_UP_TO) & (size < torch.finfo(value.dtype).max / 2)
        )
        moved = wide * (1 + change * is_rounded) + change * APPROXIMATION * is_approximated
        return torch.empty_like(value).copy_(moved)  # a later view may rely on the strides


def _outputs(
    module: Module, feed: Mapping[str, Array], defined: dict[str, Any], nudger: _Nudger | None
) -> dict[str, Any]:
    values = {name: as_tensor(feed[name]) for name in module.inputs}
    last_reader = {name: call.id for call in module.calls for name in call.reads}

    def fetch(names: Sequence[str]) -> None:
        values.update(
            {name: as_tensor(module.weights[name].array()) for name in names if name in module.weights}
        )

    for call in module.calls:
        fetch(call.reads)
        if nudger:
            nudger.execute(call, defined, values)
        else:
            exec(script.statement(call), defined, values)
        for name in call.reads:
            if last_reader[name] == call.id and name not in module.outputs:
                values.pop(name, None)
    fetch(module.outputs)
    return {name: values[name] for name in module.outputs}
