"""Run strategies against an oracle until none of them makes the case smaller."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

from reducer.case import Case
from reducer.case.plans import Step
from reducer.engine.attempts import Attempt, Best, attempts, batches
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
        self._refused: dict[Step, Case] = {}  # each with the case that it was last tried on

    @property
    def best(self) -> Case:
        return self.history[-1].case

    def run(self, schedule: Schedule, cancel: Cancel) -> None:
        """Raises Cancelled if `cancel` ends it first; `best` holds either way."""
        self._listener("starting", self.best)
        self._refused.clear()
        for strategies, following in itertools.pairwise((*schedule, ())):
            self._settle(strategies, cancel)
            while not set(strategies) <= set(following) and self._wake():
                self._settle(strategies, cancel)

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

    def _settle(self, strategies: Sequence[Strategy], cancel: Cancel) -> None:
        """A refused step is seldom accepted later, so it rests until `_wake`."""
        coming = attempts(strategies, self._start())
        while accepted := next(filter(None, (self._first(run, cancel) for run in batches(coming))), None):
            coming = accepted.then(self._start())

    def _wake(self) -> bool:
        """Whether any step gets another try, as the best case has changed since it was refused."""
        before = len(self._refused)
        self._refused = {step: base for step, base in self._refused.items() if base is self.best}
        return len(self._refused) < before

    def _start(self) -> Best:
        failure = self.history[-1].failure
        return Best(self.best, failure.hint if failure else None)

    def _first(self, coming: Iterator[Attempt], cancel: Cancel) -> Attempt | None:
        """Accept the first attempt that keeps the failure."""
        bound = self.best.size

        def probe(attempt: Attempt, cancel: Cancel) -> Verdict | None:
            cancel.check()
            candidate = attempt.base.apply(attempt.step, self._oracle.observer(attempt.base, cancel))
            if candidate is None or candidate.size >= bound:
                return None
            return self._oracle.judge(candidate, attempt.base, cancel)

        def is_better(verdict: Verdict | None) -> bool:
            return verdict is not None and verdict.answer is Answer.SAME and verdict.case.size < bound

        resting = self._refused.copy()  # how far the probes run ahead may not decide which are made
        awake = (attempt for attempt in coming if attempt.step not in resting)
        with contextlib.closing(in_order(probe, awake, self._jobs, cancel, is_better)) as verdicts:
            for attempt, verdict in verdicts:
                if verdict is not None and is_better(verdict):
                    verdicts.close()  # the oracle learns only while no probe runs
                    self.history.append(verdict)
                    self._oracle.accept(verdict)
                    self._listener(attempt.strategy, self.best)
                    return attempt
                if verdict is not None:
                    self._refused[attempt.step] = attempt.base
                self._listener(attempt.strategy, self.best)
        return None
