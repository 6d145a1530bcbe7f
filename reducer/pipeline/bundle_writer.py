"""The last step: write the bundle of a reduction, verified or not."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from reducer.core import files
from reducer.core.flags import variables_of
from reducer.core.issue_form import GENERAL_FORM, IssueForm
from reducer.core.patterns import kinds_only, pattern_of
from reducer.oracle.oracle import Verdict
from reducer.pipeline import results, trust
from reducer.pipeline.job import Job
from reducer.pipeline.reduction import Reduction
from reducer.pipeline.verification import SMALL_NODES, Verification
from reducer.report import bundle, bundle_files, drawing, issue
from reducer.report.remains import remains_of
from reducer.report.result import Result
from reducer.system import folders, text

_SHOWN_BYTES = 1 << 20


def write_bundle(
    reduction: Reduction, verification: Verification, folder: Path, interrupted: bool = False
) -> Result:
    """Return the result. A bundle that is not verified is marked so, and never replaces a verified one."""
    job, program = reduction.job, reduction.case.program
    was_run = verification.seconds is not None
    home = folder if verification.verified else bundle.unfinished_home(folder)
    with bundle_files.staging(home) as new:
        for entry in verification.folder.iterdir():
            shutil.move(entry, new)
        if program.listing_name != program.filename:
            folders.write_whole(new / program.listing_name, program.text())
        for attachment in verification.attachments:
            for name, content in attachment.files.items():
                folders.write_whole(new / name, content)
        passing = _write_passing(reduction, verification, new)
        others = _write_others(job, verification.others, new)
        log = results.clean(job, verification.log)
        folders.write_whole(new / "error.log", log)
        result = replace(_result(reduction, verification), others=others, interrupted=interrupted)
        exhibits = issue.Exhibits(
            form=_form(reduction, verification),
            case=reduction.case,
            backend=job.toolchain.backend,
            opset=job.original.opset,
            log=log,
            variables=verification.recipe.all_variables(),
            local_files=list(verification.recipe.local_paths.values()),
            listings=list(_listings(reduction, new)),
            passing=passing,
            attachments=[attachment.description for attachment in verification.attachments],
            rankless_outputs=program.rankless_outputs if was_run else (),
            objection=verification.objection and results.clean(job, verification.objection),
            fails="makes the command below fail" if _hides_stage(job) else None,
            before_backend=job.toolchain.is_before_backend(reduction.failure.stage, verification.place.phase),
            plumbing_frames=job.toolchain.diagnostics.plumbing_frames,
            has_budget=job.options.budget is not None,
            opinions=verification.opinions,
            generated=reduction.baseline.generated,
            good=job.good_name if job.options.good_toolchain and not result.slowdown else None,
        )
        bundle.write_summary(new, result, exhibits, quick=not was_run)
        trust.remember(new, result)
    return replace(result, bundle=str(home))


def _pattern(reduction: Reduction, verification: Verification) -> list[list[str]]:
    """An op that is missing altogether blocks every model that has it, however that uses it."""
    pattern, types = pattern_of(reduction.case.program), reduction.case.graph.boundary_types().values()
    is_usual = all(type_ and type_.dtype in ("float32", "int64", "int32", "bool") for type_ in types)
    return (
        kinds_only(pattern)
        if verification.cause == "unsupported" and is_usual and not verification.facts
        else pattern
    )


def _hides_stage(job: Job) -> bool:
    """A user's own check may compile, run or compare, and only --stage says which."""
    return job.options.oracle is not None and job.options.stage is None


def _form(reduction: Reduction, verification: Verification) -> IssueForm:
    """An invalid model is nobody's bug, unless the user asked about the runtime that refuses it."""
    job, stage = reduction.job, reduction.failure.stage
    was_asked_about = job.is_on_native_tool and job.names_tool
    if verification.cause == "model" and not was_asked_about:
        return GENERAL_FORM
    return job.toolchain.issue_form(stage, verification.place, reduction.failure.signature.parts)


