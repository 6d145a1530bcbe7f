"""What makes the original pass, and on which other targets the reproducer fails, all from runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from reducer.core import Case, edits
from reducer.core.commands import Mode
from reducer.errors import BadInput
from reducer.failures.failure import Failure
from reducer.failures.runner import Runner
from reducer.job import on_release
from reducer.progress import Progress
from reducer.repairs.cures import Cures, Trial
from reducer.repairs.meaning import Meaning
from reducer.repairs.steps import ChangeFlag, apply_all
from reducer.search.session import Session
from reducer.stages import COMPILATION, IMPORT, PREPROCESSING, RUN_STAGES, STAGES
from reducer.system.process import Cancel

_MOST_CURES = 2  # of each kind; each costs a run of the whole model


def find_workarounds(session: Session, cancel: Cancel) -> list[str]:
    """Return the changes with which the original passes. Only what cures the reproducer is tried."""
    job, runner, found = session.job, _to_the_end(session), by_hand(session, cancel)
    if session.failure.is_measured:
        return list(found.values())
    meaning = Meaning.of(job, cancel) if job.case.program.rules else None
    cures = Cures(session, cancel, only_plain=not (meaning and meaning.samples))
    added_flags = (trial for trial in cures.by_flags() if _only_adds(trial))
    rewrites = chain(cures.by_rewrites(), cures.by_two_rewrites())
    if found.keys() & {"types", "opset"}:  # the plainest rewrites, which are in the list already
        rewrites = chain()
    repairs = (_first_repair(session, runner, trials, meaning, cancel) for trials in (rewrites, added_flags))
    return [*found.values(), *filter(None, repairs)]


def _to_the_end(session: Session) -> Runner:
    """Passing an early stage is no use if the model then fails to compile."""
    runner = session.baseline.runner
    is_early = runner.stage in (IMPORT, PREPROCESSING)
    return replace(runner, stage=session.job.toolchain.last_static_stage) if is_early else runner


def _only_adds(trial: Trial) -> bool:
    return all(isinstance(step, ChangeFlag) and not step.remove for step in trial.chain)


def _first_repair(
    session: Session, runner: Runner, cures: Iterable[Trial], meaning: Meaning | None, cancel: Cancel
) -> str | None:
    """Return the first cure of the small case that also takes the original past its bug."""
    original = session.baseline.case
    for trial in islice(cures, _MOST_CURES):
        done = apply_all([step.widened() for step in trial.chain], original)
        if not done:
            continue
        changed = done[-1][1].case
        words = ", then ".join(step.description[:1].lower() + step.description[1:-1] for step, _ in done)
        session.job.reporter.show(Progress(f"trying to {words}"))
        is_rewritten = changed.program is not original.program
        if is_rewritten and meaning and meaning.after_steps(original, done, cancel).objection:
            continue
        seen = runner.observe(changed, Mode(fast=True, backtrace=False), cancel)
        if seen.passed:
            return f"{words} (`reduce fix` writes that model)" if is_rewritten else words
        if seen.failure and _is_behind(seen.failure, session.oracle.failure):
            return f"{words}; the model then meets another bug, and `reduce fix` goes on from there"
    return None


def _is_behind(other: Failure, failure: Failure) -> bool:
    return STAGES.index(other.stage) >= STAGES.index(failure.stage) and not failure.is_like(other)


def by_hand(session: Session, cancel: Cancel) -> dict[str, str]:
    """Return the changes that a user can make by hand and with which the original passes, by topic."""
    original, runner, found = session.baseline.case, _to_the_end(session), dict[str, str]()
    observe = session.oracle.inputs.observer(original, cancel)
    for topic, step, sentence in _candidates(original, session.case):
        changed = None if topic in found else original.apply(step, observe)
        if changed is not None:
            session.job.reporter.show(Progress(f"trying to {sentence}"))
            if runner.observe(changed, Mode(fast=True, backtrace=False), cancel).passed:
                found[topic] = sentence
    return found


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
