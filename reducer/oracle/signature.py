"""What identifies a failed run's bug: the same as the program shrinks, and not another bug's."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Literal

from reducer.core import messages
from reducer.core.diagnostics import Diagnostics
from reducer.oracle import masking
from reducer.system import posix, text
from reducer.system.process import Outcome

Kind = Literal["message", "crash", "corruption", "hang", "memory", "exit", "numerics", "match"]

HEAP_DAMAGE = (
    r"(malloc|free|realloc|munmap_chunk|malloc_consolidate)\(\): |double free|corrupted "
    r"(size|double-linked|top)"
    r"|malloc assertion failure|sysmalloc: Assertion|stack smashing detected|pointer being freed was not "
    r"allocated"
)
NO_MEMORY = r"std::bad_alloc|LLVM ERROR: out of memory|MemoryError|Cannot allocate memory"
_MEMORY_SIGNALS = ("SIGSEGV", "SIGBUS")
_FRAMES = 2  # one alone is often a shared accessor; deeper ones vary with the program
_PLUMBING = re.compile(
    r"PrintStackTrace|SignalHandler|^_*(restore_rt|pthread_kill|raise|abort|gsignal|assert_fail|sigtramp|libc_)"
    r"|PassManager::run|report_fatal_error|llvm_unreachable|CrashRecovery|^std::terminate|^__cxa|^__cxxabi|^__gnu_cxx"
)


@dataclass(frozen=True)
class Signature:
    """`parts` are masked lines, or their like. `pattern`, where given, finds the failure in a log."""

    kind: Kind
    parts: tuple[str, ...]
    pattern: str | None = None
    runaway: bool = False  # it keeps taking memory, so chance decides which limit it meets

    def __str__(self) -> str:
        return " | ".join(filter(None, self.parts)) or "interesting to the oracle"

    def matches(self, other: Signature) -> bool:
        kinds = {self.kind, other.kind}
        if kinds == {"hang", "memory"}:
            return self.runaway and other.runaway
        if kinds == {"corruption", "crash"}:
            return self.kind == "corruption"
        same_length = len(self.parts) == len(other.parts)
        return len(kinds) == 1 and same_length and all(map(masking.fits, self.parts, other.parts))

    def resembles(self, logged: Signature) -> bool:
        """Like `matches`, for a pasted log: it may be cut short, or come from another system."""
        if logged.kind in ("crash", "corruption", "exit"):
            return logged.kind == "exit" or self.kind in ("crash", "corruption")
        return self.kind == logged.kind and all(map(masking.fits, self.parts, logged.parts))


CORRUPTION = Signature("corruption", ("crash from memory corruption or an invalid access",))


def derive(
    outcome: Outcome, diagnostics: Diagnostics, names: Container[str] = (), at_run_time: bool = False
) -> tuple[Signature, str]:
    """Return a failed run's signature, and the line that it came from. `names` are the program's own."""
    output, signal = text.uncoloured(outcome.output), posix.signal_of(outcome.status)
    if outcome.timed_out:
        return Signature("hang", ("timed out",), runaway=outcome.growing), "timed out"
    if outcome.out_of_memory or re.search(NO_MEMORY, output) or (signal == "SIGKILL" and not output):
        return Signature("memory", ("out of memory",), runaway=True), "out of memory"
    if found := re.search(HEAP_DAMAGE, output):
        return CORRUPTION, messages.line_of(found)
    if known := diagnostics.known_failure(output):
        return Signature("message", (known.summary,), known.pattern), known.line
    lines = diagnostics.key_lines(output)
    if not lines and (signal or "Stack dump:" in output):
        headline = f"crashes with {signal or 'a stack dump'}"
        # Compiled code has no symbols, and where a wild access lands varies from run to run.
        if at_run_time and signal in _MEMORY_SIGNALS:
            return CORRUPTION, headline
        frames = _frames(output, diagnostics.plumbing_frames)
        if frames:
            headline += f" in {frames[0]}"
        return Signature("crash", (signal or "crash", *frames)), headline
    if lines := lines or messages.most_alarming(output):
        parts = tuple(masking.mask(line, names, diagnostics.generated_names) for line in lines)
        return Signature("message", parts), lines[0].strip()
    return Signature("exit", (f"exit status {outcome.status}",)), f"exits with status {outcome.status}"


def _frames(output: str, plumbing: Sequence[str]) -> list[str]:
    """The innermost functions of LLVM's stack trace; offsets in their library where it names none."""
    frames: list[str] = []
    for line in re.findall(r"^ *#?\d+ +(?:\S+ +)?0x[0-9a-fA-F]{8,} *(.*)", output, re.M):
        name = line.replace("(anonymous namespace)::", "")
        while (shorter := re.sub(r"<[^<>]*>", "", name)) != name:
            name = shorter
        offset = re.fullmatch(r"\(.*?([^/\\]+)\+(0x\w+)\)", name)
        name = f"{offset[1]}+{offset[2]}" if offset else (re.split(r"\(| \+ ", name)[0].split() or [""])[-1]
        if name.startswith(("libc.", "libc-", "libpthread")) and all("+0x" in frame for frame in frames):
            frames.clear()  # all that lies above the C library's signal frame is the handler
        elif (
            name
            and not re.search("|".join([_PLUMBING.pattern, *plumbing]), name)
            and not name.startswith("libc.")
        ):
            frames.append(name)
            if len(frames) >= _FRAMES and "+0x" not in name:
                break
        if len(frames) > 3 * _FRAMES:
            break
    return frames[:_FRAMES]
