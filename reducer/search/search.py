"""Run passes against an oracle until none of them makes the case smaller."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from reducer.core import Case
from reducer.core.plans import Step
from reducer.errors import Cancelled
from reducer.experiments.change import Change
from reducer.oracle.oracle import Answer, Oracle, Verdict
from reducer.passes import Phase, Schedule, Strategy
from reducer.search import curing, statistics
from reducer.search.anchoring import anchored, may_anchor
from reducer.search.attempts import Attempt, Best
from reducer.search.leaping import leap, may_leap
from reducer.search.lessons import Lessons
from reducer.search.lookahead import Lookahead
from reducer.search.numbers import NumberWatch
from reducer.search.route import Fork, Halt, Route
from reducer.search.statistics import Probe
from reducer.search.trying import Tried
from reducer.system.process import Cancel

_MOST_OTHERS = 10
_OTHER_BYTES = 20 << 20


@dataclass(frozen=True)
class SearchState:
    oracle: Oracle
    history: tuple[Verdict, ...]  # the accepted verdicts, each smaller than the one before
    others: tuple[Verdict, ...] = ()  # the smallest case of each other failure that was met
    probes: tuple[Probe, ...] = ()
    seconds: float = 0.0
    stopped: bool = False  # before the fixpoint
    numbers: NumberWatch = field(default_factory=NumberWatch)
    other_backends: Callable[[], Iterable[Change]] = tuple  # one on which the original passes is a cure
    known: curing.KnownCures | None = None  # None until they have been looked for
    unoptimised: Case | None = None  # the last case with the user's own ops, if later ones have the tool's

    @property
    def best(self) -> Case:
        return self.history[-1].case


def search(
    start: SearchState, schedule: Schedule, jobs: int, cancel: Cancel
) -> Generator[SearchState, None, None]:
    """Yield the state at the start and after each probe. The last one is at the fixpoint, or is `stopped`."""
    run, started = _Search(replace(start, stopped=False), jobs, cancel), time.monotonic()
    try:
        yield run.state
        yield from run.through(schedule)
    except Cancelled:
        run.state = replace(run.state, stopped=True)
    finally:
        run.lookahead.close()
    yield replace(run.state, seconds=start.seconds + time.monotonic() - started)


def step_back(state: SearchState, cancel: Cancel) -> SearchState:
    """Return to the smallest accepted case that a more careful oracle still accepts."""
    oracle = replace(state.oracle, prober=state.oracle.prober.more_careful(state.best, cancel))
    low, high = 0, len(state.history) - 1
    while low < high:
        middle = (low + high + 1) // 2
        case, failure = state.history[middle].case, state.history[middle].failure
        if oracle.locked_to(failure).judge(case, case, cancel).answer is Answer.SAME:
            low = middle
        else:
            high = middle - 1
    return replace(
        state, oracle=oracle.locked_to(state.history[low].failure), history=state.history[: low + 1]
    )


class _Search:
    """The loop of one search. Only its own thread changes `state`, and only with results that are due."""

    def __init__(self, state: SearchState, jobs: int, cancel: Cancel) -> None:
        self.state = state
        self._jobs = jobs
        self._cancel = cancel
        self.lookahead = Lookahead(jobs, cancel)

    def through(self, schedule: Schedule) -> Iterator[SearchState]:
        """Go through the schedule, and once more if the tool's earlier optimisations leave a smaller case."""
        yield from self._through(schedule)
        state = self.state
        known = state.known if any(phase.holds_cause for phase in schedule) else None
        if known and (verdict := curing.before_the_last(state.oracle, known, state.best, self._cancel)):
            self.state = replace(state, history=(*state.history, verdict), unoptimised=state.best)
            yield from self._through(schedule)

    def _through(self, schedule: Schedule) -> Iterator[SearchState]:
        last = max((at + 1 for at, phase in enumerate(schedule) if phase.passes), default=0)
        route, halt = Route(schedule[:last], self._needs_runs), Halt(0, Lessons())
        while halt.phase < last:
            phase = schedule[halt.phase]
            self._prepare(phase)
            if phase.at_once:
                yield from self._leap(phase.passes)
            halt = yield from self._walk(
                route.start(halt.phase, Best.of(self.state.history[-1]), halt.lessons)
            )

    def _needs_runs(self, phase: Phase, case: Case) -> bool:
        is_to_anchor = phase.holds_cause and may_anchor(self.state.oracle, case)
        is_to_cure = self._is_to_cure(phase, case)
        return phase.takes_hint or is_to_anchor or is_to_cure or (phase.at_once and may_leap(case))

    def _is_to_cure(self, phase: Phase, case: Case) -> bool:
        oracle = self.state.oracle
        is_due = (phase.takes_hint or phase.holds_cause) and self.state.known is None
        return is_due and oracle.has_cause is None and curing.is_affordable(oracle, case)

    def _hold_to_cure(self) -> None:
        state, cases = self.state, [verdict.case for verdict in self.state.history]
        oracle, known, at = curing.held_to_a_cure(state.oracle, cases, state.other_backends, self._cancel)
        self.state = replace(state, oracle=oracle, known=known, history=state.history[: at + 1])

    def _prepare(self, phase: Phase) -> None:
        if self._is_to_cure(phase, self.state.best):
            self._hold_to_cure()
        state, last = self.state, self.state.history[-1]
        if phase.takes_hint and last.failure:
            hinted = state.oracle.prober.with_hint(last.failure, last.case, self._cancel)
            self.state = replace(state, history=(*state.history[:-1], replace(last, failure=hinted)))
        if phase.holds_cause and may_anchor(state.oracle, state.best):
            history = self.state.history
            oracle, at = anchored(state.oracle, [one.case for one in history], self._jobs, self._cancel)
            self.state = replace(self.state, oracle=oracle, history=history[: at + 1])

    def _leap(self, strategies: Sequence[Strategy]) -> Iterator[SearchState]:
        if found := leap(strategies, Best.of(self.state.history[-1]), self.state.oracle, self._cancel):
            attempt, tried = found
            self._record(
                attempt, self._with_numbers_checked(tried, attempt.step) if tried.is_better else tried
            )
            yield self.state

    def _walk(self, fork: Fork | Halt) -> Generator[SearchState, None, Halt]:
        while isinstance(fork, Fork):
            tried = self.lookahead.result(fork, self.state.oracle)
            if tried is not None:
                if tried.is_better:
                    tried = self._with_numbers_checked(tried, fork.attempt.step)
                self._record(fork.attempt, tried)
                yield self.state
            fork = fork.after(tried)
        return fork

    def _with_numbers_checked(self, result: Tried, step: Step) -> Tried:
        """This depends on the results before it, so it cannot be part of a probe that runs ahead."""
        state, verdict = self.state, result.verdict
        assert verdict is not None
        if verdict.failure is None or not state.oracle.failure.signature.numbers:
            return result
        self.state = replace(state, numbers=state.numbers.after(state.history[-1], verdict))
        if state.numbers.allows(state.history[-1], verdict, step):
            return result
        return replace(result, verdict=replace(verdict, answer=Answer.DIFFERENT), is_better=False)

    def _record(self, attempt: Attempt, result: Tried) -> None:
        state, verdict, accepted = self.state, result.verdict, result.is_better
        program = (verdict.case if verdict else attempt.base).program
        word = verdict.answer.value if verdict else statistics.ERROR
        probe = Probe(
            attempt.strategy,
            statistics.describe(attempt.step),
            program.nodes,
            program.bytes,
            statistics.ACCEPTED if accepted else word,
            result.seconds,
            state.best.program.nodes - program.nodes if accepted else 0,
            result.error,
        )
        if verdict is not None and accepted:
            state = replace(state, oracle=state.oracle.after(verdict), history=(*state.history, verdict))
        elif verdict is not None and verdict.answer is Answer.PASSES:
            state = replace(state, oracle=state.oracle.after(verdict))
        elif verdict is not None and verdict.answer is Answer.DIFFERENT:
            state = replace(state, others=_with_other(state, verdict))
        self.state = replace(state, probes=(*state.probes, probe))


def _with_other(state: SearchState, verdict: Verdict) -> tuple[Verdict, ...]:
    assert verdict.failure is not None
    failure, others = verdict.failure, list(state.others)
    if verdict.case.program.bytes > _OTHER_BYTES or failure.is_like(state.oracle.failure):
        return state.others
    for index, other in enumerate(others):
        if other.failure and other.failure.is_like(failure):
            others[index] = min(other, verdict, key=lambda one: one.case.size)
            return tuple(others)
    return (*others, verdict)[:_MOST_OTHERS]
