"""The folder of a fix: the model, its flags and commands, fix.md and fix.json."""

from __future__ import annotations

import contextlib
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from reducer.bundle import manifest, markdown, stored
from reducer.bundle.result import Size
from reducer.core import Case
from reducer.core.flags import variables_of, words_of
from reducer.errors import BadInput
from reducer.job import Job
from reducer.privacy import clean
from reducer.progress import Progress
from reducer.repairs.meaning import Meaning
from reducer.repairs.steps import FixSizes
from reducer.stages import INFERENCE, NUMERICS
from reducer.system import folders, locks, text
from reducer.system.process import cancelling
from reducer.workflows.fix import evidence
from reducer.workflows.fix.checking import Checker
from reducer.workflows.fix.fixer import BUGS, State
from reducer.workflows.fix.record import RECORD, Bug, Fix, Recipe

FLAGS = "compile.flags"
_KEPT_OPTIONS = ("tool", "provider", "opset", "rtol", "atol", "torchtolinalg", "lowering")


@contextlib.contextmanager
def claimed_folder(job: Job) -> Iterator[Path]:
    folder = Path(job.options.output or f"{stored.default_name(job.path).removesuffix('-repro')}-fixed")
    with locks.output_folder(folder, job.reporter.note):
        if (job.model or job.path).resolve().is_relative_to(folder.resolve()):
            raise BadInput(
                f"{folder} holds the model itself, which stays as it is; choose another folder with -o"
            )
        names = {entry.name for entry in folder.iterdir()} if folder.is_dir() else set()
        if folder.is_file() or (RECORD not in names and names - {BUGS, manifest.STAGING}):
            raise BadInput(f"{folder} holds something other than a fix; choose another folder with -o")
        yield folder


@dataclass(frozen=True)
class Ending:
    state: State
    stopped: bool = False
    interrupted: bool = False


def write_fix(
    job: Job, meaning: Meaning, checker: Checker, ending: Ending, recipe: Recipe, folder: Path
) -> Fix:
    state = ending.state
    if advice := state.case.program.advice:
        job.reporter.note(advice)
    with manifest.staging(folder) as new, cancelling() as cancel:
        model = None
        if state.taken or state.checked.passes:
            model = new / _renamed(state.case.program.filename)
            commands = _write_model(job, meaning, state.case, model)
        if model and state.checked.passes and not ending.interrupted:
            job.reporter.show(Progress("checking the result with stock tools"))
            program = job.format.reloaded(state.case.program, model, job.toolchain.environment)
            written = replace(state.case, program=program)
            state = replace(state, checked=checker.check_with_stock_tools(written, cancel))
        result = _described(job, meaning, replace(ending, state=state), recipe)
        if model:
            result.model, result.commands = model.name, commands
            result.checks = evidence.checks(job, meaning, state, by_stock_tools=not ending.interrupted)
        if result.status == "fixed" and not ending.stopped:
            result.milliseconds = evidence.run_times(job, meaning, state.case, cancel)
        result.seconds = round(time.monotonic() - job.started, 2)
        folders.write_whole(new / RECORD, result.to_json())
        folders.write_whole(new / "fix.md", markdown.render("workflows/fix/fix.md.j2", fix=result) + "\n")
    _discard_other_bugs(folder, result)
    return replace(result, folder=str(folder))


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
    flags = [*toolchain.target_flags, *(str(flag) for flag in case.flags if flag.kind == "compile")]
    folders.write_whole(folder / FLAGS, "".join(f"{flag}\n" for flag in flags))
    commands = toolchain.replay_commands(case, stage)
    return [text.pasteable(map(_renamed, (*command.prefix, *command.argv))) for command in commands]


def _renamed(words: str) -> str:
    return re.sub(r"\brepro(?=\.|_params\.)", "model", words)


def _described(job: Job, meaning: Meaning, ending: Ending, recipe: Recipe) -> Fix:
    state, case = ending.state, ending.state.case
    blocker = _blocker(job, state)
    gap = evidence.gap(job, meaning, state, recipe.steps) if blocker is None else None
    if gap:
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
        status,
        _message(state, blocker, gap, ending),
        steps=[one.as_entry() for one in state.taken],
        flags=words_of(case.flags, "compile"),
        import_flags=words_of(case.flags, "import"),
        run_flags=words_of(case.flags, "run"),
        env=variables_of(case.flags),
        pinned=pinned,
        blockers=[asdict(blocker)] if blocker else [],
        unneeded=[one.step.description for one in dropped if state.checked.stage_of(one.bug) == "passes"],
        compared=msgspec.to_builtins(list(state.checked.baseline.compared or state.kept.compared)),
        same_compiler=evidence.shares_compiler(state.checked.baseline),
        before=Size(job.original.nodes, job.original.bytes),
        after=Size(case.program.nodes, case.program.bytes),
        options=_recipe_options(job),
        versions=job.versions,
        notes=list(job.reporter.notes),
        stopped=ending.stopped,
        interrupted=ending.interrupted,
    )


def _blocker(job: Job, state: State) -> Bug | None:
    failure = state.checked.failure
    if failure is None:
        return Bug(state.checked.obstacle, INFERENCE) if state.checked.obstacle else None
    if failure.excuse:
        return Bug(f"{failure.headline}, but only by rounding: {failure.excuse}", NUMERICS)
    return state.blocker or Bug(clean(job, failure.headline[:300]), failure.stage)


def _message(state: State, blocker: Bug | None, gap: str | None, ending: Ending) -> str:
    steps = text.counted(len(state.taken), "step")
    if gap:
        lead = f"after {steps} no failure is left" if state.taken else "no failure shows"
        return f"{lead}, but the model's numbers are not checked: {gap}"
    if blocker is None:
        return f"the model passes after {steps}" if state.taken else "the model passes as it is"
    lead = f"after {steps}, the model still" if state.taken else "the model"
    reason = "the same command goes on from here" if ending.stopped else "no repair that was tried helps"
    return f"{lead} fails at {blocker.stage}; {reason}"


def _recipe_options(job: Job) -> dict[str, Any]:
    options, flags = job.options, job.case.flags
    kept = {name: getattr(options, name) for name in _KEPT_OPTIONS}
    kept = {name: value for name, value in kept.items() if not options.is_default(name)}
    given = {
        "flags": [*job.toolchain.target_flags, *words_of(flags, "compile")],
        "import_flags": words_of(flags, "import"),
        "run_flags": words_of(flags, "run"),
        "env": variables_of(flags),
    }
    return kept | {name: words for name, words in given.items() if words}


def _discard_other_bugs(folder: Path, result: Fix) -> None:
    """Remove the bundles of earlier runs, and those of bugs that only a step which was given up had."""
    bugs = [*result.blockers, *(step["avoids"] for step in result.steps if step["avoids"])]
    wanted = {bug["bundle"] for bug in bugs}
    for bundle in folder.glob(f"{BUGS}/*"):
        if f"{BUGS}/{bundle.name}" not in wanted and stored.is_bundle(bundle):
            manifest.discard(bundle)
