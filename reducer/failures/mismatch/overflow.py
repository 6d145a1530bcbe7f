"""The outputs are wrong because the model's own numbers are too large for float16. No tool is at fault."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from reducer.core import Array, Case, Hint
from reducer.core.reference import Interpreter, Unrunnable
from reducer.failures.failure import Check, Failure, Observation
from reducer.failures.mismatch.kind import Mismatch
from reducer.failures.runner import Runner
from reducer.failures.signature import Signature
from reducer.numerics.judge import Judge
from reducer.numerics.overflows import LARGEST, NARROW, Overflows, Region, joined, may_overflow
from reducer.numerics.tolerance import distances, is_finite
from reducer.stages import NUMERICS
from reducer.system.process import Cancel, RunContext

_MOST_SUSPECTS = 8  # regions, each of which costs a run of the reference


@dataclass(frozen=True)
class Overflow(Mismatch):
    name = "overflow"
    cause = "model"
    evidence_template = "failures/mismatch/overflow.md.j2"

    label: str = ""  # what the original calls the first op that overflows

    @classmethod
    def inspect(
        cls, runner: Runner, case: Case, expected: Sequence[Array], context: RunContext
    ) -> Observation | None:
        runtime = runner.comparing_runtime
        if runtime is None or not may_overflow(case):
            return None
        with contextlib.suppress(OSError, ValueError, EOFError, Unrunnable):  # a mismatch will tell of those
            actual = runtime.outputs(case, context.folder, expected)
            if _is_suspect(runner, expected, actual):
                return cls._in_outputs(runner, case, expected, actual, context.cancel)
        return None

    @classmethod
    def _in_outputs(
        cls, runner: Runner, case: Case, expected: Sequence[Array], actual: Sequence[Array], cancel: Cancel
    ) -> Observation | None:
        judge, found = runner.judge, runner.judge.overflows(case, cancel)
        if found is None:
            return None

        def is_wrong_outside(masks: Sequence[Array]) -> bool:
            rest = [np.where(*three) for three in zip(masks, expected, actual, strict=True)]
            return judge.compare(runner.source_of(case), expected, rest, cancel).is_wrong

        right = _right(runner, found, expected)
        region = _first_region(found, right, actual, is_wrong_outside, cancel)
        if region is None:
            return None
        judgement = Judge(judge.tolerance).compare(case, right, actual, cancel)
        if judgement.difference is None:
            return None
        op, peak = found.graph.ops[region.ops[0]], found.peak(region, cancel)
        size = f"reaches {peak:,.0f}, and {NARROW} ends at {LARGEST:,}" if peak else f"exceeds {LARGEST:,}"
        name = op.location or op.id
        headline = f"{op.kind} {name!r} overflows {NARROW}: its result {size}"
        excuse = f"its numbers are too large for {NARROW}; `reduce fix` computes just those in float32"
        failure = cls(
            NUMERICS,
            Signature(cls.name, (f"overflows {NARROW}",)),
            headline,
            hint=Hint(fused=tuple(Hint(names=found.graph.ops[one].outputs[:1]) for one in region.ops)),
            difference=replace(judgement.difference, rounding=excuse),
            label=op.label or name,
        )
        return Observation(failure, figures=judgement.figures)

    def with_hint(self, runner: Runner, case: Case, cancel: Cancel) -> Failure:
        return self

    def accepts(self, found: Failure, candidate: Case, parent: Case) -> bool:
        return isinstance(found, Overflow) and self.matches(found)

    def too_narrow(self, runner: Runner, case: Case, cancel: Cancel) -> list[tuple[str, ...]]:
        found = runner.judge.overflows(case, cancel)
        return [region.ops for region in joined(found.graph, list(found.harmful(cancel)))] if found else []

    def check(self, runner: Runner, case: Case, expected: Sequence[Array], folder: Path) -> Check:
        if expected and (found := runner.judge.overflows(case, Cancel())):
            expected = _right(runner, found, expected)
            runner.toolchain.write(case, folder, expected)
        return super().check(runner, case, expected, folder)

    def examined(self, runner: Runner, case: Case, cancel: Cancel) -> Failure:
        return self

    @property
    def symptom(self) -> str:
        return " overflows"


def _is_suspect(runner: Runner, expected: Sequence[Array], actual: Sequence[Array]) -> bool:
    """A NaN that an interpreter gives too may be the same overflow. One that the user expects is right."""
    pairs = list(zip(expected, actual, strict=True))
    if any(want.shape != got.shape or want.dtype != got.dtype for want, got in pairs):
        return False
    if isinstance(runner.reference, Interpreter) and not all(is_finite(got).all() for got in actual):
        return True
    return any((distances(want, got) > runner.judge.tolerance.bounds(want)).any() for want, got in pairs)


def _right(runner: Runner, found: Overflows, expected: Sequence[Array]) -> Sequence[Array]:
    """An interpreter may overflow too."""
    return found.right if isinstance(runner.reference, Interpreter) else expected


def _first_region(
    found: Overflows,
    right: Sequence[Array],
    actual: Sequence[Array],
    is_wrong_outside: Callable[[Sequence[Array]], bool],
    cancel: Cancel,
) -> Region | None:
    """Return the first region that shows in the outputs, unless they are also wrong where none reaches.

    A tool may fuse a region into an op that computes in float32, so an earlier one need not show.
    """
    reached = found.reached(found.regions, cancel)
    if not any(mask.any() for mask in reached) or is_wrong_outside(reached):
        return None
    for region in islice(found.harmful(cancel), _MOST_SUSPECTS):
        if found.show_in([region], right, actual, cancel):
            return region
    if not found.show_in(found.regions, right, actual, cancel):
        # A GPU may make any number of a NaN.
        undefined = [~is_finite(one) for one in found.outputs_with(found.regions, cancel)]
        if is_wrong_outside(undefined) or not is_wrong_outside([np.zeros_like(one) for one in reached]):
            return None
    return next(found.harmful(cancel), found.regions[0])
