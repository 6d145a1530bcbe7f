"""From the end of the search to a fix: its model, flags and commands, their last check, and its record."""

from __future__ import annotations

import re
import shutil
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import msgspec

from reducer.bundle import manifest
from reducer.bundle.result import Size
from reducer.core import Case
from reducer.core.commands import Mode
from reducer.core.flags import as_options, group_words, words_of
from reducer.errors import Cancelled, shortened
from reducer.experiments.steps import FixSizes
from reducer.job import Job
from reducer.privacy import clean
from reducer.progress import Progress
from reducer.repairs.meaning import Meaning
from reducer.stages import INFERENCE, NUMERICS
from reducer.system import folders, text
from reducer.system.process import cancelling
from reducer.toolchains.flag_sources import as_flag_file
from reducer.workflows.fix import evidence
from reducer.workflows.fix.checking import Checker
from reducer.workflows.fix.folder import publish
from reducer.workflows.fix.recipe import Recipe, options_to_store
from reducer.workflows.fix.record import Bug, Fix
from reducer.workflows.fix.states import State

FLAGS = "compile.flags"
_GOES_ON = "the same command goes on from here"


@dataclass(frozen=True)
class Ending:
    state: State
    stopped: bool = False
    interrupted: bool = False
    by_stock_tools: bool = False  # the state's check is theirs, of the written files

    def stopped_by(self, stop: BaseException) -> Ending:
        return replace(self, stopped=True, interrupted=isinstance(stop, KeyboardInterrupt))


def write_fix(
    job: Job, meaning: Meaning, checker: Checker, ending: Ending, recipe: Recipe, folder: Path
) -> Fix:
    case, files = ending.state.case, folder / manifest.WORK / "files"
    if advice := case.program.advice:
        job.reporter.note(advice)
    shutil.rmtree(files, ignore_errors=True)
    try:
        with folders.writing_to(folder), cancelling() as cancel:
            files.mkdir(parents=True)
            model = None
            if ending.state.taken or ending.state.checked.passes:
                model = files / _renamed(case.program.filename)
                commands = _write_model(job, meaning, case, model)
            if model and ending.state.checked.passes and not ending.interrupted:
                ending = _with_stock_tools(job, checker, ending, model)
            result = _described(job, meaning, ending, recipe)
            if model:
                result.model, result.commands = model.name, commands
                result.checks = evidence.checks(job, meaning, ending.state, ending.by_stock_tools)
            if result.status == "fixed" and not ending.stopped:
                result.milliseconds = evidence.run_times(job, meaning, case, cancel)
            result.seconds = round(time.monotonic() - job.started, 2)
            return publish(result, files, folder, folder)
    finally:
        shutil.rmtree(files, ignore_errors=True)


def _with_stock_tools(job: Job, checker: Checker, ending: Ending, model: Path) -> Ending:
    state = ending.state
    try:
        job.reporter.show(Progress("checking the result with stock tools"))
        program = job.format.reloaded(state.case.program, model, job.toolchain.environment)
        checked = checker.check(replace(state.case, program=program), Mode())
    except (Cancelled, KeyboardInterrupt) as stop:
        return ending.stopped_by(stop)
    return replace(ending, state=replace(state, checked=checked), by_stock_tools=True)


