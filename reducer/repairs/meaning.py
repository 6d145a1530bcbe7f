"""What the original model computes, on several inputs and at several sizes. A repair has to give the same."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from reducer.core import Array, Case, arrays, edits, sizes_of
from reducer.core.reference import Interpreter, Unrunnable, Values
from reducer.core.sizes import is_formula, shape_of, unfeedable
from reducer.errors import first_line
from reducer.inputs import legality
from reducer.inputs.guessing import guess_inputs, with_generated
from reducer.inputs.samples import Sample, samples_of
from reducer.job import Job
from reducer.numerics.comparison import Numerics
from reducer.system.environment import own_environment
from reducer.system.process import Cancel

_OTHER_SIZES = 2
_MOST_GUESSES = 8  # of other sizes; each is a run of the whole model


@dataclass(frozen=True)
class Meaning:
    original: Case
    samples: Sequence[Sample]  # each with the original's outputs
    reference: str | None  # what gave those outputs
    interpreters: Sequence[Interpreter]
    numerics: Numerics
    obstacle: str | None = None  # why there are no samples
    given: int = 0  # so many of the first samples are the user's

    @classmethod
    def of(cls, job: Job, cancel: Cancel) -> Meaning:
        options, case = job.options, _seeded(job.case)
        interpreters = job.interpreters or job.format.interpreters(job.limits, own_environment())
        numerics = Numerics(options.rtol, options.atol, options.seed, interpreters)
        is_random = case.program.random_ops and not case.program.supports(edits.Seed)
        obstacle = unfeedable(case.graph) or ("its outputs are random" if is_random else None)
        if obstacle or not interpreters:
            return cls(
                case, (), None, interpreters, numerics, obstacle or f"{job.format.name} has no reference"
            )
        given = samples_of(job)
        count = sum(bool(sample.inputs) for sample in given)
        for position, interpreter in enumerate(interpreters):
            try:
                samples = list(_samples(replace(job, case=case), given, interpreter, cancel))
            except Unrunnable as error:
                obstacle = obstacle or f"{interpreter.name} cannot run the original: {first_line(error)}"
            else:
                return cls(case, samples, interpreter.name, interpreters[position:], numerics, given=count)
        if all(sample.expected for sample in given):
            return cls(
                case, given, "the expected outputs that were given", interpreters, numerics, given=count
            )
        return cls(case, (), None, interpreters, numerics, obstacle)

    def samples_for(self, case: Case) -> list[Sample]:
        """Return the samples that a repaired case takes. With fixed sizes, that is not all of them."""
        return [sample for sample in self.samples if _fits(case, sample.inputs)]

    def are_the_users(self, inputs: Mapping[str, Array]) -> bool:
        return any(
            all(array.tobytes() == inputs[name].tobytes() for name, array in sample.inputs.items())
            for sample in self.samples[: self.given]
        )

    def is_kept_by(self, case: Case, cancel: Cancel) -> bool:
        """Return whether the first reference that runs a repaired case gives the original's outputs."""
        samples = self.samples_for(case)
        if not samples:
            return not self.samples
        for interpreter in self.interpreters:
            with contextlib.suppress(Unrunnable):
                runs = _runs(interpreter, _seeded(case), samples, cancel)
                return all(self._agrees(*pair, cancel) for pair in zip(samples, runs, strict=True))
        return False

    def _agrees(self, sample: Sample, run: Mapping[str, Array], cancel: Cancel) -> bool:
        names = self.original.graph.outputs
        if any(name not in run for name in names):
            return False
        expected = [sample.expected.get(name, run[name]) for name in names]
        fed = replace(self.original, inputs=sample.inputs, needs_execution=True)
        difference, _ = self.numerics.compare(fed, expected, [run[name] for name in names], cancel)
        return difference is None or difference.rounding is not None


def _seeded(case: Case) -> Case:
    """Two right answers of a random op differ, so the original and its repair are given the same draws."""
    can_seed = case.program.random_ops and case.program.supports(edits.Seed)
    return (case.apply([edits.Seed()]) if can_seed else None) or case


def _runs(interpreter: Interpreter, case: Case, samples: Sequence[Sample], cancel: Cancel) -> list[Values]:
    """Samples share one loading of the model, unless each has to start from the seed."""
    feeds = [sample.inputs for sample in samples]
    batches = [[feed] for feed in feeds] if case.program.random_ops else [feeds]
    return [
        run
        for batch in batches
        for run in interpreter.values(case.program, case.graph.outputs, batch, cancel)
    ]


def _samples(job: Job, given: Sequence[Sample], interpreter: Interpreter, cancel: Cancel) -> Iterator[Sample]:
    """Yield the user's samples or a generated one, then one with other numbers, then some at other sizes."""
    options, cases = job.options, []
    for sample in given:
        case = replace(job.case, inputs=sample.inputs, needs_execution=True)
        if case.missing_inputs:
            guess = guess_inputs(case, interpreter, options.dims, options.seed, cancel)
            if guess.rejection:
                raise Unrunnable(
                    f"{guess.rejection.rstrip('.')}; give sizes with --dim, or values with --input"
                )
            case = guess.case
        cases.append(case)
        outputs = dict(zip(case.graph.outputs, interpreter.outputs(case, cancel), strict=True))
        name = sample.name or ("your inputs" if sample.inputs else "generated inputs")
        yield Sample(name, case.inputs, outputs | dict(sample.expected))
    first = cases[0]
    sizes = sizes_of(first.graph, first.inputs)
    if other := _run("other numbers", _varied(first, sizes, options.seed + 1), interpreter, cancel):
        yield other
    found = 0
    for changed in list(_other_sizes(sizes))[:_MOST_GUESSES]:
        resized = sizes_of(first.graph, {}, changed)
        name = ", ".join(f"{dim}={size}" for dim, size in resized.items())
        if other := _run(name, _varied(first, resized, options.seed + 2), interpreter, cancel):
            yield other
            found += 1
        if found == _OTHER_SIZES:
            return


def _other_sizes(sizes: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Doubling keeps any sum of dims true. A dim of 1 may be one that is broadcast, and so also stays."""
    free = {dim: size for dim, size in sizes.items() if not is_formula(dim)}
    guesses = [
        {dim: 2 * size for dim, size in free.items()},
        {dim: size + 1 if size > 1 else size for dim, size in free.items()},
        {dim: 2 * size if size > 1 else size for dim, size in free.items()},
        *(free | {dim: size + 1} for dim, size in free.items()),
    ]
    for position, guess in enumerate(guesses):
        if guess != free and guess not in guesses[:position]:
            yield guess


def _varied(case: Case, sizes: Mapping[str, int], seed: int) -> Case:
    """Return the case with new floats. Integers and the like may be indices or lengths, and so are kept."""
    kept = {}
    for value in case.graph.inputs:
        array = case.inputs[value.name]
        is_data = arrays.is_float(array) and not case.program.is_shape_operand(value.name)
        if not is_data:
            kept[value.name] = arrays.cropped(array, shape_of(value, sizes))
    return with_generated(replace(case, inputs=kept), seed, sizes)


def _run(name: str, case: Case, interpreter: Interpreter, cancel: Cancel) -> Sample | None:
    try:
        outputs = dict(zip(case.graph.outputs, interpreter.outputs(case, cancel), strict=True))
    except Unrunnable:
        return None
    return None if legality.contradiction(case, outputs) else Sample(name, case.inputs, outputs)


def _fits(case: Case, inputs: Mapping[str, Array]) -> bool:
    sizes = sizes_of(case.graph, inputs)
    return all(inputs[value.name].shape == shape_of(value, sizes) for value in case.graph.inputs)
