"""Fill the cores with the probes that the search is most likely to ask for next.

Each attempt is either refused or accepted, so the attempts to come form a tree. The search walks one path
down it, the same at any number of jobs. Meanwhile the likeliest attempts below its place are probed.
"""

from __future__ import annotations

import heapq
import itertools
import time
from collections.abc import Hashable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from reducer.core import Case
from reducer.core.plans import Step
from reducer.oracle.oracle import Oracle
from reducer.search.attempts import Attempt, Best
from reducer.search.odds import Odds
from reducer.search.trying import Contender, Tried
from reducer.system.process import Cancel

_LEAST_CHANCE = 0.01  # that a probe will count; below it, a core is better left to other programs
_MOST_VISITS = 30  # attempts looked at for each job. Most give no candidate, and cost no probe
_POLL = 0.1  # seconds


class Fork:
    """An attempt in the tree. What lies below it is worked out when it is first asked for."""

    def __init__(self, attempt: Attempt, best: Best, coming: Iterator[Attempt]) -> None:
        self.attempt, self.best, self._coming = attempt, best, coming
        self._below: dict[Hashable, Fork | None] = {}

    @classmethod
    def first_of(cls, coming: Iterator[Attempt], best: Best) -> Fork | None:
        attempt = next(coming, None)
        return cls(attempt, best, coming) if attempt else None

    @cached_property
    def if_refused(self) -> Fork | None:
        return Fork.first_of(self._coming, self.best)

    def if_accepted(self, best: Best) -> Fork | None:
        key = _identity(best.case), best.hint
        if key not in self._below:
            self._below[key] = Fork.first_of(self.attempt.then(best), best)
        return self._below[key]

    @cached_property
    def key(self) -> Hashable:
        """Equal for two places that have the same probe."""
        return _identity(self.attempt.base), self.attempt.step, self.best.case.size


def _identity(case: Case) -> Hashable:
    return case.digest, case.ran


@dataclass
class _UnderWay:
    attempt: Attempt
    trial: Contender
    cancel: Cancel
    result: Future[Tried | None]
    case_ahead: Future[Case | None] | None = None
    is_learnt: bool = False
    started: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Skips:
    """The steps that a path leaves out. What is refused on one case is left out from the next case on."""

    now: frozenset[Step]
    later: frozenset[Step] = frozenset()

    def after_refusal(self, step: Step) -> Skips:
        return Skips(self.now, self.later | {step})

    def after_acceptance(self) -> Skips:
        return Skips(self.now | self.later)


@dataclass(order=True, frozen=True)
class _Visit:
    unlikeliness: float
    order: int
    place: Fork = field(compare=False)
    skips: Skips = field(compare=False)
    needs_case: bool = field(compare=False, default=False)  # it stands for the place's acceptance


