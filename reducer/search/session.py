"""The work on one failure. All that is learnt about it is here, and is gone before the next one starts."""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import partial

from reducer.core import Case
from reducer.diagnose.observing import Baseline
from reducer.errors import BadInput
from reducer.experiments.catalogue import other_cpu_backends
from reducer.failures.failure import Failure
from reducer.inputs.references import input_provider
from reducer.inputs.samples import given_inputs
from reducer.job import Job, on_release
from reducer.oracle.budget import Budget
from reducer.oracle.cache import Cache
from reducer.oracle.oracle import Answer, Oracle, Verdict
from reducer.oracle.prober import Prober
from reducer.passes import Schedule
from reducer.progress import Progress
from reducer.search.anchoring import held_to_its_storage
from reducer.search.search import SearchState, search, step_back
from reducer.system.process import Cancel

_SECONDS_PER_NODE = 1e-4  # that stripping and writing a stopped result take, and that the budget has to leave


@dataclass(frozen=True)
class Session:
    baseline: Baseline
    state: SearchState

    @classmethod
    def start(cls, baseline: Baseline, cache: Cache, cancel: Cancel) -> Session:
        """Lock the baseline's failure, and return a session that has taken no step yet."""
        job, runner, failure = baseline.job, baseline.runner, baseline.failure
        assert failure is not None
        if job.interpreters:
            job.interpreters[0].start()
        original = first = baseline.case
        if not first.needs_execution:  # the user's inputs may still give numbers to the constants of a cut
            given = given_inputs(job)
            original, first = replace(job.case, inputs=given), replace(first, data=frozenset(given))
        good = None if failure.is_measured else job.options.good_toolchain  # a measurement includes it
        oracle = Oracle(
            Prober.for_failure(runner, baseline.observation, baseline.rate, cache),
            input_provider(job, original, runner.reference),
            replace(runner, toolchain=on_release(job, good).toolchain, record=None) if good else None,
        ).locked_to(failure)
        if not oracle.passes_when_good(baseline.case, cancel):
            raise BadInput(f"the model does not pass on --good-toolchain {good}; name one on which it does")
        oracle = held_to_its_storage(oracle, baseline.case, cancel)
        first = oracle.inputs.with_witness(first, cancel)
        history, backends = (Verdict(Answer.SAME, first, failure),), partial(other_cpu_backends, job)
        return cls(baseline, SearchState(oracle, history, other_backends=backends))

    @property
    def job(self) -> Job:
        return self.baseline.job

    @property
    def case(self) -> Case:
        """The smallest so far."""
        return self.state.best

    @property
    def in_own_ops(self) -> Case:
        """The smallest that is made of the original's ops, and so can be found in it."""
        return self.state.unoptimised or self.case

    @property
    def small(self) -> Case:
        """The first case that had as few ops. It still has the original's attributes, dtypes and sizes."""
        cases = (verdict.case for verdict in self.state.history)
        return next(case for case in cases if case.program.nodes <= self.in_own_ops.program.nodes)

    @property
    def oracle(self) -> Oracle:
        return self.state.oracle

    @property
    def failure(self) -> Failure:
        """The failure as the smallest case shows it, under the locked signature."""
        locked = self.oracle.failure
        shown = self.state.history[-1].failure or locked
        return locked.as_shown_by(replace(shown, phase=shown.phase or self.oracle.prober.mode.stop_at))

    @property
    def probes(self) -> int:
        """The distinct cases that were run, the original included."""
        return self.oracle.prober.cache.probes + 1

    @property
    def status(self) -> str:
        return "stopped" if self.state.stopped else "reduced"

    def search(self, schedule: Schedule, cancel: Cancel) -> Generator[Session, None, None]:
        """Yield the session after each probe, until the fixpoint, the end of the budget or `cancel`."""
        job, told = self.job, len(self.state.probes)
        in_budget = Budget(job, self.oracle.prober.cache, cancel, _SECONDS_PER_NODE * self.case.program.nodes)
        with contextlib.closing(search(self.state, schedule, job.jobs, in_budget)) as states:
            for state in states:
                now = replace(self, state=state)
                now._report(told)
                told = len(state.probes)
                yield now

    def searched(self, schedule: Schedule, cancel: Cancel) -> Session:
        *_, last = self.search(schedule, cancel)
        return last

    def stepped_back(self, cancel: Cancel) -> Session:
        return replace(self, state=step_back(self.state, cancel))

    def _report(self, told: int) -> None:
        reporter, probes, program = self.job.reporter, self.state.probes, self.case.program
        for probe in probes[told:]:
            if self.job.options.verbose:
                reporter.show(Progress(probe=str(probe)))
            if probe.error and not any(earlier.error for earlier in probes[:told]):
                reporter.note(f"a fault of reduce: some edits raised, and were skipped ({probe.error})")
        activity = probes[-1].strategy if probes else "starting"
        reporter.show(Progress(activity, program.nodes, program.bytes, self.probes - 1))
