"""Judge candidates against the original's failure."""

from __future__ import annotations

import contextlib
import enum
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from reducer.core import Case
from reducer.core.commands import Mode
from reducer.core.editing import editing
from reducer.core.edits import Edit
from reducer.core.reference import Interpreter, Unrunnable
from reducer.failures.failure import Failure
from reducer.failures.runner import Runner
from reducer.inputs import legality
from reducer.inputs.guessing import objection_to_run
from reducer.inputs.provider import InputProvider
from reducer.numerics.opinions import seconders
from reducer.oracle import flakiness
from reducer.oracle.prober import Prober
from reducer.stages import INFERENCE, NUMERICS
from reducer.system.process import Cancel, within
from reducer.system.threads import Once

# Up to this size a second reference costs less than a probe.
_DISPUTED_NODES, _DISPUTED_BYTES = 12, 1 << 20

Checked = Once[Case | None]  # a candidate with inputs that show it to be legal, if it is


class Answer(enum.Enum):
    SAME = "same"
    DIFFERENT = "different"
    PASSES = "passes"
    INVALID = "invalid"


@dataclass(frozen=True)
class Verdict:
    answer: Answer
    case: Case  # with values for its inputs, where it needs them
    failure: Failure | None = None
    seconds: float = 0.0  # that the tools took; for SAME, with the checks of the candidate


