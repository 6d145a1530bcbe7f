"""Take a bundle up again, on any toolchain."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from reducer.errors import BadInput
from reducer.jobs import results
from reducer.jobs.events import Watcher
from reducer.jobs.examine import Finding, examine
from reducer.jobs.job import Job, prepare
from reducer.options import Options
from reducer.oracle import flakiness
from reducer.oracle.records import Failure, Mismatch
from reducer.oracle.signature import Signature
from reducer.report import bundle
from reducer.report.result import Result
from reducer.system.process import Cancel
from reducer.toolchains.base import Mode


def recorded_failure(result: Result) -> Failure:
    try:
        signature = msgspec.convert(result.replay["signature"], Signature)
        mismatch = msgspec.convert(result.mismatch, Mismatch) if result.mismatch else None
    except (KeyError, msgspec.MsgspecError):
        raise BadInput(
            f"the bundle's {bundle.RESULT} is damaged; unpack it again from {bundle.ZIP}"
        ) from None
    return Failure(result.stage or "", signature, result.error or "", mismatch=mismatch)


def job_from(
    folder: Path, result: Result, toolchain: str | None, find_links: Sequence[str], watcher: Watcher
) -> Job:
    if result.replay.get("function"):
        raise BadInput("this bundle was made with a Python function as its oracle; call that on repro.onnx")
    model = next(
        (folder / name for name in ("repro.onnx", "repro.mlir") if (folder / name).exists()),
        folder / "repro.onnx",
    )
    inputs = [str(folder / "inputs")] * (folder / "inputs").is_dir()
    stored = result.replay.get("options", {})
    options = Options().but(
        **stored, stage=result.stage, toolchain=toolchain, input_sets=inputs, find_links=find_links
    )
    job = prepare(model, options, watcher, bundle=folder)
    # What this shell happens to have set was not part of the failure.
    flags = tuple(flag for flag in job.case.flags if flag.kind != "env" or flag.name in stored.get("env", {}))
    job.case = replace(job.case, flags=flags)
    return job


def compare(job: Job, failure: Failure, rate: float, mode: Mode, cancel: Cancel) -> tuple[str, Finding]:
    """Whether a job shows a known failure: same, different or passes."""
    finding = examine(job, cancel, mode=mode, past_stage=False)
    seen = finding.failure
    is_near = (
        seen is not None and seen.stage == failure.stage and seen.signature.kind == failure.signature.kind
    )
    if not (seen and failure.matches(seen)) and (rate < 1 or is_near):
        with finding.runner.trials(finding.case, mode, cancel) as trials:
            again = itertools.islice(trials, max(flakiness.tries(rate), flakiness.SECOND_LOOKS - 1))
            same = (one for one in again if one.failure and failure.matches(one.failure))
            finding = replace(finding, observation=next(same, finding.observation))
        seen = finding.failure
    if seen is None or (seen.is_rounding and not failure.is_rounding):
        return "passes", finding
    return "same" if failure.matches(seen) else "different", finding


def verify(path: Path, toolchain: str | None, find_links: Sequence[str], watcher: Watcher) -> Result:
    with bundle.opened(path) as (folder, stored):
        failure = recorded_failure(stored)
        job = job_from(folder, stored, toolchain, find_links, watcher)
        outcome, finding = compare(job, failure, stored.failure_rate, Mode(), Cancel())
    result = results.checked(finding)
    result.status, result.verified = {"same": "fails"}.get(outcome, outcome), outcome == "same"
    result.message = {
        "same": f"the reproducer still fails in the same way, at {result.stage}: {result.error}",
        "different": f"the reproducer fails in another way, at {result.stage}: {result.error}",
        "passes": f"the reproducer now passes {failure.stage}",
    }[outcome]
    return result
