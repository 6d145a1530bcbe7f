"""Reduce a model without its weights while the original is still running.

That work counts only if the two turn out to fail alike. It saves 12 to 21% of the time on minilm_unsqueeze,
kokoro_stft and clip_wmma, on 2 cores.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from reducer.bundle.finding import Finding
from reducer.diagnose.baseline import as_first_look, run_baseline, static_stage
from reducer.diagnose.expectations import is_reducible
from reducer.diagnose.observing import FIRST_LOOK, Baseline, first_look
from reducer.errors import Cancelled
from reducer.failures.failure import Failure
from reducer.failures.kinds import runner_for
from reducer.job import Job
from reducer.oracle import flakiness
from reducer.oracle.budget import Budget
from reducer.oracle.cache import Cache
from reducer.passes import strategies
from reducer.stages import RUN_STAGES
from reducer.system.process import Cancel, within

# With this many bytes to a node, the original's run is mostly weights, and the weightless model is far ahead.
_BYTES_PER_NODE = 50_000
_HEAVY_MODEL = 8 << 20
# With fewer, it is ahead only if it fails while the original is still being read, on one core. That saves
# a fifth of the time on piper_compare.
_BYTES_PER_SECOND = 15 << 20

Confirmed = Callable[[], Baseline | None]  # gives the original's baseline, once that is known to fail alike
Find = Callable[[Baseline, Confirmed, Cancel], Finding]


def baseline_with_head_start(
    job: Job, cache: Cache, cancel: Cancel, find: Find
) -> tuple[Baseline, Finding | None]:
    """Return the original's baseline, and what was found meanwhile if that counts."""
    if job.jobs > 1 and job.interpreters:
        job.interpreters[0].start()  # the search needs it from its first probe on
    if not _is_worthwhile(job):
        return _original(job, cancel, cache), None
    with ThreadPoolExecutor(1) as pool:
        try:
            original = pool.submit(_original, job, cancel, cache)
            early = _work_ahead(job, cache, original, Cancel(cancel), find)
            baseline = original.result()
        except BaseException:
            cancel.set()
            raise
    if early is None or not early.verified or not _shows(original, early.session.baseline.failure):
        return baseline, None
    return baseline, replace(early, session=replace(early.session, baseline=baseline))


def _original(job: Job, cancel: Cancel, cache: Cache) -> Baseline:
    with as_first_look(cache):
        return run_baseline(job, cancel, cache)


def _is_worthwhile(job: Job) -> bool:
    is_heavy, options = job.case.program.bytes > _HEAVY_MODEL, job.options
    is_steered = options.good_toolchain or options.passes or options.skip_passes
    can_overlap = job.jobs > 1 and job.toolchain.is_steady and not job.toolchain.needs_sizes
    return is_heavy and can_overlap and options.stage not in RUN_STAGES and not is_steered


def _shows(original: Future[Baseline], failure: Failure | None) -> bool:
    """Return whether the finished original has a failure to reduce: this one, if one is given."""
    if original.exception() or not is_reducible(original.result()):
        return False
    own = original.result().failure
    return own is not None and (failure is None or own.matches(failure))


def _work_ahead(
    job: Job, cache: Cache, original: Future[Baseline], in_vain: Cancel, find: Find
) -> Finding | None:
    def give_up_unless_it_shows(failure: Failure | None) -> None:
        original.add_done_callback(lambda done: None if _shows(done, failure) else in_vain.set())

    def confirmed(failure: Failure | None) -> Baseline | None:
        return original.result() if original.done() and _shows(original, failure) else None

    give_up_unless_it_shows(None)
    try:
        program = job.case.program
        is_mostly_weights = program.bytes > _BYTES_PER_NODE * program.nodes
        seconds = math.inf if is_mostly_weights else program.bytes / _BYTES_PER_SECOND
        light = within(seconds, partial(_weightless_baseline, job, cache), Budget(job, cache, in_vain))
        if light is None:
            return None
        give_up_unless_it_shows(light.failure)
        return find(light, partial(confirmed, light.failure), in_vain)
    except Cancelled:
        return None


def _weightless_baseline(job: Job, cache: Cache, cancel: Cancel) -> Baseline | None:
    """Return the baseline of the model without its weights, if that has a steady error message."""
    light = job.case.apply(strategies.lifts(job.case))
    if light is None or (light.program.problem and not job.case.program.problem):
        return None
    runner = replace(runner_for(job, static_stage(job)), record=cache.recorded)
    baseline = first_look(job, light, runner, FIRST_LOOK, cancel)
    is_diagnosed = baseline.failure is not None and baseline.failure.is_diagnostic
    return baseline if is_diagnosed and not flakiness.needs_replays(runner, baseline.observation) else None
