"""Everything that a user can ask for, and the checks that need no tool."""

from __future__ import annotations

import dataclasses
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from reducer.errors import BadInput

IMPORT = "import_model"
PREPROCESSING = "preprocessing"
COMPILATION = "compilation"
NATIVE = "native_inference"
INFERENCE = "compiled_inference"
NUMERICS = "numerics"
STAGES = (IMPORT, PREPROCESSING, COMPILATION, NATIVE, INFERENCE, NUMERICS)
RUN_STAGES = (NATIVE, INFERENCE, NUMERICS)

TOOLS = ("iree", "onnxruntime", "migraphx")
BACKENDS = ("llvm-cpu", "rocm", "cuda", "vulkan-spirv", "metal-spirv", "vmvx")
_ALIASES = {"construct_inputs": NATIVE, "hip": "rocm"}
_PATHS = ("flagfile", "from_log", "output", "toolchain", "good_toolchain")


@dataclass(frozen=True)
class Options:
    """The command line's options; docs/reference.md describes each."""

    stage: str | None = None
    tool: str | None = None
    backend: str | None = None
    target: str | None = None
    device: str | None = None
    provider: str | None = None
    toolchain: str | None = None
    good_toolchain: str | None = None
    find_links: Sequence[str] = ()

    flags: Sequence[str] = ()
    flagfile: str | None = None
    import_flags: Sequence[str] = ()
    run_flags: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    from_log: str | None = None
    run_prefix: str | None = None
    opset: int | None = None
    torchtolinalg: bool = False
    lowering: Sequence[str] = ()

    dims: Mapping[str, int] = field(default_factory=dict)
    inputs: Mapping[str, Any] = field(default_factory=dict)
    input_sets: Sequence[str] = ()
    static: bool = False
    rtol: float = 1e-3
    atol: float = 1e-3
    reduce_rounding: bool = False
    reference_backend: str | None = None
    reference_flags: Sequence[str] = ()

    match: str | None = None
    oracle: str | Callable[[Any], object] | None = None
    interesting: bool = False

    timeout: float | None = None
    memory_limit: int | str | None = None
    budget: float | None = None
    jobs: int | None = None
    seed: int = 0
    output: str | None = None
    workarounds: bool = False
    keep_going: bool = False

    def but(self, **changes: Any) -> Options:
        """A checked copy with some options changed."""
        known = [option.name for option in dataclasses.fields(self)]
        for name, value in changes.items():
            if name not in known:
                raise BadInput(f"there is no option {name!r}; the options are {', '.join(known)}")
            if name in _PATHS and value is not None:
                changes[name] = os.fspath(value)
            elif isinstance(getattr(Options, name, None), tuple) and isinstance(value, str):
                changes[name] = (value,)
        return _checked(dataclasses.replace(self, **changes))


def stage_named(name: str) -> str:
    return _choice("stage", name, STAGES)


def backend_named(name: str) -> str:
    return _choice("backend", name, BACKENDS)


def parse_size(size: int | str) -> int:
    """Bytes, from a size such as 512M or 8GiB."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([KMGT]?)(?:I?B)?", str(size).strip().upper())
    count = int(float(found[1]) * 1024 ** " KMGT".index(found[2] or " ")) if found else 0
    if count < 2**20:
        raise BadInput(f"--memory-limit {size!r} is not a usable size; write it like 512M or 8G")
    return count


def _choice(what: str, name: str, choices: Sequence[str]) -> str:
    chosen = _ALIASES.get(name.lower(), name.lower())
    if chosen not in choices:
        raise BadInput(f"unknown {what} {name!r}; use one of {', '.join(choices)}")
    return chosen


def _checked(options: Options) -> Options:
    for name in ("timeout", "budget", "jobs", "opset"):
        value = getattr(options, name)
        if value is not None and not (math.isfinite(value) and value > 0):
            raise BadInput(f"--{name} is {value}; give a number above 0")
    for name in ("rtol", "atol", "seed"):
        value = getattr(options, name)
        if not (math.isfinite(value) and value >= 0):
            raise BadInput(f"--{name} is {value}; give 0 or more")
    for name, size in options.dims.items():
        if size < 0:
            raise BadInput(f"--dim {name}={size} is negative; give the size to run with")
    for name in options.env:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise BadInput(f"{name!r} cannot name an environment variable; write --env NAME=VALUE")
    if options.match is not None:
        try:
            re.compile(options.match)
        except re.error as error:
            raise BadInput(f"--match is not a regular expression ({error}); escape its brackets") from None
    if options.interesting and not isinstance(options.oracle, str):
        raise BadInput("--interesting says how to read the exit status of --oracle; add --oracle COMMAND")
    return dataclasses.replace(
        options,
        stage=None if options.stage is None else stage_named(options.stage),
        tool=None if options.tool is None else _choice("tool", options.tool, TOOLS),
        backend=None if options.backend is None else backend_named(options.backend),
        reference_backend=options.reference_backend and backend_named(options.reference_backend),
        memory_limit=None if options.memory_limit is None else parse_size(options.memory_limit),
    )
