"""The attempts of a whole schedule as a tree: each is refused or accepted, and that decides the next.

The tree follows from the strategies and the verdicts alone. So other cores can probe ahead in it, past the
end of a round or a phase, and the search still takes the same path at any number of jobs.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from reducer.core import Case
from reducer.oracle.oracle import Answer
from reducer.passes import Phase, Schedule
from reducer.search.attempts import Attempt, Best, attempts
from reducer.search.lessons import Lessons
from reducer.search.trying import Tried


@dataclass(frozen=True)
class Route:
    schedule: Schedule
    needs_runs: Callable[[Phase, Case], bool]  # whether a phase starts with runs that are not in the tree

    def start(self, phase: int, best: Best, lessons: Lessons) -> Fork | Halt:
        """Return the first attempt of a phase whose own runs are done."""
        return _Round(self, phase, best, lessons).begin()


@dataclass(frozen=True)
class Halt:
    """The tree ends before this phase. That is the end of the search if the schedule has no more."""

    phase: int
    lessons: Lessons


@dataclass(frozen=True)
class _Round:
    """The passes of one phase take their turns on one case."""

    route: Route
    phase: int
    best: Best
    lessons: Lessons
    guessed: tuple[Attempt, ...] = ()  # those that were left out as hopeless

    def begin(self) -> Fork | Halt:
        phase = self.route.schedule[self.phase]
        return self.next_of(attempts(() if phase.at_once else phase.passes, self.best))

    def next_of(self, coming: Iterator[Attempt]) -> Fork | Halt:
        guessed = list(self.guessed)
        for attempt in coming:
            if self.lessons.is_known(attempt):
                continue
            if not self.lessons.is_hopeless(attempt):
                return Fork(attempt, replace(self, guessed=tuple(guessed)), coming)
            guessed.append(attempt)
        if guessed and not self._is_repeated_later():
            return replace(self, lessons=self.lessons.doubting(guessed), guessed=()).begin()
        return self._next_phase()

    def _is_repeated_later(self) -> bool:
        """Return whether the next phase has these passes too, and so gives their guesses a try."""
        phase, *later = self.route.schedule[self.phase :]
        following = next((one.passes for one in later if one.passes and not one.at_once), ())
        return set(phase.passes) <= set(following)

    def _next_phase(self) -> Fork | Halt:
        route, phase, lessons = self.route, self.phase + 1, self.lessons
        if phase == len(route.schedule) or route.needs_runs(route.schedule[phase], self.best.case):
            return Halt(phase, lessons)
        return route.start(phase, self.best, lessons)


class Fork:
    """An attempt in the tree. What lies below it is worked out when it is first asked for."""

    def __init__(self, attempt: Attempt, round_: _Round, coming: Iterator[Attempt]) -> None:
        self.attempt, self.best, self._round, self._coming = attempt, round_.best, round_, coming
        self._below: dict[Hashable, Fork | Halt] = {}

    def after(self, tried: Tried | None) -> Fork | Halt:
        """`tried` is None where the edits gave no smaller case."""
        if tried is None:
            return self._if_idle
        if tried.verdict and tried.is_better:
            return self.if_accepted(Best.of(tried.verdict))
        return self.if_refused(passes=bool(tried.verdict and tried.verdict.answer is Answer.PASSES))

    def if_accepted(self, best: Best) -> Fork | Halt:
        key = _identity(best.case), best.hint
        if key not in self._below:
            lessons = self._round.lessons.after_acceptance(self.attempt, best.case)
            following = replace(self._round, best=best, lessons=lessons, guessed=())
            self._below[key] = following.next_of(self.attempt.then(best))
        return self._below[key]

    def if_refused(self, passes: bool) -> Fork | Halt:
        if passes not in self._below:
            lessons = self._round.lessons.after_refusal(self.attempt, passes)
            self._below[passes] = replace(self._round, lessons=lessons).next_of(self._copy_of_coming())
        return self._below[passes]

    @cached_property
    def _if_idle(self) -> Fork | Halt:
        return self._round.next_of(self._copy_of_coming())

    def _copy_of_coming(self) -> Iterator[Attempt]:
        """Each kind of refusal goes on with the same attempts."""
        self._coming, copy = itertools.tee(self._coming)
        return copy

    @cached_property
    def key(self) -> Hashable:
        """Equal for two forks that have the same probe."""
        return _identity(self.attempt.base), self.attempt.step, self.best.case.size


def _identity(case: Case) -> Hashable:
    return case.digest, case.ran
