"""Further samples, generated to reach what the first one may not: other ranges, flags, branches and sizes."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reducer.core import Array, Case, Op, arrays, sizes_of
from reducer.core.reference import Interpreter, Unrunnable, Values
from reducer.core.sizes import is_formula, shape_of
from reducer.errors import Cancelled
from reducer.inputs import legality
from reducer.inputs.guessing import Sizes, other_numbers
from reducer.inputs.samples import Sample
from reducer.system.process import Cancel

Scaling = Callable[[Array], Array]  # of floats that were drawn from [-1, 1]
_EXTREMES: Mapping[str, Scaling] = {
    "numbers from 0 to 1": np.abs,
    "numbers from 1 to 2": lambda drawn: 1 + np.abs(drawn),
    "numbers from 0 to 255": lambda drawn: 255 * np.abs(drawn),
    "numbers from -8 to 0": lambda drawn: -8 * np.abs(drawn),
    "numbers up to 0.01": lambda drawn: drawn / 100,
    "numbers up to 0.0001": lambda drawn: drawn / 10_000,
    "numbers up to 100": lambda drawn: 100 * drawn,
}
_MOST_BRANCH_GUESSES = 32
_FEW_NUMBERS = 4  # so few floats are scales and rates rather than data
# A sample that takes this much longer than the first is left out, as a number may set an output's length.
_SLOWER, _LEAST_SECONDS = 10, 5
# Inputs of so few elements can be right by chance. The size is odd, and more than a vector register holds.
_FEW_ELEMENTS, _LARGER_SIZE = 256, 17


@dataclass(frozen=True)
class Varier:
    """Each sample that it gives has been run on the interpreter, which then remembers the outputs."""

    first: Case
    interpreter: Interpreter | None  # without one, nothing shows integers to be valid, so only floats change
    seed: int
    kept: Collection[str] = ()  # the inputs that stay as they are
    fixed: Collection[str] = ()  # the dims that do

    def usual(self, cancel: Cancel) -> list[Sample]:
        """Return the samples that any model gets."""
        if self.interpreter is None:
            return []
        sizes = self._free_sizes()
        wishes = [
            self._drawn("wider numbers", 1, lambda drawn: 8 * drawn, flips=True),
            self._at_sizes(_other_sizes(sizes)),
        ]
        if set(sizes.values()) == {1} and sum(one.size for one in self.first.inputs.values()) < _FEW_ELEMENTS:
            wishes.append(self._at_sizes([dict.fromkeys(sizes, _LARGER_SIZE)]))
        with contextlib.suppress(Unrunnable):
            if any(arrays.is_nan(one).any() for one in self.interpreter.outputs(self.first, cancel)):
                wishes.append(self._drawn("positive numbers", 2, lambda drawn: 2 * np.abs(drawn)))
        found = self._first_that_run(wishes, cancel)
        return found + self._for_other_branches(found, cancel)

    def extreme(self, cancel: Cancel) -> list[Sample]:
        """Return the samples to go on with where an output has shown nothing."""
        numbered = enumerate(_EXTREMES.items(), 4)
        return self._first_that_run(
            [self._drawn(name, n, scaling) for n, (name, scaling) in numbered], cancel
        )

    def one_sided_branches(self, samples: Sequence[Sample], cancel: Cancel) -> list[Op]:
        """Return the ops of which these samples take only one branch."""
        taken = set().union(*self._branches_taken(samples, cancel))
        return [op for op in self._branching() if ((op.id, True) in taken) != ((op.id, False) in taken)]

    def _drawn(
        self, name: str, draw: int, scaling: Scaling, flips: bool = False, sizes: Sizes | None = None
    ) -> Iterator[Sample]:
        """Yield a sample with all inputs new, and then one with new floats alone, which is seldom invalid."""
        case, program = self.first, self.first.program
        sizes = sizes_of(case.graph, {}, {**sizes_of(case.graph, case.inputs), **(sizes or {})})
        everything, floats, scaled = dict(case.inputs), dict(case.inputs), []
        for value in (value for value in case.graph.inputs if value.name not in self.kept):
            old = floats[value.name] = arrays.cropped(case.inputs[value.name], shape_of(value, sizes))
            new = program.generate(value, sizes, self.seed + draw, wide=flips)
            if arrays.is_float(new) and not (self._sets_sizes(value.name, new) or _is_mask(new)):
                new = floats[value.name] = np.asarray(scaling(new.astype(np.float64))).astype(new.dtype)
                scaled.append(value.name)
            elif flips and new.dtype == bool and "mask" not in value.name.lower():  # no row is all masked
                new = np.asarray(~old)
            everything[value.name] = new
        if self.interpreter is not None:
            yield self.sample(name, everything, new=everything.keys() - set(self.kept))
        yield self.sample(name, floats, new=scaled)

    def _sets_sizes(self, name: str, array: Array) -> bool:
        """A rate may set an output's length. At eight times its scales, Piper runs for minutes."""
        reached = self.first.graph.from_numbers([name]) if array.size <= _FEW_NUMBERS else [name]
        return any(map(self.first.program.is_shape_operand, reached))

    def sample(self, name: str, inputs: Mapping[str, Array], new: Collection[str] = ()) -> Sample:
        """Return a sample whose inputs, but for the `new` ones, come from the first."""
        return Sample(
            name, inputs, generated=frozenset(inputs) - self.first.data.difference(new), is_added=True
        )

    def _free_sizes(self) -> dict[str, int]:
        case = self.first
        settled = {dim for name in self.kept for dim in case.graph.dims_of(name)}
        settled |= {*self.fixed, *case.program.required_sizes()}
        sizes = sizes_of(case.graph, case.inputs)
        return {dim: size for dim, size in sizes.items() if dim not in settled and not is_formula(dim)}

    def _at_sizes(self, choices: Iterable[Sizes]) -> Iterator[Sample]:
        old = sizes_of(self.first.graph, self.first.inputs)
        unchanged = {dim: size for dim, size in old.items() if not is_formula(dim)}
        for choice in filter(None, choices):
            sizes = sizes_of(self.first.graph, {}, {**unchanged, **choice})
            name = ", ".join(f"{dim}={size}" for dim, size in sizes.items())
            yield from self._drawn(name, 3, np.asarray, sizes=sizes)

    def _first_that_run(self, wishes: Sequence[Iterator[Sample]], cancel: Cancel) -> list[Sample]:
        """Return of each wish the first sample that is new and valid. The model is loaded once a round."""
        found: dict[int, Sample] = {}
        seen = {self.first.digest}

        def is_new(sample: Sample) -> bool:
            before = len(seen)
            seen.add(replace(self.first, inputs=sample.inputs).digest)
            return len(seen) > before

        while offers := {
            number: sample
            for number, wish in enumerate(wishes)
            if number not in found and (sample := next(filter(is_new, wish), None))
        }:
            valid = self._are_valid(list(offers.values()), cancel)
            found |= {number: offers[number] for number in itertools.compress(offers, valid)}
        return [found[number] for number in sorted(found)]

    def _are_valid(self, samples: Sequence[Sample], cancel: Cancel) -> list[bool]:
        if self.interpreter is None:
            return [True] * len(samples)
        case = self.first
        try:
            self.interpreter.outputs(case, cancel)
            seconds = max(_SLOWER * self.interpreter.first_seconds[case.program.digest], _LEAST_SECONDS)
            in_time = Cancel(cancel, time.monotonic() + seconds)
            runs = self.interpreter.outputs_of_each(case.program, [one.inputs for one in samples], in_time)
        except Unrunnable:
            return [False] * len(samples)
        except Cancelled:
            cancel.check()
            return [len(samples) > 1 and self._are_valid([one], cancel)[0] for one in samples]
        return [
            run is not None
            and not legality.contradiction(
                replace(case, inputs=sample.inputs), dict(zip(case.graph.outputs, run, strict=True))
            )
            for sample, run in zip(samples, runs, strict=True)
        ]

    def _branching(self) -> list[Op]:
        graph = self.first.graph
        main = (op for op in graph.main if len(op.bodies) == 2 and op.inputs)
        return [op for op in main if op.inputs[0] in graph.values and not graph.values[op.inputs[0]].known]

    def _branches_taken(self, samples: Sequence[Sample], cancel: Cancel) -> list[set[tuple[str, bool]]]:
        conditions = {op.id: op.inputs[0] for op in self._branching()}
        computed = [name for name in dict.fromkeys(conditions.values()) if name not in self.first.inputs]
        runs: Sequence[Values | None] = [{}] * len(samples)
        if computed and self.interpreter:
            with contextlib.suppress(Unrunnable):
                feeds = [one.inputs for one in samples]
                runs = self.interpreter.try_feeds(self.first.program, computed, feeds, cancel, brief=False)
        known = ({**sample.inputs, **(run or {})} for sample, run in zip(samples, runs, strict=True))
        return [
            {(op, bool(one[name].all())) for op, name in conditions.items() if name in one} for one in known
        ]

    def _for_other_branches(self, found: Sequence[Sample], cancel: Cancel) -> list[Sample]:
        ops = self.one_sided_branches([Sample(inputs=self.first.inputs), *found], cancel)
        if not ops:
            return []
        bare = replace(self.first, inputs={name: self.first.inputs[name] for name in self.kept})
        free = self._free_sizes()
        guesses = [next(self._drawn("", 4, scaling)) for scaling in _EXTREMES.values()]
        guesses += self._at_sizes([dict.fromkeys(free, 1), *({dim: 1} for dim in free)])
        guesses += (self.sample("", case.inputs) for case in other_numbers(bare, self.first))
        guesses = [replace(one, name="another branch") for one in guesses[:_MOST_BRANCH_GUESSES]]
        usual, *others = self._branches_taken([Sample(inputs=self.first.inputs), *guesses], cancel)
        wanted = [(op.id, (op.id, False) in usual) for op in ops]
        takers = [[one for one, taken in zip(guesses, others, strict=True) if way in taken] for way in wanted]
        distinct = {id(some[0]): some for some in takers if some}
        return self._first_that_run([iter(some) for some in distinct.values()], cancel)


