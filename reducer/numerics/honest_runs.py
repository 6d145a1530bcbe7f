"""Other runs of a program that are as right as the reference's. They show how far a right answer can lie."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from reducer.core import Array, Case, edits
from reducer.core.reference import Interpreter, Unrunnable, Values
from reducer.numerics.nudges import dtypes_in, nudges_for
from reducer.numerics.overflows import Overflows, find_overflows
from reducer.numerics.undefined import undefined_elements
from reducer.system.process import Cancel

_FIRST_RUNS, _USUAL_RUNS, _FURTHER_RUNS = 3, 13, 48
_MOST_ELEMENTS = 2**24  # in the outputs of one batch of runs
_FEWEST_RUNS = 4


@dataclass(frozen=True)
class Pair:
    """An interpreter's outputs as usual, and in another honest way. Their difference is noise."""

    usual: Values
    other: Values
    is_doubtful: bool = False  # a bug of the interpreter's could be in that difference too


@dataclass(frozen=True)
class Evidence:
    pairs: Sequence[Pair] = ()
    undefined: Mapping[str, Array] = field(default_factory=dict)  # elements with no right value, by output
    is_ample: bool = False  # further runs could only come upon a rare tie


class HonestRuns:
    """For one case. Most results that are not close need only the first few runs."""

    def __init__(
        self,
        interpreters: Sequence[Interpreter],
        optimised: Interpreter | None,
        case: Case,
        seed: int,
        sums_in_float16: bool,
    ) -> None:
        self._interpreters = interpreters
        self._optimised = optimised
        self._case = case
        self._seed = seed
        self._sums_in_float16 = sums_in_float16
        self._rounds: dict[int, Evidence] = {}
        self._overflows: Overflows | None = None
        self._has_looked_for_overflows = False

    @property
    def so_far(self) -> Evidence:
        return self._rounds.get(len(self._rounds) - 1, Evidence())

    def rounds(self, cancel: Cancel) -> Iterator[Evidence]:
        """Yield more and more evidence, so that a caller can stop once it has its answer."""
        steps: list[Callable[[Evidence], Evidence]] = [
            lambda known: self._with_nudged(known, _FIRST_RUNS, cancel),
            lambda known: replace(known, undefined=self._undefined(cancel)),
            lambda known: self._with_nudged(known, _USUAL_RUNS, cancel),
            lambda known: replace(known, pairs=[*known.pairs, *self._other_ways(cancel)], is_ample=True),
            lambda known: self._with_nudged(known, _FURTHER_RUNS, cancel),
        ]
        for number, step in enumerate(steps):
            if number not in self._rounds:
                self._rounds[number] = step(self._rounds.get(number - 1, Evidence()))
            yield self._rounds[number]

    def overflows(self, cancel: Cancel) -> Overflows | None:
        if not self._has_looked_for_overflows:
            self._overflows = find_overflows(self._interpreters, self._case, cancel)
            self._has_looked_for_overflows = True
        return self._overflows

    def _undefined(self, cancel: Cancel) -> Values:
        for interpreter in self._interpreters:
            with contextlib.suppress(Unrunnable):
                return undefined_elements(interpreter, self._case, cancel)
        return {}

    def _with_nudged(self, known: Evidence, runs: int, cancel: Cancel) -> Evidence:
        return replace(known, pairs=[*known.pairs, *self._nudged(runs, self._seed + runs, cancel)])

    def _nudged(self, runs: int, seed: int, cancel: Cancel) -> list[Pair]:
        case = self._case
        for interpreter in self._interpreters:
            with contextlib.suppress(Unrunnable):
                usual = interpreter.named_outputs(case, cancel)
                affordable = _MOST_ELEMENTS // (sum(array.size for array in usual.values()) or 1)
                count = min(runs, max(affordable, _FEWEST_RUNS))
                nudges = nudges_for(
                    case, self._movable(interpreter, cancel), count, seed, self._sums_in_float16
                )
                if not nudges.results and not any(nudges.operands.values()):
                    return []
                return [Pair(usual, other) for other in interpreter.nudged(case, nudges, cancel)]
        return []

    def _movable(self, interpreter: Interpreter, cancel: Cancel) -> dict[str, str]:
        """A value that is too large for its dtype would overflow when it is moved, and that is no noise."""
        dtypes, found = dtypes_in(self._case, interpreter, cancel), self.overflows(cancel)
        for name in found.too_large if found else ():
            dtypes.pop(name, None)
        return dtypes

    def _other_ways(self, cancel: Cancel) -> Iterator[Pair]:
        """Yield a run in wider floats, one with no op's leave to use fewer bits, and an optimised one."""
        case = self._case
        dtypes = {value.type.dtype for value in case.graph.values.values() if value.type}
        wider = [edits.Retype(dtype, "float32") for dtype in ("float16", "bfloat16") if dtype in dtypes]
        if not wider and "float32" in dtypes:
            wider = [edits.Retype("float32", "float64")]
        for changes in (wider, case.program.inexact_attributes()):
            if changes and (changed := case.apply(changes)) and (pair := self._against(changed, cancel)):
                yield pair
        if self._optimised:
            with contextlib.suppress(Unrunnable):
                usual = self._interpreters[0].named_outputs(case, cancel)
                yield Pair(usual, self._optimised.named_outputs(case, cancel), is_doubtful=True)

    def _against(self, changed: Case, cancel: Cancel) -> Pair | None:
        """Both runs are on one interpreter, since two may disagree on what an op means."""
        for position, interpreter in enumerate(self._interpreters):
            if position == 0 or self._case.program.bytes <= interpreter.most_bytes:
                with contextlib.suppress(Unrunnable):
                    other = interpreter.named_outputs(changed, cancel)
                    return Pair(interpreter.named_outputs(self._case, cancel), other)
        return None
