"""All that is known about one bug. The issue, the script, the page and result.json are rendered from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from reducer.bundle.replay import Replay
from reducer.core import Case, files, patterns
from reducer.core.commands import Attachment, Place
from reducer.core.issue_form import GENERAL_FORM, IssueForm
from reducer.experiments.bench import passing
from reducer.experiments.change import Change
from reducer.explain.explanation import Explanation
from reducer.explain.lower_forms import LowerForms
from reducer.explain.needs import SMALL_NODES
from reducer.explain.workarounds import Workarounds
from reducer.failures.failure import Cause, Failure
from reducer.job import Job
from reducer.oracle.oracle import Answer
from reducer.search.session import Session

_SHOWN_BYTES = 1 << 20
_USUAL_DTYPES = ("float32", "int64", "int32", "bool")


@dataclass(frozen=True)
class Blocker:
    """A further bug of the same model, with a bundle of its own."""

    stage: str
    signature: str
    title: str
    folder: str
    places: str
    remains: str


@dataclass(frozen=True)
class Finding:
    session: Session
    replay: Replay
    explanation: Explanation
    seconds: float | None = None  # that the replay and the explanation took
    interrupted: bool = False
    is_early: bool = False  # it is written while the search goes on
    first_bundle_after: float | None = None  # seconds until a verified one had at most ten nodes

    # What later steps add. The bundle is then written again.
    culprit: Case | None = None  # the smallest case, where --passes has kept the search from it
    lower_forms: LowerForms | None = None
    workarounds: Workarounds | None = None
    targets: Mapping[str, str] = field(default_factory=dict)
    places: Sequence[str] = ()  # where the pattern occurs in the original
    blockers: Sequence[Blocker] = ()
    rest: str | None = None  # whether the model passes without its bugs, in words

    @property
    def job(self) -> Job:
        return self.session.job

    @property
    def case(self) -> Case:
        return self.session.case

    @property
    def failure(self) -> Failure:
        return self.explanation.failure

    @property
    def place(self) -> Place:
        return (self.lower_forms or self.explanation).place

    @property
    def facts(self) -> list[Change]:
        """The changes with which the reproducer passes. Before them, the forms that only end a crash."""
        trials, lead = self.explanation.trials or (), "gives an error in place of the crash"
        forms = (one for one in trials if one.change.steps and one.change.label and self.failure.is_a_crash)
        errors = (one for one in forms if one.failure and one.failure.is_diagnostic)
        ended = [
            replace(one.change, lead=lead) for one in errors if not self.failure.comes_after(one.failure)
        ]
        return [*ended, *(trial.change for trial in passing(trials))]

    @property
    def tried(self) -> list[str]:
        """The changes with which it still fails."""
        trials = self.explanation.trials or ()
        return [one.change.words for one in trials if one.answer in (Answer.SAME, Answer.DIFFERENT)]

    @property
    def verified(self) -> bool:
        return self.replay.verified

    @property
    def is_small(self) -> bool:
        return self.case.program.nodes <= SMALL_NODES

    @cached_property
    def cause(self) -> Cause:
        return self.explanation.cause(self.session)

    @cached_property
    def form(self) -> IssueForm:
        """An invalid model is nobody's bug, unless the user asked about the runtime that refuses it."""
        job, failure = self.job, self.failure
        is_asked_about = job.is_on_native_tool and job.names_tool and not failure.excuse
        if self.cause == "model" and not is_asked_about:
            return GENERAL_FORM
        return job.toolchain.issue_form(failure.stage, self.place, failure.signature.parts)

    @property
    def backend(self) -> str:
        """The backend, if the failure depends on it."""
        toolchain, place = self.job.toolchain, self.place
        is_portable = place.lowering_of or toolchain.is_before_backend(self.failure.stage, place.phase)
        return "" if is_portable else toolchain.backend

    @property
    def hides_stage(self) -> bool:
        """A user's own check may compile, run or compare, and only --stage says which."""
        return self.job.options.oracle is not None and self.job.options.stage is None

    @property
    def origin(self) -> list[str]:
        """What the original calls the reproducer's ops."""
        labels = dict.fromkeys(op.label for op in self.session.in_own_ops.graph.ops.values() if op.label)
        return list(labels) if self.is_small else []

    @cached_property
    def pattern(self) -> list[list[str]]:
        """What to look for in other programs. An op that is missing altogether blocks any use of it."""
        case = self.culprit or self.session.in_own_ops
        if case.program.nodes > SMALL_NODES:
            return []
        pattern = patterns.pattern_of(case.program)
        is_usual = all(
            type_ and type_.dtype in _USUAL_DTYPES for type_ in case.graph.boundary_types().values()
        )
        is_missing = self.cause == "unsupported" and is_usual and not self.facts
        return patterns.kinds_only(pattern) if is_missing else pattern

    @property
    def real_inputs(self) -> list[str]:
        """The inputs that hold numbers from the user's own inputs or weights. The others are ours."""
        real = self.case.from_data | self.case.from_weights
        return [name for name in files.fed_inputs(self.case) if name in real]

    @property
    def passing(self) -> Case | None:
        """The nearest program that passes with the same flags."""
        cases = (trial.case for trial in passing(self.explanation.trials or ()) if trial.case)
        alike = (case for case in cases if case.flags == self.case.flags)
        return next((case for case in alike if case.program.bytes <= _SHOWN_BYTES), None)

    @property
    def attachments(self) -> list[Attachment]:
        """Further files that the issue mentions under its context."""
        return [one for one in (self.place.attachment, self.replay.regression_test) if one]

    @property
    def pass_test(self) -> Attachment | None:
        return self.lower_forms.test if self.lower_forms else None
