"""From a model to the folder with its fix."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from reducer.bundle import trust
from reducer.core import Case, Program
from reducer.core.format import UpgradeFailed
from reducer.errors import BadInput, Cancelled
from reducer.job import Job, prepare, without_opset
from reducer.options import Options
from reducer.oracle import keys
from reducer.progress import Progress, Watcher
from reducer.repairs.meaning import Kept, Meaning
from reducer.repairs.op_checks import OpRecord
from reducer.repairs.steps import ChangeFlag
from reducer.stages import PREPROCESSING, TIMED_STAGES
from reducer.system import folders
from reducer.system.process import Cancel, cancelling
from reducer.workflows.fix import output
from reducer.workflows.fix.fixer import Fixer, State
from reducer.workflows.fix.record import Fix, Recipe, Taken, read_recipe


def fix(
    path: Path, options: Options, watcher: Watcher, recipe_path: Path | None = None, trusted: bool = False
) -> Fix:
    recipe = read_recipe(recipe_path) if recipe_path else Recipe()
    job = _prepare(path, _with_recipe(options, recipe, trusted), watcher)
    with output.claimed_folder(job) as folder, cancelling() as cancel:
        job.reporter.show(Progress("running the original on the reference"))
        meaning = Meaning.of(job, cancel)
        job, kept = _with_checked_options(job, meaning, cancel)
        journal = _Journal(job, recipe_path)
        fixer = Fixer(job, meaning, kept, folder, cancel, journal.keep)
        journal.best = _start(job, fixer, kept, journal.resumed or _without_bundles(recipe, folder), cancel)
        try:
            journal.best = fixer.go_on(journal.best)
            if len(journal.best.taken) > 1 or recipe.steps or journal.resumed:
                for shorter in fixer.without_needless_steps(journal.best):
                    journal.keep(shorter)
            ending = output.Ending(journal.best)
        except Cancelled:
            ending = output.Ending(journal.best, stopped=True)
        except KeyboardInterrupt:
            ending = output.Ending(journal.best, stopped=True, interrupted=True)
        result = output.write_fix(job, meaning, fixer.checker, ending, recipe, folder)
        if not ending.stopped:
            journal.discard()
        return result


def _with_recipe(options: Options, recipe: Recipe, trusted: bool) -> Options:
    """A recipe has the target and the flags that it was made for. They count unless the user gives others."""
    stored = trust.typed_options(recipe.options, "the recipe")
    changes = [one.step for one in recipe.steps if isinstance(one.step, ChangeFlag)]
    if not trusted:
        added = [flag for step in changes for flag in step.added()]
        trust.require_harmless(stored, added, "the recipe", options)
    chooses_target = options.tool or options.oracle or options.backend or options.target or options.from_log
    if chooses_target or options.flags or options.flagfile:
        stored = {name: value for name, value in stored.items() if name in ("opset", "rtol", "atol")}
    given = Options().but(**stored)
    return options.but(**{name: getattr(given, name) for name in stored if options.is_default(name)})


def _without_bundles(recipe: Recipe, folder: Path) -> list[Taken]:
    """The bundles of a recipe's bugs lie beside the recipe, which may be in another folder."""
    steps = []
    for one in recipe.steps:
        is_here = one.avoids and one.avoids.bundle and (folder / one.avoids.bundle).is_dir()
        steps.append(one if is_here else replace(one, avoids=one.avoids and replace(one.avoids, bundle=None)))
    return steps


def _prepare(path: Path, options: Options, watcher: Watcher) -> Job:
    if options.stage in TIMED_STAGES:
        raise BadInput(
            f"`reduce fix` repairs failures and not slowdowns; use `reduce flags --stage {options.stage}`"
        )
    stage = options.stage
    if stage and options.oracle is None:
        options = options.but(stage=None, torchtolinalg=options.torchtolinalg or stage == PREPROCESSING)
    job = prepare(path, options.but(reduce_rounding=False), watcher)
    if stage and options.stage is None:
        job.reporter.note("--stage has no effect: a fix has to pass every stage that can run here")
    if not job.case.program.rules:
        job.reporter.note(f"for {job.format.name} input, flags are the only repairs")
    return job


def _with_checked_options(job: Job, meaning: Meaning, cancel: Cancel) -> tuple[Job, Kept]:
    """Hold what --opset and --static have made against the user's file. A wrong conversion is left out."""
    program, opset = job.case.program, job.options.opset
    if program is job.original:
        return job, Kept()
    ops = OpRecord()
    if opset and program.opset != job.original.opset:

        def convert(part: Program) -> Program | None:
            with contextlib.suppress(UpgradeFailed):
                return job.format.upgraded(part, opset)
            return None

        ops = meaning.ops_after("--opset", convert, Case(job.original), program, cancel)
    kept = replace(meaning.of_whole(job.case, cancel), ops=ops)
    objection = ops.objection or kept.objection
    if objection is None:
        return job, kept
    if program.opset == job.original.opset:
        raise BadInput(f"with --static the model is not the same: {objection}; check --dim")
    job.reporter.note(f"--opset {opset} is not used, since {objection}")
    return _with_checked_options(without_opset(job), meaning, cancel)


def _start(job: Job, fixer: Fixer, kept: Kept, taken: Sequence[Taken], cancel: Cancel) -> State:
    """Return the state after the steps that are known already."""
    try:
        state = fixer.state_after(taken) if taken else None
    except Cancelled:
        raise BadInput("the budget ended before the known steps were checked; raise --budget") from None
    if taken and state is None:
        job.reporter.note(
            "the known steps do not hold for this model or toolchain, so the search starts afresh"
        )
    return state or State(job.case, (), fixer.checker.check(job.case, cancel), kept)


class _Journal:
    """The steps so far, in the cache, so that the same command goes on from them."""

    def __init__(self, job: Job, recipe: Path | None) -> None:
        self._path = folders.cache_folder("probes", f"fix-{keys.digest(keys.of_job(job), recipe)}")
        self._reporter = job.reporter
        self.best: State
        self.resumed: Sequence[Taken] = ()
        with contextlib.suppress(BadInput):
            self.resumed = read_recipe(self._path).steps
            job.reporter.note(f"resuming: {len(self.resumed)} steps of an earlier run are known")

    def keep(self, state: State) -> None:
        is_news, self.best = state.taken != self.best.taken, state
        if not is_news:
            return
        rules = ", ".join(one.step.rule for one in state.taken)
        self._reporter.show(Progress(note=f"steps so far: {rules or 'none'}"))
        with contextlib.suppress(OSError):  # a job needs no cache
            folders.write_whole(
                self._path, msgspec.json.encode({"steps": [one.as_entry() for one in state.taken]})
            )

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()
