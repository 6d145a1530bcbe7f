"""Find the steps that make a small failing case pass, where a probe costs about a second."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from reducer.core import Case, patterns, sizes_of
from reducer.core.commands import Mode
from reducer.core.reference import ExpectedOutputs, Unrunnable
from reducer.core.repairs import Switch
from reducer.core.sizes import unfeedable
from reducer.failures.failure import Failure, Observation
from reducer.failures.runner import Runner
from reducer.repairs import candidates
from reducer.repairs.steps import Chain, FixSizes, Step
from reducer.search.probing import in_order
from reducer.search.session import Session
from reducer.stages import NUMERICS
from reducer.system.process import Cancel

_MOST_OPS = 24  # a larger case has no culprit that a rule could be aimed at
_LONGEST_CHAIN = 3
_MOST_FOLLOWED = 4  # of the steps that meet another bug, at each length of chain
_MOST_PROBES = 40  # in one round of steps
_LEAST_SECONDS = 20  # a cure is compiled to the end, which may take far longer than it took to fail
_PROBE = Mode(fast=True, one_thread=True)


@dataclass(frozen=True)
class Trial:
    chain: Chain
    case: Case
    observation: Observation


class Cures:
    """The search for one bug. It works on the first case that had no more ops than the reproducer.

    That case still has the original's attributes, dtypes and sizes, so what cures it is likely to cure the
    original too.
    """

    def __init__(self, session: Session, cancel: Cancel, only_plain: bool = False) -> None:
        self._session = session
        self._cancel = cancel
        self._only_plain = only_plain
        self._failure = session.failure
        self._seen: set[str] = set()
        self._alike: list[Trial] = []  # the rewrites that left the failure as it was
        self.unsuited: list[Step] = []  # steps that do not apply to the small case, and may to a whole model
        self.halfway: list[Trial] = []  # those that meet another failure

    @cached_property
    def small(self) -> Case:
        session = self._session
        cases = [verdict.case for verdict in session.state.history]
        first = next(case for case in cases if case.program.nodes <= session.case.program.nodes)
        return self._with_expected(replace(first, flags=session.baseline.case.flags))

    @cached_property
    def pattern(self) -> patterns.Pattern:
        program = self._session.case.program
        return patterns.pattern_of(program) if program.nodes <= _MOST_OPS else []

    def all(self, dims: Mapping[str, int]) -> Iterator[Trial]:
        """Yield the cures in the order of preference. Only the `dims` that are given may be fixed."""
        yield from self.by_rewrites()
        yield from self.by_flags()
        yield from self.by_two_rewrites()
        if dims:
            yield from self._by_sizes(dims)

    def by_rewrites(self) -> Iterator[Trial]:
        plain = [switch for switch in self._switches if switch.is_plain]
        rewrites = list(candidates.rewrites(self.small, self.pattern, self._only_plain))
        names = {rule.name for rule in self.small.program.rules if rule.is_plain}
        steps: list[Step] = [step for step in rewrites if step.rule in names]
        steps += candidates.added_flags(plain, self.small)
        steps += (step for step in rewrites if step.rule not in names)
        yield from self._chains(self._start, steps)

    def by_flags(self) -> Iterator[Trial]:
        """Switching off one thing is better than losing all that a flag of the user's switches on."""
        small, needed = self.small, self._session.case
        narrow = candidates.added_flags([switch for switch in self._switches if not switch.is_plain], small)
        removals = list(candidates.removed_flags(small, needed))
        for trial in self._trials(self._start, [*narrow, *removals]):
            if trial.observation.passed:
                yield trial
            elif self._has_moved(trial, self._failure):
                self.halfway.append(trial)

    def by_two_rewrites(self) -> Iterator[Trial]:
        """A rewrite that changes nothing by itself may give another what it needs, such as a newer opset."""
        unsuited = {step.rule for step in self.unsuited}
        for trial in self._alike[:_MOST_FOLLOWED]:
            yield from self._chains(
                trial, [step for step in self._next_steps(trial) if step.rule in unsuited]
            )

    def _by_sizes(self, dims: Mapping[str, int]) -> Iterator[Trial]:
        """The small case has dims of its own, and so is tried at its own sizes."""
        step = FixSizes.of(dict(dims))
        own = FixSizes(sizes_of(self.small.graph, self.small.inputs, dims)).apply(self.small)
        self.unsuited.append(step)
        if own is None:
            return
        trial = Trial((step,), own.case, self._observe(own.case, self._cancel))
        if trial.observation.passed:
            yield trial
        else:
            yield from self._chains(trial, self._next_steps(trial))

    def _chains(self, start: Trial, steps: Iterable[Step]) -> Iterator[Trial]:
        """Yield the steps that pass, and then the chains that go on from those which meet another bug."""
        moved = []
        for trial in self._trials(start, steps):
            if trial.observation.passed:
                yield trial
            elif self._has_moved(trial, start.observation.failure):
                moved.append(trial)
            elif trial.observation.failure and not start.chain:
                self._alike.append(trial)
        self.halfway += moved
        if len(start.chain) + 1 < _LONGEST_CHAIN:
            for trial in moved[: _MOST_FOLLOWED // (len(start.chain) + 1)]:
                yield from self._chains(trial, self._next_steps(trial))

    def _next_steps(self, trial: Trial) -> list[Step]:
        """Aim at the op that the new failure names, or else at all."""
        failure, program = trial.observation.failure, trial.case.program
        named = failure.hint.kind if failure and failure.hint else ""
        kinds = [named] if named else sorted({op.kind for op in program.graph.ops.values()})
        steps = candidates.rewrites(trial.case, [[kind] for kind in kinds], self._only_plain)
        return [step for step in steps if step not in trial.chain]

    def _trials(self, start: Trial, steps: Iterable[Step]) -> Iterator[Trial]:
        def changed() -> Iterator[tuple[Step, Case]]:
            count = 0
            for step in steps:
                applied = step.apply(start.case)
                if applied is None and not start.chain:
                    self.unsuited.append(step)
                if applied and applied.case.digest not in self._seen and count < _MOST_PROBES:
                    self._seen.add(applied.case.digest)
                    count += 1
                    yield step, applied.case

        jobs = self._session.job.jobs
        results = in_order(
            lambda pair, stop: self._observe(pair[1], stop), changed(), jobs, self._cancel, _passed
        )
        with contextlib.closing(results):
            for (step, case), observation in results:
                yield Trial((*start.chain, step), case, observation)

    @staticmethod
    def _has_moved(trial: Trial, before: Failure | None) -> bool:
        now = trial.observation.failure
        return now is not None and not (before and before.stage == now.stage and before.is_like(now))

    @property
    def _start(self) -> Trial:
        return Trial((), self.small, Observation(self._failure))

    @cached_property
    def _switches(self) -> list[Switch]:
        return candidates.switches_for(self._session.oracle.runner, self.small, self._failure, self._cancel)

    def _with_expected(self, case: Case) -> Case:
        """Return the case with inputs and the reference's outputs for them, where it can be run here."""
        oracle, toolchain = self._session.oracle, self._session.job.toolchain
        if toolchain.runtime is None or toolchain.runtime.cannot_run() or unfeedable(case.graph):
            return case
        if case.program.random_ops:
            return case
        fed = oracle.inputs.validate(case, case, self._cancel) if not case.needs_execution else case
        if fed is None or fed.missing_inputs or not (fed.ran or fed.needs_execution):
            return case
        fed = replace(fed, needs_execution=True)
        for reference in filter(None, [oracle.runner.reference, *oracle.runner.interpreters]):
            with contextlib.suppress(Unrunnable):
                outputs = reference.outputs(fed, self._cancel)
                return replace(fed, expected=dict(zip(fed.graph.outputs, outputs, strict=True)))
        return case

    @cached_property
    def _runner(self) -> Runner:
        """A cure has to hold through every stage that can be run, or it only trades one bug for another."""
        runner, toolchain = self._session.oracle.runner, self._session.job.toolchain
        if self.small.expected:
            return replace(
                runner, stage=NUMERICS, reference=ExpectedOutputs(source=self.small.program), match=None
            )
        if self.small.needs_execution or runner.stage not in toolchain.upto(toolchain.last_static_stage):
            return runner
        return replace(runner, stage=toolchain.last_static_stage)

    def _observe(self, case: Case, cancel: Cancel) -> Observation:
        seconds = max(self._session.oracle.prober.patience, _LEAST_SECONDS)
        with self._runner.trials(case, _PROBE, cancel, min(seconds, self._runner.limits.seconds)) as trials:
            return next(trials)


def _passed(observation: Observation) -> bool:
    return observation.passed
