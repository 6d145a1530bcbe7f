"""Inputs for a language model that takes the keys and values of earlier tokens.

Its sizes and numbers hang together: the mask covers the past and the new tokens, and the positions go on
from the past. It is also used in two ways, for a prompt with no past and for one token with a past.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from reducer.core import Array, Graph, can_generate, sizes_of
from reducer.core.reference import Unrunnable, Values
from reducer.errors import BadInput, first_line
from reducer.inputs.guessing import with_generated
from reducer.inputs.samples import Sample, samples_of
from reducer.job import Job
from reducer.system import text
from reducer.system.process import Cancel

# Each use, with its batch, its past tokens and its new ones.
_USES = {"a prompt": (1, 0, 12), "a decoding step": (1, 12, 1), "a decoding step of a batch": (2, 37, 1)}
_COMMON_TOKENS = range(256, 2000)  # after its special tokens and bytes, a vocabulary has the commonest words
# What the configurations of Hugging Face's models and of GenAI's builder call a size, by preference.
_HEADS = ("num_attention_heads", "decoder_attention_heads", "num_heads", "n_head")
_CACHED_HEADS = ("num_key_value_heads", "num_kv_heads", *_HEADS)
_HEAD_SIZE = ("head_size", "head_dim", "d_kv")
_WIDTH = ("hidden_size", "d_model", "n_embd")


@dataclass(frozen=True)
class _Roles:
    """The dynamic dims that play each part."""

    batch: set[str]
    past: set[str]
    new: set[str]
    total: set[str]
    heads: set[str]
    head_size: set[str]


def samples_to_run(job: Job, cancel: Cancel) -> list[Sample]:
    """Return the job's own samples or, for a language model that has none, one for each of its uses."""
    given, roles = samples_of(job), _roles(job.case.graph)
    if given[0].inputs or roles is None or not job.interpreters:
        return given
    if job.options.dims.keys() & (roles.past | roles.new | roles.total):  # the user has chosen one use
        return given
    sizes = {**_configured(job, roles), **job.case.program.required_sizes(), **job.options.dims}
    with contextlib.suppress(Unrunnable):
        if samples := _samples(job, roles, sizes, cancel):
            job.reporter.note(f"a language model, so it is run on {', '.join(one.name for one in samples)}")
            return samples
    return given


def _samples(job: Job, roles: _Roles, sizes: Mapping[str, int], cancel: Cancel) -> list[Sample]:
    """Return those that the reference takes. A past comes from a prompt, as random keys add much noise."""
    program, interpreter = job.case.program, job.interpreters[0]
    earlier = [_inputs(job, roles, sizes, batch, 0, past or new) for batch, past, new in _USES.values()]
    prompts = interpreter.outputs_of_each(program, earlier, cancel)
    feeds = [
        _after(
            dict(zip(program.graph.outputs, outputs or (), strict=False)), _inputs(job, roles, sizes, *use)
        )
        for use, outputs in zip(_USES.values(), prompts, strict=True)
    ]
    runs = interpreter.outputs_of_each(program, feeds, cancel)
    if not any(run is not None for run in runs[1:]):  # a reference checks no size of an empty past
        return []
    return [
        Sample(use, feed, generated=frozenset(feed), is_added=True)
        for use, feed, run in zip(_USES, feeds, runs, strict=True)
        if run is not None
    ]


def _after(prompt: Values, inputs: Values) -> Values:
    """Return the inputs with each past that a prompt's outputs have."""
    kept = {name: prompt.get(re.sub("past(_key_values)?", "present", name)) for name in inputs}
    fitting = {name: one for name, one in kept.items() if one is not None and one.shape == inputs[name].shape}
    return inputs | fitting