def _result(reduction: Reduction, verification: Verification) -> Result:
    job, case, failure, place = reduction.job, reduction.case, reduction.failure, verification.place
    program, toolchain = case.program, job.toolchain
    is_small = program.nodes <= SMALL_NODES
    form = _form(reduction, verification)
    found = {"phase": place.phase, "pass": place.compiler_pass, "dispatch": place.dispatch}
    signature = failure.signature
    if signature.kind != "match":
        signature = replace(
            signature, parts=tuple(results.clean(job, part) for part in signature.parts), lines=(), numbers=()
        )
    backend = "" if toolchain.is_before_backend(failure.stage, place.phase) else toolchain.backend
    labels = [fact.label for fact in verification.facts if fact.label]
    title = issue.title(case, failure, toolchain, form, verification.cause, labels, backend)
    origin = [op.label for op in case.graph.ops.values() if op.label] if is_small else []
    commands, result = verification.recipe.lines(), results.of_reduction(reduction)
    if verification.seconds is not None:
        result.timings["verification"] = round(verification.seconds, 2)
    return replace(
        result,
        message=f"reduced to {text.counted(program.nodes, program.noun)}",
        verified=verification.verified,
        repository=form.repository,
        title=results.clean(job, title),
        cause=verification.cause,
        commands=commands,
        slowdown=result.slowdown and result.slowdown | {"growth": dict(verification.growth) or None},
        remains=remains_of(
            case, [*commands, *variables_of(case.flags).values()], [] if job.options.anonymous else origin
        ),
        needs=[fact.sentence for fact in verification.facts if fact.sentence],
        origin=origin,
        place={key: value for key, value in found.items() if value},
        failure_rate=round(verification.rate, 2),
        notes=[results.clean(job, note) for note in result.notes],
        model=job.identity,
        replay={
            "options": results.replay_options(job, case),
            "signature": msgspec.to_builtins(signature),
            "digest": program.digest,
            "pattern": _pattern(reduction, verification) if is_small else [],
            "sketch": drawing.sketch(case.graph) if is_small else [],
            "function": toolchain.runs_in_process,
            "listing": program.listing_name,
            "noun": program.noun,
            "anonymous": job.options.anonymous,
            "opaque": _hides_stage(job),
            "shapes": verification.shapes,
        },
    )


def _write_passing(reduction: Reduction, verification: Verification, folder: Path) -> str | None:
    """Write the nearest program that passes with the same flags, and return its file's name."""
    programs = (
        fact.passing.program for fact in verification.facts if fact.passing.flags == reduction.case.flags
    )
    passing = next((program for program in programs if program.bytes <= _SHOWN_BYTES), None)
    if passing is None:
        return None
    name = passing.filename.replace("repro", "passing")
    with folders.scratch() as scratch:
        passing.write(scratch)
        shutil.copyfile(scratch / passing.filename, folder / name)
    return name


def _write_others(job: Job, others: Sequence[Verdict], folder: Path) -> list[dict[str, str]]:
    listed = []
    for number, other in enumerate(sorted(others, key=lambda one: one.case.size), 1):
        assert other.failure is not None
        name, failure = f"others/{number}", other.failure
        (folder / name).mkdir(parents=True)
        job.toolchain.write(other.case, folder / name)
        if other.case.ran and sum(array.nbytes for array in other.case.inputs.values()) <= _SHOWN_BYTES:
            for path, array in files.input_paths(replace(other.case, needs_execution=True)):
                files.save_array(array, folder / name / path)
        commands = job.toolchain.replay_commands(other.case, failure.stage)
        lines = [*(f"+ {text.pasteable(one.argv)}" for one in commands), failure.log or failure.headline]
        folders.write_whole(folder / name / "error.log", results.clean(job, "\n".join(lines)))
        signature = results.clean(job, str(failure.signature))
        listed.append({"stage": failure.stage, "signature": signature, "folder": name})
    return listed


def _listings(reduction: Reduction, folder: Path) -> Iterator[issue.Listing]:
    job, program = reduction.job, reduction.case.program
    names = (program.listing_name, *job.toolchain.intermediates, *job.toolchain.scripts(reduction.case))
    for name in (name for name in dict.fromkeys(names) if (folder / name).is_file()):
        with (folder / name).open("rb") as file:
            content = text.printable(file.read(_SHOWN_BYTES).decode(errors="replace"))
        if name == program.listing_name != program.filename:
            yield issue.Listing(program.filename, content, form=f"{job.format.name}'s text form")
        else:
            readable = job.toolchain.readable(name, content)
            yield issue.Listing(
                name, readable, note="" if readable == content else "with its constants as numbers"
            )