def _write_model(job: Job, meaning: Meaning, case: Case, path: Path) -> list[str]:
    """Write the model with all that its stock commands read, and return those."""
    toolchain, folder, samples = job.toolchain, path.parent, meaning.samples_for(case)
    case.program.save(path)
    stage = toolchain.last_static_stage
    if samples and toolchain.runtime:
        case, stage = replace(case, inputs=samples[0].inputs, needs_execution=True), INFERENCE
    with folders.scratch() as scratch:
        toolchain.write(case, scratch)
        scripts = toolchain.scripts(case)
        for name in folders.files_in(scratch):
            if name in scripts:
                folders.write_whole(folder / _renamed(name), _renamed(scripts[name]))
            elif not name.startswith(case.program.filename):
                (folder / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(scratch / name, folder / _renamed(name))
    words = [*toolchain.target_flags, *words_of(case.flags, "compile")]
    folders.write_whole(folder / FLAGS, as_flag_file(group_words("compile", words)))
    commands = toolchain.replay_commands(case, stage)
    return [text.pasteable(map(_renamed, (*command.prefix, *command.argv))) for command in commands]


def _renamed(words: str) -> str:
    return re.sub(r"\brepro(?=\.|_params\.)", "model", words)


def _described(job: Job, meaning: Meaning, ending: Ending, recipe: Recipe) -> Fix:
    state, case = ending.state, ending.state.case
    blocker = _blocker(job, state)
    gap = evidence.gap(job, meaning, state, recipe.steps) if blocker is None else None
    if gap or (blocker is None and not ending.by_stock_tools):
        status = "inconclusive"
    elif blocker is None:
        status = "fixed" if state.taken else "passes"
    else:
        status = "partial" if state.taken else "unfixed"
    pinned = dict(job.options.dims) if job.options.static else {}
    for one in state.taken:
        if isinstance(one.step, FixSizes):
            pinned |= {dim: one.step.sizes[dim] for dim in one.places}
    dropped = [one for one in recipe.steps if all(one.step != other.step for other in state.taken)]
    return Fix(
        status=status,
        message=_message(state, blocker, gap, ending),
        steps=[one.as_entry() for one in state.taken],
        **as_options(case.flags),
        pinned=pinned,
        blockers=[asdict(blocker)] if blocker else [],
        tried=_tried(job, meaning, state) if blocker else {},
        unneeded=[one.step.description for one in dropped if state.checked.stage_of(one.bug) == "passes"],
        compared=msgspec.to_builtins(list(state.checked.baseline.compared or state.kept.compared)),
        same_compiler=evidence.shares_compiler(state.checked.baseline),
        before=Size(job.original.nodes, job.original.bytes),
        after=Size(case.program.nodes, case.program.bytes),
        options=options_to_store(job),
        needs_oracle=job.options.oracle is not None,
        original=job.identity,
        versions=job.versions,
        notes=list(job.reporter.notes),
        stopped=ending.stopped,
        interrupted=ending.interrupted,
    )


def _tried(job: Job, meaning: Meaning, state: State) -> dict[str, str]:
    tried = {clean(job, advice): clean(job, outcome) for advice, outcome in state.tried.items()}
    if tried and job.case.program.rules and not meaning.samples:
        tried["put other ops in the place of those at fault"] = f"not tried, since {meaning.obstacle}"
    return tried


def _blocker(job: Job, state: State) -> Bug | None:
    failure = state.checked.failure
    if failure is None:
        return Bug(state.checked.obstacle, INFERENCE) if state.checked.obstacle else None
    if failure.excuse:
        return Bug(f"{failure.headline}, but only by rounding: {failure.excuse}", NUMERICS)
    return state.blocker or Bug(clean(job, shortened(failure.headline, 300)), failure.stage)


def _message(state: State, blocker: Bug | None, gap: str | None, ending: Ending) -> str:
    steps = text.counted(len(state.taken), "step")
    lead = f"after {steps} no failure is left" if state.taken else "no failure shows"
    if gap:
        return f"{lead}, but the model's numbers are not checked: {gap}"
    if blocker is None and not ending.by_stock_tools:
        return f"{lead}, but stock tools have not yet checked the written files; {_GOES_ON}"
    if blocker is None:
        return f"the model passes after {steps}" if state.taken else "the model passes as it is"
    lead = f"after {steps}, the model still" if state.taken else "the model"
    reason = _GOES_ON if ending.stopped else "no repair that was tried helps"
    return f"{lead} fails at {blocker.stage}; {reason}"
