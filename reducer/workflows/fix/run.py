"""From a model to the folder with its fix."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

from reducer.bundle import manifest
from reducer.core import Case
from reducer.diagnose.baseline import as_first_look
from reducer.errors import BadInput, Cancelled
from reducer.job import Job, prepare, without_opset
from reducer.options import Options
from reducer.oracle import keys
from reducer.oracle.budget import Budget
from reducer.progress import Progress, Watcher
from reducer.repairs.meaning import Kept, Meaning
from reducer.repairs.op_checks import OpRecord
from reducer.stages import BENCHMARK, COMPILE_TIME, FALLBACK, PREPROCESSING
from reducer.system.process import Cancel, cancelling
from reducer.workflows.fix import output
from reducer.workflows.fix.bugs import Reproducers
from reducer.workflows.fix.checking import Checker
from reducer.workflows.fix.fixer import Fixer
from reducer.workflows.fix.folder import claimed, with_own_bundles
from reducer.workflows.fix.recipe import Recipe, read_recipe, with_recipe
from reducer.workflows.fix.record import Fix
from reducer.workflows.fix.speed.pacing import Pacing
from reducer.workflows.fix.states import Stepper


def fix(
    path: Path,
    options: Options,
    watcher: Watcher,
    recipe_path: Path | None = None,
    trusted: bool = False,
    is_alone: bool = True,
) -> Fix:
    """`is_alone` says that no other job of ours is at work, so that times may choose steps."""
    recipe = read_recipe(recipe_path) if recipe_path else Recipe()
    options, changes = with_recipe(options, recipe, trusted) if recipe_path else (options, [])
    job = _prepare(path, options, watcher)
    recipe.require_known_rules(job.case.program)
    for change in changes:
        job.reporter.note(change)
    with claimed(job) as folder, cancelling() as cancel:
        cache = keys.open_cache(job, "fix")
        job.reporter.show(Progress("running the original on the reference"))
        meaning = Meaning.of(job, cancel)
        if not meaning.samples and job.case.program.rules:
            job.reporter.note(
                f"no numbers can be checked, so only flags and plain rewrites are tried: {meaning.obstacle}"
            )
        job, kept = _with_checked_options(job, meaning, cancel)
        checker, reproducers = Checker(job, meaning, cache, cancel), Reproducers(job, folder, cache, cancel)
        stepper = Stepper(job, meaning, kept, checker, Budget(job, cache, cancel))
        pacing = Pacing(stepper, reproducers, cache, options.stage, is_alone)
        with as_first_look(cache):
            fixer = Fixer(stepper, reproducers, stepper.first(with_own_bundles(recipe.repairs, folder)))
        writer = output.FixWriter(job, meaning, checker, reproducers, pacing, recipe, folder, options.stage)
        result = writer.write(_worked_through(fixer, writer))
        if not result.stopped:
            cache.store.discard()
            shutil.rmtree(folder / manifest.WORK, ignore_errors=True)
        return result


def _worked_through(fixer: Fixer, writer: output.FixWriter) -> output.Ending:
    """The repair comes first. A model that passes is handed over before the work that only adds to it."""
    recipe, pacing = writer.recipe, writer.pacing
    try:
        if fixer.repair().checked.passes and (fixer.best.taken or pacing.is_wanted or recipe.for_speed):
            writer.hand_over(fixer.best)
        fixer.lessen_near_miss()
        if len(fixer.best.taken) > 1 or recipe.repairs:
            fixer.drop_needless_steps(recipe.repairs)
        if writer.is_blocked(fixer.best):
            pacing.leave_out(recipe.for_speed, "the model does not pass")
        else:
            fixer.best = replace(fixer.best, blocker=None)
            fixer.follow(pacing.faster_states(fixer.best, recipe.for_speed))
            fixer.best = pacing.measured(fixer.best)
        for bug in () if writer.job.options.no_bundles else fixer.best.bugs:
            writer.reproducers.write(bug, [one for one in fixer.best.taken if one.avoids == bug])
    except (Cancelled, KeyboardInterrupt) as stop:
        return output.Ending(fixer.best).stopped_by(stop)
    return output.Ending(fixer.best)


def _prepare(path: Path, options: Options, watcher: Watcher) -> Job:
    if options.stage == COMPILE_TIME:
        raise BadInput(
            f"`reduce fix` does not repair a slow compile; use `reduce flags --stage {COMPILE_TIME}`"
        )
    stage = options.stage
    if stage and options.oracle is None:
        options = options.but(stage=None, torchtolinalg=options.torchtolinalg or stage == PREPROCESSING)
    job = prepare(path, options.but(reduce_rounding=False), watcher)
    if stage == FALLBACK and stage not in job.toolchain.further_stages:
        raise BadInput(
            f"{job.toolchain.name} has no stage {stage} as it is set up; name a --provider that has"
        )
    if stage not in (None, FALLBACK, BENCHMARK) and options.stage is None:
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
        ops = meaning.ops_after(
            "--opset", lambda part: part.upgraded(opset), Case(job.original), program, cancel
        )
    kept = replace(meaning.of_whole(job.case, cancel), ops=ops)
    objection = ops.objection or kept.objection
    if objection is None:
        return job, kept
    if program.opset == job.original.opset:
        raise BadInput(f"with --static the model is not the same: {objection}; check --dim")
    job.reporter.note(f"--opset {opset} is not used, since {objection}")
    return _with_checked_options(without_opset(job), meaning, cancel)
