"""A tool stops with a message, or with only an exit status."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from reducer import privacy
from reducer.core import masking, messages
from reducer.failures import shell
from reducer.failures.failure import Ended, Failure
from reducer.failures.signature import Signature

_SHOWN = 500  # characters of each part


class Error(Failure):
    name = "message"
    is_diagnostic = True
    shows_on_one_thread = True

    @classmethod
    def read(cls, ended: Ended) -> Self | None:
        diagnostics, output = ended.diagnostics, ended.output
        if known := diagnostics.known_failure(output):
            return cls(ended.stage, Signature(cls.name, (known.summary,), known.pattern), known.line)
        lines = diagnostics.key_lines(output) or messages.most_alarming(output)
        if not lines:
            return None
        gist = diagnostics.headline(output) or messages.without_places(diagnostics.gist(lines)).strip()
        signature = _signature(lines, ended)
        return cls(ended.stage, signature, gist or str(signature))

    def over_runs(self, runs: Sequence[Failure]) -> Failure:
        """A word that differs from run to run is noise, and no part of the signature."""
        first, others = self.signature, [run.signature for run in runs]
        if not all(isinstance(run, Error) and len(run.signature.marks) == len(first.marks) for run in runs):
            return self
        columns = zip(*(other.marks for other in others), strict=True)
        marks = tuple(filter(None, map(masking.without_noise, columns)))
        if not marks or len(marks) < len(first.marks):
            return self
        numbers = first.numbers if all(other.numbers == first.numbers for other in others) else ()
        return replace(self, signature=replace(first, parts=_shown(marks), marks=marks, numbers=numbers))

    def is_like(self, other: Failure) -> bool:
        ours, theirs = self.signature, other.signature
        if not isinstance(other, Error):
            return False
        if ours.parts == theirs.parts == ("",):
            return True
        if ours.has_only_parts and theirs.lines:
            text = "\n".join([*theirs.lines, *map(messages.without_places, theirs.lines)])
            return all(re.search(masking.as_pattern(masking.from_shown(part)), text) for part in ours.parts)
        if not (ours.marks and theirs.marks):
            return ours.parts == theirs.parts
        is_older = not ours.lines and len(ours.marks) < len(theirs.marks)  # stored, with fewer key lines
        # A name that is a plain word is marked in only one of the two.
        return (is_older or len(ours.marks) == len(theirs.marks)) and (
            ours.finds(theirs) or theirs.finds(ours)
        )

    def after(self, accepted: Failure) -> Failure:
        """Once a name that is a plain word has changed, only the new signature finds the message."""
        is_renamed = self.signature.marks and not self.signature.finds(accepted.signature)
        return accepted if is_renamed else self

    def may_be_logged_form_of(self, seen: Failure) -> bool:
        if not isinstance(seen, Error):
            return False
        ours, theirs = self.signature, seen.signature
        return seen.is_like(self) or ours.finds(theirs) or theirs.finds(ours)

    def shell_test(self) -> str:
        patterns = self.signature.patterns if self.signature.pattern is None else [self.signature.pattern]
        return " && ".join(map(shell.printed, patterns))

    @property
    def search_words(self) -> list[str]:
        return messages.telling_words(str(self.signature))


class SilentExit(Failure):
    name = "exit"

    @classmethod
    def read(cls, ended: Ended) -> Self:
        status = ended.outcome.status
        headline = f"exits with status {status}" + ("" if ended.output.strip() else " and prints nothing")
        return cls(ended.stage, Signature(cls.name, (f"exit status {status}",)), headline)

    def may_be_logged_form_of(self, seen: Failure) -> bool:
        return True

    def shell_test(self) -> str:
        return f'[ "$status" -eq {self.signature.parts[0].rpartition(" ")[2]} ]'


def _shown(marks: Sequence[str]) -> tuple[str, ...]:
    return tuple(masking.shown(mark)[:_SHOWN] for mark in marks)


def _signature(lines: Sequence[str], ended: Ended) -> Signature:
    marks, printed, numbers = [], [], []
    for line in lines:
        mark, found = masking.mark(
            line, ended.names, (*ended.diagnostics.generated_names, *privacy.user_names())
        )
        before, after = _surroundings(line, ended.output)
        printed.append(masking.squeezed(before + line.strip() + after))
        anchored = mark + masking.END + after.strip(" \t\r:.")
        is_sound = line.strip() and re.search(masking.as_pattern(anchored), printed[-1])
        marks.append(anchored if is_sound and after.isascii() and line.strip() in ended.output else mark)
        numbers += found
    return Signature(
        Error.name, _shown(marks), marks=tuple(marks), lines=tuple(printed), numbers=tuple(numbers)
    )


def _surroundings(line: str, output: str) -> tuple[str, str]:
    """Return the last characters before a key line on its line, and the first one after it."""
    start = output.find(line.strip())
    if start < 0 or not line.strip():
        return "", ""
    before = masking.squeezed(output[max(start - 20, 0) : start].rpartition("\n")[2])[-2:]
    after = re.match(r"[ \t:.]*[^\n]?", output[start + len(line.strip()) :][:50])
    return before, after[0] if after else ""
