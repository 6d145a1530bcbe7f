"""The steps in order, for one bug: from a job to a verified bundle."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from pathlib import Path

from reducer.oracle.cache import Cache
from reducer.pipeline import below, keys, results
from reducer.pipeline.bundle_writer import write_bundle
from reducer.pipeline.head_start import HEAVY_MODEL, baseline_with_head_start
from reducer.pipeline.job import Job
from reducer.pipeline.reduction import Reduction, run_search, start_reduction
from reducer.pipeline.stripping import stripped, stripped_unchecked
from reducer.pipeline.verification import Verification, verify, without_replay
from reducer.progress import Progress
from reducer.report import bundle, bundle_files
from reducer.report.remains import WEIGHTS
from reducer.report.result import Result
from reducer.search import passes
from reducer.search.search import step_back
from reducer.stages import TIMED_STAGES
from reducer.system import folders
from reducer.system.process import Cancel

_ATTEMPTS = 3
_EARLY_NODES = 16
_EARLY_SECONDS = 20  # a first bundle costs a few seconds, which a shorter job would feel
_SAVED_BYTES = 256 << 20  # a larger best case is little more than the original, which is on disk already
_SAVED_NODES = 10_000
_SAVE_SHARE = 20  # saving takes at most one part in this many of the time


def reduce_job(job: Job, folder: Path, early: bool = False) -> tuple[Result, Reduction | None]:
    """Reduce a job into `folder`. Ctrl-C gives a result too, once there is a failing case to keep.

    With `early`, a long search writes a first verified bundle as soon as few nodes are left.
    """
    cache, cancel, best_so_far = keys.open_cache(job), Cancel(), _BestSoFar(folder, early)
    if cache.resumed:
        job.reporter.note(f"resuming: {cache.resumed} probes of an earlier run are cached")
    try:
        result, reduction = _steps(job, folder, cache, cancel, best_so_far)
    except KeyboardInterrupt:
        cancel.set()
        if best_so_far.latest is None:
            raise
        return best_so_far.save(interrupted=True), None
    finally:
        cancel.set()
    if reduction is None:
        best_so_far.discard()
    if result.status != "stopped":
        cache.discard()
    return result, reduction


def _steps(
    job: Job, folder: Path, cache: Cache, cancel: Cancel, best_so_far: _BestSoFar
) -> tuple[Result, Reduction | None]:
    whole = passes.strategies.SLOWDOWNS if job.options.stage in TIMED_STAGES else passes.strategies.EVERYTHING
    schedule = passes.select(whole, job.options.passes, job.options.skip_passes)

    def search(reduction: Reduction, cancel: Cancel) -> Reduction:
        found = run_search(reduction, schedule, cancel, best_so_far)
        return stripped(found, cancel) if found.state.stopped else found

    with folders.scratch() as scratch:
        baseline, early = baseline_with_head_start(job, cache, scratch, cancel, search)
        if not results.is_reducible(baseline):
            return results.nothing_to_reduce(baseline), None
        if early and early.verification and early.verification.verified:
            return _finish(early.reduction, early.verification, folder, cancel)
    reduction = early.reduction if early else search(start_reduction(baseline, cache, cancel), cancel)
    for attempt in range(1, _ATTEMPTS + 1):
        with folders.scratch() as scratch:
            verification = verify(reduction, scratch, cancel)
            if verification.verified or attempt == _ATTEMPTS:
                return _finish(reduction, verification, folder, cancel)
            job.reporter.note(
                "the result did not replay with stock tools, so the search steps back and takes no shortcuts"
            )
            again = search(replace(reduction, state=step_back(reduction.state, cancel)), cancel)
            is_stuck = (
                again.case is reduction.case and again.oracle.prober.rate == reduction.oracle.prober.rate
            )
            if is_stuck and attempt > 1:
                return write_bundle(again, verification, folder), again
            reduction = again
    raise AssertionError("the last attempt returns")


def _finish(
    reduction: Reduction, verification: Verification, folder: Path, cancel: Cancel
) -> tuple[Result, Reduction]:
    result = write_bundle(reduction, verification, folder)
    if not (result.verified and below.is_wanted(reduction)):
        return result, reduction
    try:
        return below.add_lower_forms(reduction, verification.place, result, folder, cancel), reduction
    except KeyboardInterrupt:
        return replace(result, interrupted=True), reduction


def _write_early(reduction: Reduction, folder: Path) -> None:
    cancel = Cancel()
    try:
        plain = stripped(reduction, cancel)
        with folders.scratch() as scratch:
            verification = verify(plain, scratch, cancel)
            result = write_bundle(plain, verification, folder) if verification.verified else None
    finally:
        cancel.set()
    if result is not None:
        warning = ", and holds weights of the model" if WEIGHTS in result.remains else ""
        note = f"a first verified bundle is in {folder} ({result.message}{warning}); the search goes on"
        reduction.job.reporter.show(Progress(note=note))


class _BestSoFar:
    """Keeps the latest state of the search, and now and then saves it as an unverified bundle."""

    def __init__(self, folder: Path, early: bool) -> None:
        self._owes_early = early
        self._early_at = math.inf
        self.latest: Reduction | None = None
        self._folder = folder
        self._saved: object = None
        self._next_save = 0.0

    def __call__(self, reduction: Reduction) -> None:
        self.latest, program, now = reduction, reduction.case.program, time.monotonic()
        # Without a cause, the baseline is a head start's, which may yet turn out to be in vain.
        if self._owes_early and 1 < program.nodes <= _EARLY_NODES and reduction.baseline.cause is not None:
            if now > self._early_at:
                self._owes_early = False
                _write_early(reduction, self._folder)
            self._early_at = reduction.job.started + 3 * _EARLY_SECONDS  # so quick a job may end at any time
        elif self._early_at == math.inf:
            self._early_at = reduction.job.started + _EARLY_SECONDS
        limit = HEAVY_MODEL if program is reduction.job.case.program else _SAVED_BYTES
        is_cheap = program.bytes < limit and program.nodes < _SAVED_NODES
        if reduction.case is not self._saved and now >= self._next_save and is_cheap:
            self.save()
            self._saved, self._next_save = reduction.case, now + _SAVE_SHARE * (time.monotonic() - now)

    def save(self, interrupted: bool = False) -> Result:
        assert self.latest is not None
        stopped = stripped_unchecked(self.latest)
        with folders.scratch() as scratch:
            return write_bundle(stopped, without_replay(stopped, scratch), self._folder, interrupted)

    def discard(self) -> None:
        if self._saved is not None:
            bundle_files.discard(bundle.unfinished_home(self._folder))
