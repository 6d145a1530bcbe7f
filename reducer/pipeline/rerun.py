"""Take a bundle up again, on any toolchain."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from reducer.core.commands import Mode
from reducer.errors import BadInput
from reducer.formats.registry import DEFAULT, FORMATS
from reducer.options import Options
from reducer.oracle import flakiness
from reducer.oracle.records import Failure, Mismatch
from reducer.oracle.signature import Signature
from reducer.pipeline import results, slowdowns, trust
from reducer.pipeline.baseline import run_baseline
from reducer.pipeline.job import Job, prepare
from reducer.pipeline.observing import Baseline
from reducer.progress import Watcher
from reducer.report import bundle
from reducer.report.result import Result
from reducer.system.process import Cancel
from reducer.toolchains import opening


def recorded_failure(result: Result) -> Failure:
    signature = msgspec.convert(result.replay["signature"], Signature)
    mismatch = msgspec.convert(result.mismatch, Mismatch) if result.mismatch else None
    return Failure(result.stage or "", signature, result.error or "", mismatch=mismatch)


def job_from(
    folder: Path,
    result: Result,
    toolchain: str | None,
    find_links: Sequence[str],
    watcher: Watcher,
    trusted: bool,
) -> Job:
    format = next((one for one in FORMATS if (folder / one.filename).exists()), DEFAULT)
    if result.replay.get("function"):
        raise BadInput(
            f"this bundle was made with a Python function as its oracle; call that on {format.filename}"
        )
    stored, shapes = trust.options_of(folder, result, trusted), result.replay.get("shapes", {})
    options = Options().but(**stored).but(stage=result.stage, toolchain=toolchain, find_links=find_links)
    options = options.but(inputs=_tensors(folder, "inputs/input", shapes))
    if release := slowdowns.stored_baseline(result.slowdown):
        options = options.but(good_toolchain=opening.as_release(release))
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


def compare(job: Job, failure: Failure, rate: float, mode: Mode, cancel: Cancel) -> tuple[str, Baseline]:
    """Return whether a job shows a known failure: same, different or passes."""
    baseline = run_baseline(job, cancel, mode=mode, past_stage=False, controls=False)
    seen = baseline.failure
    is_near = (
        seen is not None and seen.stage == failure.stage and seen.signature.kind == failure.signature.kind
    )
    if not (seen and failure.matches(seen)) and (rate < 1 or is_near):
        with baseline.runner.trials(baseline.case, mode, cancel) as trials:
            again = itertools.islice(trials, max(flakiness.tries(rate), flakiness.SECOND_LOOKS - 1))
            same = (one for one in again if one.failure and failure.matches(one.failure))
            baseline = replace(baseline, observation=next(same, baseline.observation))
        seen = baseline.failure
    if seen is None and baseline.stages.get(failure.stage) == "not run":
        raise BadInput(f"{failure.stage} could not be run: {baseline.not_run or 'check the toolchain'}")
    if seen is None or (seen.is_rounding and not failure.is_rounding):
        return "passes", baseline
    return "same" if failure.matches(seen) else "different", baseline


def verify(
    path: Path, toolchain: str | None, find_links: Sequence[str], watcher: Watcher, trusted: bool = False
) -> Result:
    with bundle.opened(path) as (folder, stored):
        failure = recorded_failure(stored)
        job = job_from(folder, stored, toolchain, find_links, watcher, trusted)
        outcome, baseline = compare(job, failure, stored.failure_rate, Mode(), Cancel())
    result = results.of_baseline(baseline)
    message = {
        "same": f"the reproducer still fails in the same way, at {result.stage}: {result.error}",
        "different": f"the reproducer fails in another way, at {result.stage}: {result.error}",
        "passes": f"the reproducer now passes {failure.stage}",
    }[outcome]
    is_same = outcome == "same"
    return replace(result, status="fails" if is_same else outcome, verified=is_same, message=message)
