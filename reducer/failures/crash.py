"""A tool dies of a signal: at one place, or wherever damaged memory happens to be noticed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Self

from reducer.core import masking, messages
from reducer.failures import frames, shell
from reducer.failures.failure import Ended, Failure
from reducer.failures.signature import Signature
from reducer.job import Job
from reducer.stages import INFERENCE, NUMERICS
from reducer.system import posix

_HEAP_DAMAGE = (
    r"(malloc|free|realloc|munmap_chunk|malloc_consolidate)\(\): |double free|corrupted "
    r"(size|double-linked|top)"
    r"|malloc assertion failure|sysmalloc: Assertion|stack smashing detected|pointer being freed was not "
    r"allocated"
)
_CORRUPTION = Signature("corruption", ("crash from memory corruption or an invalid access",))
_ASSERTION = re.compile("Assertion|UNREACHABLE")
_OWN_FRAMES = 2  # these identify a crash; deeper ones vary with the program
_NEAR_FRAMES = 3


class Crash(Failure):
    name = "crash"
    is_a_crash = True
    needs_backtrace = True

    @classmethod
    def read(cls, ended: Ended) -> Self | None:
        if not _is_bare_crash(ended):
            return None
        names = list(dict(frames.telling(ended.output, ended.diagnostics.plumbing_frames)))[:_OWN_FRAMES]
        # A lambda's number tells it from its neighbours within one build, but changes with the source.
        plain = [re.sub(r"::\$_\d+$", "", name) for name in names]
        signature = Signature(
            cls.name,
            (ended.signal or "crash", *plain),
            marks=tuple(name.replace("::", masking.ANY) for name in plain),
            lines=tuple(frames.all_names(ended.output)),
            numbers=tuple(re.findall(r"\$_(\d+)", " ".join(names))),
        )
        place = f" in {plain[0]}" if plain else ""
        return cls(ended.stage, signature, f"crashes with {ended.signal or 'a stack dump'}{place}")

    def may_vary(self, tool_is_steady: bool) -> bool:
        return True

    def over_runs(self, runs: Sequence[Failure]) -> Failure:
        """A crash that moves about is memory corruption."""
        if len({run.signature for run in runs if isinstance(run, Crash)}) == 1:
            return self
        return Corruption(self.stage, _CORRUPTION, self.headline, self.log, self.hint, self.phase)

    def is_like(self, other: Failure) -> bool:
        ours, theirs = self.signature, other.signature
        if type(other) is Crash and ours.has_only_parts and theirs.lines:
            return ours.parts[0] == theirs.parts[0] and set(ours.parts[1:]) <= set(theirs.lines)
        return super().is_like(other)

    def may_be_logged_form_of(self, seen: Failure) -> bool:
        return isinstance(seen, Crash)

    def disagreement_with_log(self, logged: Failure, job: Job) -> str | None:
        """A release build crashes where a debug build fails an assertion."""
        if logged.may_be_logged_form_of(self) or not _ASSERTION.search(logged.headline):
            return super().disagreement_with_log(logged, job)
        if _places_agree(self.log, logged.log, job.toolchain.diagnostics.plumbing_frames):
            job.reporter.note("the log shows an assertion where this build, which has none, crashes")
            return None
        return (
            f"{logged.headline}. This build checks no assertions, so its crash may be the same bug: name "
            "the log's build with --toolchain, or cut the error out of the log to reduce the crash"
        )

    def shell_test(self) -> str:
        signal = self.signature.parts[0]
        tests = [shell.died_of(signal) if signal in posix.FATAL_SIGNALS else shell.printed("Stack dump:")]
        tests.append(f"! {shell.printed('LLVM ERROR|Assertion .* failed')}")
        for pattern in self.signature.patterns:
            if "+0x" not in pattern:  # frames have names only where llvm-symbolizer is installed
                tests.append(f"{{ ! {shell.printed('PrintStackTrace')} || {shell.printed(pattern)}; }}")
        return " && ".join(tests)

    @property
    def search_words(self) -> list[str]:
        return ["crash", *(frame.rpartition("::")[2] for frame in self.signature.parts[1:2])]


class Corruption(Crash):
    name = _CORRUPTION.kind
    needs_backtrace = False

    @classmethod
    def read(cls, ended: Ended) -> Self | None:
        if found := re.search(_HEAP_DAMAGE, ended.output):
            return cls(ended.stage, _CORRUPTION, messages.line_of(found))
        # Compiled code has no symbols, and where a wild access lands varies from run to run.
        is_wild = ended.stage in (INFERENCE, NUMERICS) and ended.signal in ("SIGSEGV", "SIGBUS")
        if is_wild and _is_bare_crash(ended):
            return cls(ended.stage, _CORRUPTION, f"crashes with {ended.signal}")
        return None

    def is_like(self, other: Failure) -> bool:
        return isinstance(other, Crash)

    def shell_test(self) -> str:
        return f"{{ {shell.died_of('SIGSEGV', 'SIGBUS', 'SIGABRT')} || {shell.printed(_HEAP_DAMAGE)}; }}"


def _is_bare_crash(ended: Ended) -> bool:
    """A crash that comes with a message, such as an assertion, is known by that message."""
    has_message = ended.diagnostics.known_failure(ended.output) or ended.diagnostics.key_lines(ended.output)
    return not has_message and bool(ended.signal or "Stack dump:" in ended.output)


def _places_agree(crash: str, assertion: str, plumbing: Sequence[str]) -> bool:
    """Return whether a crash is in the function or the file of an assertion, or under one of its frames."""
    ours = frames.telling(crash, plumbing)[:_NEAR_FRAMES]
    theirs = {name for name, _ in frames.telling(assertion, plumbing)[:_NEAR_FRAMES]}
    line = next(filter(_ASSERTION.search, assertion.splitlines()), "")
    files = set(re.findall(r"[\w+-]+\.(?:cpp|cc)\b", line))
    return any(
        name in theirs
        or f"{'::'.join(name.split('::')[-2:])}(" in line
        or any(file in text for file in files)
        for name, text in ours
    )
