"""An accelerator declines an op, which then runs on the CPU. That is a failure only at its own stage."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from reducer.core import Array, Case, Hint
from reducer.core.placement import Placement, size_arithmetic
from reducer.failures import shell
from reducer.failures.failure import Check, Failure, Observation
from reducer.failures.runner import Runner
from reducer.failures.signature import Signature
from reducer.job import Job
from reducer.stages import FALLBACK
from reducer.system.process import RunContext
from reducer.system.text import counted, listed

_SHOWN_KINDS = 5


@dataclass(frozen=True)
class Declined:
    kind: str
    count: int
    hint: Hint | None = None  # at the first such op, unless the tool has made them itself


@dataclass(frozen=True)
class Fallback(Failure):
    """Its signature is one kind of op. A program has the failure while an op of that kind is declined."""

    accelerator: str = ""
    declined: tuple[Declined, ...] = ()  # all kinds

    name = "fallback"
    own_stages = (FALLBACK,)
    cause = "unsupported"
    gives_no_reason = True
    shows_in_logs = False

    @classmethod
    def runner_for(cls, job: Job, case: Case, plain: Runner) -> Runner:
        return replace(plain, stage=FALLBACK, reference=None, match=None)

    @classmethod
    def review(cls, runner: Runner, case: Case, seen: Observation, context: RunContext) -> Observation:
        """At any other stage, a fallback is a near miss, and a run that is all on the CPU shows nothing."""
        placement = runner.toolchain.placement(context.folder)
        if placement is None or seen.unresolved:
            return seen
        seen, declined = replace(seen, placement=placement), _declined(case, placement)
        found = cls._of(placement.accelerator, declined, declined[0]) if declined else None
        if runner.stage == FALLBACK:
            return replace(seen, failure=seen.failure or found)
        if placement.is_untouched:
            reason = f"{placement.accelerator} takes none of the {case.program.noun}s"
            return Observation(unresolved=reason, near_miss=found, placement=placement)
        return replace(seen, near_miss=seen.near_miss or found)

    @classmethod
    def _of(cls, accelerator: str, declined: Sequence[Declined], first: Declined) -> Self:
        others = [one.kind for one in declined if one != first]
        more = [counted(len(others) - _SHOWN_KINDS, "more kind")] if others[_SHOWN_KINDS:] else []
        headline = f"{accelerator} leaves {listed([first.kind, *others[:_SHOWN_KINDS], *more])} to the CPU"
        signature = Signature(cls.name, (f"{first.kind} falls back to the CPU",))
        return cls(
            FALLBACK, signature, headline, f"{headline}\n", first.hint, None, accelerator, tuple(declined)
        )

    @property
    def _kind(self) -> str:
        return self.signature.parts[0].split()[0]

    def is_like(self, other: Failure) -> bool:
        if not isinstance(other, Fallback):
            return False
        return super().is_like(other) or any(one.kind == self._kind for one in other.declined)

    def is_cured(self, observation: Observation) -> bool:
        return observation.passed and observation.near_miss is None

    def separately(self) -> list[Failure]:
        return [self._of(self.accelerator, [one], one) for one in self.declined]

    @property
    def extent(self) -> int:
        return sum(one.count for one in self.declined)

    def check(self, runner: Runner, case: Case, expected: Sequence[Array], folder: Path) -> Check:
        test = shell.printed(runner.toolchain.diagnostics.left_to_cpu(self._kind))
        return Check(runner.replay_commands(case), test, fails_with_zero=True)

    @property
    def symptom(self) -> str:
        return " falls back to the CPU"

    @property
    def search_words(self) -> list[str]:
        return ["fallback"]


def _declined(case: Case, placement: Placement) -> tuple[Declined, ...]:
    """Return the kinds of op on the CPU, in the program's order, without the arithmetic on sizes."""
    graph, arithmetic = case.graph, {op.id: op for op in size_arithmetic(case.graph)}
    others = {(op.kind, op.location) for op in graph.ops.values() if op.id not in arithmetic}
    kinds = {op.kind for op in arithmetic.values()}
    # The tool makes further arithmetic, under names of its own. Ops with no name can only be counted.
    left = Counter(node for node in placement.left if node in others or node[0] not in kinds)
    left -= Counter((op.kind, op.location) for op in arithmetic.values() if not graph.values[op.id].known)
    counts = Counter(kind for kind, _ in left.elements())
    found: dict[str, Declined] = {}
    ordinals = Counter[str]()
    for op in graph.ops.values():
        if (op.kind, op.location) in left and op.id not in arithmetic:
            found.setdefault(op.kind, Declined(op.kind, counts[op.kind], Hint(op.kind, ordinals[op.kind])))
        ordinals[op.kind] += 1
    return (*found.values(), *(Declined(kind, count) for kind, count in counts.items() if kind not in found))
