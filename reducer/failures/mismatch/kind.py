"""The mismatch as a kind of failure."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from reducer.core import Array, Case, Hint, Program, arrays
from reducer.errors import first_line
from reducer.failures import shell
from reducer.failures.failure import Check, Failure, Observation
from reducer.failures.mismatch.divergence import first_difference
from reducer.failures.runner import Runner
from reducer.failures.signature import Signature
from reducer.job import Job
from reducer.numerics.comparison import Difference, Numerics
from reducer.numerics.opinions import second_opinion
from reducer.passes import strategies
from reducer.stages import NUMERICS
from reducer.system import folders
from reducer.system.process import Cancel, RunContext

_SUMMARIES = {"values": "wrong values", "nan": "NaN or Inf", "shape": "wrong shape", "dtype": "wrong dtype"}


@dataclass(frozen=True)
class Mismatch(Failure):
    difference: Difference = Difference("values", "", "")
    opinions: tuple[str, ...] = ()  # of the other references

    name = "numerics"
    shows_on_one_thread = True
    depends_on_reference = True
    evidence_template = "failures/mismatch/evidence.md.j2"
    schedule = strategies.WRONG_NUMBERS

    @classmethod
    def inspect(
        cls, runner: Runner, case: Case, expected: Sequence[Array], context: RunContext
    ) -> Observation | None:
        runtime = runner.toolchain.runtime
        if runner.stage != NUMERICS or runtime is None or runtime.judges_itself:
            return None
        try:
            actual = runtime.outputs(case, context.folder, expected)
        except (OSError, ValueError, EOFError) as error:
            return Observation(unresolved=f"the run left no readable outputs ({first_line(error)})")
        difference, note = runner.numerics.compare(case, expected, actual, context.cancel)
        if difference is None:
            return Observation(note=note)
        if difference.kind in ("values", "nan") and not difference.rounding:
            difference = replace(difference, rounding=runtime.excuse(case, expected, actual))
        signature = Signature(cls.name, (_SUMMARIES[difference.kind],))
        headline = f"output {difference.output!r} {difference.summary}"
        hint = Hint(wrong_output=difference.output)
        return Observation(cls(NUMERICS, signature, headline, hint=hint, difference=difference))

    def may_vary(self, tool_is_steady: bool) -> bool:
        return not self.excuse

    def with_hint(self, runner: Runner, case: Case, cancel: Cancel) -> Failure:
        return replace(self, hint=first_difference(runner, case, cancel) or self.hint)

    @property
    def excuse(self) -> str | None:
        return self.difference.rounding

    def matches(self, other: Failure | None) -> bool:
        if not isinstance(other, Mismatch) or not super().matches(other):
            return False
        return other.difference.is_as_bad_as(self.difference) and bool(self.excuse or not other.excuse)

    def accepts(self, found: Failure, candidate: Case, parent: Case) -> bool:
        return self.matches(found) or self._is_explained_by(found, parent)

    def _is_explained_by(self, found: Failure, parent: Case) -> bool:
        """Return whether a value inside the parent has a wrong shape, which explains its wrong numbers."""
        if not isinstance(found, Mismatch) or found.difference.kind != "shape":
            return False
        graph, inner = parent.graph, found.difference.output
        feeds_all = graph.downstream([inner]).issuperset(graph.outputs)
        return self.difference.kind != "dtype" and feeds_all and inner not in graph.outputs

    def after(self, accepted: Failure) -> Failure:
        return self if accepted.signature == self.signature else accepted

    def as_shown_by(self, accepted: Failure) -> Failure:
        return accepted

    def gives_same_result(self, other: Failure | None) -> bool:
        if not isinstance(other, Mismatch) or other.difference.summary != self.difference.summary:
            return False
        pairs = zip(self.difference.samples, other.difference.samples, strict=True)
        return all(ours[0] == theirs[0] and _are_alike(ours[2], theirs[2]) for ours, theirs in pairs)

    def disagreement_with_log(self, logged: Failure, job: Job) -> None:
        return None

    def check(self, runner: Runner, case: Case, expected: Sequence[Array], folder: Path) -> Check:
        runtime, numerics = runner.toolchain.runtime, runner.numerics
        if not expected or runtime is None:
            return super().check(runner, case, expected, folder)
        comparison = runtime.comparison(
            case, expected, numerics.rtol, numerics.atol, self._scale(numerics, expected)
        )
        for name, content in comparison.files.items():
            folders.write_whole(folder / name, content)
        return Check(comparison.commands, shell.printed(comparison.patterns[self.difference.kind]))

    def _scale(self, numerics: Numerics, expected: Sequence[Array]) -> float:
        """Return the size of value for which a tool that has no rtol is to work out its one tolerance.

        The largest value lets every right result pass, but the worst error must still be twice the tolerance.
        """
        at_worst = self.difference.scale
        if not numerics.rtol:
            return at_worst
        worst = self.difference.severity * (numerics.atol + numerics.rtol * at_worst)
        floats = (np.abs(array.astype(np.float64)) for array in expected if arrays.is_float(array))
        largest = max((float(sizes[np.isfinite(sizes)].max(initial=0)) for sizes in floats), default=0)
        return max(at_worst, min(largest, (worst / 2 - numerics.atol) / numerics.rtol))

    @classmethod
    def restored(cls, stage: str, signature: Signature, headline: str, result: Mapping[str, Any]) -> Self:
        return cls(stage, signature, headline, difference=msgspec.convert(result["mismatch"], Difference))

    def examined(self, runner: Runner, case: Case, cancel: Cancel) -> Failure:
        reference, opinions = runner.reference, []
        for other in runner.interpreters:
            if reference and other.name != reference.name:
                opinions.append(second_opinion(runner.numerics, case, reference, other, cancel))
        return replace(self, opinions=tuple(opinion.sentence for opinion in opinions if opinion))

    def renamed(self, program: Program) -> Failure:
        output, names = self.difference.output, program.canonical_names()
        return replace(self, difference=replace(self.difference, output=names.get(output, output)))

    @property
    def symptom(self) -> str:
        return f" gives {self.signature.parts[0]}"

    def result_keys(self) -> dict[str, Any]:
        return {"mismatch": msgspec.to_builtins(self.difference)}


def _are_alike(one: str, other: str) -> bool:
    """Two backends may round the same wrong float differently."""
    return one == other or (
        "." in one and "." in other and math.isclose(float(one), float(other), rel_tol=0.01)
    )
