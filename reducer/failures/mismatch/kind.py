"""The mismatch as a kind of failure."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import msgspec

from reducer.core import Array, Case, Hint, Program, files
from reducer.core.commands import Margins
from reducer.errors import first_line
from reducer.failures import shell
from reducer.failures.failure import Check, Failure, Observation
from reducer.failures.mismatch.divergence import first_difference
from reducer.failures.runner import Runner
from reducer.failures.signature import Signature
from reducer.numerics.figures import Difference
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
    shows_in_logs = False
    evidence_template = "failures/mismatch/evidence.md.j2"
    schedule = strategies.WRONG_NUMBERS

    @classmethod
    def inspect(
        cls, runner: Runner, case: Case, expected: Sequence[Array], context: RunContext
    ) -> Observation | None:
        runtime = runner.comparing_runtime
        if runtime is None:
            return None
        try:
            actual = runtime.outputs(case, context.folder, expected)
        except (OSError, ValueError, EOFError) as error:
            return Observation(unresolved=f"the run left no readable outputs ({first_line(error)})")
        judgement = runner.judge.compare(runner.source_of(case), expected, actual, context.cancel)
        difference, figures = judgement.difference, judgement.figures
        if difference and judgement.is_wrong and difference.kind in ("values", "nan"):
            noise = runtime.narrowing_noise(case, expected, actual)
            if noise and not runner.judge.is_strict:
                return Observation(note=noise, figures=figures)
            difference = replace(difference, rounding=noise or runtime.overflow(case, expected))
        if difference is None:
            return Observation(figures=figures)
        signature = Signature(cls.name, (_SUMMARIES[difference.kind],))
        headline = f"output {difference.output!r} {difference.summary}"
        hint = Hint(wrong_output=case.graph.outputs[case.program.output_labels.index(difference.output)])
        return Observation(
            cls(NUMERICS, signature, headline, hint=hint, difference=difference), figures=figures
        )

    def may_vary(self, tool_is_steady: bool) -> bool:
        return not self.excuse

    def with_hint(self, runner: Runner, case: Case, cancel: Cancel) -> Failure:
        return replace(self, hint=first_difference(runner, case, cancel) or self.hint)

    @property
    def excuse(self) -> str | None:
        return self.difference.rounding

    def is_like(self, other: Failure) -> bool:
        """An infinity that is no bug is an overflow, whether or not the op that makes it is known."""
        return super().is_like(other) or (_is_excused_infinity(self) and _is_excused_infinity(other))

    def matches(self, other: Failure | None) -> bool:
        if not isinstance(other, Mismatch) or not super().matches(other):
            return False
        return other.difference.is_as_bad_as(self.difference) and bool(self.excuse or not other.excuse)

    def accepts(self, found: Failure, candidate: Case, parent: Case) -> bool:
        return self.matches(found) or self._is_explained_by(found, parent)

    def _is_explained_by(self, found: Failure, parent: Case) -> bool:
        """Return whether a value inside the parent is wrong in a way that explains the parent's outputs.

        A wrong shape explains wrong numbers. Wrong numbers explain a wrong shape if they set a size.
        """
        if not isinstance(found, Mismatch) or found.hint is None or found.excuse:
            return False
        graph, inner = parent.graph, found.hint.wrong_output
        if inner in graph.outputs or not graph.downstream([inner]).issuperset(graph.outputs):
            return False
        if (self.difference.kind, found.difference.kind) == ("shape", "values"):
            return any(map(parent.program.is_shape_operand, graph.from_numbers([inner])))
        return found.difference.kind == "shape" and self.difference.kind != "dtype"

    def after(self, accepted: Failure) -> Failure:
        return self if accepted.signature == self.signature else accepted

    def as_shown_by(self, accepted: Failure) -> Failure:
        return accepted

    def gives_same_result(self, other: Failure | None) -> bool:
        if not isinstance(other, Mismatch) or other.difference.summary != self.difference.summary:
            return False
        pairs = zip(self.difference.samples, other.difference.samples, strict=True)
        return all(ours[0] == theirs[0] and _are_alike(ours[2], theirs[2]) for ours, theirs in pairs)

    def check(self, runner: Runner, case: Case, expected: Sequence[Array], folder: Path) -> Check:
        runtime, difference = runner.toolchain.runtime, self.difference
        if not expected or runtime is None:
            return super().check(runner, case, expected, folder)
        margins = Margins(runner.judge.tolerance.relative, difference.atol, difference.threshold)
        comparison = runtime.comparison(case, expected, margins)
        with folders.writing_to(folder):
            for name, array in comparison.files.items():
                files.save_array(array, folder / name)
        return Check(comparison.commands, shell.printed(comparison.patterns[self.difference.kind]))

    @classmethod
    def restored(cls, stage: str, signature: Signature, headline: str, result: Mapping[str, Any]) -> Self:
        return cls(stage, signature, headline, difference=msgspec.convert(result["mismatch"], Difference))

    def examined(self, runner: Runner, case: Case, cancel: Cancel) -> Failure:
        reference, opinions = runner.reference, []
        for other in runner.interpreters:
            if reference and other.name != reference.name:
                opinions.append(second_opinion(runner.judge, case, reference, other, cancel))
        return replace(self, opinions=tuple(opinion.sentence for opinion in opinions if opinion))

    def renamed(self, program: Program) -> Failure:
        output, names = self.difference.output, program.canonical_names
        return replace(self, difference=replace(self.difference, output=names.get(output, output)))

    @property
    def symptom(self) -> str:
        return f" gives {self.signature.parts[0]}"

    def result_keys(self) -> dict[str, Any]:
        return {"mismatch": msgspec.to_builtins(self.difference)}


def _is_excused_infinity(failure: Failure) -> bool:
    return isinstance(failure, Mismatch) and bool(failure.excuse) and failure.difference.kind == "nan"


def _are_alike(one: str, other: str) -> bool:
    """Two backends may round the same wrong float differently, and stray memory is seldom quite zero."""
    return one == other or (
        "." in one and "." in other and math.isclose(float(one), float(other), rel_tol=0.01, abs_tol=1e-30)
    )
