"""The whole model after some steps, with its checks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from reducer.core import Case
from reducer.core.repairs import NotApplicable
from reducer.errors import BadInput
from reducer.experiments.steps import Applied, Rewrite, Step, apply_all, name_of
from reducer.failures.failure import Failure
from reducer.job import Job
from reducer.progress import Progress, Reporter
from reducer.repairs.meaning import Kept, Meaning
from reducer.repairs.parts import Part
from reducer.stages import BENCHMARK, STAGES
from reducer.system.process import Cancel
from reducer.system.threads import ahead
from reducer.workflows.fix.checking import Checked, Checker
from reducer.workflows.fix.record import Bug, Taken

_MANY_OPS = 300


@dataclass(frozen=True)
class State:
    case: Case
    taken: tuple[Taken, ...]
    checked: Checked
    kept: Kept
    blocker: Bug | None = None  # once its failure has been reduced
    blocked_at: frozenset[tuple[str, str]] = frozenset()  # the ids and kinds of that bug's ops
    tried: Mapping[str, str] = field(default_factory=dict)  # each repair of that bug, and why it is none

    @property
    def progress(self) -> tuple[int, int]:
        """The stage that fails, and within it the number of steps, each of which got past a bug."""
        failure = self.checked.failure
        return STAGES.index(failure.stage) if failure else len(STAGES), len(self.taken)

    @property
    def near_miss(self) -> Failure | None:
        """What is left to repair in a model that passes, such as ops that run on the CPU."""
        seen = self.checked.baseline.observation
        return seen.near_miss if self.checked.passes and seen.extent else None

    @property
    def slowdown(self) -> Bug | None:
        """What keeps a model that passes far slower than its reference."""
        return self.blocker if self.blocker and self.blocker.stage == BENCHMARK else None

    @property
    def shortfall(self) -> tuple[int, bool]:
        """How much of a model that passes is a near miss, and whether that leaves nothing to check."""
        seen = self.checked.baseline.observation
        return seen.extent, seen.unresolved is not None

    @property
    def bugs(self) -> list[Bug]:
        return list(dict.fromkeys(filter(None, (*(one.avoids for one in self.taken), self.blocker))))

    def with_bugs(self, change: Callable[[Bug], Bug]) -> State:
        taken = tuple(replace(one, avoids=one.avoids and change(one.avoids)) for one in self.taken)
        return replace(self, taken=taken, blocker=self.blocker and change(self.blocker))

    def fails_like(self, other: State) -> bool:
        ours, theirs = self.checked.failure, other.checked.failure
        if ours is None or theirs is None:
            is_no_better = self.shortfall >= other.shortfall
            return ours is theirs and self.checked.obstacle == other.checked.obstacle and is_no_better
        return theirs.is_met_again(ours) and bool(ours.excuse) == bool(theirs.excuse)

    def fails_at_the_place_of(self, other: State) -> bool:
        ours, theirs = self.checked.failure, other.checked.failure
        if ours is None or theirs is None:
            return self.fails_like(other)
        return self.fails_like(other) and ours.is_diagnostic and ours.hint == theirs.hint


@dataclass(frozen=True)
class Stepper:
    """`kept` is the record for the job's own case, which --opset or --static may have changed."""

    job: Job
    meaning: Meaning
    kept: Kept
    checker: Checker
    budget: Cancel

    def for_part(self, part: Part, cancel: Cancel) -> Stepper:
        """Return a stepper with a part in the place of the model, or raise Unrunnable."""
        job, meaning = job_for_part(self.job, part), self.meaning.of_part(part, cancel)
        return Stepper(job, meaning, Kept(), self.checker.for_part(job, meaning), self.budget)

    def first(self, known: Sequence[Taken]) -> State:
        """Check the model after the steps of a recipe, or else as it is."""
        try:
            return self.from_start(known) if known else self.unchanged()
        except NotApplicable:
            self.job.reporter.note(
                "the known steps do not hold for this model or toolchain, so the search starts afresh"
            )
            return self.unchanged()

    def unchanged(self) -> State:
        return State(self.job.case, (), self.checker.check(self.job.case, is_due=True), self.kept)

    def from_start(self, taken: Sequence[Taken]) -> State:
        """Return the model after those of the steps that apply, or raise NotApplicable with the reason."""
        try:
            applied = apply_all([one.step for one in taken], self.job.case)
        except NotApplicable:
            applied = []
        return self._checked(self.job.case, self.kept, taken, applied)

    def further(self, start: State, taken: Sequence[Taken]) -> State:
        """Like `from_start`, for steps that go on from a state. One of them has to apply."""
        applied = apply_all([one.step for one in taken], start.case)
        self.job.reporter.show(Progress(f"trying {_rules(applied)} on the whole model"))
        state = self._checked(start.case, start.kept, taken, applied)
        if state.checked.hides_failure_of(start.checked):
            raise NotApplicable("the stage that failed can then not be run")
        return replace(state, taken=(*start.taken, *state.taken))

    def _checked(
        self, start: Case, kept: Kept, taken: Sequence[Taken], applied: Sequence[tuple[Step, Applied]]
    ) -> State:
        case = applied[-1][1].case if applied else start
        is_rewritten = case.program is not start.program
        # For a large model the reference's runs take as long as a compile, and seldom object.
        is_beside = is_rewritten and is_large(start) and self.job.may_overlap_original
        with ahead(partial(self._meaning_after, start, applied), self.budget, is_beside) as meaning_after:
            if is_beside:
                self._check(case)
            if is_rewritten:
                found = meaning_after()
                if found.objection:
                    self.job.reporter.note(f"{_rules(applied)} is not used, since {found.objection}")
                    raise NotApplicable(found.objection)
                kept = replace(found, ops=kept.ops + found.ops)
        checked = self._check(case)
        avoided = {id(one.step): one.avoids for one in taken}
        done = tuple(Taken(step, result.places, avoided[id(step)]) for step, result in applied)
        return State(case, done, checked, kept)

    def _check(self, case: Case) -> Checked:
        try:
            return self.checker.check(case)
        except BadInput as error:  # such as a flag that this release lacks
            raise NotApplicable(str(error)) from error

    def _meaning_after(self, start: Case, applied: Sequence[tuple[Step, Applied]], cancel: Cancel) -> Kept:
        """With no samples to compare the whole on, a step may at most write the same graph more plainly."""
        plain = {rule.name for rule in start.program.rules if rule.is_plain}
        is_plain = all(step.rule in plain for step, _ in applied if isinstance(step, Rewrite))
        if not (self.meaning.samples or is_plain):
            return Kept(objection="no reference can check it")
        return self.meaning.after_steps(start, applied, cancel)


def job_for_part(job: Job, part: Part) -> Job:
    """The user's inputs and sizes are for the whole, and so are the notes that the fix keeps."""
    options = job.options.but(inputs={}, input_sets=(), expected={}, expected_sets=(), dims={}, static=False)
    quiet, case = Reporter(partial(_show_for_part, job.reporter)), part.case
    return replace(
        job, case=case, original=case.program, options=options, reporter=quiet, log=None, model=None
    )


def _show_for_part(reporter: Reporter, progress: Progress) -> None:
    if progress.note or progress.probe:
        reporter.show(replace(progress, note=progress.note and f"in a part, {progress.note}"))


def is_large(case: Case) -> bool:
    """Return whether a run of the whole costs so much that it pays to find the repairs in other ways."""
    return case.program.nodes >= _MANY_OPS


def _rules(applied: Sequence[tuple[Step, Applied]]) -> str:
    return ", ".join(name_of(step) for step, _ in applied)
