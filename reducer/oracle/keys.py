"""Cache keys: a hash of all that a probe's outcome depends on beside its case."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from reducer.inputs.samples import sample_files
from reducer.job import Job
from reducer.options import Options
from reducer.oracle.cache import Cache
from reducer.system import folders, stamps

_LONGEST_PATH = 4096


def digest(*parts: object) -> str:
    return hashlib.sha256(repr((stamps.own_version(), parts)).encode(errors="replace")).hexdigest()[:32]


def of_options(options: Options) -> object:
    """Return the options that matter to a probe, with a stamp for each file that they may name."""
    keyed = options.selected(lambda option: option.keyed)
    named = [Path(word) for text in _texts(keyed) for word in _possible_paths(text)]
    files = [path for path in named if os.path.isfile(path)]
    for folder in filter(os.path.isdir, (*options.input_sets, *options.expected_sets)):
        files += sorted(Path(folder).iterdir())
    return _comparable(keyed), stamps.of_files(files)


def open_cache(job: Job) -> Cache:
    """Return the probes of an earlier, unfinished run of the same job. Any change starts afresh."""
    return Cache() if job.toolchain.runs_in_process else Cache(folders.cache_folder("probes", of_job(job)))


def of_job(job: Job) -> str:
    toolchain = job.toolchain
    # An --oracle's program may be on PATH, and a flag file may name further files.
    programs = [command.argv[0] for command in toolchain.commands(job.case, toolchain.last_static_stage)]
    named = [Path(source) for flag in job.case.flags for _, source in flag.files]
    named += sample_files((job.model or job.path).parent)
    tools = toolchain.stamp(toolchain.environment), toolchain.environment.stamp(*programs)
    return digest(
        job.case.digest, of_options(job.options), toolchain.target_flags, tools, stamps.of_files(named)
    )


def _comparable(value: object) -> object:
    """The repr of a large array leaves most of it out."""
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, Mapping):
        return {name: _comparable(item) for name, item in value.items()}
    return value


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def _possible_paths(text: str) -> list[str]:
    """The text itself, each word of a command, and the value of each flag."""
    words = [text, *text.split()] if len(text) < _LONGEST_PATH else []
    return list(
        dict.fromkeys(form.strip("@'\"") for word in words for form in (word, word.rpartition("=")[2]))
    )
