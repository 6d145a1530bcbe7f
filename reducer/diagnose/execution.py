"""Run the compiled original on one sample: with which inputs, and against which reference."""

from __future__ import annotations

from dataclasses import dataclass, replace

from reducer.core import Case, Program, can_generate, edits, sizes_of
from reducer.core.reference import ExpectedOutputs, Interpreter, Reference, Unrunnable
from reducer.diagnose.observing import Baseline, Look
from reducer.diagnose.steadier import with_steadier_failure
from reducer.errors import BadInput, first_line, shortened
from reducer.failures.kinds import runner_for
from reducer.inputs import legality
from reducer.inputs.guessing import Guess, guess_inputs, has_choices, with_generated
from reducer.inputs.references import input_provider, references_of
from reducer.inputs.samples import Sample, given_inputs
from reducer.job import Job, on_native_tool
from reducer.numerics.opinions import second_opinion
from reducer.stages import INFERENCE, NATIVE, NUMERICS
from reducer.system.process import Cancel

_SHOWN_GUESSES = 3


def run_sample(compiled: Baseline, sample: Sample, look: Look) -> Baseline:
    job, options = compiled.job, compiled.job.options
    given = replace(
        job.case, inputs=sample.inputs, expected=sample.expected, needs_execution=True, data=sample.given
    )
    is_guessed = has_choices(given, options.dims)
    guess = _guess(job, given, look.cancel) if is_guessed else None
    if guess and guess.rejection:
        return replace(compiled, not_run=_no_fitting_inputs(guess), cause="inputs")
    case = guess.case if guess else with_generated(given, options.seed, options.dims)
    dims = sizes_of(case.graph, case.inputs)
    assumed = [f"{dim}={size}" for dim, size in dims.items() if dim not in options.dims]
    if assumed and not given.inputs:
        job.reporter.note(f"assuming {', '.join(assumed)}; choose other sizes with --dim")
    baseline = _run_stages(job, case, sample.source, look)
    is_unchecked = is_guessed and guess is None and baseline.runner.reference is None
    if baseline.failure and is_unchecked and options.stage is None:
        reason = (
            f"the run fails on generated inputs that no reference can check "
            f"({shortened(baseline.failure.headline)}); "
            f"give real ones with --input, or reduce it anyway with --stage {baseline.failure.stage}"
        )
        return replace(compiled, not_run=reason, cause="inputs", dims=dims)
    return replace(baseline, dims=dims)


def with_fitting_sizes(job: Job, cancel: Cancel) -> Job:
    """Return the job with a size for each dynamic dim, at which a reference runs the model."""
    dims, case = job.options.dims, replace(job.case, inputs=given_inputs(job))
    if not job.toolchain.implied_flags(job.case) or sizes_of(case.graph, {}).keys() <= dims.keys():
        return job
    can_run = not case.inputs and all(map(can_generate, case.graph.inputs))
    guess = _guess(job, case, cancel) if can_run else None
    sizes = sizes_of(case.graph, guess.case.inputs if guess else case.inputs, dims)
    assumed = ", ".join(f"{dim}={size}" for dim, size in sizes.items() if dim not in dims)
    if guess and guess.rejection:
        job.reporter.note(f"no reference runs the model at {assumed}, so a failure may come from those sizes")
    elif not case.inputs:
        job.reporter.note(f"assuming {assumed}; choose other sizes with --dim")
    options = job.options.but(dims=sizes)
    toolchain = job.toolchain.open(replace(job.toolchain.setup, options=options))
    return replace(job, options=options, toolchain=toolchain)


def _guess(job: Job, case: Case, cancel: Cancel) -> Guess | None:
    """Return the guess of the first interpreter that can load the program. A tool is not its own judge."""
    first = None
    for interpreter in job.interpreters:
        try:
            guess = guess_inputs(case, interpreter, job.options.dims, job.options.seed, cancel)
        except Unrunnable:
            continue
        if not (guess.rejection and job.is_on_native_tool):
            return guess
        first = first or guess
    return first


def _no_fitting_inputs(guess: Guess) -> str:
    tried = list(dict.fromkeys(", ".join(f"{dim}={n}" for dim, n in sizes.items()) for sizes in guess.tried))
    sizes = "; ".join(tried[:_SHOWN_GUESSES])
    if len(tried) > _SHOWN_GUESSES:
        sizes += f"; and {len(tried) - _SHOWN_GUESSES} more, up to {tried[-1]}"
    return (
        f"the reference rejects the inputs that reduce guessed: {first_line(guess.rejection).rstrip('.')}. "
        + (f"Sizes tried: {sizes}. " if sizes else "")
        + "Give sizes with --dim, or values with --input"
    )


@dataclass(frozen=True)
class _Choice:
    reference: Reference | None
    problem: str | None = None  # why the most trusted of those that dropped out did so
    objection: str | None = None  # an interpreter's, to the model or to the user's inputs


def _choose_reference(job: Job, case: Case, cancel: Cancel, source: Program | None = None) -> _Choice:
    """Return the most trusted reference that can run the case."""
    if case.expected and set(case.expected) >= set(case.graph.outputs):
        return _Choice(ExpectedOutputs(source=source))
    problem = objection = None
    for reference in references_of(job):
        try:
            values = reference.named_outputs(case, cancel)
        except Unrunnable as error:
            reason = f"{reference.name} cannot run it: {first_line(error)}"
            problem = problem or reason
            if reference in job.interpreters[:1] and (error.invalid or not error.at_load):
                objection = reason
                if error.invalid and not error.at_load:  # a more lenient reference proves nothing
                    break
            continue
        if problem:
            job.reporter.note(f"{problem}. So {reference.name} is the reference")
        objection = legality.contradiction(case, values) if isinstance(reference, Interpreter) else None
        return _Choice(ExpectedOutputs(reference) if case.expected else reference, problem, objection)
    return _Choice(None, problem, objection)


