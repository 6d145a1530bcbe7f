"""Write a reproducer with its script, and replay it from its zip with stock tools."""

from __future__ import annotations

import itertools
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reducer.case import Array, Case
from reducer.case.flags import variables_of
from reducer.case.load import load_program
from reducer.jobs.job import Job
from reducer.oracle import flakiness
from reducer.oracle.oracle import Oracle
from reducer.oracle.records import Failure
from reducer.report import bundle, script
from reducer.system import folders, process
from reducer.system.process import Cancel, Limits, Outcome, Setting
from reducer.toolchains.base import Mode
from reducer.toolchains.files import write_case

_TWIN_LENGTH = 40


def write_reproducer(
    job: Job,
    oracle: Oracle,
    case: Case,
    failure: Failure,
    folder: Path,
    expected: Sequence[Array],
    rate: float,
) -> script.Recipe:
    toolchain, options = job.toolchain, job.options
    write_case(toolchain, case, folder, expected)
    commands, signature = toolchain.replay_commands(case, failure.stage), failure.signature
    if failure.mismatch and expected:
        comparison = toolchain.comparison(case, expected, options.rtol, options.atol, failure.mismatch.scale)
        commands = comparison.commands
        signature = replace(signature, pattern=comparison.patterns[failure.mismatch.kind])
    kept = variables_of(case.flags)
    recipe = script.Recipe(
        files=sorted(entry.name for entry in folder.iterdir()),
        commands=commands,
        variables=kept,
        unset=[name for name in variables_of(job.case.flags) if name not in kept],
        signature=signature,
        limits=job.limits,
        tries=max(flakiness.tries(rate), flakiness.SECOND_LOOKS if _has_twin(oracle) else 1),
        fails_with_zero=signature.kind == "match" or toolchain.failed(commands[-1], Outcome(0, failure.log)),
        inverted=options.interesting and signature.kind == "message",
        alarm=toolchain.alarm,
    )
    if toolchain.has_script:
        (folder / "repro.sh").write_text(script.render(recipe), encoding="utf-8", newline="\n")
        (folder / "repro.sh").chmod(0o755)
    return recipe


def _has_twin(oracle: Oracle) -> bool:
    """Whether the search met a failure that starts with the same words as the locked one."""
    start = str(oracle.failure.signature)[:_TWIN_LENGTH]
    others = (other.failure.signature for other in oracle.others if other.failure)
    return any(str(other).startswith(start) and len(other.parts) == 1 for other in others)


def replay(
    oracle: Oracle, case: Case, recipe: script.Recipe, folder: Path, work: Path, cancel: Cancel
) -> tuple[bool, str]:
    """Whether the zip of `folder` fails alike elsewhere, and what it printed. Tools write to `work`."""
    toolchain, limits, runaway = oracle.runner.toolchain, recipe.limits, recipe.signature.runaway
    bundle.pack(folder)
    with folders.scratch() as elsewhere, folders.scratch() as unrelated:
        bundle.unpack(folder / bundle.ZIP, elsewhere)
        shell = shutil.which("sh")
        if shell is None or not toolchain.has_script:
            return _without_shell(oracle, case, recipe.tries, elsewhere, work, cancel)
        env = toolchain.variables(replace(case, flags=()))
        env |= {"PATH": toolchain.environment.search_path(), script.WORK_VARIABLE: str(work)}
        # The script meets its own limits; ours are only there in case it cannot.
        outer = Limits(
            oracle.patience * (len(recipe.commands) + recipe.tries) + 30, limits.memory * (1 + runaway)
        )
        outcome = process.run([shell, elsewhere / "repro.sh"], Setting(unrelated, outer, cancel, env))
    return outcome.status == 1 or (outcome.out_of_memory and runaway), outcome.output


def _without_shell(
    oracle: Oracle, case: Case, tries: int, unpacked: Path, work: Path, cancel: Cancel
) -> tuple[bool, str]:
    python = oracle.runner.toolchain.environment.with_own_tools().require("python")
    case = replace(case, program=load_program(unpacked / case.program.filename, lambda: python))
    with oracle.runner.trials(case, Mode(), cancel, folder=work) as trials:
        for observation in itertools.islice(trials, tries):
            if observation.failure and oracle.failure.matches(observation.failure):
                return True, observation.failure.log
    return False, ""
