"""Pick the frames that identify a crash from LLVM's stack trace."""

from __future__ import annotations

import re
from collections.abc import Sequence

_DEPTH = 24
FRAME = re.compile(r"^ *#?\d+ +(?:\S+ +)?0x[0-9a-fA-F]{8,} *(.*)", re.M)
_PLUMBING = (
    r"PrintStackTrace|SignalHandler|^_*(restore_rt|pthread_kill|raise|abort|gsignal|assert_fail|sigtramp|libc_)",
    r"PassManager::run|report_fatal_error|llvm_unreachable|CrashRecovery|^__cxa|^__cxxabi|^__gnu_cxx|^libc\.",
    # Containers, casts and callbacks: any code may crash in these.
    r"^std::|^llvm::(function_ref|detail|(dyn_)?cast|isa|Small[A-Z]|Dense[A-Z]|ArrayRef|APInt|StringRef)",
    r"^mem[a-z]+$|^XXH\d|^llvm::(xxh|hash)",
)
_CALLBACK = re.compile(r"^(std::|llvm::function_ref|llvm::unique_function)")
# The function that a lambda was written in, and the lambda's number there.
_LAMBDA = re.compile(r"([\w:]+)\((?:[^()]|\([^()]*\))*\)(?: const)?::(\$_\d+|'lambda\d*')")


def name_of(line: str) -> str:
    """Return a frame's function without its templates, or its offset in a library that names none."""
    name = line.replace("(anonymous namespace)::", "")
    while (shorter := re.sub(r"<[^<>]*>", "", name)) != name:
        name = shorter
    offset = re.fullmatch(r"\(.*?([^/\\]+)\+(0x\w+)\)", name)
    return f"{offset[1]}+{offset[2]}" if offset else (re.split(r"\(| \+ ", name)[0].split() or [""])[-1]


def all_names(output: str) -> list[str]:
    return [name_of(line) for line in FRAME.findall(output)[:_DEPTH]]


def telling(output: str, plumbing: Sequence[str]) -> list[tuple[str, str]]:
    """Return the innermost frames that not every crash has, each as its name and its line."""
    is_plumbing = re.compile("|".join([*_PLUMBING, *plumbing])).search
    frames: list[tuple[str, str]] = []
    for line in FRAME.findall(output)[:_DEPTH]:
        name = name_of(line)
        written = _LAMBDA.search(line.replace("(anonymous namespace)::", ""))
        if written and (_CALLBACK.match(name) or name == written[1]):
            name = f"{written[1]}::{written[2]}" if written[2].startswith("$") else written[1]
        if name.startswith(("libc.", "libc-", "libpthread")) and all("+0x" in frame for frame, _ in frames):
            frames.clear()  # all that lies above the C library's signal frame is the handler
        elif name and not is_plumbing(name) and name not in dict(frames):
            frames.append((name, line))
    return frames
