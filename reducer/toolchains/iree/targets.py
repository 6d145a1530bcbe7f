"""How each release spells its flags, and which of them choose the target."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from reducer.core import Flag
from reducer.core.backends import Backends
from reducer.core.commands import Command
from reducer.errors import BadInput, first_line
from reducer.options import Options
from reducer.stages import INFERENCE, NUMERICS
from reducer.toolchains.iree import diagnostics
from reducer.toolchains.iree.help import Help, read_help
from reducer.toolchains.iree.installation import try_flags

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
_USUAL_CHIPS = {"rocm": "gfx942", "llvm-cpu": "host"}
_HOST = "--iree-llvmcpu-target-cpu=host"
BACKENDS = ("llvm-cpu", "rocm", "cuda", "vulkan-spirv", "metal-spirv", "vmvx")
_CPU_BACKENDS = ("llvm-cpu", "vmvx")
# The names that one flag has had, newest first.
_RENAMED = (
    *CHIP_FLAGS.values(),
    ("--iree-parameter-import", "--iree-opt-import-parameters"),
    ("--iree-parameter-import-keys", "--iree-opt-import-parameter-keys"),
    ("--iree-parameter-import-maximum-size", "--iree-opt-import-parameter-maximum-size"),
    ("--iree-parameter-export", "--iree-opt-export-parameters"),
    ("--iree-parameter-export-minimum-size", "--iree-opt-export-parameter-minimum-size"),
    ("--iree-parameter-splat", "--iree-opt-splat-parameters"),
    (
        "--iree-dispatch-creation-data-tiling",
        "--iree-dispatch-creation-experimental-data-tiling",
        "--iree-flow-experimental-data-tiling",
    ),
)
# A flag that moves to another part of the compiler keeps the rest of its name.
_FAMILIES = (
    ("--iree-dispatch-creation-", "--iree-flow-", "--iree-global-opt-", "--iree-opt-"),
    ("--iree-rocm-", "--iree-hip-"),
    ("--iree-cuda-", "--iree-hal-cuda-"),
)


class IreeBackends(Backends):
    default = "llvm-cpu"
    on_the_cpu = _CPU_BACKENDS
    common = (
        ("llvm-cpu", "x86-64-v3"),
        ("rocm", "gfx942"),
        ("rocm", "gfx1100"),
        ("cuda", "sm_80"),
        ("vulkan-spirv", None),
        ("metal-spirv", None),
        ("vmvx", None),
    )

    def named(self, name: str) -> str:
        backend = "rocm" if name.lower() in ("hip", "amdgpu") else name.lower()
        if backend not in BACKENDS:
            raise BadInput(f"unknown backend {name!r}; use one of {', '.join(BACKENDS)}")
        return backend

    def role_of(self, flag: Flag) -> Literal["backend", "target"] | None:
        if not is_target(flag):
            return None
        return "backend" if "--" + flag.name.lstrip("-") in BACKEND_FLAGS else "target"

    def chosen_by(self, flags: Sequence[Flag]) -> str | None:
        return backend_of(flags)

    def suits_target(self, backend: str, chip: str) -> bool:
        if re.match(r"gfx|mi\d|[cr]dna", chip):
            return backend == "rocm"
        return backend == ("cuda" if chip.startswith("sm_") else "llvm-cpu")

    def suits_device(self, backend: str, device: str) -> bool:
        if backend in _CPU_BACKENDS:
            return device.startswith("local")
        return device.startswith(tuple(name for name, its in _BACKEND_OF_DEVICE.items() if its == backend))

    def needs_gpu(self, options: Options) -> bool:
        runs = options.stage in (None, INFERENCE, NUMERICS)
        return runs and options.backend not in (None, *_CPU_BACKENDS)


def translated(flag: Flag, known: Help) -> Flag:
    """Return a flag of another release, as the one with this help spells it."""
    if flag.name in known.flags:
        return flag
    others = [name for names in _RENAMED if flag.name in names for name in names]
    for family in _FAMILIES:
        rests = [flag.name.removeprefix(prefix) for prefix in family if flag.name.startswith(prefix)]
        others += (prefix + rest for rest in rests for prefix in family)
    return flag.with_name(next((name for name in others if name in known.flags), flag.name))


def chooses_phases(command: Command) -> bool:
    """Return whether a compile starts or ends at a phase of its own, or has another mode."""
    return any(word.startswith("--compile-") for word in command.argv)


def is_target(flag: Flag) -> bool:
    return flag.kind == "compile" and "--" + flag.name.lstrip("-") in TARGET_FLAGS


def backend_of(flags: Sequence[Flag]) -> str | None:
    """A device decides. Which backend the local device has counts only where that device is the one."""
    values = {"--" + flag.name.lstrip("-"): flag.value for flag in flags}
    words = {}
    for name in BACKEND_FLAGS:
        if found := re.match(r"(?:\w+=)?([\w-]+)", values.get(name, "")):
            words[name] = found[1]
    legacy, local, device = map(words.get, BACKEND_FLAGS)
    if device == "local":
        return local or legacy or "llvm-cpu"
    named = device or legacy or local
    return _BACKEND_OF_DEVICE.get(named, named) if named else None


@dataclass(frozen=True)
class Target:
    backend: str
    flags: list[str]
    notes: list[str]

    @property
    def device(self) -> str:
        """The usual one for these flags. A module for AMD runs only on the driver that it names."""
        is_for_amdgpu = any(re.match(r"--?iree-hal-target-device=(\w+=)?amdgpu", word) for word in self.flags)
        return "amdgpu" if is_for_amdgpu else DEVICES.get(self.backend, "local-task")


def choose_target(
    compiler: Path, chosen: Sequence[Flag], options: Options, amd_chip: Callable[[], str | None]
) -> Target:
    """The user's own target flags win over the options; only what they leave open is added.

    `amd_chip` asks the device for its chip.
    """
    backend, chip = options.backend and IreeBackends().named(options.backend), options.target
    named, notes = backend_of(chosen), []
    if named and backend not in (None, "", named):
        notes.append(f"the flags choose {named}, so --backend {backend} is not used")
    given = {flag.name for flag in chosen}
    implied = (name for name, flags in CHIP_FLAGS.items() if given.intersection(flags))
    backend = named or backend or next(implied, "llvm-cpu")
    spellings = CHIP_FLAGS.get(backend, ())
    if chip and not spellings:
        raise BadInput(f"{backend} has no chips to choose from; leave out --target")
    wants_amdgpu = backend == "rocm" and (options.device or options.backend or "").lower().startswith(
        "amdgpu"
    )
    choice = "--iree-hal-target-device=amdgpu" if wants_amdgpu else f"--iree-hal-target-backends={backend}"
    words = [] if named else [choice]
    words += (f"{flag.name}={flag.value}" for flag in chosen)
    # Flags that choose the CPU backend and no CPU mean a generic one; rocm has no such default.
    is_open = not given.intersection(spellings)
    assumed = _USUAL_CHIPS.get(backend) if is_open and not chip and named in (None, "rocm") else None
    if assumed and backend == "rocm" and (own := amd_chip()):
        chip, assumed = own, None
        notes.append(f"the target is the device's own chip, {own}; choose another with --target")
    if is_open and (chip or assumed):
        words.append(f"{read_help(compiler, '--help-hidden').spelling(spellings)}={chip or assumed}")
    if _HOST in words:  # it would mean another CPU on the maintainer's machine
        cpu = re.search(r'\bcpu = "([^"]+)"', try_flags(compiler, tuple(words)).output)
        words[words.index(_HOST)] = _HOST.replace("host", cpu[1]) if cpu else _HOST
    if assumed:
        notes.append(f"assuming the target {words[-1].partition('=')[2]}; choose another with --target")
    return Target(backend, words, notes)


def check_flags(compiler: Path, target: Sequence[str], optional: Sequence[str]) -> None:
    """A trivial program shows a wrong flag or chip now, even if the model fails before they count."""
    outcome = try_flags(compiler, (*target, *optional))
    if outcome.ok and not diagnostics.usage_error(outcome.output):
        return
    bare = try_flags(compiler, tuple(target))
    cause = diagnostics.usage_error(bare.output)
    if cause or (not bare.ok and re.search("target|chip", bare.output)):
        cause = cause or first_line(bare.output.partition("error: ")[2] or bare.output)
        raise BadInput(
            f"iree-compile does not accept the target {' '.join(target)} ({cause}); check --backend and "
            "--target"
        )
    if cause := diagnostics.usage_error(outcome.output):
        raise BadInput(f"{cause.rstrip('.')}; correct or remove that flag")
