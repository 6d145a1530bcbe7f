"""Cache keys: a hash of all that a probe's outcome depends on beside its case."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from reducer.errors import BadInput
from reducer.inputs.samples import sample_files
from reducer.job import Job
from reducer.options import Options
from reducer.oracle.cache import Cache, Store
from reducer.system import folders, stamps
from reducer.system.environment import Environment
from reducer.toolchains import flag_sources

_LONGEST_PATH = 4096
_LONGEST_SCRIPT = 1 << 16


def digest(*parts: object) -> str:
    return hashlib.sha256(repr((stamps.own_version(), parts)).encode(errors="replace")).hexdigest()[:32]


def of_options(options: Options) -> object:
    """Return the options that matter to a probe, with a stamp for each file that they may name."""
    keyed = options.selected(lambda option: option.keyed)
    return _comparable(keyed), stamps.of_files(files_of(options))


def files_of(options: Options) -> list[Path]:
    """Return the files that the options, or the flag file among them, may name."""
    texts = list(_texts(options.selected(lambda option: option.keyed)))
    if options.flagfile:
        with contextlib.suppress(BadInput):  # the job will say so
            texts += flag_sources.read_flag_file(Path(options.flagfile))
    files = [Path(word) for text in texts for word in _possible_paths(text) if os.path.isfile(word)]
    for folder in filter(os.path.isdir, (*options.input_sets, *options.expected_sets)):
        files += sorted(Path(folder).iterdir())
    return files


def programs_of(options: Options, environment: Environment) -> list[Path]:
    """Return the programs that the user's commands name, and those that a script among them names in turn."""

    def named_in(text: str) -> set[str]:
        words = {*_possible_paths(text), *re.findall(r"[\w.+/-]+", text)}
        return set(filter(None, (shutil.which(word, path=environment.search_path()) for word in words)))

    commands = [command for command in (options.oracle, options.run_prefix) if isinstance(command, str)]
    programs = named_in(" ".join(commands))
    for script in [*programs, *filter(os.path.isfile, _possible_paths(" ".join(commands)))]:
        with contextlib.suppress(OSError, ValueError), open(script, "rb") as file:
            if b"\0" not in (start := file.read(_LONGEST_SCRIPT)):
                programs |= named_in(start.decode(errors="replace"))
    return sorted(map(Path, programs))


def open_cache(job: Job, command: str) -> Cache:
    """Return what earlier, unfinished runs of the same command have seen. Any change starts afresh."""
    if job.toolchain.runs_in_process:
        return Cache()
    store = Store(folders.cache_folder("probes", f"{command}-{of_job(job)}"))
    if store.resumed:
        job.reporter.note(f"resuming: {store.resumed} probes of an earlier run are cached")
    return Cache(store)


def of_job(job: Job) -> str:
    toolchain = job.toolchain
    # An --oracle's program may be on PATH, and a flag file may name further files.
    programs = [command.argv[0] for command in toolchain.commands(job.case, toolchain.last_static_stage)]
    named = [Path(source) for flag in job.case.flags for _, source in flag.files]
    named += programs_of(job.options, toolchain.environment)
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
    """The text itself, each word of a command, and the value of each flag, which may end in @entry."""
    if len(text) >= _LONGEST_PATH:
        return []
    words = [text, *text.split(), *re.findall(r"""(?<=['"])[^'"]+(?=['"])""", text)]
    values = [word.rpartition("=")[2] for word in words]
    forms = [*words, *values, *(value.rpartition("@")[0] for value in values)]
    return list(dict.fromkeys(form.strip("@'\"") for form in forms))
