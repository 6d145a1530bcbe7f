"""Which repairs of one bug are tried on the whole model, in which order, and why each did not help."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from reducer.core.reference import Unrunnable
from reducer.core.repairs import NotApplicable
from reducer.errors import shortened
from reducer.experiments.bench import Trial
from reducer.experiments.change import Change
from reducer.experiments.steps import (
    Chain,
    ChangeFlag,
    FixSizes,
    Rewrite,
    apply_all,
    by_rules_named,
    in_float32,
    widened,
)
from reducer.failures.failure import Failure
from reducer.oracle.oracle import Answer
from reducer.privacy import clean
from reducer.repairs.cures import Cures
from reducer.stages import STAGES
from reducer.workflows.fix.record import Bug, Taken
from reducer.workflows.fix.states import State, Stepper

# Each of these tries costs a run of the whole model.
_MOST_FRUITLESS = 3  # cures of the small case that change nothing for the whole
_MOST_BLIND = 8  # steps that could not be tried on the small case


class Moves:
    """The ways on from a state that fails."""

    def __init__(self, stepper: Stepper, state: State) -> None:
        self._stepper, self._state = stepper, state
        self._outcomes: dict[str, str] = {}  # on the whole model
        options = stepper.job.options
        self._dims = {} if options.static else dict(options.dims)  # that may be fixed

    def by_known_remedy(self) -> State | None:
        """Return the state with the flags that the toolchain itself says that the model needs."""
        checked, toolchain = self._state.checked, self._stepper.job.toolchain
        found = toolchain.runtime.precision_flag(self._state.case) if toolchain.runtime else None
        if checked.obstacle and found:
            flag, effect = found
            bug = Bug(effect, STAGES[-1], on_stand_in=checked.is_on_stand_in)
            return self._after((ChangeFlag(flag.kind, "", str(flag), f"Use {flag}."),), bug)
        if checked.baseline.too_large:
            steps = (ChangeFlag("import", "", name, f"Use {name}.") for name in toolchain.large_model_flags)
            return self._after(tuple(steps), Bug(checked.baseline.too_large, STAGES[0]))
        return None

    def by_usual_remedies(self, bug: Bug) -> Iterator[State]:
        """Yield the states that get past a bug by a change of the whole, with no search for a culprit."""
        program = self._state.case.program
        moved = (self._after((step,), bug) for step in by_rules_named(program, program.usual_remedies))
        return (state for state in moved if state and not state.fails_like(self._state))

    def by_rules_for(self, kind: str, bug: Bug) -> Iterator[State]:
        """Yield the states that get past a bug once all ops of one kind are written in another way.

        A rule for that kind alone comes first: it takes the op away, where a general one only changes it.
        """
        rules = [
            rule for rule in self._state.case.program.repair_rules if kind in rule.kinds and not rule.is_plain
        ]
        rules.sort(key=lambda rule: len(rule.kinds))
        moved = (self._after((Rewrite(rule.name, rule.description, ((kind,),)),), bug) for rule in rules)
        tried = itertools.islice(filter(None, moved), _MOST_FRUITLESS)
        return (state for state in tried if not state.fails_like(self._state))

    def by_wider_regions(self, failure: Failure) -> State | None:
        """Return the state with just the ops that overflow in float32, unless that changes nothing."""
        baseline, stepper, program = self._state.checked.baseline, self._stepper, self._state.case.program
        with contextlib.suppress(Unrunnable):
            groups = failure.too_narrow(baseline.runner, baseline.case, stepper.budget)
            bug = Bug(
                clean(stepper.job, failure.headline), failure.stage, None, self._state.checked.is_on_stand_in
            )
            if any(op not in baseline.case.graph.ops for group in groups for op in group):  # in a function
                return self._after(tuple(by_rules_named(program, [program.inlining_rule])), bug)
            moved = self._after(in_float32(program, groups), bug) if groups else None
            after = moved and moved.checked.failure
            return None if after and after.headline == failure.headline else moved
        return None

    def by_more_precision(self) -> State | None:
        """Noise beyond the user's tolerance has no culprit. All gets more precision."""
        bug = Bug("rounding beyond the tolerance", STAGES[-1], on_stand_in=self._state.checked.is_on_stand_in)
        rules = (rule for rule in self._state.case.program.rules if rule.widens)
        widened = (self._after((Rewrite(rule.name, rule.description),), bug) for rule in rules)
        return next((state for state in widened if state and state.checked.passes), None)

    def by_cures(self, bug: Bug, cures: Cures) -> Iterator[State]:
        """Yield the states after the cures of the small case, the most likely first."""
        fruitless = list[State]()
        for moved in filter(None, (self.by_chain(cure.change.steps, bug) for cure in cures.all(self._dims))):
            if not moved.fails_like(self._state):
                yield moved
            else:
                fruitless.append(moved)
            if len(fruitless) == _MOST_FRUITLESS:
                break
        # The same words may come from a second bug, which only another reduction can show.
        yield from fruitless[:1]

    def past(self, bug: Bug, cures: Cures) -> Iterator[State]:
        """Yield the states in which the whole model may have got past the bug, the most likely first."""
        yield from self.by_cures(bug, cures)
        rewrites = self._for_the_whole_only(cures, FixSizes.of(self._dims) if self._dims else None)
        for chains in rewrites, (change.steps for change in cures.untried_switches(self._state.case)):
            blind = itertools.islice(filter(None, (self._after(chain, bug) for chain in chains)), _MOST_BLIND)
            yield from (moved for moved in blind if not moved.fails_like(self._state))

    def outcomes(self, on_the_small_case: Sequence[Trial] = ()) -> dict[str, str]:
        """Return why each repair did not apply or help. Those that were run come first."""
        trials = (one for one in on_the_small_case if one.case or len(one.change.steps) == 1)
        found = {trial.change.advice: _on_the_small_case(trial) for trial in trials} | self._outcomes
        return dict(sorted(found.items(), key=lambda entry: entry[1].startswith("does not apply")))

    def _for_the_whole_only(self, cures: Cures, sizes: FixSizes | None) -> Iterator[Chain]:
        """Yield the repairs that the small case could not judge, or that took it only to another bug."""
        yield from (change.steps for change in cures.unsuited)
        if sizes:
            general = [
                rule for rule in self._state.case.program.rules if not (rule.is_local or rule.is_plain)
            ]
            yield (sizes,)
            yield from ((sizes, Rewrite(rule.name, rule.description)) for rule in general)
        failure = self._state.checked.failure
        yield from (
            one.change.steps for one in cures.halfway if failure and not failure.comes_after(one.failure)
        )

    def by_chain(self, chain: Chain, bug: Bug | None) -> State | None:
        """Other ops may keep a cure from applying to the whole, as a function does that holds the culprit."""
        if (moved := self._after(chain, bug)) or not isinstance(chain[-1], Rewrite):
            return moved
        program = self._state.case.program
        for longer in ((first, *chain) for first in by_rules_named(program, program.preparing_rules)):
            with contextlib.suppress(NotApplicable):
                if len(apply_all(longer, self._state.case)) == len(longer):
                    return self._after(longer, bug)
        return None

    def _after(self, chain: Chain, bug: Bug | None) -> State | None:
        """Apply a chain where the pattern occurs, and if that is not enough, to all ops of its kinds."""
        moved, advice = None, Change.of(*chain).advice
        wider = tuple(map(widened, chain))
        for steps in [chain] if wider == chain else [chain, wider]:
            try:
                moved = self._stepper.further(self._state, [Taken(step, (), bug) for step in steps])
            except NotApplicable as reason:
                self._outcomes.setdefault(advice, f"does not apply: {reason}")
                continue
            self._outcomes[advice] = self._on_the_whole(moved)
            if not moved.fails_like(self._state):
                break
        return moved

    def _on_the_whole(self, moved: State) -> str:
        failure = moved.checked.failure
        if moved.fails_like(self._state):
            return "the model fails as before"
        if moved.checked.passes:
            return "the model then passes"
        if failure is None:
            return f"the model then cannot be run: {moved.checked.obstacle}"
        return f"the model then fails at {failure.stage}: {shortened(failure.headline)}"


def _on_the_small_case(trial: Trial) -> str:
    if trial.case is None:
        return f"does not apply: {trial.reason}"
    if trial.answer is Answer.DIFFERENT and trial.failure:
        return f"the reproducer then fails at {trial.failure.stage}: {shortened(trial.failure.headline)}"
    words = {Answer.SAME: "the reproducer fails as before", Answer.PASSES: "the reproducer passes"}
    return words.get(trial.answer, f"its run shows nothing: {trial.reason}")
