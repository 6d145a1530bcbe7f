"""The third step: search for the smallest case with the baseline's failure."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

from reducer.core import Case
from reducer.errors import BadInput, Cancelled
from reducer.oracle.cache import Cache
from reducer.oracle.oracle import Answer, Oracle, Verdict
from reducer.oracle.prober import Prober
from reducer.oracle.records import Failure
from reducer.pipeline.job import Job, on_release
from reducer.pipeline.observing import Baseline
from reducer.pipeline.references import input_provider
from reducer.pipeline.samples import given_inputs
from reducer.pipeline.slowdowns import where_the_time_goes
from reducer.progress import Progress
from reducer.search import divergence
from reducer.search.anchoring import anchored
from reducer.search.passes import Schedule, strategies
from reducer.search.search import SearchState, search
from reducer.search.statistics import Probe
from reducer.system.process import Cancel

_SECONDS_PER_NODE = 1e-4  # that stripping and writing a stopped result take, and that the budget has to leave


@dataclass(frozen=True)
class Reduction:
    baseline: Baseline
    state: SearchState

    @property
    def job(self) -> Job:
        return self.baseline.job

    @property
    def case(self) -> Case:
        """The smallest so far."""
        return self.state.best

    @property
    def oracle(self) -> Oracle:
        return self.state.oracle

    @property
    def failure(self) -> Failure:
        """The failure as the smallest case shows it, under the original's signature."""
        locked = self.oracle.failure
        return replace(self.state.history[-1].failure or locked, signature=locked.signature)

    @property
    def probes(self) -> int:
        """The distinct cases that were run, the original included."""
        return self.oracle.prober.cache.probes + 1

    @property
    def status(self) -> str:
        return "stopped" if self.state.stopped else "reduced"


Checkpoint = Callable[[Reduction], None]  # told of the search's state after each probe


def start_reduction(baseline: Baseline, cache: Cache, cancel: Cancel) -> Reduction:
    """Lock the baseline's failure, and return a reduction that has taken no step yet."""
    job, runner, good = baseline.job, baseline.runner, baseline.job.options.good_toolchain
    failure = baseline.failure
    if failure and failure.slowdown:  # the good toolchain is the baseline, and so has run already
        is_hinted = job.case.program.nodes > 1
        good, hint = None, where_the_time_goes(runner, baseline.case, cancel)[1] if is_hinted else None
        failure = replace(failure, hint=hint)
    for interpreter in job.interpreters[:1]:
        interpreter.start()
    original = baseline.case if baseline.case.needs_execution else replace(job.case, inputs=given_inputs(job))
    oracle = Oracle(
        Prober.for_failure(runner, baseline.observation, baseline.rate, cache),
        input_provider(job, original, runner.reference),
        replace(runner, toolchain=on_release(job, good).toolchain) if good else None,
        first_slowdown=failure.slowdown if failure else None,
    ).locked_to(failure)
    if not oracle.passes_when_good(baseline.case, cancel):
        raise BadInput(f"the model does not pass on --good-toolchain {good}; name one on which it does")
    first = oracle.inputs.with_witness(baseline.case, cancel)
    return Reduction(baseline, SearchState(oracle, (Verdict(Answer.SAME, first, failure),)))


def run_search(
    reduction: Reduction, schedule: Schedule, cancel: Cancel, checkpoint: Checkpoint | None = None
) -> Reduction:
    """Search on from a reduction, until the fixpoint, the end of the budget or `cancel`."""
    job = reduction.job

    def listen(state: SearchState, probe: Probe | None) -> None:
        now = replace(reduction, state=state)
        if probe and job.options.verbose:
            job.reporter.show(Progress(probe=str(probe)))
        program = now.case.program
        job.reporter.show(
            Progress(probe.strategy if probe else "starting", program.nodes, program.bytes, now.probes - 1)
        )
        if checkpoint:
            checkpoint(now)

    ending = _SECONDS_PER_NODE * reduction.case.program.nodes
    state, in_budget = reduction.state, Cancel(cancel, job.deadline - ending)
    if schedule == strategies.EVERYTHING and state.oracle.failure.mismatch:
        state = search(state, strategies.OPENING, job.jobs, in_budget, listen)
        with contextlib.suppress(Cancelled):
            if state.best.program.nodes > divergence.FEW_NODES:
                state = divergence.with_first_difference(state, in_budget)
    if len(schedule) > 1 and job.toolchain.diagnostics.is_vague(state.oracle.failure.signature.parts):
        state, schedule = search(state, schedule[:1], job.jobs, in_budget, listen), schedule[1:]
        with contextlib.suppress(Cancelled):
            state = anchored(state, job.jobs, in_budget)
    state = search(state, schedule, job.jobs, in_budget, listen)
    if errors := [probe.error for probe in state.probes if probe.error]:
        job.reporter.note(f"a fault of reduce: some edits raised, and were skipped ({errors[0]})")
    return replace(reduction, state=state)
