"""Load a .pt2 file, and decompose it as iree-turbine does a model that it is given."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from iree.turbine import aot
from torch.utils import _pytree as pytree

from reducer.formats import origins
from reducer.formats.torch.module import Module, Spec, Weight
from reducer.formats.torch.server.devices import load_on_cpu
from reducer.formats.torch.server.reading import read
from reducer.formats.torch.server.tensors import as_array, dtype_of


def load(path: Path, store: Path) -> tuple[Module, dict[str, Weight]]:
    """Return the module and its example inputs. Their numbers go into files in `store`."""
    exported = _loaded(path)
    examples = list(_tensors_in(exported.example_inputs))
    exported._example_inputs = None  # they may be in classes that the program no longer names
    module = read(exported.run_decompositions(aot.current_aot_decompositions()), store, _users_line)
    matched = _matched(module.inputs, examples)
    return module, {name: Weight.of(as_array(tensor), store) for name, tensor in matched}


def _loaded(path: Path) -> Any:
    """torch logs the real reason for a failure, and then raises one about an older format."""
    logged: list[BaseException] = []

    def remember(record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1]:
            logged.append(record.exc_info[1])
        return True

    logging.getLogger("torch.export").addFilter(remember)
    try:
        with mock.patch("torch._export.serde.serialize.treespec_loads", _tree_of_known_classes):
            return load_on_cpu(path)
    except Exception as error:
        if "check the warnings above" not in str(error):
            raise
        raise (logged[0] if logged else ValueError("it holds no whole exported program")) from None


def _tree_of_known_classes(text: str) -> Any:
    """Read how inputs or outputs are nested. A class of the user's libraries is taken as a tuple."""

    def known(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("type") is None or node["type"].startswith("builtins."):
            return node
        return node | {"type": "builtins.tuple", "context": "null"}

    return pytree.treespec_loads(json.dumps(json.loads(text, object_hook=known)))


def _tensors_in(tree: Any, depth: int = 3) -> Iterator[Any]:
    """An object that torch cannot take apart, such as a cache of keys and values, is searched."""
    for leaf in pytree.tree_leaves(tree):
        if isinstance(leaf, torch.Tensor):
            yield leaf
        elif depth and hasattr(leaf, "__dict__"):
            yield from _tensors_in(dict(vars(leaf)), depth - 1)


def _matched(inputs: Mapping[str, Spec], examples: list[Any]) -> Iterator[tuple[str, Any]]:
    """Give each input the next example that fits it."""
    for name, spec in inputs.items():
        for position, tensor in enumerate(examples):
            if (dtype_of(tensor), tuple(tensor.shape)) == (spec.dtype, spec.example) and not tensor.is_meta:
                yield name, examples.pop(position)
                break


def _users_line(node: Any) -> str:
    """A layer of torch's own in a Sequential has no such line, and its path may be only a number."""
    path, class_name = [("", ""), *(node.meta.get("nn_module_stack") or {}).values()][-1]
    path = "" if path.startswith("_empty_nn_module_stack") else path  # an op that the export has added
    words = origins.users_line(path, origins.frames_in(node.meta.get("stack_trace") or ""))
    return f"{path}, {class_name.rpartition('.')[2]}" if path and words == path else words
