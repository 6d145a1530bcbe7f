"""How each release spells its flags, and which of them choose the target."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from reducer.case import Flag
from reducer.system import process

# Newest spelling first.
CHIP_FLAGS = {
    "llvm-cpu": ("--iree-llvmcpu-target-cpu",),
    "rocm": ("--iree-rocm-target", "--iree-hip-target", "--iree-rocm-target-chip"),
    "cuda": ("--iree-cuda-target", "--iree-hal-cuda-llvm-target-arch"),
    "vulkan-spirv": ("--iree-vulkan-target", "--iree-vulkan-target-triple"),
    "metal-spirv": ("--iree-metal-target-platform",),
}
BACKEND_FLAGS = (
    "--iree-hal-target-backends",
    "--iree-hal-local-target-device-backends",
    "--iree-hal-target-device",
)
TARGET_FLAGS = frozenset(BACKEND_FLAGS).union(*CHIP_FLAGS.values(), ["--iree-llvmcpu-target-triple"])
DEVICES = {"rocm": "hip", "cuda": "cuda", "vulkan-spirv": "vulkan", "metal-spirv": "metal"}
_BACKEND_OF_DEVICE = {device: backend for backend, device in DEVICES.items()} | {
    "amdgpu": "rocm",
    "local": "llvm-cpu",
}
COMMON: tuple[tuple[str, str | None], ...] = (
    ("llvm-cpu", "x86-64-v3"),
    ("rocm", "gfx942"),
    ("rocm", "gfx1100"),
    ("cuda", "sm_80"),
    ("vulkan-spirv", None),
    ("metal-spirv", None),
    ("vmvx", None),
)
# A flag that moves to another part of the compiler keeps the rest of its name.
_FAMILIES = (
    ("--iree-dispatch-creation-", "--iree-flow-", "--iree-global-opt-", "--iree-opt-"),
    ("--iree-rocm-", "--iree-hip-"),
    ("--iree-cuda-", "--iree-hal-cuda-"),
)


@dataclass(frozen=True)
class Help:
    """What a tool's --help offers. A tool that prints none is taken to be of today."""

    flags: frozenset[str]
    phases: tuple[str, ...]

    def spelling(self, choices: Sequence[str]) -> str:
        return next((flag for flag in choices if flag in self.flags), choices[0])

    def translate(self, flag: Flag) -> Flag:
        if flag.name in self.flags:
            return flag
        others = [name for names in CHIP_FLAGS.values() if flag.name in names for name in names]
        for family in _FAMILIES:
            rests = [flag.name.removeprefix(prefix) for prefix in family if flag.name.startswith(prefix)]
            others += (prefix + rest for rest in rests for prefix in family)
        return flag.with_name(next((name for name in others if name in self.flags), flag.name))


@cache
def read_help(tool: Path, flag: str = "--help") -> Help:
    output = process.ask([tool, flag]).output
    phases = re.search(r"^ +--compile-to=.*\n((?: +=.*\n)+)", output, re.M)
    return Help(
        frozenset(re.findall(r"^ *(--[\w-]+)", output, re.M)),
        tuple(re.findall(r"^ +=([\w-]+)", phases[1], re.M)) if phases else (),
    )


def is_target(flag: Flag) -> bool:
    return flag.kind == "compile" and "--" + flag.name.lstrip("-") in TARGET_FLAGS


def backend_of(flags: Sequence[Flag]) -> str | None:
    values = {"--" + flag.name.lstrip("-"): flag.value for flag in flags}
    for name in BACKEND_FLAGS:
        if found := re.match(r"(?:\w+=)?([\w-]+)", values.get(name, "")):
            return _BACKEND_OF_DEVICE.get(found[1], found[1])
    return None
