"""Unroll strategies into the attempts that are made for as long as none is accepted.

Each attempt says how to go on if it is accepted after all. So the search can probe ahead, past the end of a
plan or a strategy, and still take the same path as if it had probed one by one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from reducer.core import Case, Choices, Chunks, Hint, Ladder, Plan
from reducer.core.edits import Edit
from reducer.core.plans import Step
from reducer.oracle.oracle import Verdict
from reducer.passes import Strategy, name_of


@dataclass(frozen=True)
class Best:
    case: Case
    hint: Hint | None

    @classmethod
    def of(cls, verdict: Verdict) -> Best:
        return cls(verdict.case, verdict.failure.hint if verdict.failure else None)

    def plans(self, strategy: Strategy) -> Iterator[Plan]:
        return iter(strategy(self.case, self.hint))


@dataclass(frozen=True)
class Attempt:
    base: Case
    step: Step
    then: Callable[[Best], Iterator[Attempt]] = lambda best: iter(())
    strategy: str = ""


def attempts(strategies: Sequence[Strategy], best: Best) -> Iterator[Attempt]:
    """These run out only after every strategy has had a whole turn on the same case."""
    return _turns(strategies, 0, frozenset(), None, best)


def _turns(
    strategies: Sequence[Strategy], first: int, done: frozenset[str], accepted: Attempt | None, best: Best
) -> Iterator[Attempt]:
    """The rest of the turn in which `accepted` came, less the plans that are `done`; then a whole round."""

    def placed(attempt: Attempt, turn: int, done: frozenset[str]) -> Attempt:
        then = partial(_turns, strategies, turn, done, attempt)
        return replace(attempt, then=then, strategy=name_of(strategies[turn]))

    if accepted is not None:
        yield from (placed(attempt, first, done) for attempt in accepted.then(best))
    for offset in range(len(strategies) + (accepted is not None)):
        turn = (first + offset) % len(strategies)
        for plan in best.plans(strategies[turn]):
            if plan.key not in done:
                done |= {plan.key}
                yield from (placed(attempt, turn, done) for attempt in _unroll(plan, strategies[turn], best))
        done = frozenset()


def _unroll(plan: Plan, strategy: Strategy, best: Best) -> Iterator[Attempt]:
    if isinstance(plan, Choices):
        return (Attempt(best.case, step) for step in plan.steps)
    if isinstance(plan, Ladder):
        return _climb(plan, best.case)
    return _Sweep(plan, strategy, size=len(plan.edits)).attempts(best.case, plan.edits)


def _climb(plan: Ladder, base: Case) -> Iterator[Attempt]:
    """The boldest step first, since it often works; then bisection."""
    steps = plan.steps
    if steps:
        yield Attempt(base, steps[0])
    if not plan.ends_first:
        yield from _bisect(base, steps, 1, len(steps))
    elif len(steps) > 1:
        yield Attempt(base, steps[-1], lambda best: _climb(Ladder(plan.key, steps[1:-1]), base))


def _bisect(base: Case, steps: Sequence[Step], low: int, high: int) -> Iterator[Attempt]:
    """Steps below `low` were refused, and `high` was accepted or is past the end."""
    if low < high:
        rung = (low + high) // 2
        yield Attempt(base, steps[rung], lambda best: _bisect(base, steps, low, rung))
        yield from _bisect(base, steps, rung + 1, high)


@dataclass(frozen=True)
class _Sweep:
    """Each chunk size once, halving: about half the probes of ddmin, and the same fixpoint."""

    plan: Chunks
    strategy: Strategy
    size: int
    parts: int = 1

    def attempts(
        self, base: Case, edits: Sequence[Edit], start: int = 0, streak: int = 0
    ) -> Iterator[Attempt]:
        """`streak` counts the chunks in a row that were accepted just before `start`."""
        if not edits:
            return
        # The next ones will probably go too. 63 single edits that all work then take 12 probes.
        if streak > 1 and start + self.size < len(edits):
            end = start + streak * self.size
            yield Attempt(base, tuple(edits[start:end]), partial(self._go_on, edits, end, 2 * streak))
        for at in range(start, len(edits), self.size):
            end = at + self.size
            then = partial(self._go_on, edits, end, streak + 1 if at == start else 1)
            yield Attempt(base, tuple(edits[at:end]), then)
        is_coarse = 2 * self.parts <= (self.plan.finest or math.inf)
        if self.size > 1 and (is_coarse or streak):
            size = 1 if len(edits) <= self.plan.singly else math.ceil(min(self.size, len(edits)) / 2)
            yield from replace(self, size=size, parts=2 * self.parts).attempts(base, edits)

    def _go_on(self, before: Sequence[Edit], end: int, streak: int, best: Best) -> Iterator[Attempt]:
        """With the edits after the accepted chunk that still mean something. This merges successes."""
        plans = (plan for plan in best.plans(self.strategy) if plan.key == self.plan.key)
        edits = next((plan.edits for plan in plans if isinstance(plan, Chunks)), ())
        later = set(before[end:])
        start = next((index for index, edit in enumerate(edits) if edit in later), len(edits))
        return self.attempts(best.case, edits, start, streak)
