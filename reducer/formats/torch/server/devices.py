"""Load onto the CPU what was exported on a GPU. torch.export.load has no option for that."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch

_NOT_GPUS = ("cpu", "meta")  # a tensor on "meta" has no numbers, and so has to stay there


def load_on_cpu(path: Path) -> Any:
    """The file names devices in two ways: as records in its JSON, and beside each tensor in its pickles."""
    gpus = set()

    def read_device(record: Any, type: str, index: int | None = None) -> None:
        if type not in _NOT_GPUS:
            gpus.add(type)
            type, index = "cpu", None
        record.type, record.index = type, index

    with (
        mock.patch("torch._export.serde.schema.Device.__init__", read_device),
        mock.patch("torch.load", partial(torch.load, map_location="cpu")),
    ):
        exported = torch.export.load(path)
    for module in exported.graph_module.modules() if gpus else ():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                _move_to_cpu(node)
            module.recompile()
    return exported


def _move_to_cpu(node: Any) -> None:
    """Change a call that names the GPU in a string, or relies on the strides from a GPU's kernel."""
    if isinstance(node.kwargs.get("device"), str):
        node.update_kwarg("device", _cpu_for(node.kwargs["device"]))
    elif node.target is torch.ops.aten.to.device:
        node.update_arg(1, _cpu_for(node.args[1]))
    elif node.target is torch.ops.higher_order.wrap_with_autocast:
        node.update_arg(0, "cpu")
    elif node.target is torch.ops.aten.view.default:
        node.target = torch.ops.aten.reshape.default  # it is a view again wherever the strides allow one


def _cpu_for(device: Any) -> Any:
    return torch.device(device if torch.device(device).type in _NOT_GPUS else "cpu")
