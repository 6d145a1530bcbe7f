"""Write a reproducer with its script, and replay it from its zip with stock tools."""

from __future__ import annotations

import itertools
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reducer.core import Array
from reducer.core.commands import Mode
from reducer.core.flags import variables_of
from reducer.oracle import flakiness
from reducer.oracle.timed_runner import Side, TimedRunner
from reducer.pipeline.reduction import Reduction
from reducer.report import archive, script
from reducer.system import folders, process
from reducer.system.process import Cancel, Limits, Outcome, RunContext

_TWIN_LENGTH = 40


def write_reproducer(
    reduction: Reduction, folder: Path, expected: Sequence[Array], rate: float
) -> script.Recipe:
    job, case, failure = reduction.job, reduction.case, reduction.failure
    toolchain, options = job.toolchain, job.options
    toolchain.write(case, folder, expected)
    commands, signature = reduction.oracle.runner.replay_commands(case), failure.signature
    if failure.mismatch and expected and toolchain.runtime:
        scale = failure.mismatch.scale
        comparison = toolchain.runtime.comparison(case, expected, options.rtol, options.atol, scale)
        commands = comparison.commands
        for name, content in comparison.files.items():
            folders.write_whole(folder / name, content)
        signature = replace(signature, pattern=comparison.patterns[failure.mismatch.kind])
    kept = variables_of(case.flags)
    fails_with_zero = toolchain.diagnostics.failed(commands[-1], Outcome(0, failure.log))
    if (side := _baseline_side(reduction)) and side.toolchain.name != toolchain.name:
        side.toolchain.write(side.case(case), folder)
    recipe = script.Recipe(
        files=sorted(entry.name for entry in folder.iterdir()),
        commands=commands,
        variables=kept,
        signature=signature,
        limits=job.limits,
        tries=max(flakiness.tries(rate), flakiness.SECOND_LOOKS if _has_twin(reduction) else 1),
        fails_with_zero=signature.kind == "match" or fails_with_zero,
        inverted=options.interesting and signature.kind == "message",
        alarm=toolchain.diagnostics.alarm,
        timing=_timing(reduction),
    )
    if not toolchain.runs_in_process:
        (folder / script.NAME).write_text(script.render(recipe), encoding="utf-8", newline="\n")
        (folder / script.NAME).chmod(0o755)
    if recipe.local_paths:
        folders.write_whole(folder / script.LOCAL_PATHS, "".join(f"{path}\n" for path in recipe.local_paths))
    return recipe


def _baseline_side(reduction: Reduction) -> Side | None:
    runner = reduction.oracle.runner
    return runner.baseline if isinstance(runner, TimedRunner) else None


def _timing(reduction: Reduction) -> script.Timing | None:
    runner, case, found = reduction.oracle.runner, reduction.case, reduction.failure.slowdown
    if found is None or not isinstance(runner, TimedRunner):
        return None
    timer, side = runner.own.commands(case, runner.timed)[1], runner.baseline
    commands, theirs = side.commands(case, runner.timed) if side else ([], None)
    return script.Timing(
        found,
        runner.threshold.factor,
        timer.label if timer else None,
        commands,
        theirs.label if theirs else None,
        needs_tools=bool(side and side.is_elsewhere),
        rounds=5 if timer else 2,
        baseline_variables=variables_of(side.case(case).flags) if side else {},
    )


def _has_twin(reduction: Reduction) -> bool:
    """Return whether the search met a failure that starts with the same words as the locked one."""
    start = str(reduction.failure.signature)[:_TWIN_LENGTH]
    others = (other.failure.signature for other in reduction.state.others if other.failure)
    return any(str(other).startswith(start) and len(other.parts) == 1 for other in others)


def replay(
    reduction: Reduction, recipe: script.Recipe, folder: Path, work: Path, cancel: Cancel
) -> tuple[bool, str]:
    """Return whether the zip of `folder` fails alike elsewhere, and its output. Tools write to `work`."""
    toolchain, runaway = reduction.job.toolchain, recipe.signature.runaway
    archive.pack(folder, (name for name in folders.files_in(folder) if name != script.LOCAL_PATHS))
    with folders.scratch() as elsewhere, folders.scratch() as unrelated:
        archive.unpack(folder / archive.ZIP, elsewhere)
        shell = shutil.which("sh")
        if shell is None or toolchain.runs_in_process:
            return _without_shell(reduction, recipe.tries, elsewhere, work, cancel)
        env = toolchain.variables(replace(reduction.case, flags=()))
        env |= {"PATH": toolchain.environment.search_path(), script.WORK_VARIABLE: str(work)}
        env[script.PATHS_VARIABLE] = str(folder / script.LOCAL_PATHS)
        if side := _baseline_side(reduction):
            env[script.BASELINE_VARIABLE] = side.toolchain.environment.search_path()
        # The script meets its own limits; ours are only there in case it cannot.
        seconds = reduction.oracle.prober.patience * (len(recipe.commands) + recipe.tries) + 30
        outer = Limits(seconds, recipe.limits.memory * (2 if runaway else 1))
        outcome = process.run([shell, elsewhere / script.NAME], RunContext(unrelated, outer, cancel, env))
    return outcome.status == 1 or (outcome.out_of_memory and runaway), outcome.output


def _without_shell(
    reduction: Reduction, tries: int, unpacked: Path, work: Path, cancel: Cancel
) -> tuple[bool, str]:
    job, oracle = reduction.job, reduction.oracle
    program = job.format.load(unpacked / job.format.filename, job.toolchain.environment)
    with oracle.runner.trials(
        replace(reduction.case, program=program), Mode(), cancel, folder=work
    ) as trials:
        for observation in itertools.islice(trials, tries):
            if observation.failure and oracle.failure.matches(observation.failure):
                return True, observation.failure.log
    return False, ""
