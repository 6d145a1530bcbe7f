"""What the user's model computes, on several inputs and at several sizes. A repair has to give the same."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from reducer.core import Array, Case, Program, edits
from reducer.core.reference import Interpreter, Unrunnable
from reducer.core.repairs import NotApplicable
from reducer.core.sizes import unfeedable
from reducer.errors import first_line
from reducer.experiments.steps import Applied, Rewrite, Step, apply_all, in_float32
from reducer.failures.kinds import judge_for
from reducer.inputs.decoders import samples_to_run
from reducer.inputs.guessing import guess_inputs
from reducer.inputs.legality import takes_its_inputs
from reducer.inputs.samples import Sample
from reducer.inputs.varying import Varier
from reducer.job import Job
from reducer.numerics.figures import Compared, Figures
from reducer.numerics.judge import Judge
from reducer.numerics.overflows import Region, joined, spoil
from reducer.numerics.spoiling import Agreement, blind_outputs, untested
from reducer.progress import Progress
from reducer.repairs.op_checks import OpChecker, OpRecord, Rewriter
from reducer.repairs.parts import Part
from reducer.system.environment import own_environment
from reducer.system.process import Cancel

_REMEDY = "give sizes with --dim or values with --input, and where that does not help, --expected too"


@dataclass(frozen=True)
class Kept:
    """The record of what was run to show that a changed model means the same, or that it does not."""

    ops: OpRecord = OpRecord()
    reference: str | None = None  # that ran the whole changed model
    compared: Sequence[Compared] = ()
    objection: str | None = None


@dataclass(frozen=True)
class Meaning:
    original: Case
    samples: Sequence[Sample]  # each with the original's outputs
    reference: str | None  # what gave those outputs
    judge: Judge
    op_checker: OpChecker
    obstacle: str | None = None  # why no reference runs the original, with the remedy
    is_widened: bool = False  # the model overflows on the reference too, so the outputs are those in float32

    @classmethod
    def of(cls, job: Job, cancel: Cancel) -> Meaning:
        case = replace(job.case, program=job.original).seeded()  # as two right answers would differ
        interpreters = job.interpreters or job.format.interpreters(job.limits, own_environment())
        judge = judge_for(job, interpreters)
        unknown = cls(case, (), None, judge, OpChecker(judge))
        if odd := unfeedable(case.graph):
            return replace(unknown, obstacle=f"{odd}; give the model inputs and outputs of plain numbers")
        if case.program.random_ops and not case.program.supports(edits.Seed):
            return replace(unknown, obstacle="its outputs are random; make the random numbers inputs")
        if not interpreters:
            return replace(unknown, obstacle=f"{job.format.name} has no reference")
        given, obstacle = samples_to_run(job, cancel), None
        for position, interpreter in enumerate(interpreters):
            own = judge_for(job, interpreters[position:])
            try:
                samples = _samples(replace(job, case=case), given, own, cancel)
            except Unrunnable as error:
                reason = f"{interpreter.name} cannot run the original: {first_line(error).rstrip('.')}"
                job.reporter.show(Progress(note=reason))
                obstacle = obstacle or reason
            else:
                known = replace(unknown, samples=samples, reference=interpreter.name, judge=own)
                return known._without_overflows(given, cancel)
        if all(sample.expected for sample in given):
            samples = [replace(sample, source=case.program) for sample in given]
            return replace(
                unknown, samples=samples, reference="the expected outputs that were given", obstacle=obstacle
            )
        return replace(unknown, obstacle=f"{obstacle}; {_REMEDY}")

    def _without_overflows(self, given: Sequence[Sample], cancel: Cancel) -> Meaning:
        """Return what the model computes in float32, on the samples for which the reference overflows too."""
        case, names, samples, groups = self.original, self.original.graph.outputs, [], list[Region]()
        for sample, own in zip_longest(self.samples, given):
            found = self.judge.overflows(replace(case, inputs=sample.inputs, needs_execution=True), cancel)
            outputs = [sample.expected[name] for name in names]
            if found and not (own and own.expected) and spoil(found, outputs, cancel):
                sample = replace(sample, expected=dict(zip(names, found.right, strict=True)))
                groups += found.harmful(cancel)
            samples.append(sample)
        if not groups:
            return self
        with contextlib.suppress(NotApplicable):  # its noise is measured where nothing overflows
            steps = in_float32(case.program, [region.ops for region in joined(case.graph, groups)])
            case = apply_all(steps, case)[-1][1].case
        samples = [replace(sample, source=case.program) for sample in samples]
        return replace(self, original=case, samples=samples, is_widened=True)

    def of_part(self, part: Part, cancel: Cancel) -> Meaning:
        """Return what a part computes from its recorded inputs, or raise Unrunnable."""
        original = part.case.seeded()
        fed = replace(original, inputs=part.sample.inputs, needs_execution=True)
        expected = self.judge.interpreters[0].named_outputs(fed, cancel)
        sample = replace(part.sample, expected=expected, source=original.program)
        return replace(self, original=original, samples=[sample])

    def samples_for(self, case: Case) -> list[Sample]:
        """Return the samples that a repaired case takes. With fixed sizes, that is not all of them."""
        return [one for one in self.samples if takes_its_inputs(replace(case, inputs=one.inputs))]

    def after_steps(self, start: Case, applied: Sequence[tuple[Step, Applied]], cancel: Cancel) -> Kept:
        """Compare each rewritten op with its replacement, and then the whole with the original."""
        ops, case = OpRecord(), start
        for step, result in applied:
            if isinstance(step, Rewrite):
                ops += self.ops_after(step.rule, step.everywhere, case, result.case.program, cancel)
                if ops.objection:
                    return Kept(ops, objection=ops.objection)
            case = result.case
        return replace(self.of_whole(case, cancel), ops=ops)

    def ops_after(
        self, name: str, change: Rewriter, before: Case, after: Program, cancel: Cancel
    ) -> OpRecord:
        inputs = next((sample.inputs for sample in self.samples_for(before)), {})
        return self.op_checker.check(name, change, replace(before, inputs=inputs), after, cancel)

    def of_whole(self, case: Case, cancel: Cancel) -> Kept:
        """Compare the first reference that runs a repaired case with the original's outputs."""
        samples = self.samples_for(case)
        if not samples:
            return Kept(objection="the model takes none of the samples" if self.samples else None)
        for interpreter in self.judge.interpreters:
            with contextlib.suppress(Unrunnable):
                feeds = [sample.inputs for sample in samples]
                runs = interpreter.outputs_of_each(case.seeded().program, feeds, cancel, tolerant=False)
                return self._judged(interpreter, case, samples, [run or [] for run in runs], cancel)
        return Kept(objection=None if self.obstacle else "no reference runs the changed model")

    def _judged(
        self,
        interpreter: Interpreter,
        case: Case,
        samples: Sequence[Sample],
        runs: Sequence[list[Array]],
        cancel: Cancel,
    ) -> Kept:
        names, agreements = self.original.graph.outputs, []
        for sample, run in zip(samples, runs, strict=True):
            if len(run) != len(names):
                return Kept(objection="the model has other outputs")
            expected = [sample.expected.get(name, array) for name, array in zip(names, run, strict=True)]
            fed = replace(self.original, inputs=sample.inputs, needs_execution=True)
            judgement = self.judge.compare(fed, expected, run, cancel)
            changed = replace(fed, program=case.program)
            still_overflows = self.is_widened and spoil(self.judge.overflows(changed, cancel), run, cancel)
            if judgement.is_wrong and not still_overflows and (found := judgement.difference):
                return Kept(objection=f"on {sample.label}, output {found.output!r} {found.summary}")
            agreements.append(Agreement(self.judge, fed, expected, judgement.figures))
        blind = blind_outputs(agreements, cancel)
        compared = [
            Compared(sample.label, Figures.together(agreement.figures), tuple(outputs))
            for sample, agreement, outputs in zip(samples, agreements, blind, strict=True)
        ]
        return Kept(reference=interpreter.name, compared=compared)


