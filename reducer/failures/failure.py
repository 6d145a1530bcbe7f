"""What every kind of failure can do. A subclass changes only what is particular to its kind."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from reducer.core import Array, Case, Hint, Program, messages
from reducer.core.commands import Command, Place
from reducer.core.diagnostics import Diagnostics
from reducer.core.placement import Placement
from reducer.failures.signature import Cleaner, Signature
from reducer.failures.timeouts import AdaptiveTimeout
from reducer.numerics.figures import Figures
from reducer.passes import Schedule, strategies
from reducer.stages import ALL_STAGES, RUN_STAGES
from reducer.system import posix, text
from reducer.system.process import Cancel, Outcome, RunContext

if TYPE_CHECKING:
    from reducer.failures.runner import Runner
    from reducer.job import Job

_LOG_CHARACTERS = 20_000

Cause = Literal["environment", "inputs", "model", "unsupported", "bug"]


@dataclass(frozen=True)
class Ended:
    """A command that has run, with all that is needed to read its failure."""

    stage: str
    outcome: Outcome
    diagnostics: Diagnostics
    names: Collection[str] = ()  # the program's own, which a signature must not depend on
    match: str | None = None  # the user's regex, where it counts for this command

    @cached_property
    def output(self) -> str:
        return text.uncoloured(self.outcome.output)

    @property
    def signal(self) -> str | None:
        return posix.signal_of(self.outcome.status)

    @property
    def limit_line(self) -> str:
        """What a log says where a limit has ended the command."""
        if self.outcome.timed_out:
            return "timed out\n"
        return "out of memory\n" if self.outcome.out_of_memory else ""

    @property
    def log(self) -> str:
        return self.outcome.output[:_LOG_CHARACTERS] + self.limit_line


@dataclass(frozen=True)
class Check:
    """How repro.sh shows a failure."""

    commands: Sequence[Command]
    test: str | None  # shell code that is true on this failure; see shell.py
    fails_with_zero: bool = False  # exit status 0 does not rule the failure out
    has_time_limit: bool = False
    keeps_taking_memory: bool = False
    template: str = "bundle/templates/repro.sh.j2"
    values: Mapping[str, object] = field(default_factory=dict)  # for the template
    variables: Mapping[str, str] = field(default_factory=dict)  # for our own replay of the script
    work_folder: str = ""  # where the commands run, inside the script's own folder


@dataclass(frozen=True)
class Failure:
    """These are stored in the cache, so their fields hold plain data only."""

    stage: str
    signature: Signature
    headline: str
    log: str = ""
    hint: Hint | None = None
    phase: str | None = None

    name: ClassVar[str]  # the `kind` of its signatures, which bundles store

    # How it is observed.

    own_stages: ClassVar[tuple[str, ...]] = ()  # that only this kind looks at, through `runner_for`
    shows_in_a_pass: ClassVar[bool] = False  # so `read` is also given the commands that have not failed
    is_diagnostic: ClassVar[bool] = False  # the tool says in words what is wrong
    meets_limit: ClassVar[bool] = False  # so each further look at it costs the whole limit
    timed_out: ClassVar[bool] = False
    lacks_memory: ClassVar[bool] = False
    shows_in_logs: ClassVar[bool] = True  # so a pasted log may tell of another failure
    is_a_crash: ClassVar[bool] = False
    needs_backtrace: ClassVar[bool] = False
    shows_on_one_thread: ClassVar[bool] = False
    depends_on_reference: ClassVar[bool] = False  # with another reference it may be gone
    is_measured: ClassVar[bool] = False  # each probe takes seconds, and no control applies to it
    gives_no_reason: ClassVar[bool] = False  # so it looks alike whatever the tool has against an op
    cause: ClassVar[Cause | None] = None  # where that needs no control, as it follows from the kind
    schedule: ClassVar[Schedule] = strategies.EVERYTHING

    @classmethod
    def read(cls, ended: Ended) -> Self | None:
        """Return the failure of this kind that a failed command shows."""
        return None

    @classmethod
    def inspect(
        cls, runner: Runner, case: Case, expected: Sequence[Array], context: RunContext
    ) -> Observation | None:
        """Look at what the commands have left in `context.folder`, once they have all passed."""
        return None

    @classmethod
    def review(cls, runner: Runner, case: Case, seen: Observation, context: RunContext) -> Observation:
        """Return what a run has shown, in the light of what only this kind reads in `context.folder`."""
        return seen

    @classmethod
    def runner_for(cls, job: Job, case: Case, plain: Runner) -> Runner:
        """Return the runner for one of `own_stages`."""
        return plain

    def may_vary(self, tool_is_steady: bool) -> bool:
        """Return whether another run of the same program could show something else."""
        return not tool_is_steady or self.stage in RUN_STAGES

    def over_runs(self, runs: Sequence[Failure]) -> Failure:
        """Return the failure that several runs of one program have in common. This is the first of them."""
        return self

    def probe_limit(self, timeout: AdaptiveTimeout, nodes: int) -> float:
        """Return the seconds to wait for a candidate of this size."""
        return self.patience(timeout)

    def patience(self, timeout: AdaptiveTimeout) -> float:
        """Return the seconds within which a stock command shows the failure, if it does."""
        return timeout.for_other()

    def with_hint(self, runner: Runner, case: Case, cancel: Cancel) -> Failure:
        """Return the failure with a hint at its culprit, where that takes runs of its own."""
        return self

    # How it is told from another.

    @property
    def excuse(self) -> str | None:
        """Why this is no bug, although it is a failure by the user's own limits."""
        return None

    @property
    def is_rounding(self) -> bool:
        """Whether it is nobody's fault, not even the model's."""
        return bool(self.excuse) and self.cause is None

    def is_like(self, other: Failure) -> bool:
        """Return whether the other has this signature."""
        return type(other) is type(self) and self.signature.parts == other.signature.parts

    def is_met_again(self, other: Failure) -> bool:
        """Return whether the other has this signature at this stage, however slight it is."""
        return self.stage == other.stage and self.is_like(other)

    def comes_after(self, other: Failure | None) -> bool:
        return other is not None and ALL_STAGES.index(self.stage) > ALL_STAGES.index(other.stage)

    def matches(self, other: Failure | None) -> bool:
        """Return whether the other is this same bug."""
        return other is not None and self.is_met_again(other)

    def accepts(self, found: Failure, candidate: Case, parent: Case) -> bool:
        """Return whether the search may go on from a candidate that fails as `found`."""
        return self.matches(found)

    def after(self, accepted: Failure) -> Failure:
        """Return what later candidates are held to, once one with this failure is accepted."""
        return self

    def as_shown_by(self, accepted: Failure) -> Failure:
        """Return this locked failure in the words and figures of an accepted candidate."""
        return replace(self, headline=accepted.headline, log=accepted.log, phase=accepted.phase)

    def gives_same_result(self, other: Failure | None) -> bool:
        """Return whether another run has gone wrong in just this way, down to its numbers."""
        return False

    def is_cured(self, observation: Observation) -> bool:
        return observation.passed

    def too_narrow(self, runner: Runner, case: Case, cancel: Cancel) -> list[tuple[str, ...]]:
        """Return each group of ops that needs a wider dtype, by their ids, if the failure tells them."""
        return []

    def separately(self) -> list[Failure]:
        """Return the failures that a near miss is made of, if `fix` is to get rid of each that it can."""
        return []

    @property
    def extent(self) -> int:
        """How much of the program such a near miss covers. A repair has to make that less."""
        return 0

    @property
    def seconds_taken(self) -> float | None:
        """The time that was measured, if the failure is one of speed. A repair has to make that less."""
        return None

    def disagreement_with_log(self, logged: Failure, job: Job) -> str | None:
        """Return a pasted log's failure in words, unless it may be this one. A log may be cut short."""
        return None if logged.may_be_logged_form_of(self) else logged.headline

    def may_be_logged_form_of(self, seen: Failure) -> bool:
        return seen.is_like(self)

    # How it is replayed.

    def shell_test(self) -> str | None:
        return None

    def check(self, runner: Runner, case: Case, expected: Sequence[Array], folder: Path) -> Check:
        """Return how a script shows it. Further files that the commands need go into `folder`."""
        commands = runner.replay_commands(case)
        fails_with_zero = runner.toolchain.diagnostics.failed(commands[-1], Outcome(0, self.log))
        return Check(commands, self.shell_test(), fails_with_zero)

    def stored_signature(self, clean: Cleaner) -> Signature:
        return self.signature.for_bundle(clean)

    @classmethod
    def restored(cls, stage: str, signature: Signature, headline: str, result: Mapping[str, Any]) -> Self:
        """Return the failure of a bundle. `result` has the keys that `result_keys` gave."""
        return cls(stage, signature, headline)

    def rerun_options(self) -> dict[str, Any]:
        """Return what a restored failure adds to its bundle's options."""
        return {}

    # How it is described.

    evidence_template: ClassVar[str] = "failures/evidence.md.j2"
    steps_template: ClassVar[str | None] = None  # for what follows the commands
    place_heading: ClassVar[str] = "Where it fails"

    def locate(self, runner: Runner, case: Case, cancel: Cancel) -> Place:
        def is_same(command: Command, outcome: Outcome) -> bool:
            other = runner.failure(case, command, outcome)
            return other is not None and self.is_like(other)

        with runner.toolchain.in_scratch(case, runner.limits, cancel) as context:
            return runner.toolchain.locate(case, self.stage, context, is_same)

    def examined(self, runner: Runner, case: Case, cancel: Cancel) -> Failure:
        """Return the failure with further evidence for the issue, from runs of a small reproducer."""
        return self

    def renamed(self, program: Program) -> Failure:
        """Return the failure as it would be if the program's values had their canonical names."""
        return self

    @property
    def symptom(self) -> str:
        """What follows the ops in a title."""
        return f": {messages.without_detail(self.headline) if self.is_diagnostic else self.headline}"

    @property
    def search_words(self) -> list[str]:
        """What to look for in the project's issues, beside the ops."""
        return []

    def result_keys(self) -> dict[str, Any]:
        """Return the keys of result.json that only this kind fills."""
        return {}


@dataclass(frozen=True)
class Observation:
    """With no failure, and nothing unresolved, the case passed."""

    failure: Failure | None = None
    unresolved: str | None = None  # why nothing could be learnt: a usage error, or no reference
    seconds: float = 0.0
    note: str | None = None
    near_miss: Failure | None = None  # what was measured, where that is too little to be a failure
    figures: tuple[Figures, ...] = ()  # of each output, where they were compared
    placement: Placement | None = None  # where a tool shares the ops between an accelerator and the CPU

    @property
    def passed(self) -> bool:
        return self.failure is None and self.unresolved is None

    @property
    def extent(self) -> int:
        return self.near_miss.extent if self.near_miss else 0
