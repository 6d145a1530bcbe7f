"""Judge candidates against the original's failure."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass, replace

from reducer.core import Case
from reducer.core.commands import Mode
from reducer.core.reference import Interpreter, Unrunnable
from reducer.oracle import legality, timing
from reducer.oracle.guessing import shapes_in_run
from reducer.oracle.input_provider import InputProvider
from reducer.oracle.opinions import second_opinion
from reducer.oracle.prober import Prober
from reducer.oracle.records import Failure, Slowdown
from reducer.oracle.runner import Runner
from reducer.system.process import Cancel

# Up to this size a second reference costs less than a probe.
_DISPUTED_NODES, _DISPUTED_BYTES = 12, 1 << 20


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
    seconds: float = 0.0  # that the tools took
    times: Slowdown | None = None  # where they were measured, and show no slowdown


@dataclass(frozen=True)
class Oracle:
    """Any number of threads may call `judge`. What the search learns goes into a new oracle."""

    prober: Prober
    inputs: InputProvider
    good: Runner | None = None  # every accepted candidate has to pass on it
    has_cause: Callable[[Case, Cancel], bool] | None = None  # and to pass this check; see search/anchoring.py
    first_slowdown: Slowdown | None = None  # the original's

    @property
    def failure(self) -> Failure:
        return self.prober.failure

    @property
    def runner(self) -> Runner:
        return self.prober.runner

    def judge(self, case: Case, parent: Case, cancel: Cancel, to_the_end: bool = False) -> Verdict:
        """Run a candidate that was made from `parent`. For `to_the_end`, see `Prober.observe`."""
        if not legality.is_well_formed(case, parent):
            return Verdict(Answer.INVALID, case)
        if case.needs_execution and case.missing_inputs:
            case = self.inputs.provide(case, parent, cancel)
        legal = None
        # Many such are illegal, and a reference's run is quicker than a compile.
        if not case.needs_execution and (_is_resized(case, parent) or _is_rewired(case, parent)):
            legal = self.legal(case, parent, cancel)
            if legal is None:
                return Verdict(Answer.INVALID, case)
        observation = self.prober.observe(case, cancel, to_the_end)
        failure, seconds = observation.failure, observation.seconds
        if observation.unresolved or (failure and failure.is_rounding and not self.failure.is_rounding):
            return Verdict(Answer.INVALID, case, seconds=seconds)
        if failure is None:
            return Verdict(Answer.PASSES, case, seconds=seconds, times=observation.times)
        if not (
            self.failure.matches(failure)
            or self._is_cause(failure, parent)
            or _is_noise(failure, case, parent)
        ):
            return Verdict(Answer.DIFFERENT, case, failure, seconds)
        cancel.check()
        legal = legal or self.legal(case, parent, cancel)
        if legal is None or not self.passes_when_good(case, cancel):
            return Verdict(Answer.INVALID, case, seconds=seconds)
        if self.has_cause and not self.has_cause(legal, cancel):
            return Verdict(Answer.DIFFERENT, case, failure, seconds)
        return Verdict(Answer.SAME, legal, failure, seconds)

    def prepared(self, case: Case, parent: Case, cancel: Cancel) -> Case | None:
        """Return a candidate with its inputs, if it is legal. No compiler is run."""
        if not legality.is_well_formed(case, parent):
            return None
        if case.needs_execution and case.missing_inputs:
            case = self.inputs.provide(case, parent, cancel)
        return self.legal(case, parent, cancel)

    def _is_cause(self, failure: Failure, parent: Case) -> bool:
        """Return whether a value inside the parent has a wrong shape, which explains its wrong numbers."""
        locked, found = self.failure.mismatch, failure.mismatch
        if locked is None or found is None or found.kind != "shape" or locked.kind == "dtype":
            return False
        graph = parent.graph
        feeds_all = graph.downstream([found.output]).issuperset(graph.outputs)
        return feeds_all and found.output not in graph.outputs

    def locked_to(self, failure: Failure | None) -> Oracle:
        """Return the oracle for an accepted failure. A mismatch's kind, or a name, may have changed."""
        if failure and failure.slowdown and self.first_slowdown:
            held = timing.held_to(failure.slowdown, self.first_slowdown, timing.SCALES[failure.stage])
            return replace(self, prober=replace(self.prober, failure=replace(failure, slowdown=held)))
        if failure is None or failure.signature == self.failure.signature:
            return self
        locked = self.failure.signature
        is_renamed = locked.kind == "message" and locked.marks and not locked.finds(failure.signature)
        if failure.mismatch is None and not is_renamed:
            return self
        return replace(self, prober=replace(self.prober, failure=failure))

    def legal(self, case: Case, parent: Case, cancel: Cancel) -> Case | None:
        """Return a well-formed candidate with inputs that show it to be as legal as its parent, or None."""
        if legality.gains_empty_result(case, parent) or legality.gains_flaw(case, parent):
            return None
        if not case.needs_execution:
            return self.inputs.validate(case, parent, cancel)
        if self._contradiction(case, cancel) and not self._contradiction(parent, cancel):
            return None
        is_checked = parent.program.nodes <= _DISPUTED_NODES and parent.program.bytes < _DISPUTED_BYTES
        if (
            is_checked
            and not self.first_slowdown
            and not self._seconders(parent, cancel) <= self._seconders(case, cancel)
        ):
            return None
        return case

    def _contradiction(self, case: Case, cancel: Cancel) -> str | None:
        reference, names = self.runner.reference, legality.shapes_to_check(case.program)
        if not isinstance(reference, Interpreter):
            return None
        try:
            return legality.contradiction(case, shapes_in_run(case, names, reference, cancel))
        except Unrunnable as error:
            return str(error)

    def _seconders(self, case: Case, cancel: Cancel) -> set[str]:
        """Return the other references that agree with the first. A candidate that loses one is in doubt."""
        reference, numerics = self.runner.reference, self.runner.numerics
        return {
            other.name
            for other in numerics.interpreters
            if reference and other.name != reference.name
            if (opinion := second_opinion(numerics, case, reference, other, cancel)) and opinion.agrees
        }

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


def _is_noise(failure: Failure, case: Case, parent: Case) -> bool:
    """Return whether a slow candidate does its parent's work, so that a smaller loss is only chance."""
    ours, theirs = (one.program.measure._replace(clutter=0) for one in (case, parent))
    return failure.slowdown is not None and ours == theirs and case.flags == parent.flags


def _is_resized(case: Case, parent: Case) -> bool:
    ours, theirs = case.program.measure, parent.program.measure
    return ours.bulk == theirs.bulk and ours.elements != theirs.elements


def _is_rewired(case: Case, parent: Case) -> bool:
    """Return whether ops have gone from a program that is known to run, with no new input in their place."""
    is_smaller = case.program.nodes < parent.program.nodes
    return bool(parent.ran) and is_smaller and not case.missing_inputs
