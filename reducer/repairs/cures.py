"""Find the steps that make a small failing case pass, where a probe costs about a second."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain

from reducer.core import Case, patterns, sizes_of
from reducer.core.reference import ExpectedOutputs, Unrunnable
from reducer.core.sizes import unfeedable
from reducer.experiments import catalogue
from reducer.experiments.bench import Bench, Trial
from reducer.experiments.change import Change
from reducer.experiments.steps import FixSizes
from reducer.failures.runner import Runner
from reducer.oracle.oracle import Answer
from reducer.search.session import Session
from reducer.stages import IMPORT, NUMERICS
from reducer.system.process import Cancel

_MOST_OPS = 24  # a larger case has no culprit that a rule could be aimed at
_LONGEST_CHAIN = 3
_MOST_FOLLOWED = 4  # of the steps that meet another bug, at each length of chain
_MOST_PROBES = 40  # in one round of steps
_LEAST_SECONDS = 20  # a cure is compiled to the end, which may take far longer than it took to fail


class Cures:
    """The search for one bug. What cures the session's `small` case is likely to cure the original too."""

    def __init__(self, session: Session, cancel: Cancel, only_plain: bool = False) -> None:
        self._session, self._cancel, self._only_plain = session, cancel, only_plain
        self.small = _with_expected(
            session, replace(session.small, flags=session.baseline.case.flags), cancel
        )
        seconds = max(session.oracle.prober.patience, _LEAST_SECONDS)
        self._bench = Bench(session.oracle, session.job.jobs, cancel, _runner(session, self.small), seconds)
        self._start = Trial(Change.of(), self.small, failure=session.failure)
        self._seen: set[str] = set()
        self.trials: list[Trial] = []  # all so far
        self.halfway: list[Trial] = []  # those that meet another failure

    @property
    def unsuited(self) -> list[Change]:
        """The single steps that do not apply to the small case, and may to a whole model."""
        return [trial.change for trial in self.trials if trial.case is None and len(trial.change.steps) == 1]

    def all(self, dims: Mapping[str, int]) -> Iterator[Trial]:
        """Yield the cures in the order of preference. Only the `dims` that are given may be fixed."""
        yield from self.by_rewrites()
        yield from self.by_switches()  # switching off one thing is better than losing a flag of the user's
        yield from self._by_fewer_flags()
        yield from self.by_two_rewrites()
        if dims:
            yield from self._by_sizes(dims)

    def by_rewrites(self) -> Iterator[Trial]:
        """A flag of the importer counts as a plain rewrite: it changes only how the program is read."""
        small, reduced, oracle = self.small, self._session.case.program, self._session.oracle
        at = patterns.pattern_of(reduced) if reduced.nodes <= _MOST_OPS else []
        changes = chain(
            catalogue.rewrites(small, at, lambda rule: rule.is_plain),
            catalogue.switches(oracle, small, self._cancel) if oracle.failure.stage == IMPORT else (),
            catalogue.rewrites(small, at, lambda rule: not (rule.is_plain or self._only_plain)),
        )
        return self._chains(self._start, changes)

    def by_switches(self) -> Iterator[Trial]:
        return self._round(self._start, catalogue.switches(self._session.oracle, self.small, self._cancel))

    def untried_switches(self, whole: Case) -> Iterator[Change]:
        """All wrong numbers look alike, so the small case may have lost what a switch acts on."""
        oracle, tried = self._session.oracle, [trial.change.steps for trial in self.trials]
        found = catalogue.switches(oracle, whole, self._cancel) if oracle.failure.stage == NUMERICS else ()
        return (change for change in found if change.steps not in tried)

    def _by_fewer_flags(self) -> Iterator[Trial]:
        """A level that is low enough for the small case may not be for the whole, so each is wanted."""
        cases = self.small, self._session.case
        changes = chain(catalogue.shorter_lists(*cases), catalogue.fewer_flags(*cases))
        return self._round(self._start, (replace(change, topic="") for change in changes))

    def by_two_rewrites(self) -> Iterator[Trial]:
        """A rewrite that changes nothing by itself may give another what it needs, such as a newer opset."""
        unsuited = {change.steps[0].rule for change in self.unsuited}
        alike = [one for one in self.trials if one.answer is Answer.SAME and len(one.change.steps) == 1]
        for trial in alike[:_MOST_FOLLOWED]:
            yield from self._chains(
                trial, (one for one in self._next(trial) if one.steps[0].rule in unsuited)
            )

    def _by_sizes(self, dims: Mapping[str, int]) -> Iterator[Trial]:
        """The small case has dims of its own, and so is tried at its own sizes."""
        own = FixSizes(sizes_of(self.small.graph, self.small.inputs, dims))
        trial = replace(
            self._bench.run(Change.of(own), self.small), change=Change.of(FixSizes.of(dict(dims)))
        )
        if trial.passes:
            yield trial
        elif trial.case:
            yield from self._chains(trial, self._next(trial))

    def _chains(self, start: Trial, changes: Iterable[Change]) -> Iterator[Trial]:
        """Yield the changes that pass, and then the chains that go on from those which meet another bug."""
        known, length = len(self.halfway), len(start.change.steps) + 1
        yield from self._round(start, changes)
        for trial in self.halfway[known:][: _MOST_FOLLOWED // length] if length < _LONGEST_CHAIN else ():
            yield from self._chains(trial, self._next(trial))

    def _round(self, start: Trial, changes: Iterable[Change]) -> Iterator[Trial]:
        """Try each change after those of `start`, and yield the trials that pass."""
        assert start.case is not None
        with contextlib.closing(self._bench.run_all(changes, start.case, _MOST_PROBES, self._seen)) as trials:
            for last in trials:
                trial = replace(last, change=Change.of(*start.change.steps, *last.change.steps))
                self.trials.append(trial)
                is_stuck = start.failure and trial.failure and start.failure.is_met_again(trial.failure)
                if trial.passes:
                    yield trial
                elif trial.failure and trial.answer is not Answer.SAME and not is_stuck:
                    self.halfway.append(trial)

    def _next(self, trial: Trial) -> Iterator[Change]:
        """Yield the rewrites of the op that the new failure names, or else of all."""
        assert trial.case is not None
        named = trial.failure.hint.kind if trial.failure and trial.failure.hint else ""
        kinds = [named] if named else sorted({op.kind for op in trial.case.graph.ops.values()})
        changes = catalogue.rewrites(
            trial.case, [[kind] for kind in kinds], lambda rule: rule.is_plain or not self._only_plain
        )
        return (change for change in changes if change.steps[0] not in trial.change.steps)


def _with_expected(session: Session, case: Case, cancel: Cancel) -> Case:
    """Return the case with inputs and the reference's outputs for them, where it can be run here."""
    oracle, runtime = session.oracle, session.job.toolchain.runtime
    if runtime is None or runtime.cannot_run() or unfeedable(case.graph) or case.program.random_ops:
        return case
    fed = oracle.inputs.validate(case, case, cancel) if not case.needs_execution else case
    if fed is None or fed.missing_inputs or not (fed.ran or fed.needs_execution):
        return case
    fed = replace(fed, needs_execution=True)
    for reference in filter(None, [oracle.runner.reference, *oracle.runner.interpreters]):
        with contextlib.suppress(Unrunnable):
            return replace(fed, expected=reference.named_outputs(fed, cancel))
    return case


def _runner(session: Session, small: Case) -> Runner:
    """A cure has to hold through every stage that can be run, or it only trades one bug for another."""
    runner, toolchain = session.oracle.runner, session.job.toolchain
    if small.expected:
        return replace(runner, stage=NUMERICS, reference=ExpectedOutputs(source=small.program), match=None)
    if small.needs_execution or runner.stage not in toolchain.upto(toolchain.last_static_stage):
        return runner
    return replace(runner, stage=toolchain.last_static_stage)
