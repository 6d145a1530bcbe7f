"""All that is POSIX-only, each with its fallback."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from pathlib import Path

CAN_FORK = hasattr(os, "fork")
# Each tool leads a session of its own, so that one signal ends all that it started.
HAS_SESSIONS = hasattr(os, "killpg")

# What Windows reports in place of a signal.
_WINDOWS_CRASHES = {
    0xC0000005: "SIGSEGV",
    0xC00000FD: "SIGSEGV",
    0xC0000409: "SIGABRT",
    0x80000003: "SIGABRT",
}
# Numbers as on Linux, where the bundles' scripts are mostly replayed.
FATAL_SIGNALS = {
    "SIGILL": 4,
    "SIGTRAP": 5,
    "SIGABRT": 6,
    "SIGBUS": 7,
    "SIGFPE": 8,
    "SIGKILL": 9,
    "SIGSEGV": 11,
}


def start_session() -> None:
    if HAS_SESSIONS:
        os.setsid()


def hold_back_interrupts(held: bool) -> None:
    """This holds for the calling thread, and for the processes that it starts."""
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK if held else signal.SIG_UNBLOCK, [signal.SIGINT])


def kill_group(pid: int) -> None:
    """End a process group. Where there are none, the caller's walk of the process tree has to do."""
    if HAS_SESSIONS:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


def wait(process: subprocess.Popen[bytes]) -> tuple[int, float | None]:
    """Return a process's exit status, and the CPU time that it and its children took."""
    if not hasattr(os, "wait4"):
        return process.wait(), None
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return process.returncode, usage.ru_utime + usage.ru_stime


def signal_of(status: int) -> str | None:
    """The signal behind an exit status, also as a shell (128 + n) or a Python wrapper (256 - n) tells it."""
    for name, usual in FATAL_SIGNALS.items():
        number = int(getattr(signal, name, usual))
        if status in (-number, 128 + number, 256 - number):
            return name
    return _WINDOWS_CRASHES.get(status & 0xFFFFFFFF)


def container_memory() -> int | None:
    """The memory that this process's control group allows, if it has one."""
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            return int(Path("/sys/fs/cgroup", name).read_text())
    return None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
