"""What identifies a failed run's bug: the same as the program shrinks, and not another bug's."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Literal

from reducer.oracle import masking
from reducer.system import posix, text
from reducer.system.process import Outcome
from reducer.toolchains.base import GPU_FAULT

Kind = Literal["message", "crash", "corruption", "hang", "memory", "exit", "numerics", "match"]

HEAP_DAMAGE = (
    r"(malloc|free|realloc|munmap_chunk|malloc_consolidate)\(\): |double free|corrupted "
    r"(size|double-linked|top)"
    r"|malloc assertion failure|sysmalloc: Assertion|stack smashing detected|pointer being freed was not "
    r"allocated"
)
NO_MEMORY = r"std::bad_alloc|LLVM ERROR: out of memory|MemoryError|Cannot allocate memory"
# A size that went below zero is noticed wherever it is first used, which depends on the rest of the program.
_WRAPPED_SIZE = (
    r"(OUT_OF_RANGE|RESOURCE_EXHAUSTED);[^;]*(size overflow|count overflows|(length|size)[= "
    r"]1844674[0-9]{13})"
)
_MEMORY_SIGNALS = ("SIGSEGV", "SIGBUS")
_FRAMES = 2  # one alone is often a shared accessor; deeper ones vary with the program
_PLUMBING = re.compile(
    r"PrintStackTrace|SignalHandler|^_*(restore_rt|pthread_kill|raise|abort|gsignal|assert_fail|sigtramp|libc_)"
    r"|OpToOpPassAdaptor|PassManager::run|report_fatal_error|llvm_unreachable|CrashRecovery|^std::terminate|^__cxa|^__cxxabi|^__gnu_cxx"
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
    outcome: Outcome, names: Container[str] = (), key_lines: Sequence[str] = (), at_run_time: bool = False
) -> tuple[Signature, str]:
    """The signature, and the line that it came from."""
    output, signal = text.uncoloured(outcome.output), posix.signal_of(outcome.status)
    if outcome.timed_out:
        return Signature("hang", ("timed out",), runaway=outcome.growing), "timed out"
    if outcome.out_of_memory or re.search(NO_MEMORY, output) or (signal == "SIGKILL" and not output):
        return Signature("memory", ("out of memory",), runaway=True), "out of memory"
    if found := GPU_FAULT.search(output):
        return Signature("message", (f"GPU fault: {found[0]}",), found[0]), _line_of(found)
    if found := re.search(HEAP_DAMAGE, output):
        return CORRUPTION, _line_of(found)
    if found := re.search(_WRAPPED_SIZE, output):
        return Signature(
            "message", (f"{found[1]}; a size is below zero, or overflows",), _WRAPPED_SIZE
        ), _line_of(found)
    lines = list(key_lines) or next((lines for read in _READERS if (lines := read(output))), [])
    if not lines and (signal or "Stack dump:" in output):
        headline = f"crashes with {signal or 'a stack dump'}"
        # Compiled code has no symbols, and where a wild access lands varies from run to run.
        if at_run_time and signal in _MEMORY_SIGNALS:
            return CORRUPTION, headline
        frames = _frames(output)
        return Signature("crash", (signal or "crash", *frames)), headline + "".join(
            f" in {f}" for f in frames[:1]
        )
    lines = lines or _last_resort(output)
    if lines:
        return Signature("message", tuple(masking.mask(line, names) for line in lines)), lines[0].strip()
    return Signature("exit", (f"exit status {outcome.status}",)), f"exits with status {outcome.status}"


def _line_of(found: re.Match[str]) -> str:
    return found.string[found.string.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0].strip()


def _first(pattern: str) -> Callable[[str], list[str]]:
    return lambda output: [found[1]] if (found := re.search(pattern, output, re.M)) else []


def _assertion(output: str) -> list[str]:
    """The condition and the source file; the function is a page of template arguments."""
    found = re.search(
        r"^.*?(Assertion [`'].*' failed|Assertion failed: .*|UNREACHABLE executed)", output, re.M
    )
    file = re.search(r"[\w.+-]+\.(?:cpp|cc|c|h|hpp|inc)\b", _line_of(found)) if found else None
    return [re.sub(r", (function|file) .*", "", found[1]), *([file[0]] if file else [])] if found else []


def _python_exception(output: str) -> list[str]:
    _, marker, trace = output.rpartition("Traceback (most recent call last):\n")
    raised = re.search(r"^(?:[\w.]+\.)?([A-Za-z_]\w*)(:.*)?$", trace, re.M) if marker else None
    if raised is None:
        return []
    if raised[1] in ("CompilerToolError", "MLIRError", "CalledProcessError") and (
        inner := _diagnostic(output)
    ):
        return inner  # these only pass another tool's message on
    message = (raised[2] or "").split(" Status Message: ")
    # C++ errors come with their place and their function's whole signature in front.
    message = [
        re.sub(
            r"\S+\.(?:cc|h|cpp):\d+:? (?:[^()]*\([^()]*(?:\([^()]*\)[^()]*)*\)(?: const)?(?: \[with "
            r".*?\])? |\w+ )?",
            "",
            m,
        )
        for m in message
    ]
    functions = re.findall(r'^  File ".*", line \d+, in (\S+)', trace[: raised.start()], re.M)
    place = [f"in {name}" for name in functions[-1:] if "ONNXRuntimeError" not in raised[0]]
    return [raised[1] + message[0], *message[1:], *place]


def _diagnostic(output: str) -> list[str]:
    """The first error; later ones only say that the enclosing passes failed."""
    found = re.search(r"(?:^|: |\] )error: (?:loc\(.*?\): )?(.+)\n?(.*)", output, re.M)
    if found is None:
        return []
    # The op is on this line or, in old releases, on the next.
    op = re.search(r'"(onnx\.\w+)"', found[0]) if "'torch.operator'" in found[1] else None
    return [found[1], *([op[1]] if op else [])]


def _last_resort(output: str) -> list[str]:
    lines = [line for line in output.splitlines() if line.strip()]
    alarming = [
        line for line in lines if re.search(r"error|fail|fatal|panic|abort|mismatch|\[E\]", line, re.I)
    ]
    return alarming[:1] or lines[-1:]


_READERS: tuple[Callable[[str], list[str]], ...] = (
    _first(r"ERROR: (\w+Sanitizer: [\w-]+)"),
    _assertion,
    _first(r"^(LLVM ERROR: .*)"),
    _first(r"what\(\): +(?:\S+:\d+: )?(.*)"),
    _python_exception,
    _diagnostic,
    _first(r"^(?:\S+:\d+: )?([A-Z][A-Z_]{4,}; [^;\n]*)"),  # a status of IREE's runtime
)


def _frames(output: str) -> list[str]:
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
        elif name and not _PLUMBING.search(name) and not name.startswith("libc."):
            frames.append(name)
            if len(frames) >= _FRAMES and "+0x" not in name:
                break
        if len(frames) > 3 * _FRAMES:
            break
    return frames[:_FRAMES]
