"""Repair the parts of a large model, where a trial costs seconds, to find its whole stack of bugs at once.

A cut can hide a bug or cause one. So the steps that this finds are only a proposal for the whole model.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from reducer.core.reference import Unrunnable
from reducer.core.repairs import NotApplicable
from reducer.errors import BadInput
from reducer.experiments.side_by_side import in_order
from reducer.failures.failure import Failure
from reducer.inputs.samples import Sample
from reducer.passes import strategies
from reducer.progress import Progress
from reducer.repairs.parts import Cutting, Part
from reducer.system.process import Cancel
from reducer.workflows.fix.record import Taken
from reducer.workflows.fix.states import State, Stepper

Repair = Callable[[Stepper, State], State]  # returns the furthest state that a part can reach
_Outcome = tuple[Stepper, State] | None  # for a part that fails


def steps_for_parts(stepper: Stepper, whole: State, repair: Repair) -> list[Taken]:
    """Each part starts with the steps that those before it needed, as if they were a recipe.

    The part that the model's failure points at is first. If it passes, the cuts hide this model's bugs, and
    the other parts are left alone: for Piper they took a minute, and showed nothing.
    """
    meaning, graph, failure = stepper.meaning, whole.case.graph, whole.checked.failure
    samples = meaning.samples_for(whole.case)
    if failure is None or not samples or meaning.obstacle:
        return []
    cutting = Cutting(whole.case, _that_failed(samples, whole), meaning.judge.interpreters[0], stepper.budget)
    suspects = {graph.outermost(op).id for op in strategies.named(graph, failure.hint)}
    regions = sorted(cutting.regions, key=suspects.isdisjoint)
    if len(regions) == 1:
        return []
    if not suspects.isdisjoint(regions[0]):
        first = cutting.part(regions[0])
        if first is None or _failing(stepper, (), first, stepper.budget) is None:
            return []
    parts: dict[str, Part] = {}
    for part in filter(None, map(cutting.part, regions)):
        stepper.budget.check()
        parts.setdefault(part.key, part)
    return _steps_for(stepper, list(parts.values()), repair)


def _that_failed(samples: Sequence[Sample], whole: State) -> Sample:
    """A failure at run time may show on one sample alone. Any other gets the first."""
    fed = whole.checked.baseline.case.inputs
    alike = (
        one
        for one in samples
        if all(np.array_equal(fed.get(name, ()), array) for name, array in one.inputs.items())
    )
    return next(alike, samples[0])


def _steps_for(stepper: Stepper, parts: Sequence[Part], repair: Repair) -> list[Taken]:
    steps: list[Taken] = []
    unrepaired: list[Failure] = []
    done = 0
    while done < len(parts):
        check = partial(_failing, stepper, tuple(steps))
        outcomes = in_order(check, parts[done:], stepper.job.jobs, stepper.budget, bool)
        with contextlib.closing(outcomes):
            for outcome in outcomes:
                done += 1
                stepper.job.reporter.show(Progress(f"checking part {done} of {len(parts)}"))
                if outcome:
                    break
        failure = outcome[1].checked.failure if outcome else None
        if outcome and failure and not any(failure.is_met_again(other) for other in unrepaired):
            reached = repair(*outcome)
            steps += [one for one in reached.taken if all(one.step != other.step for other in steps)]
            unrepaired += filter(None, [reached.checked.failure])
    return steps


def _failing(whole: Stepper, steps: Sequence[Taken], part: Part, cancel: Cancel) -> _Outcome:
    """A part that cannot be judged is left to the check of the whole."""
    with contextlib.suppress(Unrunnable, NotApplicable, BadInput):
        stepper = whole.for_part(part, cancel)
        state = stepper.from_start(steps)
        if state.checked.failure and not state.checked.failure.excuse:
            return stepper, state
    return None
