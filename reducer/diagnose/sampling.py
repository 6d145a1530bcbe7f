"""Run the compiled original on one sample after another, until one fails or each output has been tested."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from reducer.core.reference import Interpreter, Unrunnable
from reducer.diagnose.execution import run_sample
from reducer.diagnose.observing import Baseline, Look
from reducer.errors import first_line
from reducer.failures.failure import Cause
from reducer.inputs.guessing import with_generated
from reducer.inputs.samples import Sample
from reducer.inputs.varying import Varier
from reducer.job import Job
from reducer.numerics.figures import Compared, Figures
from reducer.numerics.spoiling import Agreement, blind_outputs, blind_spot, untested
from reducer.stages import INFERENCE, NUMERICS
from reducer.system.process import Cancel

_QUICK_SECONDS = 0.1  # further samples take the place of repeats, unless a run is as quick as this


def run_samples(compiled: Baseline, samples: Sequence[Sample], look: Look) -> Baseline:
    """Return the baseline of the first sample that fails, or else of one that differs by rounding.

    A pass has the first sample's case, and a record of each comparison.
    """
    job, runs = compiled.job, _Runs(compiled, look)
    is_generated = any(value.name not in samples[0].inputs for value in job.case.graph.inputs)
    varies = look.adds_samples and is_generated and _are_samples_cheap(job)
    _run_ahead(compiled, samples, look)
    if failed := runs.first_failure(samples, repeated=None if varies else samples[0]):
        return failed
    if unfinished := next((baseline for _, baseline in runs.seen if baseline.not_run), None):
        return unfinished
    first = runs.seen[0][1]
    varier = _varier(first, kept=samples[0].inputs if is_generated else {})
    if varies:
        own = varier.sample("generated inputs again", varier.first.inputs)
        usual = varier.usual(look.cancel)
        further = usual or [own]
        is_repeated = not usual or first.observation.seconds < _QUICK_SECONDS
        if failed := runs.first_failure(further, repeated=further[-1] if is_repeated else None):
            return failed
        for op in varier.one_sided_branches([own, *usual], look.cancel):
            job.reporter.note(f"the samples take one branch of {op.label or op.kind}; add one with --input")
    if runs.untested() and look.adds_samples:
        for sample in [*([] if varies else varier.usual(look.cancel)), *varier.extreme(look.cancel)]:
            if failed := runs.first_failure([sample]):
                return failed
            if not runs.untested():
                break
    return runs.outcome()


def _run_ahead(compiled: Baseline, samples: Sequence[Sample], look: Look) -> None:
    """Run each sample on what has just been compiled, where other compiles would come in between.

    With random ops, the comparisons have a compile of their own. A job that stops at that loses the first,
    and would have to make it again for the next sample: 70 s for Piper.
    """
    job = compiled.job
    if look.cache and job.case.program.random_ops and len(samples) > 1 and job.options.stage is None:
        plain = replace(compiled, job=replace(job, options=job.options.but(stage=INFERENCE)))
        early = replace(look, cache=look.cache.ahead())
        for sample in samples:
            first_only = replace(early, repeats_a_pass=sample is samples[0])
            if run_sample(plain, replace(sample, expected={}), first_only).failure:
                return


def _are_samples_cheap(job: Job) -> bool:
    """Each costs a compile if the tool judges itself, or if the reference is compiled."""
    runtime = job.toolchain.runtime
    return bool(job.interpreters) and not (runtime and runtime.judges_itself)


def _varier(first: Baseline, kept: Collection[str]) -> Varier:
    job, interpreters = first.job, first.runner.judge.interpreters
    names = {value.name for value in job.case.graph.inputs}
    inputs = {name: array for name, array in first.case.inputs.items() if name in names}
    case = with_generated(
        replace(job.case, inputs=inputs, needs_execution=True, data=first.case.data), job.options.seed
    )
    interpreter = interpreters[0] if interpreters and first.runner.reference else None
    return Varier(case, interpreter, job.options.seed, kept, job.options.dims)


class _Runs:
    def __init__(self, compiled: Baseline, look: Look) -> None:
        self._compiled, self._look = compiled, look
        self.seen: list[tuple[Sample, Baseline]] = []
        self._blind: list[list[str]] = []  # for the first of those

    def first_failure(self, samples: Sequence[Sample], repeated: Sample | None = None) -> Baseline | None:
        for sample in samples:
            baseline = run_sample(
                self._compiled, sample, replace(self._look, repeats_a_pass=sample is repeated)
            )
            # An added sample may lie outside the range that the model, or a tolerance, is meant for.
            is_excused = baseline.not_run or (baseline.failure and baseline.failure.excuse)
            if self.seen and sample.is_added and is_excused:
                continue
            self.seen.append((sample, baseline))
            if baseline.failure and not baseline.failure.is_rounding:
                if len(samples) > 1 or len(self.seen) > 1:
                    which = f"the sample of {sample.name}" if sample.is_added else f"sample {sample.name}"
                    baseline.job.reporter.note(f"{which} fails at {baseline.failure.stage}")
                return replace(baseline, compared=self._records())
        return None

    def untested(self) -> list[str]:
        """Return the outputs in which no sample so far could have shown a fault."""
        has_failed = any(sample.has_failed or baseline.failure for sample, baseline in self.seen)
        if has_failed or self.seen[0][1].runner.stage != NUMERICS:
            return []
        agreements = [self._agreement(baseline) for _, baseline in self.seen[len(self._blind) :]]
        self._blind += blind_outputs(agreements, self._look.cancel)
        return untested(self._blind)

    def _agreement(self, baseline: Baseline) -> Agreement:
        runner, case = baseline.runner, baseline.case
        expected = runner.expected(case, self._look.cancel)
        return Agreement(runner.judge, runner.source_of(case), expected, baseline.observation.figures)

    def _records(self) -> list[Compared]:
        blind = self._blind + [[]] * len(self.seen)
        return [
            Compared(sample.label, Figures.together(baseline.observation.figures), tuple(names))
            for (sample, baseline), names in zip(self.seen, blind, strict=False)
            if baseline.observation.figures
        ]

    def outcome(self) -> Baseline:
        blind, baselines = self.untested(), [baseline for _, baseline in self.seen]
        baseline = next((one for one in baselines if one.failure), baselines[0])
        disagreements = list(dict.fromkeys(words for one in baselines for words in one.disagreements))
        baseline = replace(baseline, compared=self._records(), disagreements=disagreements)
        if blind:
            return unchecked(baseline, blind_spot(blind, len(self.seen)), "inputs")
        if not baseline.failure and (change := _change_by_opset(baseline, self._look.cancel)):
            return unchecked(baseline, change, None)
        return baseline


def unchecked(baseline: Baseline, reason: str, cause: Cause | None) -> Baseline:
    """Return the baseline of a model that runs, and whose numbers are not known to be right."""
    return replace(baseline, runner=replace(baseline.runner, stage=INFERENCE), not_run=reason, cause=cause)


def _change_by_opset(baseline: Baseline, cancel: Cancel) -> str | None:
    """Return the reason, if the reference has run a model that --opset has made into another one."""
    job, case, reference = baseline.job, baseline.case, baseline.runner.reference
    is_converted = case.program is job.case.program and case.program.opset != job.original.opset
    if not is_converted or baseline.runner.stage != NUMERICS or not isinstance(reference, Interpreter):
        return None
    original = replace(case, program=job.original)
    try:
        expected, converted = (reference.outputs(one, cancel) for one in (original, case))
    except Unrunnable as error:
        problem = f"{reference.name} runs the model only after --opset has converted it ({first_line(error)})"
        return f"{problem}; give --input and --expected"
    judgement = baseline.runner.judge.compare(original, expected, converted, cancel)
    if not judgement.is_wrong or (found := judgement.difference) is None:
        return None
    return f"--opset changes what the model computes: output {found.output!r} {found.summary}; leave it out"
