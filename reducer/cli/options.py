"""The options that commands share, in groups."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import click

from reducer.errors import BadInput
from reducer.options import BACKENDS, STAGES, TOOLS, Options

Decorator = Callable[[Any], Any]


def _option(names: str, metavar: str | None, text: str, **more: Any) -> Decorator:
    return click.option(*names.split(), metavar=metavar, help=text, is_flag=metavar is None, **more)


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


JSON = _option("--json as_json", None, "The result as JSON on stdout, and nothing else there.")
TOOLCHAIN = together(
    _option("--toolchain", "T", "A virtual environment, a build or bin folder, or a release number."),
    _option(
        "--find-links",
        "URL",
        "Where else to look for releases, such as nightlies. Repeatable.",
        multiple=True,
    ),
)
BACKEND = _option("--backend", "NAME", f"{', '.join(BACKENDS)}. Default: llvm-cpu.")
BACKENDS_REPEATED = _option(
    "--backend backends", "NAME", f"{', '.join(BACKENDS)}. Repeat it for a matrix.", multiple=True
)


def failure(backend: Decorator = BACKEND) -> Decorator:
    """All that says how the model is run."""
    return together(
        _option("--stage", "NAME", f"{', '.join(STAGES)}. Default: the first that fails."),
        _option("--tool", "NAME", f"{', '.join(TOOLS)}. Default: iree."),
        backend,
        _option(
            "--target --target-chip target",
            "CHIP",
            "Such as gfx1100 or x86-64-v3. Default: gfx942, or this CPU.",
        ),
        _option("--device", "URI", "Such as local-sync or hip://1. Default: the backend's usual one."),
        _option("--provider", "NAME", "ONNX Runtime's execution provider. Default: CPU."),
        TOOLCHAIN,
        _option("--flagfile", "FILE", "Compiler flags, one a line."),
        _option("--import-flag import_flags", "FLAG", "A flag for the importer. Repeatable.", multiple=True),
        _option("--run-flag run_flags", "FLAG", "A flag for the runtime. Repeatable.", multiple=True),
        _option("--env", "K=V", "An environment variable. Repeatable.", multiple=True),
        _option("--from-log", "FILE", "Take flags, variables and the expected failure from a pasted log."),
        _option("--run-prefix", "COMMAND", "Wrap the run step: a container, a sanitizer, a GPU queue."),
        _option("--opset", "N", "Upgrade the model to this opset first.", type=int),
        _option("--torchtolinalg", None, "Lower torch to linalg as a stage of its own."),
        _option(
            "--lowering", "PIPELINE", "The same, with your own pass pipeline. Repeatable.", multiple=True
        ),
        _option("--dim dims", "NAME=N", "The size of a dynamic dim at run time. Repeatable.", multiple=True),
        _option(
            "--input inputs",
            "NAME=VALUE",
            "A file or JSON; without NAME=, an .npz, .json or test_data_set folder.",
            multiple=True,
        ),
        _option("--static", None, "Write the --dim sizes into the model before import."),
        _option("--rtol", "X", "Relative tolerance. Default: 1e-3.", type=float, default=Options.rtol),
        _option("--atol", "X", "Absolute tolerance. Default: 1e-3.", type=float, default=Options.atol),
        _option("--reduce-rounding", None, "Reduce a mismatch even if it is only rounding."),
        _option("--reference-backend", "NAME", "For MLIR: the backend whose results are right."),
        _option(
            "--reference-flag reference_flags",
            "FLAG",
            "For MLIR: a flag of the reference. Repeatable.",
            multiple=True,
        ),
        _option("--match", "REGEX", "Use this in place of the derived signature."),
        _option(
            "--oracle", "COMMAND", "Any other compiler: {} is the candidate, and a non-zero exit a failure."
        ),
        _option("--interesting", None, "For --oracle: exit 0 is the failure, as in llvm-reduce scripts."),
        _option("--timeout", "S", "For one run of one tool. Default: 300.", type=float),
        _option(
            "--memory-limit", "SIZE", "For one run of one tool, such as 8G. Default: half of the memory."
        ),
        _option("--seed", "N", "For generated inputs. Default: 0.", type=int, default=0),
        JSON,
    )


SEARCH = together(
    _option("--good-toolchain", "T", "Every accepted candidate must pass on this toolchain."),
    _option("--budget", "S", "End the search after this long, then verify.", type=float),
    _option(
        "-j --jobs jobs", "N", "How many to run at once. Default: what cores and memory allow.", type=int
    ),
)
KEEP_GOING = _option("--keep-going", None, "Cut each bug out of the model and find the next.")


def to_options(values: dict[str, Any]) -> Options:
    """From click's values, and the compiler flags that followed `--`."""
    inputs: Sequence[str] = values.get("inputs", ())
    named = [entry for entry in inputs if "=" in entry]
    dims = _pairs(values.get("dims", ()), "--dim", "NAME=N")
    if wrong := [name for name, size in dims.items() if not size.strip().isdecimal()]:
        raise BadInput(f"--dim {wrong[0]}={dims[wrong[0]]} has no size; write it like --dim {wrong[0]}=8")
    changes = {
        "flags": click.get_current_context().obj or (),
        "env": _pairs(values.get("env", ()), "--env", "NAME=VALUE"),
        "dims": {name: int(size) for name, size in dims.items()},
        "inputs": _pairs(named, "--input", "NAME=VALUE"),
        "input_sets": [entry for entry in inputs if entry not in named],
    }
    return Options().but(**values | changes)


def _pairs(entries: Sequence[str], option: str, form: str) -> dict[str, str]:
    if wrong := [entry for entry in entries if "=" not in entry]:
        raise BadInput(f"{option} {wrong[0]} has no value; write {option} {form}")
    return dict(entry.split("=", 1) for entry in entries)
