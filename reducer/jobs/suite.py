"""A test's folder from AMD's e2e suite (alt_e2eshark): its model, commands, inputs and failed stage."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from reducer.case import Array
from reducer.errors import BadInput
from reducer.jobs.logs import parse_log
from reducer.options import NUMERICS, STAGES, Options, stage_named
from reducer.system import text

_STAGE_LOGS = (*STAGES, "setup", "construct_inputs", "postprocessing")
_ELEMENTS = {"i1": "bool", "bf16": "bfloat16"}


def is_test_folder(path: Path) -> bool:
    logs = (path / f"{stage}.log" for stage in (*_STAGE_LOGS, "inference_comparison"))
    return any((path / "commands").glob("*.commands.log")) or any(log.is_file() for log in logs)


def find_model(folder: Path) -> Path:
    models = [file for file in sorted(folder.rglob("*.onnx")) if file.name != "inferred_model.onnx"]
    if not models:
        cause = (
            "has no model, as --cleanup deletes it; rerun the test without that"
            if is_test_folder(folder)
            else "is a folder with no model in it; give a model's file"
        )
        raise BadInput(f"{folder} {cause}")
    if len(models) > 1 and not is_test_folder(folder):
        raise BadInput(
            f"{folder} holds {len(models)} models; give one of them, or use `reduce triage {folder}`"
        )
    return min(models, key=lambda file: (file.name != "model.onnx", len(file.parts)))


def failed_stage(folder: Path) -> str | None:
    """A rerun leaves the old logs in place, so the newest decides."""
    logs = [
        log for stage in (*_STAGE_LOGS, "inference_comparison") if (log := folder / f"{stage}.log").is_file()
    ]
    newest = max(logs, key=lambda log: log.stat().st_mtime_ns, default=None)
    if newest is None or newest.stem in ("setup", "postprocessing"):
        return None
    if newest.stem != "inference_comparison":
        return stage_named(newest.stem)
    counts = re.search(r"(\d+) of (\d+)", text.read_text(newest, "log"))
    return NUMERICS if counts and counts[1] != counts[2] else None


def options_for(folder: Path, options: Options) -> tuple[Options, list[str]]:
    """The user's options over the test's own, and notes on what was taken."""
    logs = {
        log.name.partition(".")[0]: text.read_text(log, "log")
        for log in sorted(folder.glob("commands/*.commands.log"))
    }
    ours = "\n".join(content.strip() for stage, content in logs.items() if stage in STAGES)
    if "iree" not in ours:
        return options, []
    log = parse_log(ours + "\n", str(folder / "commands"))
    # The suite always passes these, though they count only with --externalize-params.
    idle = () if "--externalize-params" in ours else ("--num-elements-threshold", "--params-scope")
    aims = r"target-(backends|device|cpu|chip)$|(hip|rocm|cuda|vulkan)-target$|^--device$"
    retargeted = options.backend or options.target
    log.flags = [
        flag
        for flag in log.flags
        if flag.name not in idle and not (retargeted and re.search(aims, flag.name))
    ]
    options = log.applied_to(options)
    inputs = {} if options.input_sets or options.dims else _inputs(folder, logs.get("compiled_inference", ""))
    lowers = options.torchtolinalg or any(stage.startswith("preprocessing") for stage in logs)
    return options.but(inputs={**inputs, **options.inputs}, torchtolinalg=lowers), log.notes()[:1]


def _inputs(folder: Path, command: str) -> dict[str, Array | Path]:
    """The files have no header; their shapes and dtypes are in the command that ran them."""
    inputs: dict[str, Array | Path] = {}
    for sizes, element, number in re.findall(
        r"--input=['\"]?((?:\d*x)*)(\w+)=@[^'\"]*?input\.(\d+)\.bin", command
    ):
        file = folder / f"input.{number}.bin"
        shape = [int(size) for size in sizes.split("x") if size]
        if file.is_file():
            try:
                dtype = _ELEMENTS.get(element) or re.sub("^f", "float", re.sub("^s?(u?)i", r"\1int", element))
                inputs[number] = np.fromfile(file, dtype).reshape(shape)
            except (ValueError, TypeError):
                raise BadInput(
                    f"{file} does not hold a {sizes}{element}; rerun the test, or give --dim"
                ) from None
    return inputs
