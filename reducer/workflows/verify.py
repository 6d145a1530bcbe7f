"""Take a bundle up again, on any toolchain."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from reducer.bundle import results, stored, trust
from reducer.bundle.details import details_of, failure_of
from reducer.bundle.result import Result
from reducer.core.commands import Mode
from reducer.diagnose.baseline import run_baseline
from reducer.diagnose.observing import Baseline, looked_again
from reducer.errors import BadInput
from reducer.failures.failure import Failure
from reducer.formats import registry
from reducer.inputs.samples import Sample, samples_of
from reducer.job import Job, prepare
from reducer.options import Options
from reducer.oracle import flakiness
from reducer.progress import Watcher
from reducer.stages import NEED_INPUTS
from reducer.system.process import Cancel


def job_from(
    folder: Path,
    result: Result,
    toolchain: str | None,
    find_links: Sequence[str],
    watcher: Watcher,
    trusted: bool,
) -> Job:
    format, details = registry.format_in(folder), details_of(result)
    if details.function:
        raise BadInput(
            f"this bundle was made with a Python function as its oracle; call that on {format.filename}"
        )
    own = Options(toolchain=toolchain, find_links=find_links)
    given, shapes = trust.options_of(folder, result, trusted, own), details.shapes
    options = Options().but(**given).but(stage=result.stage, toolchain=toolchain, find_links=find_links)
    options = options.but(inputs=_tensors(folder, "inputs/input", shapes))
    options = options.but(**failure_of(result).rerun_options())
    if result.reference:  # it may be one that only the reporter has
        options = options.but(expected=_tensors(folder, "expected/output", shapes))
    job = prepare(folder / format.filename, options, watcher, bundle=folder)
    # What this shell happens to have set was not part of the failure.
    flags = tuple(flag for flag in job.case.flags if flag.kind != "env" or flag.name in options.env)
    return replace(job, case=replace(job.case, flags=flags), model=None)


def _tensors(folder: Path, stem: str, shapes: Mapping[str, Sequence[int]]) -> dict[str, object]:
    """Return a bundle's tensors by position. `shapes` has those of the files without a header."""
    found: dict[str, object] = {}
    for file in sorted(folder.glob(f"{stem}_*.*"), key=lambda file: file.suffix == ".npy"):
        shape, size = shapes.get(file.relative_to(folder).as_posix()), file.stat().st_size
        width, rest = divmod(size, math.prod(shape or ()) or 1)
        bare = (
            np.fromfile(file, f"V{width}").reshape(shape)
            if shape and all(shape) and width and not rest
            else None
        )
        found[file.stem.rpartition("_")[2]] = file if bare is None else bare
    return found


def compare(
    job: Job, failure: Failure, rate: float, mode: Mode, cancel: Cancel, sample: Sample | None = None
) -> tuple[str, Baseline]:
    """Return whether a job shows a known failure: same, different or passes.

    `sample` is the one that failed, where that may not be the job's own.
    """
    given = [sample] if sample else samples_of(job) if failure.stage in NEED_INPUTS else []
    samples = [replace(one, has_failed=True) for one in given]
    baseline = run_baseline(job, cancel, mode=mode, past_stage=False, controls=False, samples=samples)
    seen = baseline.failure
    is_near = seen is not None and seen.stage == failure.stage and seen.name == failure.name
    if not failure.matches(seen) and (rate < 1 or is_near):
        baseline = looked_again(
            baseline, failure, max(flakiness.tries(rate), flakiness.SECOND_LOOKS - 1), mode, cancel
        )
        seen = baseline.failure
    if seen is None and (baseline.stages.get(failure.stage) == "not run" or baseline.observation.unresolved):
        raise BadInput(f"{failure.stage} could not be run: {baseline.not_run or 'check the toolchain'}")
    if seen is None or (seen.excuse and not failure.excuse):
        return "passes", baseline
    return "same" if failure.matches(seen) else "different", baseline


def verify(
    path: Path, toolchain: str | None, find_links: Sequence[str], watcher: Watcher, trusted: bool
) -> Result:
    with stored.opened(path) as (folder, known):
        failure = failure_of(known)
        job = job_from(folder, known, toolchain, find_links, watcher, trusted)
        outcome, baseline = compare(job, failure, known.failure_rate, Mode(), Cancel())
    result = results.of_baseline(baseline)
    message = {
        "same": f"the reproducer still fails in the same way, at {result.stage}: {result.error}",
        "different": f"the reproducer fails in another way, at {result.stage}: {result.error}",
        "passes": f"the reproducer now passes {failure.stage}",
    }[outcome]
    is_same = outcome == "same"
    return replace(result, status="fails" if is_same else outcome, verified=is_same, message=message)
