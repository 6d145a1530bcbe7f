"""The two timed stages: choose the baseline, time the original, and say where a reproducer's time goes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from reducer.core import Case, Hint, edits
from reducer.core.commands import Mode, Place
from reducer.errors import BadInput
from reducer.options import parse_threshold
from reducer.oracle.records import Slowdown
from reducer.oracle.runner import Runner
from reducer.oracle.timed_runner import Side, TimedRunner
from reducer.pipeline.job import Job, on_native_tool, on_release
from reducer.pipeline.observing import Baseline, Look
from reducer.pipeline.references import other_backend
from reducer.search.passes import strategies
from reducer.stages import BENCHMARK, COMPILATION
from reducer.system import folders, text
from reducer.system.process import Cancel, RunContext

_GROWTH_STEPS = (4, 2)


def timed_baseline(job: Job, case: Case, plain: Runner, look: Look) -> Baseline:
    """Return the baseline of the timed stage. `plain` has the reference that vouches for the inputs."""
    stage, threshold = job.options.stage or BENCHMARK, parse_threshold(job.options.slower_than)
    side = _baseline_side(job) if threshold.factor else None
    for toolchain in (job.toolchain, *([side.toolchain] if side else [])) if stage == BENCHMARK else ():
        if not (toolchain.runtime and toolchain.runtime.timer(case)):
            raise BadInput(
                f"{toolchain.name} cannot be given inputs here, so a run cannot be timed; "
                "choose sizes with --dim and not with its flags, or use --stage compile_time"
            )
    runner = TimedRunner(
        job.toolchain, stage, plain.limits, plain.numerics, plain.reference, None, stage, side, threshold
    )
    return replace(look, folder=None, cache=None).at(job, case, runner)


def _baseline_side(job: Job) -> Side:
    options = job.options
    if options.good_toolchain:
        return Side(job.good_name, on_release(job, options.good_toolchain).toolchain, is_elsewhere=True)
    if options.reference_backend or options.reference_flags:
        name, toolchain = other_backend(job)
        is_bare = toolchain.backend == job.toolchain.backend and not options.reference_flags
        return Side(f"{name} with no optional flag" if is_bare else name, toolchain, keeps_flags=False)
    if options.stage != BENCHMARK or job.is_on_native_tool or job.format.native_tool is None:
        raise BadInput(
            "there is nothing to compare the time with; name a baseline with --good-toolchain, "
            "--reference-backend or --reference-flag, or give --slower-than a time"
        )
    native = on_native_tool(job).toolchain
    release = native.releases.release_in(native.versions()) if native.releases else None
    return Side(f"{native.name} {release or ''}".strip(), native, keeps_flags=False)


def where_the_time_goes(runner: Runner, case: Case, cancel: Cancel) -> tuple[Place, Hint | None]:
    toolchain = runner.toolchain
    with folders.scratch() as folder:
        toolchain.write(case, folder)
        context = RunContext(folder, runner.limits, cancel, toolchain.variables(case))
        for command in toolchain.commands(case, COMPILATION)[:-1]:
            toolchain.run(command, context, Mode(fast=True))
        return toolchain.locate_slowdown(case, runner.stage, context)


def growth(runner: Runner, case: Case, found: Slowdown, cancel: Cancel) -> dict[str, Any]:
    """Return the compile times at smaller values of the largest size that matters."""
    if not isinstance(runner, TimedRunner) or runner.timed == BENCHMARK:
        return {}
    for size, _, (name, axis) in sorted(strategies.next_smaller(case), reverse=True)[:2]:
        smaller = {
            size // step: case.apply([edits.Resize(((size, size // step),))])
            for step in _GROWTH_STEPS
            if size >= step
        }
        legal = {new: one for new, one in smaller.items() if one and not one.program.problem}
        times = [[new, seconds] for new, one in legal.items() if (seconds := runner.own_time(one, cancel))]
        if times and times[0][1] < found.seconds / 2:
            return {"size": f"axis {axis} of {name}", "times": [*times, [size, found.seconds]]}
    return {}


def described(runner: Runner, case: Case, found: Slowdown | None) -> dict[str, Any] | None:
    """Return the `slowdown` of result.json."""
    if found is None or not isinstance(runner, TimedRunner):
        return None
    side = runner.baseline
    releases = side.toolchain.releases if side and side.is_elsewhere else None
    return {
        "ratio": round(found.ratio, 2),
        "seconds": found.seconds,
        "times": list(found.times),
        "baseline": found.baseline or None,
        "baseline_seconds": min(found.baseline_times, default=None),
        "baseline_times": list(found.baseline_times),
        "baseline_commands": [text.pasteable(one.argv) for one in side.commands(case, runner.timed)[0]]
        if side
        else [],
        "baseline_release": releases.release_in(side.toolchain.versions()) if side and releases else None,
        "baseline_is_elsewhere": bool(side and side.is_elsewhere),
        "clock": "cpu" if found.is_cpu_time else "wall",
    }


def stored_baseline(slowdown: Mapping[str, Any] | None) -> str | None:
    """Return the release that a bundle's times were compared with, if they were with another toolchain."""
    if not slowdown or not slowdown.get("baseline_is_elsewhere"):
        return None
    if not isinstance(release := slowdown.get("baseline_release"), str):
        raise BadInput(
            "this bundle's baseline is not a release; run its repro.sh with BASELINE set to those tools"
        )
    return release
