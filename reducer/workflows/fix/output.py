"""From the end of the search to a fix: its model, flags and commands, their last check, and its record."""

from __future__ import annotations

import filecmp
import re
import shutil
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import msgspec

from reducer.bundle import manifest
from reducer.bundle.result import Size
from reducer.core import Case, Program
from reducer.core.flags import as_options, group_words, words_of
from reducer.errors import Cancelled, shortened
from reducer.experiments.steps import FixSizes
from reducer.job import Job
from reducer.privacy import clean
from reducer.progress import Progress
from reducer.repairs.meaning import Meaning
from reducer.stages import BENCHMARK, INFERENCE, NUMERICS
from reducer.system import folders, text
from reducer.system.process import cancelling
from reducer.toolchains.flag_sources import as_flag_file
from reducer.workflows.fix import evidence, placing
from reducer.workflows.fix.bugs import Reproducers
from reducer.workflows.fix.checking import Checker
from reducer.workflows.fix.folder import publish
from reducer.workflows.fix.recipe import Recipe, options_to_store
from reducer.workflows.fix.record import Bug, Fix
from reducer.workflows.fix.speed.pacing import Pacing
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


@dataclass(frozen=True)
class FixWriter:
    job: Job
    meaning: Meaning
    checker: Checker
    reproducers: Reproducers
    pacing: Pacing
    recipe: Recipe
    folder: Path
    asked: str | None = None  # the user's --stage

    def is_blocked(self, state: State) -> bool:
        """A slowdown or a near miss blocks if its stage was asked for, or if it leaves nothing to check."""
        if state.slowdown and self.asked == BENCHMARK:
            return True
        if state.near_miss is None:
            return not state.checked.passes
        return (
            state.near_miss.stage == self.asked or state.checked.baseline.observation.unresolved is not None
        )

    def hand_over(self, state: State) -> None:
        """Write a model that passes as an unfinished fix, which is also what a job that is killed leaves."""
        result = self.write(Ending(state, stopped=True))
        if result.interrupted:
            raise KeyboardInterrupt
        if not result.blockers:
            kind = "the verified model" if result.status != "inconclusive" else "a model that is not verified"
            model = Path(result.folder or "", result.model or "")
            self.job.reporter.show(Progress(note=f"{kind} is in {model}; the rest of its report follows"))

    def write(self, ending: Ending) -> Fix:
        job, meaning, folder = self.job, self.meaning, self.folder
        ending = replace(ending, state=ending.state.with_bugs(self.reproducers.as_published))
        case, files = ending.state.case, folder / manifest.WORK / "files"
        if advice := case.program.advice:
            job.reporter.note(advice)
        shutil.rmtree(files, ignore_errors=True)
        try:
            with folders.writing_to(folder), cancelling() as cancel:
                files.mkdir(parents=True)
                model = None
                if ending.state.taken or not self.is_blocked(ending.state):
                    model = files / _renamed(case.program.filename)
                    commands = _write_model(job, meaning, case, model)
                if model and ending.state.checked.passes:
                    ending = self._as_written(ending, model)
                blocker = _blocker(job, ending.state) if self.is_blocked(ending.state) else None
                result = _described(job, meaning, ending, self.recipe, blocker)
                if not ending.interrupted:
                    result.placement = placing.measured(job, case, cancel)
                if model:
                    result.model, result.commands = model.name, commands
                    result.checks = evidence.checks(job, meaning, ending.state, ending.by_stock_tools)
                result = self._with_speed(result, ending.state)
                result.seconds = round(time.monotonic() - job.started, 2)
                return publish(result, files, folder, folder)
        finally:
            shutil.rmtree(files, ignore_errors=True)

    def _with_speed(self, fix: Fix, state: State) -> Fix:
        fix, costs = replace(fix, speed=self.pacing.speed_of(state)), self.pacing.costs
        if costs:
            fix = replace(fix, milliseconds=costs.milliseconds, memory=costs.memory, measured_at=costs.sizes)
        if state.slowdown and not fix.blockers:
            fix = replace(fix, slowdowns=[asdict(state.slowdown)])
        reason = fix.speed.not_timed or fix.speed.not_compared
        if "target" not in fix.milliseconds:
            reason = reason or ("the target gives no time" if costs else _GOES_ON)
        if reason and self.asked == BENCHMARK and fix.status in ("fixed", "passes"):
            message = f"the model passes, but its speed is not checked: {reason}"
            return replace(fix, status="inconclusive", message=message)
        return fix

    def _as_written(self, ending: Ending, model: Path) -> Ending:
        """The state's check holds for the written files if they give the tools just what it gave them."""
        job, state = self.job, ending.state
        try:
            program = job.format.reloaded(state.case.program, model, job.toolchain.environment)
            if not _are_written_alike(program, state.case.program):
                if ending.interrupted:
                    return ending
                job.reporter.show(Progress("checking the written files"))
                checked = self.checker.check(replace(state.case, program=program))
                state = replace(state, checked=checked, blocker=state.blocker if checked.passes else None)
        except (Cancelled, KeyboardInterrupt) as stop:
            return ending.stopped_by(stop)
        return replace(ending, state=state, by_stock_tools=True)


def _are_written_alike(one: Program, other: Program) -> bool:
    with folders.scratch() as first, folders.scratch() as second:
        one.write(first)
        other.write(second)
        names = sorted({*folders.files_in(first), *folders.files_in(second)})
        return filecmp.cmpfiles(first, second, names, shallow=False)[0] == names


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


def _described(job: Job, meaning: Meaning, ending: Ending, recipe: Recipe, blocker: Bug | None) -> Fix:
    state, case = ending.state, ending.state.case
    gap = evidence.gap(job, meaning, state, recipe.repairs) if blocker is None else None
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
    dropped = [one for one in recipe.repairs if all(one.step != other.step for other in state.taken)]
    if any(one.is_for_numbers for one in dropped):
        job.reporter.note(
            "the model lacks nodes that the recipe keeps from overflowing; give large --input values"
        )
    dropped = [one for one in dropped if not one.is_for_numbers]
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
    failure = state.checked.failure or state.near_miss
    if state.slowdown:
        return state.slowdown
    if failure is None:
        return Bug(state.checked.obstacle, INFERENCE) if state.checked.obstacle else None
    if failure.is_rounding:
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
        passes = f"the model passes after {steps}" if state.taken else "the model passes as it is"
        passes += f", but {state.near_miss.headline}" if state.near_miss else ""
        return f"{passes}, and its report is unfinished; {_GOES_ON}" if ending.stopped else passes
    lead = f"after {steps}, the model still" if state.taken else "the model"
    reason = _GOES_ON if ending.stopped else "no repair that was tried helps"
    return f"{lead} fails at {blocker.stage}; {reason}"
