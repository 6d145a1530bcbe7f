"""Whatever the user's --match finds in a tool's output."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from reducer.core import Array, Case, messages
from reducer.failures.failure import Check, Ended, Failure
from reducer.failures.runner import Runner
from reducer.failures.signature import Cleaner, Signature
from reducer.failures.timeouts import AdaptiveTimeout

_ONLY_PYTHON_READS = re.compile(r"\$|\\\w|\(\?|[*+?}]\?|\n|\[[^\]]*\\")
_SEARCH = "import re, sys; sys.exit(not re.search(sys.argv[1], open('log', errors='replace').read(), re.M))"


class Matched(Failure):
    """The regex may be for a frame of a crash, or for a time-out, so a probe spares neither."""

    name = "match"
    shows_in_a_pass = True
    shows_in_logs = False
    is_diagnostic = True
    needs_backtrace = True

    @classmethod
    def read(cls, ended: Ended) -> Self | None:
        found = re.search(ended.match, ended.outcome.output + ended.limit_line, re.M) if ended.match else None
        if found is None:
            return None
        return cls(ended.stage, Signature(cls.name, (found.re.pattern,)), messages.line_of(found))

    def patience(self, timeout: AdaptiveTimeout) -> float:
        return timeout.full

    def shell_test(self) -> str:
        regex = self.signature.parts[0]
        if regex.isascii() and not _ONLY_PYTHON_READS.search(regex):
            return f"grep -aEq -e {shlex.quote(regex)} log"
        return f"python3 -c {shlex.quote(_SEARCH)} {shlex.quote(regex)}"

    def check(self, runner: Runner, case: Case, expected: Sequence[Array], folder: Path) -> Check:
        finds_a_hang = bool(re.search(self.signature.parts[0], "timed out\n"))
        check = super().check(runner, case, expected, folder)
        return replace(check, fails_with_zero=True, has_time_limit=finds_a_hang)

    def stored_signature(self, clean: Cleaner) -> Signature:
        return self.signature

    @property
    def search_words(self) -> list[str]:
        return messages.telling_words(self.headline)
