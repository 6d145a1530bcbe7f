"""Repair one bug after another, until the whole model passes or nothing helps."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from reducer.bundle import results
from reducer.core import Case
from reducer.core.repairs import NotApplicable
from reducer.diagnose.baseline import failing_with
from reducer.diagnose.expectations import is_reducible
from reducer.experiments.steps import Rewrite, name_of
from reducer.failures.failure import Failure
from reducer.progress import Progress
from reducer.repairs.cures import Cures
from reducer.search.session import Session
from reducer.stages import NUMERICS
from reducer.workflows.fix.bugs import Reproducers
from reducer.workflows.fix.moves import Moves
from reducer.workflows.fix.record import Bug, Taken
from reducer.workflows.fix.states import State, Stepper, is_large
from reducer.workflows.fix.sweep import steps_for_parts

_MOST_BUGS = 40
_MOST_RETREATS = 3  # each costs a run of the whole model, and a reduction


class Fixer:
    """It keeps nothing of its own between runs: with the cache, the same command takes the same way again."""

    def __init__(
        self, stepper: Stepper, reproducers: Reproducers, start: State, is_whole: bool = True
    ) -> None:
        self._job, self._stepper, self._reproducers = stepper.job, stepper, reproducers
        self._is_whole = is_whole
        self._has_swept = False
        self._retreats = 0
        self.best = start  # so far, for a run that is stopped

    def repair(self) -> State:
        self.best = self.go_on(self.best)
        return self.best

    def go_on(self, state: State, avoided: frozenset[Bug] = frozenset()) -> State:
        """Return the furthest state that can be reached. The steps so far were meant to avoid `avoided`."""
        failure, moves = state.checked.failure, Moves(self._stepper, state)
        if state.checked.passes or len(self._reproducers.met) >= _MOST_BUGS:
            return state
        if remedied := moves.by_known_remedy():
            return self.go_on(remedied, avoided)
        if failure is None:
            return state
        if failure.excuse and (wider := moves.by_wider_regions(failure)):
            return self.go_on(self._keep(wider), avoided)
        if failure.excuse:
            return moves.by_more_precision() or replace(state, tried=moves.outcomes())
        self._job.reporter.show(Progress(note=f"{failure.stage} fails: {failure.headline[:160]}"))
        baseline = state.checked.baseline
        if not is_reducible(baseline):
            return replace(state, blocker=Bug(results.nothing_to_reduce(baseline).message, failure.stage))
        for moved in self._shortcuts(state, moves) if self._is_whole and is_large(state.case) else ():
            reached = self.go_on(self._keep(moved), avoided)
            if reached.checked.passes or not _has_traded_bugs(state, moved, reached):
                return reached
        return self._by_culprit(state, avoided)

    def _shortcuts(self, state: State, moves: Moves) -> Iterator[State]:
        """Yield the ways on that need no reduction of the whole model."""
        reproducer = self._reproducers.unreduced(state.checked.baseline, state.checked.is_on_stand_in)
        yield from moves.by_usual_remedies(reproducer.bug)
        if not self._has_swept:
            steps = steps_for_parts(self._stepper, state, self._repaired_aside)
            self._has_swept = bool(steps)  # what fails after them is a bug that the cuts hide
            with contextlib.suppress(NotApplicable):
                yield from [self._stepper.further(state, steps)] if steps else []
        # Wrong numbers that no part shows need ops that lie far apart, so each probe would be a large one.
        if reproducer.bug.stage == NUMERICS:
            self._job.reporter.show(Progress("looking for the first value that differs"))
            if op := reproducer.first_wrong_op():
                yield from moves.by_rules_for(op.kind, reproducer.bug)

    def _repaired_aside(self, stepper: Stepper, state: State) -> State:
        """Return how far a part or a doubtful move gets. The best state so far stays as it is."""
        return Fixer(stepper, self._reproducers, state, is_whole=False).repair()

    def _by_culprit(self, state: State, avoided: frozenset[Bug]) -> State:
        """If nothing repairs the culprit as it is, the rest of the reduction may show another way."""
        bug, reproducer = self._reproducers.with_culprit(state.checked.baseline, state.checked.is_on_stand_in)
        culprit = reproducer.culprit()
        blocked = replace(state, blocker=bug, blocked_at=_ops(culprit.small))
        if bug in avoided:
            return blocked
        reached = self._past_bug(blocked, bug, culprit, avoided)
        if reached.taken == blocked.taken:
            smallest = reproducer.smallest()
            if smallest.small is not culprit.small:
                return self._past_bug(
                    replace(blocked, blocked_at=_ops(smallest.small)), bug, smallest, avoided
                )
        return reached

    def _past_bug(self, blocked: State, bug: Bug, session: Session, avoided: frozenset[Bug]) -> State:
        """Take the first step that gets past a bug, and go on from there.

        If that ends at a bug which the step may have caused, retreat and take the next one.
        """
        moves = Moves(self._stepper, blocked)
        cures = Cures(session, self._stepper.budget, only_plain=not self._stepper.meaning.samples)
        best, avoided = self._keep(blocked), avoided | {bug}
        met: list[Bug] = []  # behind earlier steps; one that is behind two steps is the doing of neither
        for moved in moves.past(bug, cures):
            if not moved.fails_like(blocked):
                self._keep(moved)
            reached = self.go_on(moved, avoided)
            is_futile = reached.blocker in avoided or _has_traded_bugs(blocked, moved, reached)
            if reached.checked.passes or (not is_futile and reached.progress > best.progress):
                best = reached
            self._keep(best)
            may_be_to_blame = is_futile or (_is_sweeping(blocked, moved) and reached.blocker not in met)
            if reached.checked.passes or not may_be_to_blame or self._retreats == _MOST_RETREATS:
                break
            met += filter(None, [reached.blocker])
            self._retreats += 1
        return replace(best, tried=moves.outcomes(cures.trials)) if best is blocked else best

    def lessen_near_miss(self) -> None:
        """Take one piece after another out of the near miss of a model that passes, as far as that goes."""
        given_up: list[Failure] = []
        while (near_miss := self.best.near_miss) and len(self._reproducers.met) < _MOST_BUGS:
            waiting = [one for one in near_miss.separately() if not any(map(one.is_met_again, given_up))]
            if not waiting:
                return
            before = self.best
            if self._keep(self._without(before, waiting[0])).taken == before.taken:
                given_up.append(waiting[0])

    def _without(self, state: State, piece: Failure) -> State:
        """An op that now runs elsewhere may meet a bug there, which has to be repaired too."""
        self._job.reporter.show(Progress(note=piece.headline))
        bug, reproducer = self._reproducers.with_culprit(failing_with(state.checked.baseline, piece), False)
        moves = Moves(self._stepper, state)
        cures = Cures(reproducer.culprit(), self._stepper.budget, not self._stepper.meaning.samples)
        for moved in moves.by_cures(bug, cures):
            reached = self._repaired_aside(self._stepper, moved)
            if reached.checked.passes and reached.shortfall < state.shortfall:
                return reached
        return state if state.blocker else replace(state, blocker=bug, tried=moves.outcomes(cures.trials))

    def drop_needless_steps(self, known: Sequence[Taken]) -> None:
        """Take each step that the best state can do without out of it. A later one may cover an earlier."""
        lasting = [one.step for one in known if one.is_for_numbers]
        for one in (one for one in self.best.taken if one.step not in lasting):
            state = self.best
            rest = [other for other in state.taken if other.step != one.step]
            if len(rest) == len(state.taken):
                continue
            self._job.reporter.show(Progress(f"trying without {name_of(one.step)}"))
            with contextlib.suppress(NotApplicable):
                shorter = self._stepper.from_start(rest)
                if _widened(shorter.taken) != _widened(rest):
                    continue  # the step makes the nodes that a later one keeps from overflowing
                if shorter.checked.stage_of(one.bug) == "not run":
                    continue  # only a run of the stage that a step is for can show that it is not needed
                if _gets_further(shorter, state):
                    self._keep(shorter)
                elif _gets_as_far(shorter, state):
                    self._keep(replace(shorter, blocker=state.blocker, tried=state.tried))

    def follow(self, better: Iterable[State]) -> None:
        """Take each of these states as the best, as it comes."""
        for state in better:
            self._keep(state)

    def _keep(self, state: State) -> State:
        if state.taken != self.best.taken:
            rules = ", ".join(name_of(one.step) for one in state.taken)
            self._job.reporter.show(Progress(note=f"steps so far: {rules or 'none'}"))
        self.best = state
        return state


def _ops(case: Case) -> frozenset[tuple[str, str]]:
    return frozenset((op.id, op.kind) for op in case.graph.ops.values())


def _gets_further(shorter: State, state: State) -> bool:
    return shorter.checked.passes and (not state.checked.passes or shorter.shortfall < state.shortfall)


def _gets_as_far(shorter: State, state: State) -> bool:
    if shorter.checked.passes:
        return shorter.shortfall == state.shortfall
    return shorter.fails_at_the_place_of(state)


def _widened(taken: Sequence[Taken]) -> set[str]:
    return {place for one in taken if one.is_for_numbers for place in one.places}


def _has_traded_bugs(before: State, moved: State, reached: State) -> bool:
    """Return whether a step has led to an earlier stage, or to a bug in the ops that it brought in."""
    new = _ops(moved.case) - _ops(before.case)
    return bool(reached.blocked_at & new) or reached.progress[0] < before.progress[0]


def _is_sweeping(before: State, moved: State) -> bool:
    """Return whether a step has changed the whole model, so that any later bug may be its doing."""
    steps = [one.step for one in moved.taken[len(before.taken) :]]
    return any(not isinstance(step, Rewrite) or not (step.at or step.ops) for step in steps)
