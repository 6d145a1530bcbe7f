"""Take one case through a toolchain's stages."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from reducer.core import Array, Case
from reducer.core.commands import Command, Mode
from reducer.core.reference import Interpreter, Reference, Unrunnable
from reducer.core.runtime import Runtime
from reducer.core.toolchain import Toolchain
from reducer.errors import first_line
from reducer.failures.failure import Ended, Failure, Observation
from reducer.failures.timeouts import repeat_limit
from reducer.numerics.judge import Judge
from reducer.numerics.narrowing import Narrowed
from reducer.stages import NUMERICS, RUN_STAGES
from reducer.system import folders
from reducer.system.process import Cancel, Limits, Outcome, RunContext, within
from reducer.system.threads import ahead

Trials = Generator[Observation, None, None]


@dataclass(frozen=True)
class Runner:
    toolchain: Toolchain
    stage: str  # the last to run
    limits: Limits
    judge: Judge
    kinds: Sequence[type[Failure]]
    reference: Reference | None = None  # has to run each case, at the stages that we feed
    match: str | None = None
    interpreters: Sequence[Interpreter] = ()  # all that there are for the format
    record: Callable[[str, Iterator[Observation]], Trials] | None = None  # see `Cache.recorded`
    reference_seconds: float = math.inf  # a case on which the reference takes longer shows nothing

    def observe(self, case: Case, mode: Mode, cancel: Cancel) -> Observation:
        with self.trials(case, mode, cancel) as trials:
            return next(trials)

    def trials(
        self, case: Case, mode: Mode, cancel: Cancel, seconds: float | None = None, folder: Path | None = None
    ) -> contextlib.closing[Trials]:
        """One observation after another. Repeats start at the last command, so they do not compile again.

        A `folder` in which this program has been taken through some stages saves running those again.
        """
        limits = replace(self.limits, seconds=seconds or self.limits.seconds)
        runs = self._trials(case, mode, cancel, limits, folder)
        return contextlib.closing(self._recorded(case, mode, runs))

    def paired_trials(
        self, case: Case, mode: Mode, cancel: Cancel, folder: Path | None
    ) -> contextlib.closing[Trials]:
        """Like `trials`, but the second runs beside the first, in a folder of its own."""
        plain = replace(self, record=None)

        def runs() -> Trials:
            with plain.trials(case, mode, cancel, folder=folder) as trials:
                with ahead(partial(plain.observe, case, mode), cancel, is_early=True) as second:
                    yield next(trials)
                    yield second()
                yield from trials

        return contextlib.closing(self._recorded(case, mode, runs()))

    @property
    def key(self) -> str:
        """What tells this runner from the others of a job, in the cache."""
        reference = self.reference.name if self.reference else None
        return repr((self.toolchain.key, self.stage, reference, self.match))

    def _recorded(self, case: Case, mode: Mode, runs: Trials) -> Trials:
        with contextlib.closing(runs):
            yield from self.record(f"{case.digest} {self.key} {mode}", runs) if self.record else runs

    def replay_commands(self, case: Case) -> list[Command]:
        return self.toolchain.replay_commands(case, self.stage)

    def expected(self, case: Case, cancel: Cancel) -> list[Array]:
        return self.reference.outputs(case, cancel) if self.reference and self.stage in RUN_STAGES else []

    def source_of(self, case: Case) -> Case:
        """Return the case that the expected outputs come from. Its noise is the noise that counts."""
        return self.reference.source_of(case) if self.reference else case

    @property
    def comparing_runtime(self) -> Runtime | None:
        """The tool's runtime, if we are to read its outputs and compare them."""
        runtime = self.toolchain.runtime
        return runtime if self.stage == NUMERICS and runtime and not runtime.judges_itself else None

    def _trials(self, case: Case, mode: Mode, cancel: Cancel, limits: Limits, used: Path | None) -> Trials:
        compiled = used is not None and any(used.iterdir())
        if not compiled:
            cancel.check_before_compile()
        try:
            expected = within(self.reference_seconds, partial(self.expected, case), cancel)
            if expected is None:
                raise Unrunnable("it takes far too long")
        except Unrunnable as error:
            while True:
                yield Observation(unresolved=f"the reference cannot run it: {first_line(error)}")
        with contextlib.nullcontext(used) if used else folders.scratch() as folder:
            self.toolchain.write(case, folder)
            context = RunContext(folder, limits, cancel, self.toolchain.variables(case))
            spell = self.toolchain.probe_commands if mode.stage_is_known else self.toolchain.commands
            commands = spell(case, self.stage)
            commands = [command for command in commands if not compiled or command.stage in RUN_STAGES]
            while True:
                start = time.monotonic()
                observation, last = self._run(case, commands, expected, context, mode)
                for kind in self.kinds:
                    observation = kind.review(self, case, observation, context)
                seconds = time.monotonic() - start
                yield replace(observation, seconds=seconds)
                commands = commands[last:]
                if failure := observation.failure:
                    context = replace(context, limits=self._for_repeats(context.limits, failure, seconds))

    def _for_repeats(self, limits: Limits, failure: Failure, seconds: float) -> Limits:
        """A runtime may deadlock now and then after an error. That should not cost a whole time-out."""
        if failure.stage not in RUN_STAGES or self.toolchain.prefix:  # a queue takes any time
            return limits
        usual = 0 if failure.timed_out else seconds
        return replace(limits, seconds=min(limits.seconds, repeat_limit(usual)))

    def _run(
        self,
        case: Case,
        commands: Sequence[Command],
        expected: Sequence[Array],
        context: RunContext,
        mode: Mode,
    ) -> tuple[Observation, int]:
        """Return what the commands show, and the position of the last that was run."""
        for index, command in enumerate(commands):
            outcome = self.toolchain.run(command, context, mode)
            if observation := self._unless_passed(case, command, outcome, expected, context):
                return observation, index
        inspections = (kind.inspect(self, case, expected, context) for kind in self.kinds)
        return next(filter(None, inspections), Observation()), len(commands) - 1

    def _unless_passed(
        self, case: Case, command: Command, outcome: Outcome, expected: Sequence[Array], context: RunContext
    ) -> Observation | None:
        diagnostics = self.toolchain.diagnostics
        if usage_error := diagnostics.usage_error(outcome):
            return Observation(unresolved=usage_error)
        failure = self.failure(case, command, outcome)
        if failure is None:
            return None
        if outcome.ok and command.stage == NUMERICS and (note := self._excuse(case, expected, context)):
            return Observation(note=note)
        hint = diagnostics.hint(case, outcome, context.folder)
        return Observation(replace(failure, hint=hint, phase=diagnostics.phase(context.folder)))

    def _excuse(self, case: Case, expected: Sequence[Array], context: RunContext) -> str | None:
        """Return why a mismatch that the tool itself reports is no bug, if the flags narrow its floats."""
        runtime = self.toolchain.runtime
        narrowing = runtime.narrowing(case) if runtime and expected else None
        if narrowing is None:
            return None
        return Narrowed(*narrowing).evidence(self.judge.interpreters, case, expected, context.cancel)

    def failure(self, case: Case, command: Command, outcome: Outcome) -> Failure | None:
        """Return the failure that one command's outcome shows, if any."""
        diagnostics = self.toolchain.diagnostics
        has_failed = diagnostics.failed(command, outcome)
        match = self.match if command.stage == self.stage or not outcome.ok else None
        ended = Ended(command.stage, outcome, diagnostics, case.program.names if has_failed else (), match)
        for kind in self.kinds:
            if (has_failed or kind.shows_in_a_pass) and (failure := kind.read(ended)):
                return replace(failure, log=ended.log)
        return None
