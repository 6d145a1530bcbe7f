"""Reduce a model without its weights while the original is still running.

That work counts only if the two turn out to fail alike.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from reducer.errors import Cancelled
from reducer.oracle import flakiness
from reducer.oracle.cache import Cache
from reducer.oracle.oracle import Answer, Verdict
from reducer.oracle.records import Failure
from reducer.pipeline import results
from reducer.pipeline.baseline import run_baseline, static_stage
from reducer.pipeline.job import Job
from reducer.pipeline.observing import FIRST_LOOK, Baseline
from reducer.pipeline.reduction import Reduction, start_reduction
from reducer.pipeline.references import runner_for
from reducer.pipeline.verification import Verification, verify
from reducer.search.passes import strategies
from reducer.stages import RUN_STAGES
from reducer.system.process import Cancel

# With this many bytes to a node, the original's run is mostly weights, and the weightless model is far ahead.
_BYTES_PER_NODE = 50_000
HEAVY_MODEL = 8 << 20


@dataclass(frozen=True)
class HeadStart:
    reduction: Reduction
    verification: Verification | None  # if there was time for it


def baseline_with_head_start(
    job: Job, cache: Cache, folder: Path, cancel: Cancel, search: Callable[[Reduction, Cancel], Reduction]
) -> tuple[Baseline, HeadStart | None]:
    """Return the baseline, and the work done meanwhile if that counts. A verification fills `folder`."""
    if not _is_worthwhile(job):
        return run_baseline(job, cancel, cache), None
    with ThreadPoolExecutor(1) as pool:
        try:
            original = pool.submit(run_baseline, job, cancel, cache)
            early = _work_ahead(job, original, cache, folder, Cancel(cancel), search)
            baseline = original.result()
        except BaseException:
            cancel.set()
            raise
    if early is None or not _shows(original, early.reduction.oracle.failure):
        return baseline, None
    state = early.reduction.state
    history = (Verdict(Answer.SAME, baseline.case, baseline.failure), *state.history)
    return baseline, replace(early, reduction=Reduction(baseline, replace(state, history=history)))


def _is_worthwhile(job: Job) -> bool:
    program, options = job.case.program, job.options
    is_heavy = program.bytes > max(HEAVY_MODEL, _BYTES_PER_NODE * program.nodes)
    is_steered = options.good_toolchain or options.passes or options.skip_passes
    can_overlap = job.jobs > 1 and job.toolchain.is_steady and not job.toolchain.needs_sizes
    return is_heavy and can_overlap and options.stage not in RUN_STAGES and not is_steered


def _shows(original: Future[Baseline], failure: Failure | None) -> bool:
    """Return whether the finished original has a failure to reduce: this one, if one is given."""
    if original.exception() or not results.is_reducible(original.result()):
        return False
    own = original.result().failure
    return own is not None and (failure is None or own.matches(failure))


def _work_ahead(
    job: Job,
    original: Future[Baseline],
    cache: Cache,
    folder: Path,
    in_vain: Cancel,
    search: Callable[[Reduction, Cancel], Reduction],
) -> HeadStart | None:
    def give_up_unless_it_shows(failure: Failure | None) -> None:
        original.add_done_callback(lambda done: None if _shows(done, failure) else in_vain.set())

    give_up_unless_it_shows(None)
    try:
        light = _weightless_baseline(job, Cancel(in_vain, job.deadline))
        if light is None:
            return None
        give_up_unless_it_shows(light.failure)
        reduction = search(start_reduction(light, cache, in_vain), in_vain)
        in_vain.check()
        return HeadStart(reduction, None if original.done() else verify(reduction, folder, in_vain))
    except Cancelled:
        return None


def _weightless_baseline(job: Job, cancel: Cancel) -> Baseline | None:
    """Return the baseline of the model without its weights, if that has a steady error message."""
    light = job.case.apply(strategies.lifts(job.case))
    if light is None or (light.program.problem and not job.case.program.problem):
        return None
    runner = runner_for(job, static_stage(job))
    observation = runner.observe(light, FIRST_LOOK, cancel)
    failure = observation.failure
    if failure is None or failure.signature.kind not in ("message", "match"):
        return None
    if flakiness.needs_replays(runner, observation):
        return None
    return Baseline.of(job, light, runner, observation)
