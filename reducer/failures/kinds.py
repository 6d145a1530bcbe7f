"""The kinds of failure. A new one is a subclass of Failure, and a line in KINDS."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from reducer.core.reference import Interpreter, Reference
from reducer.failures.crash import Corruption, Crash
from reducer.failures.error import Error, SilentExit
from reducer.failures.failure import Failure
from reducer.failures.fallback import Fallback
from reducer.failures.limits import Hang, OutOfMemory
from reducer.failures.matched import Matched
from reducer.failures.mismatch.kind import Mismatch
from reducer.failures.mismatch.overflow import Overflow
from reducer.failures.runner import Runner
from reducer.failures.signature import Signature
from reducer.failures.slowdown.kind import Slowdown
from reducer.inputs.references import interpreters_from
from reducer.job import Job
from reducer.numerics.judge import Judge
from reducer.numerics.tolerance import Tolerance

# A command's failure is of the first kind that reads one in it. SilentExit reads one in any.
# Where all commands pass, the first whose `inspect` answers decides. Mismatch answers on any outputs.
KINDS: tuple[type[Failure], ...] = (
    Matched,
    Hang,
    OutOfMemory,
    Corruption,
    Crash,
    Error,
    SilentExit,
    Overflow,
    Mismatch,
    Slowdown,
    Fallback,
)


def runner_for(job: Job, stage: str, reference: Reference | None = None) -> Runner:
    judge = judge_for(job, interpreters_from(job, reference))
    return Runner(
        job.toolchain, stage, job.limits, judge, KINDS, reference, job.options.match, job.interpreters
    )


def judge_for(job: Job, interpreters: Sequence[Interpreter]) -> Judge:
    options = job.options
    optimised = interpreters[0].optimised() if interpreters and not job.is_on_native_tool else None
    tolerance = Tolerance(options.rtol, options.atol)
    return Judge(
        tolerance,
        interpreters,
        optimised,
        options.seed,
        options.reduce_rounding,
        job.toolchain.sums_in_float16,
    )


def owner_of(stage: str | None) -> type[Failure] | None:
    """Return the kind that has a stage to itself."""
    return next((kind for kind in KINDS if stage in kind.own_stages), None)


def named(name: str) -> type[Failure]:
    for kind in KINDS:
        if kind.name == name:
            return kind
    raise msgspec.ValidationError(f"there is no kind of failure {name!r}")


def decoded(stored: Mapping[str, Any] | None) -> Failure | None:
    """Return a failure from what `msgspec.to_builtins` made of it."""
    return None if stored is None else msgspec.convert(stored, named(stored["signature"]["kind"]))


def is_like(one: Signature, other: Signature) -> bool:
    """Like `Failure.is_like`, where only the signatures were kept."""
    first, second = (named(signature.kind)("", signature, "") for signature in (one, other))
    return first.is_like(second)
