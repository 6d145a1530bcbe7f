"""Run compiled modules with iree-run-module, and compare their outputs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reducer.core import Array, Case, files
from reducer.core.commands import Attachment, Command, Comparison, Mode
from reducer.core.flags import words_of
from reducer.core.runtime import Runtime
from reducer.core.toolchain import Toolchain
from reducer.stages import COMPILATION, INFERENCE, NUMERICS
from reducer.system.process import RunContext
from reducer.toolchains.iree import installation, targets, tensors
from reducer.toolchains.iree.device import Device


class IreeRuntime(Runtime):
    def __init__(self, toolchain: Toolchain, device: Device) -> None:
        self._toolchain = toolchain
        self._device = device

    def command(self, case: Case, outputs: Sequence[str], tool: str = "iree-run-module") -> Command:
        inputs = [f"--input={tensors.tensor_argument(*pair)}" for pair in files.input_paths(case)]
        argv = (
            tool,
            "--module=repro.vmfb",
            f"--device={self._device.name}",
            f"--function={case.program.entry}",
        )
        return Command(
            INFERENCE, (*argv, *words_of(case.flags, "run"), *inputs, *outputs), self._toolchain.prefix
        )

    def cannot_run(self) -> str | None:
        environment = self._toolchain.environment
        if not self._toolchain.prefix and environment.find("iree-run-module") is None:
            return f"{environment.label} has no iree-run-module; install iree-base-runtime there"
        return self._device.absence

    def outputs(self, case: Case, folder: Path, expected: Sequence[Array]) -> list[Array]:
        return tensors.read_outputs(case, folder, expected)

    def comparison(
        self, case: Case, expected: Sequence[Array], rtol: float, atol: float, scale: float
    ) -> Comparison:
        known = targets.read_help(installation.binary(self._toolchain.environment, "iree-run-module")).flags
        has_rtol = "--expected_rtol" in known
        threshold = atol if has_rtol else atol + rtol * scale
        used = {tensors.tensor_type(array).rpartition("x")[2] for array in expected}
        names = [f"--expected_{name}_threshold" for name in ("f16", "bf16", "f32", "f64") if name in used]
        flags = [
            f"--expected_output={tensors.tensor_argument(*pair)}" for pair in files.expected_paths(expected)
        ]
        flags += [f"{name}={threshold:g}" for name in names if name in known or not known]
        if has_rtol:
            flags.append(f"--expected_rtol={rtol:g}")
        compare = replace(self.command(case, flags), stage=NUMERICS)
        return Comparison([*self._toolchain.commands(case, COMPILATION), compare], tensors.MISMATCH_PATTERNS)

    def regression_test(self, case: Case, expected: Sequence[Array], folder: Path) -> Attachment | None:
        mlir = folder / "repro.mlir"
        if not expected or not mlir.exists():
            return None
        return Attachment(
            tensors.onnx_ops_case(case, expected, mlir.read_bytes()),
            "`onnx_ops/` has the case in the layout of iree-test-suites, ready to be a regression test.",
        )

    def benchmark(self, case: Case, context: RunContext) -> float | None:
        command = self.command(case, ["--benchmark_format=json", "--time_unit=ms"], "iree-benchmark-module")
        output = self._toolchain.run(command, context, Mode(fast=True)).output
        found = re.search(r'"real_time": ([-+.\de]+)', output)
        return float(found[1]) if found else None
