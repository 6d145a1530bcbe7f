"""Run a module in eager PyTorch, one statement at a time, and keep only what is still to be read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from reducer.core import Array
from reducer.formats.torch import script
from reducer.formats.torch.module import Module, Spec
from reducer.formats.torch.server.exporting import run_script
from reducer.formats.torch.server.tensors import as_array, as_tensor, spec_of

Results = dict[str, Array | Spec]


def run(
    module: Module, feeds: Sequence[Mapping[str, Array]], brief: bool, tolerant: bool
) -> list[Results | None]:
    """Return the outputs for each feed, or with `brief` their specs. If `tolerant`, a failure gives None."""
    defined = run_script(replace(module, weights={}), {})
    answers: list[Results | None] = []
    for feed in feeds:
        try:
            with torch.no_grad():
                values = _outputs(module, feed, defined)
        except Exception:
            if not tolerant:
                raise
            answers.append(None)
        else:
            tensors = {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
            answers.append({name: spec_of(one) if brief else as_array(one) for name, one in tensors.items()})
    return answers


def _outputs(module: Module, feed: Mapping[str, Array], defined: dict[str, Any]) -> dict[str, Any]:
    values = {name: as_tensor(feed[name]) for name in module.inputs}
    last_reader = {name: call.id for call in module.calls for name in call.reads}

    def fetch(names: Sequence[str]) -> None:
        values.update(
            {name: as_tensor(module.weights[name].array()) for name in names if name in module.weights}
        )

    for call in module.calls:
        fetch(call.reads)
        exec(script.statement(call), defined, values)
        for name in call.reads:
            if last_reader[name] == call.id and name not in module.outputs:
                values.pop(name, None)
    fetch(module.outputs)
    return {name: values[name] for name in module.outputs}
