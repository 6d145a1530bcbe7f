"""A test's folder from AMD's e2e suite, which drives IREE: its model, commands, inputs and failed stage."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from reducer.core import Array, Flag
from reducer.core.logs import Suite, SuiteTest
from reducer.errors import BadInput
from reducer.options import Options
from reducer.stages import (
    COMPILATION,
    IMPORT,
    INFERENCE,
    NATIVE,
    NUMERICS,
    PREPROCESSING,
    STAGES,
    stage_named,
)
from reducer.system import text
from reducer.toolchains.iree.tensors import dtype_of

_LOGS = (*STAGES, "setup", "construct_inputs", "postprocessing", "inference_comparison")
_AIMS = re.compile(r"target-(backends|device|cpu|chip)$|(hip|rocm|cuda|vulkan)-target$|^--device$")


class E2eSuite(Suite):
    steps: Mapping[str, Sequence[str]] = {
        "IREE Compilation": (IMPORT, PREPROCESSING, COMPILATION),
        "Gold Inference": (NATIVE,),
        "IREE Inference Invocation": (INFERENCE,),
        "Inference Comparison (PASS)": (NUMERICS,),
    }

    def is_test_folder(self, path: Path) -> bool:
        return any((path / "commands").glob("*.commands.log")) or bool(_stage_logs(path))

    def failed_stage(self, folder: Path) -> str | None:
        """A rerun leaves the old logs in place, so the newest decides."""
        newest = max(_stage_logs(folder), key=lambda log: log.stat().st_mtime_ns, default=None)
        if newest is None or newest.stem in ("setup", "postprocessing"):
            return None
        if newest.stem != "inference_comparison":
            return stage_named(newest.stem)
        counts = re.search(r"(\d+) of (\d+)", text.read_text(newest, "log"))
        return NUMERICS if counts and counts[1] != counts[2] else None

    def read(self, folder: Path, options: Options) -> SuiteTest:
        logs = {
            log.name.partition(".")[0]: text.read_text(log, "log")
            for log in sorted(folder.glob("commands/*.commands.log"))
        }
        model = _imported_model(folder, logs.get(IMPORT, "")) or self._model(folder)
        commands = "".join(f"{content.strip()}\n" for stage, content in logs.items() if stage in STAGES)
        if "iree" not in commands:
            return SuiteTest(model, "", options)
        inputs = {} if options.input_sets or options.dims else _inputs(folder, logs.get(INFERENCE, ""))
        lowers = options.torchtolinalg or any(stage.startswith(PREPROCESSING) for stage in logs)
        return SuiteTest(
            model, commands, options.but(inputs={**inputs, **options.inputs}, torchtolinalg=lowers)
        )

    def keeps(self, flag: Flag, test: SuiteTest) -> bool:
        if flag.name in ("--num-elements-threshold", "--params-scope"):  # the suite always passes these
            return "--externalize-params" in test.commands
        is_retargeted = test.options.backend or test.options.target
        return not (is_retargeted and _AIMS.search(flag.name))

    def _model(self, folder: Path) -> Path:
        models = [file for file in sorted(folder.rglob("*.onnx")) if file.name != "inferred_model.onnx"]
        if not models and self.is_test_folder(folder):
            raise BadInput(f"{folder} has no model, as --cleanup deletes it; rerun the test without that")
        if not models:
            raise BadInput(f"{folder} is a folder with no model in it; give a model's file")
        if len(models) > 1 and not self.is_test_folder(folder):
            raise BadInput(
                f"{folder} holds {len(models)} models; give one of them, or use `reduce triage {folder}`"
            )
        return min(models, key=lambda file: (file.name != "model.onnx", len(file.parts)))


def _imported_model(folder: Path, command: str) -> Path | None:
    """Return the model that the import command names. The folder may have been moved since."""
    found = re.search(
        r"""import[_-]onnx["']?\s.*?(?:"([^"]+\.onnx)"|'([^']+\.onnx)'|(\S+\.onnx)(?!\S))""", command
    )
    if found is None:
        return None
    logged = PureWindowsPath(next(filter(None, found.groups())))
    parts, name = logged.parts, folder.resolve().name
    inside = [folder.joinpath(*parts[index + 1 :]) for index, part in enumerate(parts) if part == name]
    # A relative path counts from where the suite ran, which is above the test's folder.
    elsewhere = [base / logged.as_posix() for base in (folder, *folder.absolute().parents)]
    renamed = [folder.joinpath(*parts[index:]) for index in range(1, len(parts))]
    model = next(filter(Path.is_file, [*inside, *elsewhere, *renamed]), None)
    if model is None and any(folder.rglob("*.onnx")):
        raise BadInput(
            f"the test in {folder} ran {logged.name}, which is gone; put it back, or give a model's file"
        )
    return model


def _stage_logs(folder: Path) -> list[Path]:
    return [log for name in _LOGS if (log := folder / f"{name}.log").is_file()]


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
                inputs[number] = np.fromfile(file, dtype_of(element)).reshape(shape)
            except (ValueError, TypeError):
                raise BadInput(
                    f"{file} does not hold a {sizes}{element}; rerun the test, or give --dim"
                ) from None
    return inputs
