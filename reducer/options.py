"""Every option, declared once.

The command line, the API's keywords, triage's configuration file, the cache keys and the options that a
bundle stores are all derived from these declarations. docs/reference.md describes each option.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_type_hints

from reducer.errors import BadInput
from reducer.stages import FALLBACK, STAGES, TIMED_STAGES, stage_named

# Each command takes some of these groups. "api" options have no spelling of their own on the command line.
Group = Literal["run", "toolchain", "search", "blockers", "bundle", "fix", "api"]
# What a bundle's zip and issue may show of an option. Without a declared visibility, nothing is shown.
Visibility = Literal[
    "public",  # it is a number, a switch or one of a few words
    "listed",  # only what the reproducer needs, which is then listed in `remains`
    "private",  # nothing
]


@dataclass(frozen=True)
class Declaration:
    spelling: str  # such as "-j --jobs N". Without a word for the value, the option is a switch
    help: str
    visibility: Visibility | None
    group: Group = "run"
    parse: type = str  # of one value on the command line
    stored: bool = False  # a bundle keeps it where its reproducer needs it to run again
    path: bool = False  # its values may name files or folders
    per_tool: bool = False  # it is meant for the chosen tool, and is not passed on to another

    @property
    def keyed(self) -> bool:
        """Whether it can change what a probe shows, and so is part of cache keys."""
        return self.group in ("run", "toolchain", "api")

    @property
    def names(self) -> list[str]:
        return [word for word in self.spelling.split() if word.startswith("-")]

    @property
    def metavar(self) -> str | None:
        return next((word for word in self.spelling.split() if not word.startswith("-")), None)


def _option(default: Any, spelling: str, help: str, visibility: Visibility | None = None, **more: Any) -> Any:
    metadata = {"declaration": Declaration(spelling, help, visibility, **more)}
    return field(default_factory=lambda: default, metadata=metadata)


@dataclass(frozen=True)
class Options:
    stage: str | None = _option(
        None,
        "--stage NAME",
        f"{', '.join(STAGES)}. Default: the first that fails. For a slowdown: {' or '.join(TIMED_STAGES)}. "
        f"For nodes that a --provider leaves to the CPU: {FALLBACK}.",
        "public",
    )
    tool: str | None = _option(
        None,
        "--tool NAME",
        "iree, onnxruntime, migraphx or a plugin's. Default: iree.",
        "public",
        stored=True,
    )
    backend: str | None = _option(
        None,
        "--backend NAME",
        "llvm-cpu, rocm, cuda, vulkan-spirv, metal-spirv or vmvx. Default: llvm-cpu.",
        "public",
    )
    target: str | None = _option(
        None,
        "--target --target-chip CHIP",
        "Such as gfx1100 or x86-64-v3. Default: gfx942, or this CPU.",
        "public",
    )
    device: str | None = _option(
        None,
        "--device URI",
        "Such as local-sync or hip://1; for a plugin provider gpu, npu or a number. Default: the usual one.",
        "listed",
        stored=True,
    )
    provider: str | None = _option(
        None,
        "--provider NAME",
        "ONNX Runtime's execution provider, or a plugin's package or library. Default: CPU. After --, give "
        "--provider-option=KEY=VALUE and --session-option=KEY=VALUE.",
        "listed",
        stored=True,
        path=True,
        per_tool=True,
    )
    toolchain: str | None = _option(
        None,
        "--toolchain T",
        "A virtual environment, a build or bin folder, or a release number.",
        "private",
        group="toolchain",
        path=True,
        per_tool=True,
    )
    find_links: Sequence[str] = _option(
        (),
        "--find-links URL",
        "Where else to look for releases, such as nightlies.",
        "private",
        group="toolchain",
    )
    good_toolchain: str | None = _option(
        None,
        "--good-toolchain T",
        "One on which the model passes: a reference, a check on each candidate, and a baseline for speed.",
        "private",
        path=True,
        per_tool=True,
    )

    flags: Sequence[str] = _option(
        (), "", "The compiler flags that follow --.", "listed", group="api", per_tool=True
    )
    flagfile: str | None = _option(
        None, "--flagfile FILE", "Compiler flags, one a line.", "private", path=True, per_tool=True
    )
    import_flags: Sequence[str] = _option(
        (), "--import-flag FLAG", "A flag for the importer.", "listed", per_tool=True
    )
    run_flags: Sequence[str] = _option(
        (), "--run-flag FLAG", "A flag for the runtime.", "listed", per_tool=True
    )
    env: Mapping[str, str] = _option(
        {}, "--env NAME=VALUE", "An environment variable.", "listed", per_tool=True
    )
    from_log: str | None = _option(
        None,
        "--from-log FILE",
        "Take flags, variables and the expected failure from a pasted log.",
        "private",
        path=True,
        per_tool=True,
    )
    run_prefix: str | None = _option(
        None,
        "--run-prefix COMMAND",
        "Wrap the run step: a container, a sanitizer, a GPU queue.",
        "listed",
        per_tool=True,
    )
    opset: int | None = _option(
        None, "--opset N", "Upgrade the model to this opset first.", "public", parse=int
    )
    torchtolinalg: bool = _option(
        False, "--torchtolinalg", "Lower torch to linalg as a stage of its own.", "public", stored=True
    )
    lowering: Sequence[str] = _option(
        (), "--lowering PIPELINE", "The same, with your own pass pipeline.", "listed", stored=True
    )

    dims: Mapping[str, int] = _option({}, "--dim NAME=N", "The size of a dynamic dim at run time.", "private")
    inputs: Mapping[str, Any] = _option(
        {},
        "--input NAME=VALUE",
        "A file or JSON; without NAME=, an .npz, .json or test_data_set folder.",
        "listed",
        path=True,
    )
    input_sets: Sequence[str] = _option(
        (), "", "Each --input that has no NAME=.", "listed", group="api", path=True
    )
    expected: Mapping[str, Any] = _option(
        {},
        "--expected NAME=VALUE",
        "The right outputs for --input, in any of its forms.",
        "listed",
        path=True,
    )
    expected_sets: Sequence[str] = _option(
        (), "", "Each --expected that has no NAME=.", "listed", group="api", path=True
    )
    static: bool = _option(False, "--static", "Write the --dim sizes into the model before import.", "public")
    rtol: float | None = _option(
        None,
        "--rtol X",
        "Relative tolerance, which then holds even for noise. Default: 1e-3.",
        "public",
        parse=float,
        stored=True,
    )
    atol: float | None = _option(
        None,
        "--atol X",
        "Absolute tolerance, likewise. Default: 1e-3, or less for an output of small numbers.",
        "public",
        parse=float,
        stored=True,
    )
    parameters: Sequence[str] = _option(
        (),
        "--parameters FILE",
        "An MLIR module's weights, as FILE or SCOPE=FILE. Default: beside it.",
        "listed",
        path=True,
    )
    reduce_rounding: bool = _option(
        False, "--reduce-rounding", "Reduce a mismatch even if it is only rounding.", "public", stored=True
    )
    reference_backend: str | None = _option(
        None,
        "--reference-backend NAME",
        "The backend that is right (for MLIR), or fast.",
        "public",
        stored=True,
    )
    reference_flags: Sequence[str] = _option(
        (), "--reference-flag FLAG", "A flag of that reference.", "listed", stored=True
    )
    slower_than: str | float | None = _option(
        None,
        "--slower-than X",
        "What counts as a slowdown: a factor, or a time such as 20s. Default: 2x, and 5x in a plain `fix`.",
        "public",
        stored=True,
    )

    match: str | None = _option(
        None, "--match REGEX", "Use this in place of the derived signature.", "listed", stored=True
    )
    oracle: str | Callable[[Any], object] | None = _option(
        None,
        "--oracle COMMAND",
        "Any other compiler: {} is the candidate, and a non-zero exit a failure.",
        "listed",
    )
    interesting: bool = _option(
        False,
        "--interesting",
        "For --oracle: exit 0 is the failure, as in llvm-reduce scripts.",
        "public",
        stored=True,
    )

    timeout: float | None = _option(
        None, "--timeout S", "For one run of one tool. Default: 300.", "public", parse=float, stored=True
    )
    memory_limit: int | str | None = _option(
        None,
        "--memory-limit SIZE",
        "For one run of one tool, such as 8G. Default: half of the memory.",
        "public",
        stored=True,
    )
    seed: int = _option(0, "--seed N", "For generated inputs. Default: 0.", "public", parse=int, stored=True)

    budget: float | None = _option(
        None,
        "--budget S",
        "End the search after this long, then verify.",
        "public",
        group="search",
        parse=float,
    )
    jobs: int | None = _option(
        None,
        "-j --jobs N",
        "How many to run at once. Default: what cores and memory allow.",
        "public",
        group="search",
        parse=int,
    )
    passes: Sequence[str] = _option(
        (), "--passes NAMES", "Run only these passes; see --list-passes.", "public", group="search"
    )
    skip_passes: Sequence[str] = _option(
        (), "--skip-passes NAMES", "Run all passes but these.", "public", group="search"
    )
    verbose: bool = _option(
        False,
        "-v --verbose",
        "Log each probe: its pass, edit, size, verdict and seconds.",
        "public",
        group="search",
    )
    keep_going: bool = _option(
        False, "--keep-going", "Cut each bug out of the model and find the next.", "public", group="blockers"
    )
    anonymous: bool = _option(
        False,
        "--anonymous",
        "Keep the original's node names, and the models that a bug blocks, out of the issue.",
        "public",
        group="blockers",
    )
    no_pass_test: bool = _option(
        False,
        "--no-pass-test",
        "Stop at the bundle: do not look for the pass at fault, or make a test of one pass.",
        "public",
        group="blockers",
    )
    faster: bool = _option(
        False,
        "--faster",
        "Once the model passes, keep each rewrite and flag that makes it clearly faster on the target.",
        "public",
        group="fix",
    )
    no_bundles: bool = _option(
        False,
        "--no-bundles",
        "Only repair: write no bundle for the bugs on the way.",
        "public",
        group="fix",
    )
    workarounds: bool = _option(
        False,
        "--workarounds",
        "Afterwards, find what makes the original pass, and try other targets.",
        "public",
        group="bundle",
    )
    output: str | None = _option(
        None,
        "-o --output DIR",
        "The bundle's folder. Default: <name>-repro.",
        "private",
        group="bundle",
        path=True,
    )

    def but(self, **changes: Any) -> Options:
        """Return a checked copy with some options changed."""
        for name, value in changes.items():
            if name not in DECLARED:
                raise BadInput(f"there is no option {name!r}; the options are {', '.join(DECLARED)}")
            changes[name] = normalised(name, value)
        return _checked(dataclasses.replace(self, **changes))

    def selected(self, wanted: Callable[[Declaration], bool]) -> dict[str, Any]:
        """Return the values of the options whose declarations are wanted."""
        return {name: getattr(self, name) for name, declaration in DECLARED.items() if wanted(declaration)}

    def is_default(self, name: str) -> bool:
        return bool(getattr(self, name) == getattr(DEFAULTS, name))

    def with_paths(self, change: Callable[[str], str]) -> Options:
        """Return a copy with `change` applied to each value that may be a path."""
        paths = self.selected(lambda declaration: declaration.path)
        return self.but(**{name: map_text(value, change) for name, value in paths.items()})


DECLARED: Mapping[str, Declaration] = {
    option.name: option.metadata["declaration"] for option in dataclasses.fields(Options)
}
DEFAULTS = Options()


def is_list(name: str) -> bool:
    return isinstance(getattr(DEFAULTS, name), tuple)


def is_table(name: str) -> bool:
    return isinstance(getattr(DEFAULTS, name), dict)


def normalised(name: str, value: Any) -> Any:
    """Return an option's value in its one form: paths as strings, and lists as tuples."""
    if is_table(name) and not isinstance(value, Mapping | None):
        raise BadInput(f"{name} is a {type(value).__name__}; give a dict from names to values")
    if is_list(name):
        value = (value,) if isinstance(value, str | os.PathLike) else tuple(value or ())
    return map_text(value, str) if DECLARED[name].path else value


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to a string or a path, or to each one inside plain data."""
    if isinstance(value, str | os.PathLike):
        return change(os.fspath(value))
    if isinstance(value, bytes):
        with contextlib.suppress(UnicodeError):
            return value if b"\0" in value else change(value.decode()).encode()
    if isinstance(value, list | tuple):
        return type(value)(map_text(item, change) for item in value)
    if isinstance(value, Mapping):
        return {key: map_text(item, change) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.replace(value, **map_text(vars(value), change))
    return value


def typed(name: str, value: Any) -> Any:
    """Return a value from a file as its option's type, or raise msgspec.ValidationError."""
    import msgspec

    types = get_type_hints(Options) | {"oracle": str}
    is_one_of_many = isinstance(value, str) and name in DECLARED and is_list(name)
    return msgspec.convert([value] if is_one_of_many else value, types.get(name, Any))


