"""What makes the original pass, and on which other targets the reproducer fails, all from runs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from reducer.case import Case, edits
from reducer.errors import BadInput
from reducer.jobs.events import Progress
from reducer.jobs.examine import Finding
from reducer.options import COMPILATION, IMPORT, PREPROCESSING, RUN_STAGES
from reducer.report import markdown
from reducer.report.result import Result
from reducer.system.process import Cancel
from reducer.toolchains.base import Mode

_OPSETS = (17, 21)
_QUICK = Mode(fast=True, backtrace=False)


def find_workarounds(finding: Finding, original: Case, reduced: Case, cancel: Cancel) -> list[str]:
    """Only what the reduced case still needs can matter, so only that is tried on the full model."""
    job, found = finding.job, {}
    # Passing the stage that failed is no use if the model then fails to compile.
    runner = (
        replace(finding.runner, stage=job.toolchain.last_static_stage)
        if finding.runner.stage in (IMPORT, PREPROCESSING)
        else finding.runner
    )
    for topic, step, sentence in _candidates(original, reduced):
        changed = None if topic in found else original.apply(step)
        if changed is not None:
            job.watcher(Progress(f"trying to {sentence}"))
            observation = runner.observe(changed, _QUICK, cancel)
            if observation.failure is None and observation.refusal is None:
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
    for opset in (opset for opset in _OPSETS if opset > (original.program.opset or opset)):
        yield "opset", [edits.Upgrade(opset)], f"upgrade the model to opset {opset} (--opset {opset})"


def try_other_targets(finding: Finding, reduced: Case, cancel: Cancel) -> dict[str, str]:
    job, failure = finding.job, finding.failure
    outcomes = {}
    for backend, chip in (
        job.toolchain.other_targets() if failure and failure.stage in (COMPILATION, *RUN_STAGES) else ()
    ):
        assert failure is not None
        name = " ".join(filter(None, (backend, chip)))
        job.watcher(Progress(f"trying {name}"))
        try:
            toolchain = job.on(
                job.options.toolchain, flags=(), backend=backend, target=chip, device=None, run_prefix=None
            ).toolchain
        except BadInput:
            continue  # this release does not have it
        if failure.stage in RUN_STAGES and toolchain.cannot_run():
            continue
        observation = replace(finding.runner, toolchain=toolchain).observe(reduced, Mode(fast=True), cancel)
        if observation.refusal is None:
            other = observation.failure
            outcomes[name] = "passes" if other is None else "same" if failure.matches(other) else "different"
    return outcomes


def sections(result: Result) -> dict[str, str]:
    words = {"same": "fails alike", "different": "fails differently", "passes": "passes"}
    tried = (
        markdown.bullets(map(markdown.escape, result.workarounds))
        or "Neither dropping a flag nor a newer opset makes the original pass."
    )
    targets = markdown.table(
        ("Target", "The reproducer"), [(name, words[outcome]) for name, outcome in result.targets.items()]
    )
    return {"Workarounds for the original model": tried} | (
        {"Other targets": targets} if result.targets else {}
    )
