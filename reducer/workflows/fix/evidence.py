"""What was checked about a fix, and what was not. Each sentence comes from a record."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from reducer.diagnose.observing import Baseline
from reducer.job import Job
from reducer.numerics.figures import SAME_COMPILER
from reducer.numerics.spoiling import blind_spot, untested
from reducer.repairs.meaning import Kept, Meaning
from reducer.stages import NUMERICS
from reducer.system.text import counted
from reducer.workflows.fix.record import Taken
from reducer.workflows.fix.states import State


def gap(job: Job, meaning: Meaning, state: State, known: Sequence[Taken]) -> str | None:
    """Return why a model that no longer fails is not known to be right, with the remedy.

    `known` are the steps of a recipe, whether they are still taken or not.
    """
    checked, kept = state.checked, state.kept
    for one in (one for one in (*known, *state.taken) if one.gain is None):
        if checked.stage_of(one.bug) != "passes" and checked.target.has_no_target:
            return f"a step is for a failure at {one.bug.stage}, which was not run: {checked.target.not_run}"
    has_numbers = checked.baseline.runner.stage == NUMERICS
    if job.toolchain.runtime and not has_numbers and job.case.program.entry is not None:
        return (
            None if meaning.samples or not job.interpreters else meaning.obstacle
        ) or checked.baseline.not_run
    if state.case.program is job.original or (has_numbers and meaning.samples):
        return None
    if not kept.compared:
        return meaning.obstacle
    blind = untested([one.blind for one in kept.compared])
    return blind_spot(blind, len(kept.compared)) if blind else None


def checks(job: Job, meaning: Meaning, state: State, by_stock_tools: bool) -> list[str]:
    """Return a sentence for each check, and for each that could not be made."""
    checked, found = state.checked, list(_of_meaning(state.kept, state.case.program.noun))
    if state.kept.compared and job.case.program.random_ops:
        found.append("Random ops are given the same draws on both sides of each comparison.")
    if not meaning.samples and job.case.program.rules:
        found.append(f"Only flags and plain rewrites were tried, since {meaning.obstacle}.")
    if checked.passes:
        tools = "stock tools" if by_stock_tools else "our own probes"
        for baseline in filter(None, (checked.target, checked.stand_in)):
            found += _of_run(baseline, meaning, tools)
    return found


def _of_meaning(kept: Kept, noun: str) -> Iterator[str]:
    if kept.ops.compared:
        yield (
            f"Each rewritten {noun} was compared alone with its replacement: "
            f"{counted(kept.ops.compared, f'distinct {noun}')}, "
            f"on {counted(kept.ops.inputs, 'set')} of hard inputs."
        )
    if kept.ops.unchecked:
        yield f"{counted(kept.ops.unchecked, f'distinct {noun}')} that changed could not be compared alone."
    if kept.compared:
        worst = max(kept.compared, key=lambda one: one.figures.error)
        samples = counted(len(kept.compared), "sample")
        yield (
            f"On {kept.reference}, the new model gives the original's outputs for {samples}. "
            f"It is furthest on {worst}."
        )


def _of_run(baseline: Baseline, meaning: Meaning, tools: str) -> Iterator[str]:
    toolchain = baseline.job.toolchain
    where = " for ".join(filter(None, [toolchain.name, toolchain.backend]))
    if baseline.failure:
        yield f"On {where} it fails at {baseline.failure.stage}, so no compiled numbers were checked."
        return
    rest = f" The later stages were not run: {baseline.not_run}." if baseline.not_run else ""
    yield f"With {tools}, {where} passes {baseline.runner.stage}.{rest}"
    if baseline.compared and (reference := baseline.runner.reference):
        source = (
            f"the original's, from {meaning.reference}" if meaning.samples else f"those of {reference.name}"
        )
        yield f"Its outputs were compared with {source}, at {baseline.runner.judge.tolerance}."
        yield from (f"On {one}." for one in baseline.compared)
    if shares_compiler(baseline):
        yield SAME_COMPILER


def shares_compiler(baseline: Baseline) -> bool:
    """The samples of a fix have their outputs from the tool's own interpreter, if it has one."""
    return baseline.reference_is_same_compiler or bool(baseline.compared and baseline.job.is_on_native_tool)