def parse_size(size: int | str) -> int:
    """Return the bytes in a size such as 512M or 8GiB."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([KMGT]?)(?:I?B)?", str(size).strip().upper())
    count = int(float(found[1]) * 1024 ** " KMGT".index(found[2] or " ")) if found else 0
    if count < 2**20:
        raise BadInput(f"--memory-limit {size!r} is not a usable size; write it like 512M or 8G")
    return count


@dataclass(frozen=True)
class Threshold:
    """What counts as slow: `factor` times the baseline's time, or else more than `seconds`."""

    factor: float | None = None
    seconds: float | None = None


def parse_threshold(given: str | float | None) -> Threshold:
    found = re.fullmatch(r"(\d*\.?\d+) ?(x?|us|ms|s|m|min)", str(given or "2x").strip().lower())
    number, unit = (float(found[1]), found[2] or "x") if found else (0, "x")
    least = 1 if unit == "x" else 0
    if given == 0 or number <= least:
        raise BadInput(f"--slower-than is {given!r}; give a factor above 1 such as 2x, or a time such as 20s")
    if unit == "x":
        return Threshold(factor=number)
    return Threshold(seconds=number * {"us": 1e-6, "ms": 1e-3, "s": 1}.get(unit, 60))


def _check_ranges(options: Options) -> None:
    for name in ("timeout", "budget", "jobs", "opset"):
        value = getattr(options, name)
        if value is not None and not (math.isfinite(value) and value > 0):
            raise BadInput(f"--{name} is {value}; give a number above 0")
    for name in ("rtol", "atol", "seed"):
        value = getattr(options, name)
        if value is not None and not (math.isfinite(value) and value >= 0):
            raise BadInput(f"--{name} is {value}; give 0 or more")
    for name, size in options.dims.items():
        if size < 0:
            raise BadInput(f"--dim {name}={size} is negative; give the size to run with")


def _checked(options: Options) -> Options:
    _check_ranges(options)
    for name in options.env:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise BadInput(f"{name!r} cannot name an environment variable; write --env NAME=VALUE")
    parse_threshold(options.slower_than)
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
        tool=options.tool and options.tool.lower(),
        memory_limit=None if options.memory_limit is None else parse_size(options.memory_limit),
    )