def _run_stages(job: Job, case: Case, source: Program | None, look: Look) -> Baseline:
    wanted, afresh = job.options.stage, replace(look, folder=None)
    choice = _choose_reference(job, case, look.cancel, source)
    reference, problem = choice.reference, choice.problem
    if reference is None and problem and job.format.native_tool is None:
        raise BadInput(f"the reference {problem}; choose another with --reference-backend")
    if wanted == NATIVE or (reference is None and choice.objection and wanted != INFERENCE):
        theirs = on_native_tool(job)
        witness = reference if isinstance(reference, Interpreter) else None
        baseline = afresh.at(
            theirs, replace(case, flags=theirs.case.flags), runner_for(theirs, NATIVE, witness)
        )
        if baseline.failure or wanted == NATIVE:
            return replace(baseline, objection=choice.objection if baseline.failure else None)
    if reference is None and wanted == NUMERICS:
        raise BadInput(
            f"there is no reference to compare with ({problem}); "
            "give --expected, or use --stage compiled_inference"
        )
    stage = INFERENCE if reference is None else wanted or NUMERICS
    if stage == NUMERICS and case.program.random_ops:
        baseline = _with_random_ops(job, case, look)
    else:
        baseline = look.at(job, case, runner_for(job, stage, reference))
        baseline = with_steadier_failure(baseline, reference, look)
        if reference and (baseline.failure or source is None):
            baseline = _with_cheapest_reference(baseline, look)
    if baseline.failure:
        return replace(baseline, objection=choice.objection)
    if reference is None and wanted is None:
        remedy = "give --expected, --good-toolchain or --reference-backend"
        return replace(baseline, not_run=f"{problem or 'there is no reference'}; {remedy}")
    return baseline


def _with_cheapest_reference(baseline: Baseline, look: Look) -> Baseline:
    """Return the baseline with an interpreter as its reference, if one agrees with the more trusted one.

    The user's outputs hold for the original alone, and a second toolchain doubles the cost of each probe.
    """
    job, case, runner, failure = baseline.job, baseline.case, baseline.runner, baseline.failure
    trusted = runner.reference
    if trusted is None or isinstance(trusted, Interpreter):
        return baseline
    others = [other for other in references_of(job) if other.name != trusted.name]
    others.sort(key=lambda other: not isinstance(other, Interpreter))
    disagreements = []
    if failure is None:  # one second opinion will do
        others = others[:1]
    for other in others:
        opinion = second_opinion(runner.judge, case, trusted, other, look.cancel)
        if opinion is None:
            continue
        if not opinion.agrees:
            job.reporter.note(opinion.sentence)
            disagreements.append(opinion.sentence)
        if failure and (opinion.agrees or not failure.depends_on_reference):
            plain, switched = replace(case, expected={}), replace(runner, reference=other)
            again = look.at(job, plain, switched) if failure.depends_on_reference else None
            if again is None:
                return replace(baseline, case=plain, runner=switched)
            if failure.matches(again.failure):
                return replace(again, disagreements=disagreements)
    if failure and not failure.depends_on_reference and isinstance(trusted, ExpectedOutputs):
        job.reporter.note("no reference can run the model, so it is only cut in ways that keep its outputs")
    return replace(baseline, disagreements=disagreements)


def _with_random_ops(job: Job, case: Case, look: Look) -> Baseline:
    """Two right answers of a random op differ, so both sides are given the same draw as an input."""
    case = replace(case, expected={})
    reference = _choose_reference(job, case, look.cancel).reference
    baseline = look.at(job, case, runner_for(job, INFERENCE, reference))
    if baseline.failure:
        return baseline
    steady = _with_one_draw(job, case, reference, look.cancel) if reference else None
    if steady is None:
        reason = "the outputs are random, and no one draw can take the random ops' place"
        return replace(baseline, not_run=f"{reason}; make their results inputs, or use --stage {INFERENCE}")
    job.reporter.note("random ops are replaced by one recorded draw before results are compared")
    return look.for_other(steady.program).at(job, steady, runner_for(job, NUMERICS, reference))


def compile_with_one_draw(job: Job, sample: Sample, look: Look, cancel: Cancel) -> None:
    """Compile the program in which the numbers of one with random ops will be compared."""
    case = replace(job.case, inputs=sample.inputs, needs_execution=True, data=sample.given)
    reference = None if case.missing_inputs else _choose_reference(job, case, cancel).reference
    if steady := reference and _with_one_draw(job, case, reference, cancel):
        runner = runner_for(job, job.toolchain.last_static_stage)
        replace(look, cancel=cancel).compile_other(job, replace(job.case, program=steady.program), runner)


def _with_one_draw(job: Job, case: Case, reference: Reference, cancel: Cancel) -> Case | None:
    case = case.seeded()  # so a job that resumes gets the same draw
    inputs, deletions = input_provider(job, case, reference), map(edits.Delete, case.program.random_ops)
    steady = case.apply(list(deletions), inputs.observer(case, cancel))
    return None if steady is None or steady.program.random_ops else inputs.provide(steady, case, cancel)
