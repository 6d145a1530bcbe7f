"""The ways on from a model that passes, with time as the measure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from reducer.experiments import catalogue
from reducer.experiments.change import Change
from reducer.experiments.steps import Chain
from reducer.failures.slowdown.builds import NotTimed
from reducer.progress import Progress
from reducer.repairs.parts import Part
from reducer.repairs.speedups import Saving, savings
from reducer.workflows.fix import evidence
from reducer.workflows.fix.moves import Moves
from reducer.workflows.fix.record import Bug, Taken
from reducer.workflows.fix.speed.stopwatch import Stopwatch
from reducer.workflows.fix.speed_record import Gain
from reducer.workflows.fix.states import State, Stepper, is_large

_LEAST_SHARE = 0.1  # of the model's time: that a spot has to take, and that a change has to promise to save
_PRICE_OF_A_STEP = 1.1  # a longer chain comes first only if it is faster by more than noise
_MOST_FRUITLESS = 4  # tries on the whole model for one step. Each costs a compile of it


class _HotPart(NamedTuple):
    part: Part
    kinds: list[str]  # of the ops to rewrite
    share: float  # of the model's time
    name: str


class FasterSteps:
    """Parts show which changes are worth a try. Only the whole model decides which are kept."""

    def __init__(self, stepper: Stepper, stopwatch: Stopwatch) -> None:
        self._stepper, self._stopwatch, self._job = stepper, stopwatch, stepper.job
        self.regression: Bug | None = None  # the slowdown that the steps are for, if it is one
        self.uneven: str | None = None  # a change that helps one size, and is refused as it hurts another
        self._on_the_whole: dict[str, str] = {}  # why each change was not kept, by its advice
        self._on_parts: dict[str, str] = {}
        self._known: dict[object, list[Saving]] = {}
        self._refused: set[Chain] = set()  # on the whole model, since its ops last changed

    @property
    def tried(self) -> dict[str, str]:
        """Why each change was not kept. Those that were tried on the whole model come first."""
        return {
            advice: self._on_the_whole.get(advice) or self._on_parts[advice]
            for advice in self._on_the_whole | self._on_parts
        }

    def next_after(self, state: State) -> State | None:
        """Return the state after the most promising change that holds, if any does."""
        self._stopwatch.keep_only(state)
        moved = (self._after(state, chain) for chain in self._chains(state) if chain not in self._refused)
        return next(filter(None, moved), None)

    def _chains(self, state: State) -> Iterator[Chain]:
        parts = list(self._parts(state))
        yield from self._promising(parts or self._whole(state))
        yield from (change.steps for change in catalogue.other_levels(self._job.toolchain, state.case))
        if parts and self.regression and not is_large(state.case):  # its cause may lie between the ops
            yield from self._promising(self._whole(state))

    def again(self, state: State, known: Sequence[Taken]) -> Iterator[State]:
        """Yield the state after each of a recipe's changes that is still a gain."""
        if known:
            self._stopwatch.keep_only(state)
        for chain in _chains_of(known):
            if moved := self._after(state, chain):
                yield (state := moved)
            else:
                advice = Change.of(*chain).advice
                self._job.reporter.note(f"the recipe's step to {advice} is left out: {self.tried[advice]}")

    def _after(self, state: State, chain: Chain) -> State | None:
        """Return the state after a change, if the model is then clearly faster and still right.

        Where the target cannot be timed, the change comes from a recipe and only has to be right.
        """
        moves, advice = Moves(self._stepper, state), Change.of(*chain).advice
        moved = moves.by_chain(chain, self.regression)
        gain, reason = Gain(), moves.outcomes().get(advice, "does not apply")
        if moved and moved.checked.passes:
            gain, reason = self._judged(state, _for_speed(state, moved, gain))
        if moved is None or reason:
            self._refused.add(chain)
            self._on_the_whole[advice] = reason
            self._stopwatch.keep_only(state)
            self._stepper.checker.keep_only(state.case)
            return None
        if moved.case.program is not state.case.program:
            self._refused.clear()
        self._on_the_whole.pop(advice, None)
        self._on_parts, self.uneven = {}, None
        if gain.times:
            self._job.reporter.show(Progress(note=f"{gain.in_words} if you {advice}"))
        return _for_speed(state, moved, gain)

    def _judged(self, state: State, moved: State) -> tuple[Gain, str]:
        """Return the gain of a state that passes, and the reason if it is not to be kept."""
        if gap := evidence.gap(self._job, self._stepper.meaning, moved, ()):
            return Gain(), f"the model's numbers are then not checked: {gap}"
        if moved.shortfall > state.shortfall:
            return Gain(), "more of the model then runs on the CPU"
        if self._stopwatch.obstacle:
            return Gain(), ""
        try:
            gain, is_faster = self._stopwatch.gain(state, moved)
        except NotTimed as error:
            return Gain(), f"the model then cannot be timed: {error}"
        if not is_faster:
            return gain, f"the model is then {gain.in_words}, which is no clear gain"
        if Gain.together([*(one.gain for one in state.taken if one.gain), gain]).hurts:
            advice = Change.of(*(one.step for one in moved.taken[len(state.taken) :])).advice
            self.uneven = self.uneven or f"{gain.in_words} if you {advice}"
            return gain, f"the model is then {gain.in_words}"
        return gain, ""

    def _promising(self, parts: Sequence[_HotPart]) -> list[Chain]:
        """Return the changes that save time on the parts, the best first."""
        saved: dict[Chain, float] = defaultdict(float)  # as a share of the model's time
        failures: dict[Chain, str] = {}
        for part, kinds, share, where in parts:
            self._job.reporter.show(Progress(f"trying faster forms of {where}"))
            for chain, saving, reason in self._savings(part, kinds):
                saved[chain] += share * saving
                failures |= {chain: f"on {where} alone: {reason}"} if reason else {}
        self._on_parts |= {
            Change.of(*chain).advice: failures.get(chain) or _promise(share) for chain, share in saved.items()
        }
        worthy = [chain for chain, share in saved.items() if share >= _LEAST_SHARE and chain not in failures]
        worthy.sort(key=lambda chain: (1 - saved[chain]) * _PRICE_OF_A_STEP ** len(chain))
        return [chain for chain in worthy if chain not in self._refused][:_MOST_FRUITLESS]

    def _savings(self, part: Part, kinds: list[str]) -> list[Saving]:
        """A part that the last step has left as it was is not timed again."""
        key = part.key, *sorted(array.shape for array in part.sample.inputs.values())
        if key not in self._known:
            session, is_regression = self._stopwatch.session_for(part), self.regression is not None
            self._known[key] = savings(session, kinds, is_regression, self._stepper.budget) if session else []
        return self._known[key]

    def _parts(self, state: State) -> Iterator[_HotPart]:
        spots = self._stopwatch.spots(state)
        for spot in (one for one in spots if one.share >= _LEAST_SHARE or one is spots[0]):
            if part := self._stopwatch.part(state, spot.ops):
                yield _HotPart(part, [spot.kind], spot.share, f"{spot.users_kind} {spot.users_name}")

    def _whole(self, state: State) -> list[_HotPart]:
        """For a tool that has no profile, or a program that cannot be cut."""
        whole, hot = self._stopwatch.part(state, ()), self._stopwatch.spots(state)
        kinds = [spot.kind for spot in hot] or [op.kind for op in state.case.graph.ops.values()]
        return [_HotPart(whole, list(dict.fromkeys(kinds)), 1.0, "the model")] if whole else []


def _for_speed(state: State, moved: State, gain: Gain) -> State:
    """Mark the new steps as being for speed. The last one gets the figures of all."""
    *first, last = moved.taken[len(state.taken) :]
    new = (*(replace(one, gain=Gain()) for one in first), replace(last, gain=gain))
    return replace(moved, taken=(*state.taken, *new))


def _promise(share: float) -> str:
    effect = f"save {share:.0%} of the time" if share >= _LEAST_SHARE else "save little or nothing"
    return f"by the times of the hot ops alone, it would {effect}"


def _chains_of(known: Sequence[Taken]) -> Iterator[Chain]:
    """A step with no times of its own prepares the next."""
    waiting = []
    for one in known:
        waiting.append(one.step)
        if (one.gain and one.gain.times) or one is known[-1]:
            yield tuple(waiting)
            waiting = []
