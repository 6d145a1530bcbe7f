"""The protocols of what says which results a program should have."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from reducer.core.case import Case
from reducer.core.program import Array, Program
from reducer.system.process import Cancel
from reducer.system.threads import Recent

Values = dict[str, Array]
Feeds = Sequence[Mapping[str, Array]]
EXACT_UP_TO = 256  # every float dtype holds the whole numbers up to here, so no nudge moves one
APPROXIMATION = 0.25  # of a nudge: how far an approximated result moves, however small it is
_REMEMBERED = 12  # the outputs for a case's samples are asked for by several checks in a row


class Unrunnable(Exception):
    """A reference cannot run a program.

    With `at_load`, no other inputs would change that. With `invalid`, the reference says that the program or
    its inputs are wrong, and not just beyond it.
    """

    def __init__(self, reason: str, at_load: bool = False, invalid: bool = False) -> None:
        super().__init__(" ".join(reason.split()) or "it crashed or timed out")
        self.at_load = at_load
        self.invalid = invalid


@dataclass(frozen=True)
class Nudges:
    """Runs in which each element of some values is moved by a random share of itself, as rounding does."""

    dtypes: Mapping[str, str]  # by value
    results: Mapping[str, bool]  # each value to move, and whether it is approximated
    operands: Mapping[str, Sequence[str]]  # by op: values that are moved for it alone
    sizes: Sequence[Mapping[str, float]]  # for each run, the largest share in each dtype
    seed: int
    sums: Mapping[str, float] = field(default_factory=dict)  # results that move this many times as far


class Reference(ABC):
    name: str  # as an issue names it

    @abstractmethod
    def outputs(self, case: Case, cancel: Cancel) -> list[Array]:
        """Return the case's outputs, or raise Unrunnable."""

    def named_outputs(self, case: Case, cancel: Cancel) -> Values:
        return dict(zip(case.graph.outputs, self.outputs(case, cancel), strict=True))

    def source_of(self, case: Case) -> Case:
        """Return the case that the outputs come from. Its noise is the noise that counts."""
        return case


class Interpreter(Reference):
    """A reference that needs no compilation, and can show any value inside a program."""

    most_bytes = math.inf  # on a larger program it is too slow for runs that only add evidence

    def __init__(self) -> None:
        self._recent: Recent[list[Array]] = Recent(_REMEMBERED)
        self.first_seconds: dict[str, float] = {}  # that each program's first run for its outputs took

    @abstractmethod
    def _run(
        self,
        program: Program,
        names: Sequence[str],
        feeds: Feeds,
        cancel: Cancel,
        brief: bool,
        tolerant: bool,
    ) -> list[Values | None]:
        """Run each feed on one loading of the program. If `tolerant`, one that fails gets None."""

    @abstractmethod
    def nudged(self, case: Case, nudges: Nudges, cancel: Cancel) -> list[Values]:
        """Return the outputs of those nudged runs that come to an end, or raise Unrunnable."""

    def outputs(self, case: Case, cancel: Cancel) -> list[Array]:
        [outputs] = self.outputs_of_each(case.program, [case.inputs], cancel, tolerant=False)
        assert outputs is not None
        return outputs

    def outputs_of_each(
        self, program: Program, feeds: Feeds, cancel: Cancel, tolerant: bool = True
    ) -> list[list[Array] | None]:
        """Return the outputs for each feed, or None where its run fails."""
        names = program.graph.outputs
        keys = [Case(program, (), feed, needs_execution=True).digest for feed in feeds]
        known = {key: self._recent.get(key) for key in keys}
        new = {key: feed for key, feed in zip(keys, feeds, strict=True) if known[key] is None}
        started = time.monotonic()
        runs = self._run(program, names, list(new.values()), cancel, False, tolerant) if new else []
        self.first_seconds.setdefault(program.digest, time.monotonic() - started)
        for key, values in zip(new, runs, strict=True):
            if values is None:
                continue
            if missing := [name for name in names if name not in values]:
                raise Unrunnable(f"output {missing[0]!r} is not a tensor of numbers", at_load=True)
            known[key] = outputs = [values[name] for name in names]
            self._recent.put(key, outputs)
        return [known[key] for key in keys]

    def values(
        self, program: Program, names: Sequence[str], feeds: Feeds, cancel: Cancel, brief: bool = False
    ) -> list[Values]:
        """Return these values for each feed, or raise Unrunnable. `brief` gives only dtypes and shapes."""
        runs = self._run(self._part(program, names), names, feeds, cancel, brief, False)
        return [run or {} for run in runs]

    def try_feeds(
        self, program: Program, names: Sequence[str], feeds: Feeds, cancel: Cancel, brief: bool = True
    ) -> list[Values | None]:
        """Like `values`, but a feed on which the run fails gets None."""
        return self._run(self._part(program, names), names, feeds, cancel, brief, True)

    def _part(self, program: Program, names: Sequence[str]) -> Program:
        """Return the program to run for these values."""
        return program

    def seconds(self, program: Program, inputs: Mapping[str, Array], cancel: Cancel) -> float | None:
        """Return the CPU time of a run on one thread, unless that is a toolchain's job."""
        return None

    def optimised(self) -> Interpreter | None:
        """Return this interpreter with its optimisations on, if it has any."""
        return None

    def start(self) -> None:
        """Begin to load in the background, since it will be needed soon."""


class ExpectedOutputs(Reference):
    """The outputs that came with a case. `fallback` has those that were left out.

    `source` is the program that gave them, where the case's own is a repair of it. A repair that is
    unstable would otherwise be excused by its own noise.
    """

    name = "the reporter's expected outputs"

    def __init__(self, fallback: Reference | None = None, source: Program | None = None) -> None:
        self._fallback = fallback
        self.source = source

    def source_of(self, case: Case) -> Case:
        has_its_ends = self.source is not None and self.source.graph.outputs == case.graph.outputs
        return replace(case, program=self.source) if self.source and has_its_ends else case

    def outputs(self, case: Case, cancel: Cancel) -> list[Array]:
        names, values = case.graph.outputs, dict(case.expected)
        if missing := [name for name in names if name not in values]:
            if self._fallback is None or len(missing) == len(names):
                raise Unrunnable(f"no expected value is given for output {missing[0]!r}", at_load=True)
            values = self._fallback.named_outputs(case, cancel) | values
        return [values[name] for name in names]
