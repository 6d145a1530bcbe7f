"""Compare two references with each other."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from reducer.core import Case
from reducer.core.reference import Interpreter, Reference, Unrunnable
from reducer.numerics.judge import Judge
from reducer.system.process import Cancel


@dataclass(frozen=True)
class Opinion:
    agrees: bool
    sentence: str


def second_opinion(
    judge: Judge, case: Case, reference: Reference, other: Reference, cancel: Cancel
) -> Opinion | None:
    """Return whether `other` gives the reference's outputs, but for rounding; None if it cannot run."""
    try:
        expected, theirs = reference.outputs(case, cancel), other.outputs(case, cancel)
    except Unrunnable:
        return None
    mismatch = judge.compare(reference.source_of(case), expected, theirs, cancel).difference
    if mismatch is None or mismatch.rounding:
        return Opinion(True, f"{other.name} agrees with it")
    detail = f"its output {mismatch.output!r} {mismatch.summary}"
    if mismatch.samples:
        index, wanted, given = mismatch.samples[0]
        detail = f"at {index} of output {mismatch.output!r} it gives {given}, and not {wanted}"
    return Opinion(False, f"{other.name} disagrees with {reference.name}: {detail}")


def seconders(judge: Judge, case: Case, reference: Reference, cancel: Cancel) -> Iterator[Interpreter]:
    """Yield the other interpreters that agree with a reference on this case."""
    for other in (other for other in judge.interpreters if other.name != reference.name):
        if (opinion := second_opinion(judge, case, reference, other, cancel)) and opinion.agrees:
            yield other