def _samples(job: Job, given: Sequence[Sample], judge: Judge, cancel: Cancel) -> list[Sample]:
    """Return the user's samples or a generated one, then varied ones, and more if an output shows nothing."""
    interpreter, names = judge.interpreters[0], job.case.graph.outputs

    def fed(sample: Sample) -> Case:
        return replace(job.case, inputs=sample.inputs, needs_execution=True, data=sample.given)

    def with_outputs(samples: Sequence[Sample]) -> Iterator[Sample]:
        for sample in samples:
            outputs = interpreter.named_outputs(fed(sample), cancel)
            yield replace(sample, expected=outputs | dict(sample.expected), source=job.case.program)

    samples = list(with_outputs([_completed(job, sample, interpreter, cancel) for sample in given]))
    fixed = job.options.dims if job.options.static else ()
    varier = Varier(fed(samples[0]), interpreter, job.options.seed, fixed=fixed)
    if not given[0].is_added:  # those are varied already, in ways that keep their inputs consistent
        samples += with_outputs(varier.usual(cancel))
    agreements = [Agreement(judge, fed(one), [one.expected[name] for name in names]) for one in samples]
    if untested(blind_outputs(agreements, cancel)):
        samples += with_outputs(varier.extreme(cancel))
    return samples


def _completed(job: Job, sample: Sample, interpreter: Interpreter, cancel: Cancel) -> Sample:
    case = replace(job.case, inputs=sample.inputs, needs_execution=True)
    if not case.missing_inputs:
        return sample
    guess = guess_inputs(case, interpreter, job.options.dims, job.options.seed, cancel)
    if guess.rejection:
        raise Unrunnable(guess.rejection)
    return replace(
        sample,
        name=sample.label,
        inputs=guess.case.inputs,
        generated=frozenset(case.missing_inputs),
        is_added=True,
    )
