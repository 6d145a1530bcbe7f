"""Tell an importer's bug from a model that is merely too large for it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from reducer.core import Case, Flag
from reducer.core.commands import Mode
from reducer.failures.failure import Failure
from reducer.failures.kinds import runner_for
from reducer.job import Job
from reducer.passes import strategies
from reducer.stages import IMPORT
from reducer.system.process import Cancel
from reducer.system.text import human_bytes

# An importer holds several copies of the weights. Below this share of its limit, they are not what fills it.
_SIZE_SHARE = 0.05


@dataclass(frozen=True)
class TooLarge:
    evidence: str
    importable: Case | None  # the case with the importer's flags for large models, if those help


def diagnose(job: Job, failure: Failure | None, mode: Mode, cancel: Cancel) -> TooLarge | None:
    """Return the evidence, if the importer runs out of memory only because of the weights."""
    names, runner = job.toolchain.large_model_flags, runner_for(job, IMPORT)
    if not (names and failure and failure.stage == IMPORT and failure.lacks_memory):
        return None
    if job.original.bytes <= _SIZE_SHARE * job.limits.memory:
        return None
    light = job.case.apply(strategies.lifts(job.case))
    if light is None or runner.observe(light, mode, cancel).failure is not None:
        return None
    missing = [name for name in names if all(flag.name != name for flag in job.case.flags)]
    added = (Flag("import", (name,), -2 - number) for number, name in enumerate(missing))
    helped = replace(job.case, flags=(*job.case.flags, *added))
    works = bool(missing) and runner.observe(helped, mode, cancel).passed
    flags = " ".join(f"--import-flag={name}" for name in names)
    evidence = (
        f"the importer runs out of memory ({human_bytes(job.limits.memory)}) because of the model's size "
        f"({human_bytes(job.original.bytes)}): it imports without its weights"
    )
    evidence += f", and with {flags}" if works else f". {flags} does not help; raise --memory-limit"
    job.reporter.note(evidence)
    return TooLarge(evidence, helped if works else None)