def _roles(graph: Graph) -> _Roles | None:
    """A cache is [batch, heads, past, head size], or has more or fewer dims before the last two."""
    shapes = {value.name: graph.dims_of(value.name) for value in graph.inputs}
    own = {name: dims for name, dims in shapes.items() if not re.search("encoder|cross", name, re.I)}
    layers = {f"{name} {dims[-2]}": dims for name, dims in own.items() if len(dims) > 2}
    caches = [dims for words, dims in layers.items() if re.search("past|cache", words, re.I)]
    tokens = [dims for name, dims in own.items() if re.search("input_ids|embeds", name) and len(dims) > 1]
    masks = [dims for name, dims in own.items() if "mask" in name.lower() and len(dims) > 1]
    if not (caches and tokens and all(map(can_generate, graph.inputs))):
        return None

    def dynamic(some: list[tuple[int | str, ...]], axis: int) -> set[str]:
        return {dim for dims in some if isinstance(dim := dims[axis], str)}

    past, new, by_heads = dynamic(caches, -2), dynamic(tokens, 1), [dims for dims in caches if len(dims) > 3]
    batch = dynamic(tokens + masks, 0) | dynamic(by_heads, -4)
    total = dynamic(masks, -1) - past - new
    return _Roles(batch, past, new, total, dynamic(by_heads, -3), dynamic(caches, -1)) if past else None


def _inputs(job: Job, roles: _Roles, known: Mapping[str, int], batch: int, past: int, new: int) -> Values:
    counts = ((roles.batch, batch), (roles.past, past), (roles.new, new))
    sizes = {dim: size for dims, size in counts for dim in dims}
    sizes |= dict.fromkeys(roles.total, past + (new if roles.new else 1))  # one that only decodes takes one
    sizes = sizes_of(job.case.graph, {}, {**sizes, **known})
    case = with_generated(replace(job.case, inputs={}), job.options.seed, sizes)
    return {name: _in_its_role(name, array, past) for name, array in case.inputs.items()}


def _in_its_role(name: str, drawn: Array, past: int) -> Array:
    if "mask" in name.lower() and drawn.ndim == 2:
        return np.ones_like(drawn)
    if "input_ids" in name:
        return np.where(
            drawn < _COMMON_TOKENS.stop, drawn, _COMMON_TOKENS.start + drawn % len(_COMMON_TOKENS)
        )
    if "position" in name.lower() and drawn.ndim:
        return np.broadcast_to(past + np.arange(drawn.shape[-1]), drawn.shape).astype(drawn.dtype)
    if "cache" in name.lower() and drawn.dtype == bool:  # it chooses the branch that reads the past
        return np.full_like(drawn, past > 0)
    return drawn


def _configured(job: Job, roles: _Roles) -> dict[str, int]:
    """Return the sizes of the heads, from a configuration beside the model or in the folder above it."""
    if job.model is None or not (roles.heads or roles.head_size):
        return {}
    folders = job.model.absolute().parents[:2]
    files = (folder / name for folder in folders for name in ("genai_config.json", "config.json"))
    for file in filter(Path.is_file, files):
        try:
            settings = _numbers_in(json.loads(text.read_text(file, "configuration")))  # may hold Infinity
        except (BadInput, ValueError, RecursionError) as error:
            job.reporter.note(f"{file.name} beside the model is not used: {first_line(error)}")
            continue
        heads, cached, size, width = (
            next((settings[key] for key in keys if key in settings), 0)
            for keys in (_HEADS, _CACHED_HEADS, _HEAD_SIZE, _WIDTH)
        )
        if heads and (size := size or width // heads):
            return dict.fromkeys(roles.heads, cached) | dict.fromkeys(roles.head_size, size)
    return {}


def _numbers_in(settings: object) -> dict[str, int]:
    """A model of several parts has the decoder's settings further in, and those count first."""
    if not isinstance(settings, dict):
        return {}
    found = {key: value for key, value in settings.items() if type(value) is int and 0 < value < 1 << 16}
    for key in ("model", "text_config", "decoder"):
        found |= _numbers_in(settings.get(key))
    return found
