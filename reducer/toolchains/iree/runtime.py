"""Run compiled modules with iree-run-module, and compare their outputs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from reducer.core import Array, Case, Flag, files
from reducer.core.commands import Attachment, Command, Comparison, Margins, Mode, Timer
from reducer.core.flags import words_of
from reducer.core.runtime import Runtime
from reducer.core.toolchain import Toolchain
from reducer.stages import COMPILATION, IMPORT, INFERENCE, NUMERICS, PREPROCESSING
from reducer.system.process import RunContext
from reducer.toolchains.iree import installation, parameters, signature, tensors
from reducer.toolchains.iree.device import Device
from reducer.toolchains.iree.signature import converted

# Without a warm-up the tool reports the first run of a long program, and later runs of a short one.
# The first run of T5's encoder takes a sixth longer, which is more than a clear gain.
_TIMING = ("--benchmark_min_warmup_time=0.001", "--benchmark_min_time=0.05s")
_TEST_BYTES = 32 << 20  # of a regression test's tensors, which are held in memory and meant for a repository
_DEMOTE = "--iree-input-demote-f64-to-f32"


def _parameters(case: Case) -> list[str]:
    """Return the flag that loads the weights which the importer was told to keep outside the module."""
    given = {flag.name: flag.value for flag in case.flags if flag.kind in ("import", "run")}
    if "--externalize-params" not in given or given.keys() & {"--no-save-params", "--parameters"}:
        return []
    archive = given.get("--save-params-to", "repro_params.irpa")
    return [f"--parameters={given.get('--params-scope', 'model')}={archive}"]


class IreeRuntime(Runtime):
    def __init__(self, toolchain: Toolchain, device: Device) -> None:
        self._toolchain = toolchain
        self._device = device

    def changed_dtypes(self, case: Case) -> Mapping[str, str]:
        """A function that comes straight from an importer keeps its signature, whatever the flags."""
        toolchain = self._toolchain
        if not case.needs_execution or (IMPORT in toolchain.stages and PREPROCESSING not in toolchain.stages):
            return {}
        return signature.changed_dtypes(
            toolchain, installation.binary(toolchain.environment, "iree-compile"), case
        )

    def as_compiled(self, case: Case) -> Case:
        """Return the case with its inputs in the dtypes that the compiled function takes."""
        dtypes = self.changed_dtypes(case)
        return replace(case, inputs={name: converted(array, dtypes) for name, array in case.inputs.items()})

    def overflow(self, case: Case, expected: Sequence[Array]) -> str | None:
        return signature.misfit(self.changed_dtypes(case), [*case.inputs.values(), *expected])

    def narrowing_noise(self, case: Case, expected: Sequence[Array], actual: Sequence[Array]) -> str | None:
        return signature.lost_in_conversion(self.changed_dtypes(case), expected, actual)

    def command(
        self, case: Case, outputs: Sequence[str], tool: str = "iree-run-module", raw: bool = False
    ) -> Command:
        paths = files.input_paths(self.as_compiled(case))
        paths = tensors.comparable(paths) if raw else paths
        inputs = [f"--input={tensors.tensor_argument(*pair)}" for pair in paths]
        argv = (
            tool,
            "--module=repro.vmfb",
            f"--device={self._device.name}",
            f"--function={case.program.entry}",
        )
        flags = (*words_of(case.flags, "run"), *_parameters(case), *parameters.flags_of(case.program))
        return Command(INFERENCE, (*argv, *flags, *inputs, *outputs), self._toolchain.prefix)

    def cannot_run(self) -> str | None:
        environment = self._toolchain.environment
        if not self._toolchain.prefix and environment.find("iree-run-module") is None:
            return f"{environment.label} has no iree-run-module; install iree-base-runtime there"
        return self._device.absence

    def plainest_device(self) -> str | None:
        return "local-sync" if self._device.name == "local-task" else None

    def device_limit(self, log: str) -> str | None:
        return self._device.limit_in(log)

    def outputs(self, case: Case, folder: Path, expected: Sequence[Array]) -> list[Array]:
        return tensors.read_outputs(case, folder, expected, self.changed_dtypes(case))

    def comparison(self, case: Case, expected: Sequence[Array], margins: Margins) -> Comparison:
        expected = [converted(array, self.changed_dtypes(case)) for array in expected]
        if all(array.dtype.name.startswith("float8") for array in expected):  # the tool cannot compare these
            pairs = zip(tensors.output_paths(case), files.expected_paths(expected), strict=True)
            checks = [Command(NUMERICS, ("cmp", actual, wanted)) for actual, (wanted, _) in pairs]
            patterns = dict.fromkeys(tensors.MISMATCH_PATTERNS, "differ|EOF")
            return Comparison([*self._toolchain.commands(case, INFERENCE), *checks], patterns)
        # Releases before 3.12 refuse --expected_rtol, and a script has to judge on those too.
        used = {tensors.tensor_type(array).rpartition("x")[2] for array in expected}
        names = [f"--expected_{name}_threshold" for name in ("f16", "f32", "f64") if name in used]
        paths = tensors.comparable(files.expected_paths(expected))
        flags = [f"--expected_output={tensors.tensor_argument(*pair)}" for pair in paths]
        flags += [f"{name}={margins.threshold:g}" for name in names]
        # A result may be an input's own buffer, with that input's sign.
        compare = replace(self.command(case, flags, raw=True), stage=NUMERICS)
        paths += tensors.comparable(files.input_paths(self.as_compiled(case)))
        raw = {path: array for path, array in paths if path.endswith(".bin")}
        return Comparison(
            [*self._toolchain.commands(case, COMPILATION), compare], tensors.MISMATCH_PATTERNS, raw
        )

    def precision_flag(self, case: Case) -> tuple[Flag, str] | None:
        is_wide = any(value.type and value.type.dtype == "float64" for value in case.graph.values.values())
        if not is_wide or any(flag.name == _DEMOTE and flag.value in ("false", "0") for flag in case.flags):
            return None
        return Flag("compile", (f"{_DEMOTE}=false",), id=-9), "IREE demotes float64 to float32 by default"

    def regression_test(self, case: Case, expected: Sequence[Array], folder: Path) -> Attachment | None:
        mlir = folder / "repro.mlir"
        if not expected or not mlir.exists() or self.changed_dtypes(case):
            return None
        if sum(array.nbytes for array in (*case.inputs.values(), *expected)) > _TEST_BYTES:
            return None
        return Attachment(
            tensors.onnx_ops_case(case, expected, mlir.read_bytes()),
            "`onnx_ops/` has the case in the layout of iree-test-suites, ready to be a regression test.",
        )

    def timer(self, case: Case) -> Timer:
        """Threads that wait take CPU time too, so a CPU's run is on one, unless --device says otherwise."""
        flags = ["--benchmark_format=json", "--time_unit=ms", *_TIMING]
        command = self.command(case, flags, "iree-benchmark-module")
        if self._toolchain.setup.options.device is None and self._device.name == "local-task":
            argv = (word.replace("--device=local-task", "--device=local-sync") for word in command.argv)
            command = replace(command, argv=tuple(argv))
        is_alone = "--device=local-sync" in command.argv
        return Timer(command, '"cpu_time":' if is_alone else '"real_time":', is_alone)

    def benchmark(self, case: Case, context: RunContext) -> float | None:
        command = self.command(case, ["--benchmark_format=json", "--time_unit=ms"], "iree-benchmark-module")
        output = self._toolchain.run(command, context, Mode(fast=True)).output
        found = re.search(r'"real_time": ([-+.\de]+)', output)
        return float(found[1]) if found else None
