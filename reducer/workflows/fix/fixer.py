"""Repair one bug after another, until the whole model passes or nothing helps."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reducer.bundle import results
from reducer.core import Case
from reducer.diagnose.expectations import is_reducible
from reducer.errors import BadInput
from reducer.failures.failure import Failure
from reducer.job import Job
from reducer.oracle.budget import Budget
from reducer.oracle.cache import Cache
from reducer.progress import Progress
from reducer.repairs.cures import Cures
from reducer.repairs.meaning import Kept, Meaning
from reducer.repairs.steps import Applied, Chain, ChangeFlag, FixSizes, Rewrite, Step, apply_all
from reducer.stages import STAGES
from reducer.system.process import Cancel
from reducer.workflows.fix.bugs import Reproducer, Reproducers
from reducer.workflows.fix.checking import Checked, Checker
from reducer.workflows.fix.record import Bug, Taken

_MOST_BUGS = 40
# Each of these tries costs a run of the whole model, and each retreat a reduction too.
_MOST_FRUITLESS = 3  # cures of the small case that change nothing for the whole
_MOST_BLIND = 8  # steps that could not be tried on the small case
_MOST_RETREATS = 3


@dataclass(frozen=True)
class State:
    case: Case
    taken: tuple[Taken, ...]
    checked: Checked
    kept: Kept
    blocker: Bug | None = None  # once its failure has been reduced
    blocked_at: frozenset[tuple[str, str]] = frozenset()  # the ids and kinds of that bug's ops
    is_repeat: bool = False  # that bug is one that an earlier step was meant to avoid

    @property
    def progress(self) -> tuple[int, int]:
        """The stage that fails, and within it the number of steps, each of which got past a bug."""
        failure = self.checked.failure
        return STAGES.index(failure.stage) if failure else len(STAGES), len(self.taken)


class Fixer:
    """It keeps nothing of its own between runs: with the cache, the same command takes the same way again.

    `kept` is the record for the job's own case, which --opset or --static may have changed.
    """

    def __init__(
        self, job: Job, meaning: Meaning, kept: Kept, folder: Path, cache: Cache, cancel: Cancel
    ) -> None:
        self._job = job
        self._meaning = meaning
        self._kept = kept
        self._budget = Budget(job, cache, cancel)
        self._reproducers = Reproducers(job, folder, cache, cancel)
        self._retreats = 0
        self.checker = Checker(job, meaning, cache, cancel)
        self._bugs: dict[tuple[str, str], Bug] = {}
        self.best: State  # so far

    def start(self, known: Sequence[Taken]) -> None:
        """Check the model after the steps of a recipe, or else as it is."""
        state = self.state_after(known) if known else None
        if known and state is None:
            self._job.reporter.note(
                "the known steps do not hold for this model or toolchain, so the search starts afresh"
            )
        case = self._job.case
        self.best = state or State(case, (), self.checker.check(case, is_due=True), self._kept)

    def _keep(self, state: State) -> None:
        if state.taken != self.best.taken:
            rules = ", ".join(one.step.rule for one in state.taken)
            self._job.reporter.show(Progress(note=f"steps so far: {rules or 'none'}"))
        self.best = state

    def state_after(self, taken: Sequence[Taken], start: State | None = None) -> State | None:
        """Return the state after these steps, or None if they change what the model computes."""
        case, before = (start.case, start.taken) if start else (self._job.case, ())
        applied = apply_all([one.step for one in taken], case)
        avoided = {id(one.step): one.avoids for one in taken}
        done = tuple(Taken(step, result.places, avoided[id(step)]) for step, result in applied)
        changed = applied[-1][1].case if applied else case
        if start and not applied:
            return None
        if start:
            self._show(f"trying {', '.join(step.rule for step, _ in applied)} on the whole model")
        kept = start.kept if start else self._kept
        if changed.program is not case.program:
            found = self._meaning_after(case, applied)
            if found.objection:
                rules = ", ".join(step.rule for step, _ in applied)
                self._job.reporter.note(f"{rules} is not used, since {found.objection}")
                return None
            kept = replace(found, ops=kept.ops + found.ops)
        try:
            checked = self.checker.check(changed)
        except BadInput:  # such as a flag that this release lacks
            return None
        if start and checked.hides_failure_of(start.checked):
            return None
        return State(changed, (*before, *done), checked, kept)

    def _meaning_after(self, start: Case, applied: Sequence[tuple[Step, Applied]]) -> Kept:
        """With no samples to compare the whole on, a step may at most write the same graph more plainly."""
        plain = {rule.name for rule in start.program.rules if rule.is_plain}
        is_plain = all(step.rule in plain for step, _ in applied if isinstance(step, Rewrite))
        if not (self._meaning.samples or is_plain):
            return Kept(objection="no reference can check it")
        return self._meaning.after_steps(start, applied, self._budget)

    def go_on(self, state: State, avoided: frozenset[Bug] = frozenset()) -> State:
        """Return the furthest state that can be reached from this one."""
        if state.checked.passes or len(self._bugs) >= _MOST_BUGS:
            return state
        if remedied := self._with_known_remedy(state):
            return self.go_on(remedied, avoided)
        failure = state.checked.failure
        if failure is None or failure.excuse:
            return self._without_rounding(state) or state
        bug, reproducer = self._reduce(state)
        if reproducer is None:
            return replace(state, blocker=bug)
        cures = Cures(reproducer.session, self._budget, only_plain=not self._meaning.samples)
        ops = frozenset((op.id, op.kind) for op in cures.small.graph.ops.values())
        best = replace(state, blocker=bug, blocked_at=ops, is_repeat=bug in avoided)
        if best.is_repeat:
            return best
        self._keep(best)
        met: set[Bug | None] = set()  # a bug that is behind two different steps is the doing of neither
        for moved in self._moves(state, cures, bug):
            if not _fails_alike(moved, state):
                self._keep(moved)
            reached = self.go_on(moved, avoided | {bug})
            is_futile = reached.is_repeat or _is_blocked_by_new_op(reached, state, moved)
            is_old_blocker = reached.blocker is not None and reached.blocker in met
            met.add(reached.blocker)
            is_further = not is_futile and reached.progress > best.progress
            if reached.checked.passes or is_further:
                best = reached
                words = " Then: ".join(one.step.description for one in moved.taken[len(state.taken) :])
                self._reproducers.add_workaround(reproducer, words)
            self._keep(best)
            may_be_to_blame = is_futile or (_is_sweeping(moved, state) and not is_old_blocker)
            if reached.checked.passes or not may_be_to_blame or self._retreats == _MOST_RETREATS:
                break
            self._retreats += 1
        return best

    def drop_needless_steps(self) -> None:
        """Take each step that the best state can do without out of it. A later one may cover an earlier."""
        for one in self.best.taken:
            state = self.best
            rest = [other for other in state.taken if other.step != one.step]
            if len(rest) == len(state.taken):
                continue
            if state.checked.passes:  # the check with stock tools matters more, and has to fit in too
                self._budget.require(2 * self.checker.seconds)
            self._show(f"trying without {one.step.rule}")
            shorter = self.state_after(rest)
            # Only a run of the stage that a step is for can show that it is not needed.
            if shorter is None or shorter.checked.stage_of(one.bug) == "not run":
                continue
            if shorter.checked.passes or _fails_alike(shorter, state, exactly=True):
                self._keep(replace(shorter, blocker=state.blocker if not shorter.checked.passes else None))

    def _reduce(self, state: State) -> tuple[Bug, Reproducer | None]:
        baseline, failure = state.checked.baseline, state.checked.failure
        assert failure is not None
        self._job.reporter.show(Progress(note=f"{failure.stage} fails: {failure.headline[:160]}"))
        if not is_reducible(baseline):
            return Bug(results.nothing_to_reduce(baseline).message, failure.stage), None
        reproducer = self._reproducers.of(baseline)
        result = reproducer.result
        bug = Bug(
            result.title or failure.headline, failure.stage, reproducer.bundle, state.checked.is_on_stand_in
        )
        bug = self._bugs.setdefault((str(result.signature), repr(result.replay["pattern"])), bug)
        return bug, replace(reproducer, bundle=bug.bundle or reproducer.bundle)

    def _moves(self, state: State, cures: Cures, bug: Bug) -> Iterator[State]:
        """Yield the states in which the whole model has got past the bug, the most likely first."""
        fruitless: list[State] = []
        for trial in cures.all(self._job.options.dims if not self._job.options.static else {}):
            moved = self._tried(state, trial.chain, bug)
            if moved and not _fails_alike(moved, state):
                yield moved
            elif moved:
                fruitless.append(moved)
            if len(fruitless) == _MOST_FRUITLESS:
                break
        # The same words may come from a second bug, which only another reduction can show.
        yield from fruitless[:1]
        blind = (self._tried(state, chain, bug) for chain in self._blind_chains(state, cures))
        for moved in itertools.islice(filter(None, blind), _MOST_BLIND):
            if not _fails_alike(moved, state):
                yield moved

    def _blind_chains(self, state: State, cures: Cures) -> Iterator[Chain]:
        """Yield what the small case could not judge, and what took it only as far as another bug."""
        sizes = [step for step in cures.unsuited if isinstance(step, FixSizes)]
        yield from ((step,) for step in cures.unsuited if step not in sizes)
        general = [rule for rule in state.case.program.rules if not (rule.is_local or rule.is_plain)]
        for step in sizes:
            yield (step,)
            yield from ((step, Rewrite(rule.name, rule.description)) for rule in general)
        later = [trial for trial in cures.halfway if _is_later(trial.observation.failure, state)]
        yield from (trial.chain for trial in later)

    def _tried(self, state: State, chain: Chain, bug: Bug | None) -> State | None:
        """Apply a chain where the pattern occurs, and if that is not enough, to all ops of its kinds."""
        moved = None
        widened = tuple(step.widened() for step in chain)
        for steps in [chain] if widened == chain else [chain, widened]:
            tried = self.state_after([Taken(step, (), bug) for step in steps], state)
            if tried:
                moved = tried
                if not _fails_alike(moved, state):
                    break
        return moved

    def _with_known_remedy(self, state: State) -> State | None:
        """Return the state with the flags that the toolchain itself says that the model needs."""
        baseline, toolchain = state.checked.baseline, self._job.toolchain
        found = toolchain.runtime.precision_flag(state.case) if toolchain.runtime else None
        if state.checked.obstacle and found:
            flag, effect = found
            step = ChangeFlag(flag.kind, "", str(flag), f"Use {flag}.")
            return self._tried(
                state, (step,), Bug(effect, STAGES[-1], on_stand_in=state.checked.is_on_stand_in)
            )
        if baseline.too_large:
            steps = (ChangeFlag("import", "", name, f"Use {name}.") for name in toolchain.large_model_flags)
            return self._tried(state, tuple(steps), Bug(baseline.too_large, STAGES[0]))
        return None

    def _without_rounding(self, state: State) -> State | None:
        """An overflow, or noise beyond the user's tolerance, has no culprit. All gets more precision."""
        if state.checked.failure is None:
            return None
        bug = Bug("rounding beyond the tolerance", STAGES[-1], on_stand_in=state.checked.is_on_stand_in)
        for rule in state.case.program.rules:
            tried = self._tried(state, (Rewrite(rule.name, rule.description),), bug) if rule.widens else None
            if tried and tried.checked.passes:
                return tried
        return None

    def _show(self, activity: str) -> None:
        self._job.reporter.show(Progress(activity))


