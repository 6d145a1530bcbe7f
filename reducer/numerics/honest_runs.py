"""Other runs of a program that are as right as the reference's. They show how far a right answer can lie."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from reducer.core import Case, edits
from reducer.core.reference import Interpreter, Unrunnable, Values
from reducer.numerics.nudges import nudges_for
from reducer.numerics.undefined import undefined_elements
from reducer.system.process import Cancel

EVALUATOR_BYTES = 10 << 20  # only the first interpreter is fast enough for a larger program
_FIRST_RUNS, _FURTHER_RUNS = 16, 48
_MOST_ELEMENTS = 2**27  # in the outputs of one batch of runs
_FEWEST_RUNS = 4


@dataclass(frozen=True)
class Pair:
    """An interpreter's outputs as usual, and in another honest way. Their difference is noise."""

    usual: Values
    other: Values
    is_doubtful: bool = False  # a bug of the interpreter's could be in that difference too


class HonestRuns:
    """For one case. Each kind of run is made when it is first asked for."""

    def __init__(
        self, interpreters: Sequence[Interpreter], optimised: Interpreter | None, case: Case, seed: int
    ) -> None:
        self._interpreters = interpreters
        self._optimised = optimised
        self._case = case
        self._seed = seed
        self._pairs: dict[str, list[Pair]] = {}
        self._undefined: Values | None = None

    def undefined(self, cancel: Cancel) -> Values:
        """Return a mask of the elements that have no right value, for the outputs that could be run."""
        if self._undefined is None:
            found: Values = {}
            for interpreter in self._interpreters:
                with contextlib.suppress(Unrunnable):
                    found = undefined_elements(interpreter, self._case, cancel)
                    break
            self._undefined = found
        return self._undefined

    def rounds(self, cancel: Cancel) -> Iterator[list[Pair]]:
        """Yield more and more runs, so that a caller can stop once it has its answer."""
        pairs = self._once("first", lambda: self._nudged(_FIRST_RUNS, self._seed, cancel))
        yield pairs
        pairs = pairs + self._once("other ways", lambda: list(self._other_ways(cancel)))
        yield pairs
        yield pairs + self._once("further", lambda: self._nudged(_FURTHER_RUNS, self._seed + 1, cancel))

    def _once(self, name: str, make: Callable[[], list[Pair]]) -> list[Pair]:
        if name not in self._pairs:
            self._pairs[name] = make()
        return self._pairs[name]

    def _nudged(self, runs: int, seed: int, cancel: Cancel) -> list[Pair]:
        case = self._case
        for interpreter in self._interpreters:
            with contextlib.suppress(Unrunnable):
                usual = self._outputs(interpreter, case, cancel)
                affordable = _MOST_ELEMENTS // (sum(array.size for array in usual.values()) or 1)
                count = min(runs, max(affordable, _FEWEST_RUNS))
                nudges = nudges_for(case, self._dtypes(interpreter, cancel), count, seed)
                if not nudges.results and not any(nudges.operands.values()):
                    return []
                return [Pair(usual, other) for other in interpreter.nudged(case, nudges, cancel)]
        return []

    def _dtypes(self, interpreter: Interpreter, cancel: Cancel) -> dict[str, str]:
        """A run shows the dtypes that inference cannot find, as behind an op from outside the standard."""
        case, graph = self._case, self._case.graph
        dtypes = {value.name: value.type.dtype for value in graph.values.values() if value.type}
        main = (op for op in graph.top if graph.bodies[op.body].open)
        if unknown := [name for op in main for name in op.outputs if name and name not in dtypes]:
            with contextlib.suppress(Unrunnable):
                seen = interpreter.values(case.program, unknown, [case.inputs], cancel, brief=True)[0]
                dtypes |= {name: array.dtype.name for name, array in seen.items()}
        return dtypes

    def _other_ways(self, cancel: Cancel) -> Iterator[Pair]:
        """Yield a run in wider floats, one with no op's leave to use fewer bits, and an optimised one."""
        case = self._case
        dtypes = {value.type.dtype for value in case.graph.values.values() if value.type}
        narrow = [edits.Retype(dtype, "float32") for dtype in ("float16", "bfloat16") if dtype in dtypes]
        wider = narrow or [edits.Retype("float32", "float64")] * ("float32" in dtypes)
        for changes in (wider, case.program.inexact_attributes()):
            if changes and (changed := case.apply(changes)) and (pair := self._against(changed, cancel)):
                yield pair
        if self._optimised:
            with contextlib.suppress(Unrunnable):
                usual = self._outputs(self._interpreters[0], case, cancel)
                yield Pair(usual, self._outputs(self._optimised, case, cancel), is_doubtful=True)

    def _against(self, changed: Case, cancel: Cancel) -> Pair | None:
        """Both runs are on one interpreter, since two may disagree on what an op means."""
        for position, interpreter in enumerate(self._interpreters):
            if position == 0 or self._case.program.bytes < EVALUATOR_BYTES:
                with contextlib.suppress(Unrunnable):
                    other = self._outputs(interpreter, changed, cancel)
                    return Pair(self._outputs(interpreter, self._case, cancel), other)
        return None

    @staticmethod
    def _outputs(interpreter: Interpreter, case: Case, cancel: Cancel) -> Values:
        return dict(zip(case.graph.outputs, interpreter.outputs(case, cancel), strict=True))
