"""Fill the cores with the probes that the search is most likely to ask for next.

The search walks one path down the tree of route.py. Meanwhile the likeliest attempts below its fork are
probed.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Hashable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any

from reducer.core import Case
from reducer.oracle.oracle import Oracle
from reducer.search.attempts import Attempt, Best
from reducer.search.odds import Odds
from reducer.search.route import Fork, Halt
from reducer.search.trying import Contender, Tried
from reducer.system.process import Cancel

_LEAST_CHANCE = 0.01  # that a probe will count; below it, a core is better left to other programs
_MOST_VISITS = 30  # attempts looked at for each job. Most give no candidate, and cost no probe
_POLL = 0.1  # seconds


@dataclass
class _UnderWay:
    attempt: Attempt
    contender: Contender
    cancel: Cancel
    result: Future[Tried | None]
    case_ahead: Future[Case | None] | None = None
    is_learnt: bool = False


@dataclass(order=True, frozen=True)
class _Visit:
    unlikeliness: float
    order: int
    fork: Fork = field(compare=False)
    needs_case: bool = field(compare=False, default=False)  # it stands for the fork's acceptance


class _Agenda:
    """The forks that are still to be visited, as a heap with the likeliest first."""

    def __init__(self) -> None:
        self.heap: list[_Visit] = []
        self._order = itertools.count()

    def add(self, chance: float, fork: Fork | Halt, needs_case: bool = False) -> None:
        if isinstance(fork, Fork) and chance >= _LEAST_CHANCE:
            heapq.heappush(self.heap, _Visit(-chance, next(self._order), fork, needs_case))


class Lookahead:
    def __init__(self, jobs: int, cancel: Cancel) -> None:
        self._jobs, self._cancel = jobs, Cancel(cancel)
        # For probes, for their cases, and for those that are ending.
        self._pool = ThreadPoolExecutor(3 * jobs)
        self._odds = Odds()
        self._probes: dict[Hashable, _UnderWay] = {}
        self._rules: object = None

    def close(self) -> None:
        self._cancel.set()
        self._pool.shutdown()

    def result(self, fork: Fork, oracle: Oracle) -> Tried | None:
        """Wait for the probe of one fork, and meanwhile keep the other jobs busy below it."""
        if self._jobs == 1:
            return Contender(fork.attempt, fork.best.case, oracle).run(self._cancel)
        if oracle.rules != self._rules:  # what was judged under other rules does not count
            self._rules = oracle.rules
            self._keep_only(set())
        while True:
            probe = self._probe(fork, oracle)
            if probe.result.done():
                self._learn()
                return probe.result.result()
            self._learn()
            self._keep_only(self._start_likeliest(fork, oracle))
            wait([probe.result, *self._under_way()], _POLL, FIRST_COMPLETED)
            self._cancel.check()

    def _start_likeliest(self, root: Fork, oracle: Oracle) -> set[Hashable]:
        """Walk the tree from its likeliest fork on, until each job has a probe. Return what was reached."""
        busy = {root.key}
        reached, agenda, visits = set(busy), _Agenda(), 0
        agenda.add(1.0, root)
        while agenda.heap and visits < _MOST_VISITS * self._jobs:
            visit = heapq.heappop(agenda.heap)
            fork, is_full = visit.fork, len(busy) >= self._jobs
            visits += 1
            if is_full and fork.key not in self._probes:
                break
            probe = self._probe(fork, oracle)
            reached.add(fork.key)
            if is_full and visit.needs_case and not probe.case_ahead:
                break
            self._go_below(visit, probe, agenda, busy)
        return reached

    def _go_below(self, visit: _Visit, probe: _UnderWay, agenda: _Agenda, busy: set[Hashable]) -> None:
        """Add what may follow a fork to the agenda, and its work that is still running to `busy`."""
        chance, fork = -visit.unlikeliness, visit.fork
        if visit.needs_case:
            probe.case_ahead = probe.case_ahead or self._pool.submit(
                probe.contender.if_accepted, probe.cancel
            )
            if not probe.case_ahead.done():
                busy.add((fork.key, "its case is being made"))
            elif case := _outcome(probe.case_ahead):
                agenda.add(chance, fork.if_accepted(Best(case, fork.best.hint)))
        elif not probe.result.done():
            busy.add(fork.key)
            is_illegal = probe.case_ahead and probe.case_ahead.done() and not _outcome(probe.case_ahead)
            odds = 0 if is_illegal else self._odds.of(fork.attempt)
            agenda.add(chance * odds, fork, needs_case=True)
            agenda.add(chance * (1 - odds), fork.if_refused(passes=not is_illegal))
        else:
            agenda.add(chance, fork.after(_outcome(probe.result)))

    def _probe(self, fork: Fork, oracle: Oracle) -> _UnderWay:
        if fork.key not in self._probes:
            contender, cancel = Contender(fork.attempt, fork.best.case, oracle), Cancel(self._cancel)
            self._probes[fork.key] = _UnderWay(
                fork.attempt, contender, cancel, self._pool.submit(contender.run, cancel)
            )
        return self._probes[fork.key]

    def _under_way(self) -> list[Future[Any]]:
        futures = (future for probe in self._probes.values() for future in (probe.result, probe.case_ahead))
        return [future for future in futures if future and not future.done()]

    def _learn(self) -> None:
        for probe in self._probes.values():
            if probe.result.done() and not probe.is_learnt:
                probe.is_learnt = True
                if tried := _outcome(probe.result):
                    self._odds.learn(probe.attempt, tried.is_better)

    def _keep_only(self, keys: set[Hashable]) -> None:
        for key in self._probes.keys() - keys:
            self._probes.pop(key).cancel.set()


def _outcome(future: Future[Any]) -> Any:
    """A probe's error matters only once the search asks for that probe."""
    return None if future.exception() else future.result()