class Lookahead:
    def __init__(self, jobs: int, cancel: Cancel) -> None:
        self._jobs, self._cancel = jobs, Cancel(cancel)
        self._pool = ThreadPoolExecutor(
            3 * jobs
        )  # for probes, for their cases, and for those that are ending
        self._odds = Odds()
        self._probes: dict[Hashable, _UnderWay] = {}
        self._rules: object = None
        self._usual_seconds = 0.0  # of the last probe that ran the tool

    def close(self) -> None:
        self._cancel.set()
        self._pool.shutdown()

    def result(self, place: Fork, skips: Skips, oracle: Oracle) -> Tried | None:
        """Wait for the probe of one place, and meanwhile keep the other jobs busy below it."""
        if self._jobs == 1:
            return Contender(place.attempt, place.best.case, oracle).run(self._cancel)
        if oracle.rules != self._rules:  # what was judged under other rules does not count
            self._rules = oracle.rules
            self._keep_only(set())
        while True:
            probe = self._probe(place, oracle)
            if probe.result.done():
                self._learn()
                return probe.result.result()
            self._learn()
            self._keep_only(self._start_likeliest(place, skips, oracle))
            wait([probe.result, *self._under_way()], _POLL, FIRST_COMPLETED)
            self._cancel.check()

    def _start_likeliest(self, root: Fork, skips: Skips, oracle: Oracle) -> set[Hashable]:
        """Walk the tree from its likeliest place on, until each job has a probe. Return what was reached."""
        order, busy = itertools.count(), self._well_under_way()
        busy = {root.key, *itertools.islice(busy - {root.key}, self._jobs - 1)}
        reached = set(busy)
        queue = [_Visit(-1.0, next(order), root, skips)]

        def plan(chance: float, place: Fork | None, skips: Skips, needs_case: bool = False) -> None:
            if place is not None and chance >= _LEAST_CHANCE:
                heapq.heappush(queue, _Visit(-chance, next(order), place, skips, needs_case))

        visits = 0
        while queue and visits < _MOST_VISITS * self._jobs:
            visit = heapq.heappop(queue)
            chance, place, skips = -visit.unlikeliness, visit.place, visit.skips
            if place.attempt.step in skips.now:
                plan(chance, place.if_refused, skips)
                continue
            visits += 1
            if len(busy) >= self._jobs and place.key not in self._probes:
                break
            probe = self._probe(place, oracle)
            reached.add(place.key)
            if visit.needs_case and len(busy) >= self._jobs and not probe.case_ahead:
                break
            if visit.needs_case:
                probe.case_ahead = probe.case_ahead or self._pool.submit(
                    probe.trial.if_accepted, probe.cancel
                )
                if not probe.case_ahead.done():
                    busy.add((place.key, "its place is kept"))
                elif case := _outcome(probe.case_ahead):
                    plan(chance, place.if_accepted(Best(case, place.best.hint)), skips.after_acceptance())
            elif not probe.result.done():
                busy.add(place.key)
                is_illegal = probe.case_ahead and probe.case_ahead.done() and not _outcome(probe.case_ahead)
                odds = 0 if is_illegal else self._odds.of(place.attempt)
                plan(chance * odds, place, skips, needs_case=True)
                plan(chance * (1 - odds), place.if_refused, skips.after_refusal(place.attempt.step))
            elif (tried := _outcome(probe.result)) and tried.verdict and tried.is_better:
                plan(chance, place.if_accepted(best_after(tried)), skips.after_acceptance())
            else:
                plan(chance, place.if_refused, skips.after_refusal(place.attempt.step) if tried else skips)
        return reached

    def _probe(self, place: Fork, oracle: Oracle) -> _UnderWay:
        if place.key not in self._probes:
            trial, cancel = Contender(place.attempt, place.best.case, oracle), Cancel(self._cancel)
            self._probes[place.key] = _UnderWay(
                place.attempt, trial, cancel, self._pool.submit(trial.run, cancel)
            )
        return self._probes[place.key]

    def _well_under_way(self) -> set[Hashable]:
        """These are left to end even if their case is gone, for what they tell of their edits."""
        now, usual = time.monotonic(), self._usual_seconds
        running = {key: now - probe.started for key, probe in self._probes.items() if not probe.result.done()}
        return {key for key, age in running.items() if usual / 4 < age < 1.5 * usual and self._jobs >= 4}

    def _under_way(self) -> list[Future[Any]]:
        futures = (future for probe in self._probes.values() for future in (probe.result, probe.case_ahead))
        return [future for future in futures if future and not future.done()]

    def _learn(self) -> None:
        for probe in self._probes.values():
            if probe.result.done() and not probe.is_learnt:
                probe.is_learnt = True
                if tried := _outcome(probe.result):
                    self._odds.learn(probe.attempt, tried.is_better)
                    self._usual_seconds = (
                        tried.seconds if tried.verdict and tried.verdict.seconds else self._usual_seconds
                    )

    def _keep_only(self, keys: set[Hashable]) -> None:
        for key in self._probes.keys() - keys:
            self._probes.pop(key).cancel.set()


def best_after(tried: Tried) -> Best:
    assert tried.verdict is not None
    failure = tried.verdict.failure
    return Best(tried.verdict.case, failure.hint if failure else None)


def _outcome(future: Future[Any]) -> Any:
    """A probe's error matters only once the search asks for that probe."""
    return None if future.exception() else future.result()
