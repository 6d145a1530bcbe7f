"""Run strategies against an oracle until none of them makes the case smaller."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from reducer.case import Case, Choices, Chunks, Ladder, Plan
from reducer.case.edits import Edit
from reducer.case.plans import Step
from reducer.engine.probing import in_order
from reducer.engine.schedule import Schedule, Strategy
from reducer.oracle.oracle import Answer, Oracle, Verdict
from reducer.system.process import Cancel

Listener = Callable[[str, Case], None]  # told the running strategy's name, and the best case


class Search:
    """`history` holds the accepted verdicts, each smaller than the one before."""

    def __init__(
        self, oracle: Oracle, start: Sequence[Verdict], jobs: int, listener: Listener | None = None
    ) -> None:
        self.history = list(start)
        self._oracle = oracle
        self._jobs = jobs
        self._listener = listener or (lambda strategy, best: None)
        self._strategy = ""
        self._cancel = Cancel()

    @property
    def best(self) -> Case:
        return self.history[-1].case

    def run(self, schedule: Schedule, cancel: Cancel) -> None:
        """Raises Cancelled if `cancel` ends it first; `best` holds either way."""
        self._cancel = cancel
        for strategies in schedule:
            idle = turn = 0
            while idle < len(strategies):
                before = self.best
                self._apply(strategies[turn % len(strategies)])
                idle = idle + 1 if self.best is before else 0
                turn += 1

    def step_back(self, cancel: Cancel) -> None:
        """Return to the smallest accepted case that the oracle, now more careful, still accepts."""
        low, high = 0, len(self.history) - 1
        while low < high:
            middle = (low + high + 1) // 2
            case = self.history[middle].case
            if self._oracle.judge(case, case, cancel).answer is Answer.SAME:
                low = middle
            else:
                high = middle - 1
        del self.history[low + 1 :]

    def _apply(self, strategy: Strategy) -> None:
        """Run each of a strategy's plans once. Plans are listed afresh whenever the best case changes."""
        self._strategy = strategy.__name__
        self._listener(self._strategy, self.best)
        done: set[str] = set()
        listed_for = None
        while listed_for is not self.best:
            listed_for = self.best
            for plan in self._plans(strategy):
                if plan.key not in done:
                    done.add(plan.key)
                    self._carry_out(plan, strategy)
                if self.best is not listed_for:
                    break

    def _plans(self, strategy: Strategy) -> Iterable[Plan]:
        failure = self.history[-1].failure
        return strategy(self.best, failure.hint if failure else None)

    def _carry_out(self, plan: Plan, strategy: Strategy) -> None:
        if isinstance(plan, Choices):
            self._first(self.best, plan.steps)
        elif isinstance(plan, Ladder):
            self._climb(plan)
        else:
            self._sweep(plan, strategy)

    def _sweep(self, plan: Chunks, strategy: Strategy) -> None:
        """Each chunk size once, halving: about half the probes of ddmin, and the same fixpoint."""
        edits, size, parts = list(plan.edits), len(plan.edits), 1
        gained = False
        while edits and (gained or parts <= (plan.finest or math.inf)):
            start, gained = 0, False
            while start < len(edits):
                starts = range(start, len(edits), size)
                taken = self._first(self.best, (tuple(edits[at : at + size]) for at in starts))
                if taken is None:
                    break
                gained = True
                # Go on with the edits after this chunk that still mean something.
                later = set(edits[starts[taken] + size :])
                edits = self._relisted(plan, strategy)
                start = next((index for index, edit in enumerate(edits) if edit in later), len(edits))
            if size == 1:
                return
            size, parts = 1 if len(edits) <= plan.singly else math.ceil(min(size, len(edits)) / 2), parts * 2

    def _relisted(self, plan: Chunks, strategy: Strategy) -> list[Edit]:
        again = (
            other for other in self._plans(strategy) if isinstance(other, Chunks) and other.key == plan.key
        )
        return next((list(other.edits) for other in again), [])

    def _climb(self, plan: Ladder) -> None:
        """The boldest step first, since it often works; then bisection."""
        base, steps = self.best, plan.steps
        low, high = 0, len(steps)  # steps below `low` failed, and `high` worked or is past the end
        if plan.ends_first and len(steps) > 1:
            if self._first(base, (steps[0], steps[-1])) != 1:
                return
            low, high = 1, high - 1
        while low < high:
            rungs = list(_rungs(low, high, boldest=low == 0))
            taken = self._first(base, (steps[rung] for rung in rungs))
            if taken is None:
                return
            low, high = (rungs[taken - 1] + 1 if taken else low), rungs[taken]

    def _first(self, base: Case, steps: Iterable[Step]) -> int | None:
        """Accept the first step that keeps the failure, and return its position.

        Later steps that also worked are not lost: they come next, on top of this one, which merges them.
        """
        bound = self.best.size

        def probe(numbered: tuple[int, Step], cancel: Cancel) -> Verdict | None:
            cancel.check()
            candidate = base.apply(numbered[1], self._oracle.observer(base, cancel))
            if candidate is None or candidate.size >= bound:
                return None
            return self._oracle.judge(candidate, base, cancel)

        with contextlib.closing(in_order(probe, enumerate(steps), self._jobs, self._cancel)) as verdicts:
            for (position, _), verdict in verdicts:
                if verdict is not None and verdict.answer is Answer.SAME and verdict.case.size < bound:
                    verdicts.close()  # the oracle learns only while no probe runs
                    self._accept(verdict)
                    return position
                self._listener(self._strategy, self.best)
        return None

    def _accept(self, verdict: Verdict) -> None:
        self.history.append(verdict)
        self._oracle.accept(verdict)
        self._listener(self._strategy, self.best)


def _rungs(low: int, high: int, boldest: bool) -> Iterator[int]:
    """The rungs that bisection tries for as long as none works."""
    while low < high:
        rung = low if boldest else (low + high) // 2
        yield rung
        low, boldest = rung + 1, False
