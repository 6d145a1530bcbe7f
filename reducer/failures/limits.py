"""A tool does not end by itself: it hangs, or takes all the memory that it may."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from reducer.core import Array, Case
from reducer.core.commands import Place
from reducer.failures import shell
from reducer.failures.failure import Check, Ended, Failure
from reducer.failures.runner import Runner
from reducer.failures.signature import Signature
from reducer.failures.timeouts import AdaptiveTimeout
from reducer.system.process import Cancel

_NO_MEMORY = r"std::bad_alloc|LLVM ERROR: out of memory|MemoryError|Cannot allocate memory"


class _AtLimit(Failure):
    meets_limit = True

    def may_vary(self, tool_is_steady: bool) -> bool:
        return False

    def patience(self, timeout: AdaptiveTimeout) -> float:
        return timeout.full

    def is_like(self, other: Failure) -> bool:
        both_grow = self.signature.runaway and other.signature.runaway
        return type(other) is type(self) or (isinstance(other, _AtLimit) and both_grow)

    def check(self, runner: Runner, case: Case, expected: Sequence[Array], folder: Path) -> Check:
        check = replace(super().check(runner, case, expected, folder), has_time_limit=True)
        if not self.signature.runaway:
            return check
        test = f"{shell.died_of('SIGKILL', 'SIGABRT', 'SIGSEGV')} || {shell.printed(_NO_MEMORY)}"
        return replace(check, test=test, keeps_taking_memory=True, values={"is_a_hang": self.timed_out})

    def locate(self, runner: Runner, case: Case, cancel: Cancel) -> Place:
        return Place(self.phase)

    @property
    def search_words(self) -> list[str]:
        return [self.name]


class Hang(_AtLimit):
    name = "hang"
    timed_out = True

    @classmethod
    def read(cls, ended: Ended) -> Self | None:
        if not ended.outcome.timed_out:
            return None
        return cls(
            ended.stage, Signature(cls.name, ("timed out",), runaway=ended.outcome.growing), "timed out"
        )

    def probe_limit(self, timeout: AdaptiveTimeout, nodes: int) -> float:
        return timeout.for_hang(nodes)

    @property
    def symptom(self) -> str:
        return f" hangs in {self.stage}"


class OutOfMemory(_AtLimit):
    name = "memory"
    lacks_memory = True

    @classmethod
    def read(cls, ended: Ended) -> Self | None:
        was_killed = ended.signal == "SIGKILL" and not ended.output
        if not (ended.outcome.out_of_memory or was_killed or re.search(_NO_MEMORY, ended.output)):
            return None
        return cls(ended.stage, Signature(cls.name, ("out of memory",), runaway=True), "out of memory")
