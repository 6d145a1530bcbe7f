"""Choose what a slow run or compile is compared with."""

from __future__ import annotations

from reducer.core.toolchain import Toolchain
from reducer.errors import BadInput
from reducer.failures.slowdown.runner import Side
from reducer.inputs.references import other_backend
from reducer.job import Job, on_native_cpu, on_release
from reducer.stages import BENCHMARK


def baseline_side(job: Job) -> Side:
    options = job.options
    if options.good_toolchain:
        good = on_release(job, options.good_toolchain).toolchain
        return Side(job.good_name, good, is_elsewhere=True, release=_release_of(good))
    if options.reference_backend or options.reference_flags:
        name, toolchain = other_backend(job)
        is_bare = toolchain.backend == job.toolchain.backend and not options.reference_flags
        return Side(f"{name} with no optional flag" if is_bare else name, toolchain, keeps_flags=False)
    is_its_own = job.is_on_native_tool and not job.toolchain.cpu_options
    if options.stage != BENCHMARK or is_its_own or job.format.native_tool is None:
        raise BadInput(
            "there is nothing to compare the time with; name a baseline with --good-toolchain, "
            "--reference-backend or --reference-flag, or give --slower-than a time"
        )
    native = on_native_cpu(job).toolchain
    return Side(f"{native.name} {_release_of(native) or ''}".strip(), native, keeps_flags=False)


def _release_of(toolchain: Toolchain) -> str | None:
    return toolchain.releases.release_in(toolchain.versions()) if toolchain.releases else None
