"""Write a reproducer with its script, and replay it from its zip with stock tools."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reducer.bundle import archive, script
from reducer.core import Array, files
from reducer.core.commands import Attachment
from reducer.core.flags import variables_of
from reducer.core.reference import Unrunnable
from reducer.oracle import flakiness
from reducer.search.session import Session
from reducer.system import folders, process
from reducer.system.process import Cancel, Limits, RunContext

_TWIN_LENGTH = 40
_LOWEST_RATE = 0.02


@dataclass(frozen=True)
class Replay:
    folder: folders.Temporary  # holds the reproducer, its script and what the replay made of it
    recipe: script.ReplayScript
    log: str
    rate: float  # the share of runs that fail
    shapes: Mapping[str, Sequence[int]]  # of the tensor files without a header
    was_run: bool = False
    verified: bool = False
    regression_test: Attachment | None = None


def without_run(session: Session, expected: Sequence[Array] = (), rate: float | None = None) -> Replay:
    """Write the reproducer and its script, and run nothing."""
    job, case, prober = session.job, session.case, session.oracle.prober
    folder, rate = folders.Temporary(), rate or prober.rate
    with folders.writing_to(folder.path):
        job.toolchain.write(case, folder.path, expected)
        check = session.failure.check(prober.runner, case, expected, folder.path)
        recipe = script.ReplayScript(
            files=sorted(entry.name for entry in folder.path.iterdir()),
            check=check,
            variables=variables_of(case.flags),
            limits=job.limits,
            tries=max(
                flakiness.tries(min(rate, prober.rate)), flakiness.SECOND_LOOKS if _has_twin(session) else 1
            ),
            inverted=job.options.interesting and session.failure.signature.parts == ("",),
            alarm=job.toolchain.diagnostics.alarm,
        )
        if not job.toolchain.runs_in_process:
            script.write(recipe, folder.path)
    tensors = files.input_paths(case) + files.expected_paths(expected)
    shapes = {path: array.shape for path, array in tensors if not path.endswith(".npy")}
    return Replay(folder, recipe, session.failure.log, rate, shapes)


def _has_twin(session: Session) -> bool:
    """Return whether the search met a failure that starts with the same words as the locked one."""
    start = str(session.failure.signature)[:_TWIN_LENGTH]
    others = (other.failure.signature for other in session.state.others if other.failure)
    return any(str(other).startswith(start) and len(other.parts) == 1 for other in others)


def measured_rate(session: Session, cancel: Cancel) -> float:
    prober = session.oracle.prober
    return max(prober.measure_rate(session.case, cancel), _LOWEST_RATE) if prober.rate < 1 else 1.0


def replay(session: Session, rate: float, cancel: Cancel) -> Replay:
    """Write the reproducer, and see whether its zip fails alike in another folder."""
    toolchain, case = session.job.toolchain, session.case
    try:
        expected = session.oracle.runner.expected(case, cancel)
    except Unrunnable:
        expected = []
    written = without_run(session, expected, rate)
    folder = written.folder.path
    with folders.scratch() as unpacked, folders.scratch() as work:
        archive.pack(folder, (name for name in folders.files_in(folder) if name != script.LOCAL_PATHS))
        archive.unpack(folder / archive.ZIP, unpacked)
        (folder / archive.ZIP).unlink()
        if shutil.which("sh") and not toolchain.runs_in_process:
            verified, log = _with_shell(session, written, unpacked, work, cancel)
        else:
            verified, log = _without_shell(session, written.recipe.tries, unpacked, work, cancel)
        for name in toolchain.intermediates:
            made = work / written.recipe.check.work_folder / name
            if made.is_file() and made.stat().st_size:
                shutil.copyfile(made, folder / name)
        runtime = None if session.failure.cause == "model" else toolchain.runtime
        test = runtime.regression_test(case, expected, work) if runtime else None
    return replace(written, log=log, was_run=True, verified=verified, regression_test=test)


def _with_shell(
    session: Session, written: Replay, unpacked: Path, work: Path, cancel: Cancel
) -> tuple[bool, str]:
    toolchain, recipe, check = session.job.toolchain, written.recipe, written.recipe.check
    env = toolchain.variables(replace(session.case, flags=())) | dict(check.variables)
    env |= {"PATH": toolchain.environment.search_path(), script.WORK_VARIABLE: str(work)}
    env[script.PATHS_VARIABLE] = str(written.folder.path / script.LOCAL_PATHS)
    # The script meets its own limits; ours are only there in case it cannot.
    seconds = session.oracle.prober.patience * (len(check.commands) + recipe.tries) + 30
    outer = Limits(seconds, recipe.limits.memory * (2 if check.keeps_taking_memory else 1))
    with folders.scratch() as unrelated:
        argv = [shutil.which("sh") or "sh", str(unpacked / script.NAME)]
        outcome = process.run(argv, RunContext(unrelated, outer, cancel, env))
    return outcome.status == 1 or (outcome.out_of_memory and check.keeps_taking_memory), outcome.output


def _without_shell(
    session: Session, tries: int, unpacked: Path, work: Path, cancel: Cancel
) -> tuple[bool, str]:
    job, oracle = session.job, session.oracle
    program = job.format.reloaded(
        session.case.program, unpacked / job.format.filename, job.toolchain.environment
    )
    failure = oracle.with_stock_tools(replace(session.case, program=program), cancel, tries, work)
    return failure is not None, failure.log if failure else ""