def _fails_alike(one: State, other: State, exactly: bool = False) -> bool:
    ours, theirs = one.checked.failure, other.checked.failure
    if ours is None or theirs is None:
        return ours is theirs and one.checked.obstacle == other.checked.obstacle
    is_alike = (
        ours.stage == theirs.stage and theirs.is_like(ours) and bool(ours.excuse) == bool(theirs.excuse)
    )
    return is_alike and (not exactly or (ours.is_diagnostic and ours.hint == theirs.hint))


def _is_later(failure: Failure | None, state: State) -> bool:
    return failure is not None and STAGES.index(failure.stage) >= state.progress[0]


def _is_blocked_by_new_op(reached: State, before: State, moved: State) -> bool:
    """Return whether a step has only traded its bug for one in the ops that it brought in."""
    old = {(op.id, op.kind) for op in before.case.graph.ops.values()}
    new = {(op.id, op.kind) for op in moved.case.graph.ops.values()} - old
    return bool(reached.blocked_at & new) or reached.progress[0] < before.progress[0]


def _is_sweeping(moved: State, before: State) -> bool:
    """Return whether a step reached so far that any later bug may be its doing."""
    steps = [one.step for one in moved.taken[len(before.taken) :]]
    return any(not isinstance(step, Rewrite) or not step.at for step in steps)
