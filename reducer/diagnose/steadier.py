"""Move a failure to a plainer set-up on which it shows too."""

from __future__ import annotations

from dataclasses import replace

from reducer.core.reference import Reference
from reducer.diagnose.observing import Baseline, Look
from reducer.failures.kinds import runner_for
from reducer.job import on_release
from reducer.stages import INFERENCE, NUMERICS


def with_steadier_failure(crashed: Baseline, reference: Reference | None, look: Look) -> Baseline:
    """Return the baseline on the tool's plainest device, if the run ends there and its results are wrong.

    A read out of bounds crashes only at the edge of mapped memory. That takes the ops around the culprit, and
    luck. Where the same read lands inside, it gives wrong numbers, and those need the culprit alone.
    """
    job, failure, runtime = crashed.job, crashed.failure, crashed.job.toolchain.runtime
    has_crashed = failure is not None and failure.is_a_crash and failure.stage == INFERENCE
    is_ours_to_choose = look.controls and job.options.stage in (None, NUMERICS) and not job.options.device
    device = runtime.plainest_device() if runtime else None
    if not (has_crashed and is_ours_to_choose and reference and device):
        return crashed
    plainer = replace(on_release(job, job.options.toolchain, device=device), reporter=job.reporter)
    wrong = look.at(plainer, crashed.case, runner_for(plainer, NUMERICS, reference))
    if wrong.failure is None or wrong.failure.stage != NUMERICS or wrong.failure.excuse:
        return crashed
    job.reporter.note(
        f"the run crashes on the usual device, and gives wrong numbers on {device}, which is taken as the "
        f"failure; for the crash, use --stage {INFERENCE}"
    )
    return wrong


def on_cpu_alone(failed: Baseline, look: Look) -> Baseline:
    """Return the baseline without the accelerator, if it fails alike. The bug is then the CPU's."""
    job, failure, changes = failed.job, failed.failure, failed.job.toolchain.cpu_options
    if not (failure and changes and look.controls) or failure.cause or failure.is_measured:
        return failed
    if job.options.stage not in (None, failure.stage):
        return failed
    alone = replace(on_release(job, job.options.toolchain, **changes), reporter=job.reporter)
    case = replace(failed.case, flags=alone.toolchain.translate(failed.case.flags))
    seen = replace(look, folder=None, repeats_a_pass=False).at(
        alone, case, replace(failed.runner, toolchain=alone.toolchain)
    )
    if not failure.matches(seen.failure):
        return failed
    job.reporter.note(f"the model fails alike without {job.toolchain.backend}, so the CPU's failure is taken")
    return replace(failed, job=seen.job, case=case, runner=seen.runner, observation=seen.observation)