@dataclass(frozen=True)
class Oracle:
    """Any number of threads may call `judge`. What the search learns goes into a new oracle."""

    prober: Prober
    inputs: InputProvider
    good: Runner | None = None  # every accepted candidate has to pass on it
    has_cause: Callable[[Case, Cancel], bool] | None = None  # and to pass this check; see search/anchoring.py

    @property
    def failure(self) -> Failure:
        return self.prober.failure

    @property
    def runner(self) -> Runner:
        return self.prober.runner

    @property
    def strict_runner(self) -> Runner:
        """The runner for a cure. A run that no longer fails may still give nonsense, so it is compared."""
        can_compare = self.runner.stage == INFERENCE and self.runner.reference is not None
        return replace(self.runner, stage=NUMERICS) if can_compare else self.runner

    @property
    def rules(self) -> tuple[object, ...]:
        """Two oracles with equal rules give the same verdicts, if not in the same time."""
        return self.failure, self.prober.mode, self.has_cause

    def judge(self, case: Case, parent: Case, cancel: Cancel, checked: Checked | None = None) -> Verdict:
        """Run a candidate that was made from `parent`. `checked` is shared with `prepared`."""
        started, checked = time.monotonic(), checked or Once()
        if not legality.is_well_formed(case, parent):
            return Verdict(Answer.INVALID, case)
        if case.needs_execution and case.missing_inputs:
            case = self.inputs.provide(case, parent, cancel)
        # Many such are illegal, and a reference's run is quicker than a compile.
        is_in_doubt = not case.needs_execution and (_is_resized(case, parent) or _is_rewired(case, parent))
        if is_in_doubt and self._legal_in_time(case, parent, cancel, checked) is None:
            return Verdict(Answer.INVALID, case)
        observation = self.prober.observe(case, cancel, self.prober.candidate_seconds)
        failure, seconds = observation.failure, observation.seconds
        if observation.unresolved or (failure and failure.excuse and not self.failure.excuse):
            return Verdict(Answer.INVALID, case, seconds=seconds)
        if failure is None:
            return Verdict(Answer.PASSES, case, seconds=seconds)
        if not self.failure.accepts(failure, case, parent):
            return Verdict(Answer.DIFFERENT, case, failure, seconds)
        cancel.check()
        legal = self._legal_in_time(case, parent, cancel, checked)
        if legal is None or not self.passes_when_good(case, cancel):
            return Verdict(Answer.INVALID, case, seconds=seconds)
        if self.has_cause and not self.has_cause(legal, cancel):
            return Verdict(Answer.DIFFERENT, case, failure, seconds)
        return Verdict(Answer.SAME, legal, failure, max(seconds, time.monotonic() - started))

    def edited(self, base: Case, step: Sequence[Edit], cancel: Cancel) -> Case | None:
        """Return the edited case, or None if the edits leave none. Raise EditFailed on a fault of ours."""
        with editing():
            candidate = base.apply(step, self.inputs.observer(base, cancel))
            cancel.check()
            if candidate is not None:
                _ = candidate.size  # it is derived lazily, and may be where a bad edit shows
        return candidate

    def prepared(
        self, case: Case, parent: Case, cancel: Cancel, checked: Checked | None = None
    ) -> Case | None:
        """Return a candidate with its inputs, if it is legal. No compiler is run."""
        if not legality.is_well_formed(case, parent):
            return None
        if case.needs_execution and case.missing_inputs:
            case = self.inputs.provide(case, parent, cancel)
        return (
            self._legal_in_time(case, parent, cancel, checked)
            if checked
            else self.legal(case, parent, cancel)
        )

    def _legal_in_time(self, case: Case, parent: Case, cancel: Cancel, checked: Checked) -> Case | None:
        """Until a reference has run the parent, the check may need a run of the whole original."""
        seconds = self.prober.candidate_seconds if parent.ran else math.inf
        return checked.result_of(lambda: within(seconds, partial(self.legal, case, parent), cancel))

    def shown_by(self, case: Case, cancel: Cancel) -> Failure | None:
        """Return the failure as a probe of this case shows it, if it does. The case is taken to be legal."""
        seen = self.prober.observe(case, cancel).failure
        return seen if self.failure.matches(seen) else None

    def with_stock_tools(
        self, case: Case, cancel: Cancel, tries: int = 0, folder: Path | None = None
    ) -> Failure | None:
        """Return the failure as a run without shortcuts shows it, if one does."""
        with self.runner.trials(case, Mode(), cancel, folder=folder) as trials:
            seen = islice(trials, tries or flakiness.tries(self.prober.rate))
            return next((one.failure for one in seen if self.failure.matches(one.failure)), None)

    def locked_to(self, accepted: Failure | None) -> Oracle:
        """Return the oracle for the candidates that follow one with this failure."""
        if accepted is None:
            return self
        return replace(self, prober=replace(self.prober, failure=self.failure.after(accepted)))

    def legal(self, case: Case, parent: Case, cancel: Cancel) -> Case | None:
        """Return a well-formed candidate with inputs that show it to be as legal as its parent, or None."""
        if legality.gains_empty_result(case, parent) or legality.gains_flaw(case, parent):
            return None
        if not case.needs_execution:
            return self.inputs.validate(case, parent, cancel)
        if self._gains_bad_run(case, parent, cancel) or self._moves_reference(case, parent, cancel):
            return None
        is_checked = parent.program.nodes <= _DISPUTED_NODES and parent.program.bytes < _DISPUTED_BYTES
        if is_checked and (reference := self.runner.reference) and not self.failure.is_measured:
            before, now = (
                set(seconders(self.runner.judge, one, reference, cancel)) for one in (parent, case)
            )
            return case if before <= now else None  # a candidate that loses a second reference is in doubt
        return case

    def _gains_bad_run(self, case: Case, parent: Case, cancel: Cancel) -> bool:
        """Return whether the numbers that are fed now break a run or empty an output, which no type shows."""
        reference = self.runner.reference
        if not isinstance(reference, Interpreter):
            return False
        if objection_to_run(case, reference, cancel) and not objection_to_run(parent, reference, cancel):
            return True
        with contextlib.suppress(Unrunnable):
            if any(array.size == 0 for array in reference.outputs(case, cancel)):
                return all(array.size for array in reference.outputs(parent, cancel))
        return False

    def _moves_reference(self, case: Case, parent: Case, cancel: Cancel) -> bool:
        """For a weight that has become an input, a reference may take another kernel, and a wrong one."""
        reference, constants = self.runner.reference, {value.name for value in parent.graph.constants}
        lifted = constants & case.weights & {value.name for value in case.graph.inputs}
        if reference is None or not self.failure.depends_on_reference or not lifted:
            return False
        before = self.inputs.observer(parent, cancel)(case.graph.outputs)
        with contextlib.suppress(Unrunnable):
            now = reference.outputs(case, cancel)
            wanted = [before.get(name, array) for name, array in zip(case.graph.outputs, now, strict=True)]
            return self.runner.judge.compare(case, wanted, now, cancel).is_wrong
        return False

    def passes_when_good(self, case: Case, cancel: Cancel) -> bool:
        if self.good is None:
            return True
        key, cache = f"good {case.digest}", self.prober.cache
        if (observation := cache.get(key)) is None:
            translated = replace(case, flags=self.good.toolchain.translate(case.flags))
            observation = self.good.observe(translated, Mode(fast=True, backtrace=False), cancel)
            cache.put(key, observation)
        return observation.passed

    def after(self, verdict: Verdict) -> Oracle:
        """Return the oracle with what a verdict shows: how long a pass takes, or the phase that fails."""
        if verdict.answer is Answer.PASSES:
            return replace(self, prober=self.prober.after_pass(verdict.case, verdict.seconds))
        if verdict.answer is Answer.SAME and verdict.failure is not None:
            prober = self.prober.after_failure(verdict.seconds).stopping_at(verdict.failure)
            return replace(self, prober=prober).locked_to(verdict.failure)
        return self


def _is_resized(case: Case, parent: Case) -> bool:
    ours, theirs = case.program.measure, parent.program.measure
    return ours.bulk == theirs.bulk and ours.elements != theirs.elements


def _is_rewired(case: Case, parent: Case) -> bool:
    """Return whether ops have gone from a program that is known to run, with no new input in their place."""
    is_smaller = case.program.nodes < parent.program.nodes
    return bool(parent.ran) and is_smaller and not case.missing_inputs
