"""The flags of the installed IREE that may avoid a bug, read from its --help."""

from __future__ import annotations

import re
from collections.abc import Sequence

from reducer.core import Flag
from reducer.core.repairs import Switch
from reducer.toolchains.iree.help import Help

# The parts of the compiler whose switches choose between equally right ways to compile a program.
_SHARED_PARTS = ("--iree-dispatch-creation-", "--iree-global-opt-", "--iree-opt-")
_BACKEND_PARTS = {
    "llvm-cpu": ("--iree-llvmcpu-",),
    "rocm": ("--iree-codegen-llvmgpu-",),
    "cuda": ("--iree-codegen-llvmgpu-",),
}
_OPTIMISES = re.compile(r"fus|propagat|hoist|const-eval|vector-distribution|igemm|peeling|im2col|generalize")
_NOT_FOR_USERS = re.compile(r"experimental|test|debug|fail-on")
_MOST_OTHERS = 12


def for_compiler(help: Help, flags: Sequence[Flag], backend: str, log: str) -> list[Switch]:
    """Return first what the user's optimisation level has switched on, then what the log points at."""
    level = max((flag.value for flag in flags if flag.name == "--iree-opt-level"), default="O0")
    by_level = [name for name, since in help.on_from_level.items() if since <= level]
    by_level = [name for name in by_level if "assertions" not in name]
    words = [f"{name}=false" for name in by_level]
    parts = (*_SHARED_PARTS, *_BACKEND_PARTS.get(backend, ()))
    others = [
        name
        for name in sorted(help.switches - help.on_from_level.keys())
        if name.startswith(parts) and _OPTIMISES.search(name) and not _NOT_FOR_USERS.search(name)
    ]
    others.sort(key=lambda name: -sum(word in log.lower() for word in name.split("-")[4:] if len(word) > 3))
    # The help does not say which way a switch is by default.
    words += (f"{name}={'true' if 'disable' in name else 'false'}" for name in others[:_MOST_OTHERS])
    return [Switch("compile", word) for word in words]