def _is_mask(array: Array) -> bool:
    return bool(np.isin(array, (0, 1)).all())


def _other_sizes(sizes: Sizes) -> Iterator[dict[str, int]]:
    """Yield sizes in which the dims lie apart, and then some that suit more models.

    The dims of size 1 all move or all stay: one that stayed alone would be broadcast, which a model may
    allow without meaning it.
    """
    values = sorted(set(sizes.values()))
    by_dim = {dim: rank for rank, dim in enumerate(sorted(sizes, key=sizes.__getitem__))}
    by_size = {dim: values.index(size) for dim, size in sizes.items()}
    sums = {
        total: (one, other)
        for one, other in itertools.combinations(sizes, 2)
        for total in sizes
        if sizes[total] == sizes[one] + sizes[other] and min(sizes[one], sizes[other]) > 1
    }
    for ranks in (by_dim, by_size):
        apart = {dim: size + 1 + 2 * ranks[dim] for dim, size in sizes.items()}
        for total in sorted(sums, key=sizes.__getitem__):  # such as a total length, of past and new tokens
            apart[total] = sum(apart[dim] for dim in sums[total])
        yield apart
    yield {dim: 2 * size for dim, size in sizes.items()}
    yield {dim: size + 1 if size > 1 else size for dim, size in sizes.items()}
    yield {dim: 2 * size if size > 1 else size for dim, size in sizes.items()}
    yield {dim: max(size, 2) for dim, size in sizes.items()}
