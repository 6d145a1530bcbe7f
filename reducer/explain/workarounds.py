"""What makes the original pass, and on which other targets the reproducer fails, all from runs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from reducer.core import Case, edits
from reducer.core.commands import Mode
from reducer.errors import BadInput
from reducer.job import on_release
from reducer.progress import Progress
from reducer.search.session import Session
from reducer.stages import COMPILATION, IMPORT, PREPROCESSING, RUN_STAGES
from reducer.system.process import Cancel


def find_workarounds(session: Session, cancel: Cancel) -> list[str]:
    """Return the changes with which the original passes. Only what the reproducer needs is tried."""
    job, runner, original = session.job, session.baseline.runner, session.baseline.case
    if runner.stage in (IMPORT, PREPROCESSING):  # passing that is no use if the model then fails to compile
        runner = replace(runner, stage=job.toolchain.last_static_stage)
    found: dict[str, str] = {}
    observe = session.oracle.inputs.observer(original, cancel)
    for topic, step, sentence in _candidates(original, session.case):
        changed = None if topic in found else original.apply(step, observe)
        if changed is not None:
            job.reporter.show(Progress(f"trying to {sentence}"))
            if runner.observe(changed, Mode(fast=True, backtrace=False), cancel).passed:
                found[topic] = sentence
    return list(found.values())


def _candidates(original: Case, reduced: Case) -> Iterator[tuple[str, list[edits.Edit], str]]:
    needed = {flag.id: flag for flag in reduced.flags}
    for flag in (flag for flag in original.flags if flag.id in needed):
        repeats = [edits.DropFlag(other.id) for other in original.flags if other.words == flag.words]
        yield f"drop {flag}", list(repeats), f"{'unset' if flag.kind == 'env' else 'drop'} {flag}"
        for lower, words in flag.lower_levels():
            yield f"lower {flag}", [lower], f"use {words}"
        for item in (item for item in flag.items() if item in needed[flag.id].value and "(" not in item):
            yield f"item {item}", [edits.DropItem(flag.id, item)], f"take {item} out of {flag.name}"
    if reduced.program.simplifications(edits.Declare):
        declarations = original.program.simplifications(edits.Declare)
        yield (
            "types",
            declarations,
            "declare the values that have no type or rank, with a value_info for each",
        )
    for edit in original.program.simplifications(edits.Upgrade):
        if isinstance(edit, edits.Upgrade):
            yield "opset", [edit], f"upgrade the model to opset {edit.opset} (--opset {edit.opset})"


def try_other_targets(session: Session, cancel: Cancel) -> dict[str, str]:
    """Return same, different or passes for the reproducer on each of the tool's common targets."""
    job, failure = session.job, session.oracle.failure
    if failure.stage not in (COMPILATION, *RUN_STAGES):
        return {}
    own = {word.partition("=")[2] for word in job.toolchain.target_flags}
    outcomes = {}
    for backend, chip in (pair for pair in job.toolchain.backends.common if (pair[1] or pair[0]) not in own):
        name = f"{backend} {chip}" if chip else backend
        job.reporter.show(Progress(f"trying {name}"))
        changes = {"flags": (), "backend": backend, "target": chip, "device": None, "run_prefix": None}
        try:
            toolchain = on_release(job, job.options.toolchain, **changes).toolchain
        except BadInput:
            continue  # this release does not have it
        if failure.stage in RUN_STAGES and toolchain.runtime and toolchain.runtime.cannot_run():
            continue
        runner = replace(session.baseline.runner, toolchain=toolchain)
        observation = runner.observe(session.case, Mode(fast=True), cancel)
        if observation.passed:
            outcomes[name] = "passes"
        elif observation.failure:
            outcomes[name] = "same" if failure.matches(observation.failure) else "different"
    return outcomes
