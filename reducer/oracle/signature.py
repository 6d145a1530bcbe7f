"""What identifies a failed run's bug: the same as the program shrinks, and not another bug's."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from reducer.core import messages
from reducer.core.diagnostics import Diagnostics
from reducer.oracle import frames, masking
from reducer.system import posix, text
from reducer.system.process import Outcome

Kind = Literal["message", "crash", "corruption", "hang", "memory", "exit", "numerics", "match", "slow"]

HEAP_DAMAGE = (
    r"(malloc|free|realloc|munmap_chunk|malloc_consolidate)\(\): |double free|corrupted "
    r"(size|double-linked|top)"
    r"|malloc assertion failure|sysmalloc: Assertion|stack smashing detected|pointer being freed was not "
    r"allocated"
)
NO_MEMORY = r"std::bad_alloc|LLVM ERROR: out of memory|MemoryError|Cannot allocate memory"
_MEMORY_SIGNALS = ("SIGSEGV", "SIGBUS")
_SHOWN = 500  # characters of each part


@dataclass(frozen=True)
class Signature:
    """`parts` are for people. A message or a crash is known by `marks`, or by `pattern` if there is one."""

    kind: Kind
    parts: tuple[str, ...]
    pattern: str | None = None
    runaway: bool = False  # it keeps taking memory, so chance decides which limit it meets
    marks: tuple[str, ...] = ()  # the marked lines or frames. The first bundles have only `parts`
    lines: tuple[str, ...] = ()  # as they were printed; a bundle does not store these
    numbers: tuple[str, ...] = ()  # the bare numbers that the marks leave open

    def __str__(self) -> str:
        return " | ".join(filter(None, self.parts)) or "interesting to the oracle"

    @property
    def patterns(self) -> list[str]:
        """The regular expressions that a log with this failure has, for the search and repro.sh alike."""
        return [masking.as_pattern(mark) for mark in self.marks]

    def matches(self, other: Signature) -> bool:
        kinds = {self.kind, other.kind}
        if kinds == {"hang", "memory"}:
            return self.runaway and other.runaway
        if kinds == {"corruption", "crash"}:
            return self.kind == "corruption"
        if len(kinds) > 1 or self.parts == other.parts == ("",):
            return len(kinds) == 1
        if not self.marks and not self.pattern and other.lines:
            return self._is_stored_form_of(other)
        if self.kind != "message" or not (self.marks and other.marks):
            return self.parts == other.parts
        # A name that is a plain word is marked in only one of the two.
        return len(self.marks) == len(other.marks) and (self.finds(other) or other.finds(self))

    def finds(self, other: Signature) -> bool:
        """Return whether these patterns find the other's lines, as far as both go."""
        return bool(other.lines) and all(map(re.search, self.patterns, other.lines))

    def _is_stored_form_of(self, other: Signature) -> bool:
        if self.kind == "crash":
            return self.parts[0] == other.parts[0] and set(self.parts[1:]) <= set(other.lines)
        text = "\n".join([*other.lines, *map(messages.without_places, other.lines)])
        return all(re.search(masking.as_pattern(masking.from_shown(part)), text) for part in self.parts)

    def resembles(self, logged: Signature) -> bool:
        """Like `matches`, for a pasted log: it may be cut short, or come from another system."""
        if logged.kind in ("crash", "corruption", "exit"):
            return logged.kind == "exit" or self.kind in ("crash", "corruption")
        return self.matches(logged) or (
            self.kind == logged.kind and (self.finds(logged) or logged.finds(self))
        )


def without_noise(runs: Sequence[Signature]) -> Signature | None:
    """Return one signature for the runs of one program, if they differ only in noise."""
    first = runs[0]
    if not all(run.kind == "message" and len(run.marks) == len(first.marks) > 0 for run in runs):
        return None
    marks = tuple(filter(None, map(masking.without_noise, zip(*(run.marks for run in runs), strict=True))))
    if len(marks) < len(first.marks):
        return None
    numbers = first.numbers if all(run.numbers == first.numbers for run in runs) else ()
    return replace(first, parts=_shown(marks), marks=marks, numbers=numbers)


def _shown(marks: Sequence[str]) -> tuple[str, ...]:
    return tuple(masking.shown(mark)[:_SHOWN] for mark in marks)


CORRUPTION = Signature("corruption", ("crash from memory corruption or an invalid access",))


def derive(
    outcome: Outcome, diagnostics: Diagnostics, names: Collection[str] = (), at_run_time: bool = False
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
        found_frames = frames.identifying(output, diagnostics.plumbing_frames)
        if found_frames:
            headline += f" in {found_frames[0].partition('::$_')[0]}"
        return _of_crash(signal or "crash", found_frames, output), headline
    if lines := lines or messages.most_alarming(output):
        gist = diagnostics.headline(output) or messages.without_places(diagnostics.gist(lines)).strip()
        return _of_message(lines, output, names, diagnostics.generated_names), gist
    return Signature("exit", (f"exit status {outcome.status}",)), f"exits with status {outcome.status}"


def _of_crash(signal: str, names: Sequence[str], output: str) -> Signature:
    """A lambda's number tells it from its neighbours within one build, but changes with the source."""
    plain = [re.sub(r"::\$_\d+$", "", name) for name in names]
    return Signature(
        "crash",
        (signal, *plain),
        marks=tuple(name.replace("::", masking.ANY) for name in plain),
        lines=tuple(frames.all_names(output)),
        numbers=tuple(re.findall(r"\$_(\d+)", " ".join(names))),
    )


def _of_message(
    lines: Sequence[str], output: str, names: Collection[str], generated: Sequence[str]
) -> Signature:
    marks, printed, numbers = [], [], []
    for line in lines:
        mark, found = masking.mark(line, names, generated)
        before, after = _surroundings(line, output)
        printed.append(masking.squeezed(before + line.strip() + after))
        anchored = mark + masking.END + after.strip(" \t\r:.")
        is_sound = line.strip() and re.search(masking.as_pattern(anchored), printed[-1])
        marks.append(anchored if is_sound and after.isascii() and line.strip() in output else mark)
        numbers += found
    return Signature(
        "message", _shown(marks), marks=tuple(marks), lines=tuple(printed), numbers=tuple(numbers)
    )


def _surroundings(line: str, output: str) -> tuple[str, str]:
    """Return the last characters before a key line on its line, and the first one after it."""
    start = output.find(line.strip())
    if start < 0 or not line.strip():
        return "", ""
    before = masking.squeezed(output[max(start - 20, 0) : start].rpartition("\n")[2])[-2:]
    after = re.match(r"[ \t:.]*[^\n]?", output[start + len(line.strip()) :][:50])
    return before, after[0] if after else ""
