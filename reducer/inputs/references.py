"""The reference that a job's results are compared with."""

from __future__ import annotations

from reducer.core import Case
from reducer.core.reference import Interpreter, Reference
from reducer.core.toolchain import Toolchain
from reducer.errors import BadInput
from reducer.inputs.compiled_reference import CompiledReference
from reducer.inputs.provider import InputProvider
from reducer.job import Job, on_release
from reducer.options import Options
from reducer.stages import BENCHMARK, COMPILE_TIME
from reducer.toolchains.opening import open_toolchain


def references_of(job: Job) -> list[Reference]:
    """Return the references that can run any program, most trusted first."""
    options, found = job.options, list[Reference]()
    good = on_release(job, options.good_toolchain).toolchain if options.good_toolchain else None
    if good and good.runtime and not good.runtime.judges_itself:
        found.append(CompiledReference(job.good_name, good, job.limits, keeps_flags=True))
    if not job.interpreters and (options.reference_backend or options.reference_flags):
        found.append(CompiledReference(*other_backend(job), job.limits))
    return [*found, *job.interpreters]


def other_backend(job: Job) -> tuple[str, Toolchain]:
    """Return the toolchain of --reference-backend and --reference-flag, with its name."""
    options, toolchain = job.options, job.toolchain
    backend = toolchain.backends.named(options.reference_backend or toolchain.backend)
    other = Options(
        stage=options.stage if options.stage == BENCHMARK else None,
        tool=options.tool,
        toolchain=options.toolchain,
        backend=backend or None,
        provider=options.provider,
        dims=options.dims,
        flags=options.reference_flags,
    )
    if backend == toolchain.backend:
        other = other.but(flags=[*toolchain.target_flags, *other.flags], device=options.device)
    opened = open_toolchain(other, job.format)
    if options.stage != COMPILE_TIME and (reason := opened.runtime and opened.runtime.cannot_run()):
        raise BadInput(f"for the reference, {reason}")
    return " ".join(
        [toolchain.name, *(["for", backend] if backend else []), *options.reference_flags]
    ), opened


def input_provider(job: Job, original: Case, reference: Reference | None = None) -> InputProvider:
    options = job.options
    return InputProvider(interpreters_from(job, reference), original, options.seed, options.dims, reference)


def interpreters_from(job: Job, reference: Reference | None) -> list[Interpreter]:
    """Return the interpreters from the reference on. Those before it cannot run the model."""
    names = [interpreter.name for interpreter in job.interpreters]
    first = names.index(reference.name) if reference and reference.name in names else 0
    return list(job.interpreters[first:])
