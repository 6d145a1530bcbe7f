"""The flags of IREE that a stranger may give: by their type in --help, or by name."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterator
from pathlib import Path

from reducer.core import Flag
from reducer.core.harmless import (
    DEVICE,
    NOT_LISTED,
    NUMBER,
    SWITCH,
    SWITCH_OR_NUMBER,
    WORDS,
    Harmless,
    Installations,
    Takes,
    each,
    is_about_files,
)
from reducer.toolchains.iree import help_types, installation, pipelines, targets

_PARAMETERS = Takes(
    "an archive of parameters in the job's folder", r"(\w+=)?(files/)?\w[\w.-]*\.(irpa|gguf|safetensors)"
)
# The help gives these no type, or calls them strings.
_BY_NAME = {
    "compile": each(
        f"""{" ".join(targets.TARGET_FLAGS)} --iree-input-type --iree-hal-default-device
        --iree-hal-local-host-device-backends --iree-consteval-jit-target-device --iree-gpu-test-target
        --iree-llvmcpu-target-cpu-features --iree-llvmcpu-target-abi --iree-llvmcpu-target-data-layout
        --iree-llvmcpu-vscale-range --iree-llvmcpu-enable-ukernels --iree-llvmcpu-enable-llvm-ukernels
        --iree-rocm-target-features --iree-rocm-enable-ukernels --iree-rocm-encoding-layout-resolver
        --iree-hip-target-features --iree-hip-enable-ukernels --iree-hip-encoding-layout-resolver
        --iree-cuda-target-features --iree-vulkan-target-features""",
        WORDS,
    )
    | each("--iree-parameter-import --iree-opt-import-parameters", _PARAMETERS),
    "import": each(
        """--no-verify --data-prop --no-data-prop --large-model --no-large-model --externalize-params
        --no-externalize-params --save-params --no-save-params""",
        SWITCH,
    )
    | each(
        "--opset-version --externalize-inputs-threshold --num-elements-threshold --param-gb-threshold", NUMBER
    )
    | {"--params-scope": WORDS},
    "run": each(
        """--device_allocator --equality_mode --module_mode --parameter_mode --vulkan_dispatch_abi
        --task_topology_mode --task_topology_nodes --task_topology_cpu_ids --task_topology_distribution
        --task_topology_favor --task_topology_performance_level""",
        WORDS,
    )
    | {"--device": DEVICE, "--parameters": _PARAMETERS},
}
_PIPELINES = ("--iree-preprocessing-pass-pipeline", "--pass-pipeline")
# Switches and choices that are not harmless for all that.
_EXCEPTIONS = {
    r"-view(bfi)?(-|$)": "it can open a viewer",
    r"-use-ptxas$|--print-changed$": "it can start another program",
    r"-keep-linker-artifacts$": "it leaves files outside the job's folder",
}


class IreeHarmless(Harmless):
    def objection_to_flag(self, flag: Flag, installations: Installations) -> str | None:
        name = (
            "--" + flag.name.lstrip("-") if flag.kind == "compile" else flag.name
        )  # LLVM takes one dash too
        if name in _BY_NAME[flag.kind]:
            return _BY_NAME[flag.kind][name].objection(flag)
        if flag.kind == "import":
            return NOT_LISTED
        if flag.kind == "compile" and name in _PIPELINES:
            is_one_value = len(flag.words) == (1 if "=" in flag.words[0] else 2)
            return self.objection_to_pipeline(flag.value, installations) if is_one_value else NOT_LISTED
        for pattern, reason in _EXCEPTIONS.items():
            if re.search(pattern, name):
                return reason
        for types in _types(flag, installations):
            if name in types:
                takes = types[name]
                return (
                    takes.objection(flag)
                    if takes
                    else "it takes free text, which may name a file or a command"
                )
        # One of another release. Without text, it cannot name anything.
        if name.startswith("--iree-") and not is_about_files(name) and not SWITCH_OR_NUMBER.objection(flag):
            return None
        return "the tool's --help does not list it"

    def objection_to_pipeline(self, pipeline: str, installations: Installations) -> str | None:
        passes = ChainMap(*(dict(help_types.of_passes(opt)) for opt in _programs("iree-opt", installations)))
        return next(pipelines.objections(pipeline, passes), None)


def _types(flag: Flag, installations: Installations) -> Iterator[help_types.Types]:
    if flag.kind == "run":
        return map(help_types.of_runtime_flags, _programs("iree-run-module", installations))
    return map(help_types.of_flags, _programs("iree-compile", installations))


def _programs(name: str, installations: Installations) -> list[Path]:
    return [installation.binary(one, name) for one in installations() if one.find(name)]
