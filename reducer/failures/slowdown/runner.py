"""Take one case through the stages of two sides, and compare their times."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from reducer.core import Case
from reducer.core.commands import Command, Mode, Timer
from reducer.core.toolchain import Toolchain
from reducer.errors import first_line
from reducer.failures.failure import Failure, Observation
from reducer.failures.runner import Runner
from reducer.failures.slowdown import timing
from reducer.options import Threshold
from reducer.stages import BENCHMARK, COMPILATION
from reducer.system import folders
from reducer.system.process import Cancel, Limits, Outcome, RunContext


@dataclass(frozen=True)
class Side:
    name: str
    toolchain: Toolchain
    keeps_flags: bool = True  # the case's own, in place of the toolchain's
    is_elsewhere: bool = False  # its tools are not those of the side under test
    release: str | None = None  # of those tools, if they are a release

    def case(self, case: Case) -> Case:
        if self.keeps_flags:
            return replace(case, flags=self.toolchain.translate(case.flags))
        sizes = (flag for flag in case.flags if flag.name in self.toolchain.size_flags)
        return replace(case, flags=(*self.toolchain.flags, *sizes))

    def commands(self, case: Case, stage: str) -> tuple[list[Command], Timer | None]:
        """Return the stock commands, of which the last is the timed one, and how it reports a run's time."""
        toolchain, case = self.toolchain, self.case(case)
        timer = toolchain.runtime.timer(case) if toolchain.runtime and stage == BENCHMARK else None
        compiling = toolchain.probe_commands(case, COMPILATION)
        return [*compiling, timer.command] if timer else compiling, timer


class _Failed(Exception):
    def __init__(self, side: Side, command: Command, outcome: Outcome) -> None:
        self.side, self.command, self.outcome = side, command, outcome


@dataclass(frozen=True)
class TimedRunner(Runner):
    timed: str = BENCHMARK  # `stage` becomes an earlier one if that fails
    baseline: Side | None = None
    threshold: Threshold = field(default_factory=Threshold)
    as_failure: Callable[[TimedRunner, Case, timing.Times], Failure] = field(kw_only=True)

    @property
    def own(self) -> Side:
        return Side("", self.toolchain)

    @property
    def scale(self) -> timing.Scale:
        return timing.SCALES[self.timed]

    def baseline_in_bundle(self, case: Case) -> tuple[list[Command], Timer | None, dict[str, str]]:
        """Return the baseline's commands and scripts. A script that both sides have is given another name."""
        assert self.baseline is not None
        ours, theirs = self.toolchain.scripts(case), self.baseline.toolchain.scripts(self.baseline.case(case))
        names = {name: f"baseline_{name}" for name in theirs if ours.get(name, theirs[name]) != theirs[name]}
        commands, timer = self.baseline.commands(case, self.timed)
        renamed = [replace(one, argv=tuple(names.get(word, word) for word in one.argv)) for one in commands]
        return renamed, timer, {names.get(name, name): script for name, script in theirs.items()}

    def replay_commands(self, case: Case) -> list[Command]:
        return self.own.commands(case, self.timed)[0]

    def _trials(
        self, case: Case, mode: Mode, cancel: Cancel, limits: Limits, used: Path | None
    ) -> Generator[Observation, None, None]:
        cancel.check_before_compile()
        while True:
            start = time.monotonic()
            try:
                observation = self._compare(case, mode, cancel, limits)
            except _Failed as failed:
                observation = self._of_failed(case, failed)
            yield replace(observation, seconds=time.monotonic() - start)

    def _of_failed(self, case: Case, failed: _Failed) -> Observation:
        diagnostics, outcome = failed.side.toolchain.diagnostics, failed.outcome
        failure = replace(self, toolchain=failed.side.toolchain).failure(case, failed.command, outcome)
        reason = diagnostics.usage_error(outcome) or (failure.headline if failure else "it printed no time")
        if failed.side is self.baseline:
            return Observation(unresolved=f"the baseline, {failed.side.name}, fails: {first_line(reason)}")
        if failure is None or diagnostics.usage_error(outcome):
            return Observation(unresolved=reason)
        return Observation(failure)

    def _compare(self, case: Case, mode: Mode, cancel: Cancel, limits: Limits) -> Observation:
        # One round may clear a probe. It never clears the original, and never convicts.
        scale = replace(
            self.scale, least_rounds=max(self.scale.least_rounds, 1 if mode.stage_is_known else 2)
        )
        with folders.scratch() as ours, folders.scratch() as theirs:
            clocks = [_Clock(self.own, case, self, RunContext(ours, limits, cancel))]
            if self.baseline:
                clocks.append(_Clock(self.baseline, case, self, RunContext(theirs, limits, cancel)))
            with ThreadPoolExecutor(2) as pool:  # nothing is timed yet
                list(pool.map(_Clock.prepare, clocks))
            other = clocks[1].sample if self.baseline else None
            found, is_slow = timing.measure(clocks[0].sample, other, self.threshold, scale)
        failure = self.as_failure(self, case, replace(found, is_cpu_time=clocks[0].is_cpu_time))
        return Observation(failure) if is_slow else Observation(near_miss=failure)

    def own_time(self, case: Case, cancel: Cancel) -> float | None:
        """Return one time of the side under test, or None if it fails."""
        with folders.scratch() as folder:
            clock = _Clock(self.own, case, self, RunContext(folder, self.limits, cancel))
            try:
                clock.prepare()
                return clock.sample()
            except _Failed:
                return None


class _Clock:
    """Times one side's last command, in a folder where those before it have run."""

    def __init__(self, side: Side, case: Case, runner: TimedRunner, context: RunContext) -> None:
        self._side, self._case = side, side.case(case)
        self._commands, self._timer = side.commands(case, runner.timed)
        self._context = replace(context, env=side.toolchain.variables(self._case))
        self.is_cpu_time = self._timer.is_cpu_time if self._timer else runner.threshold.seconds is None

    def prepare(self) -> None:
        self._side.toolchain.write(self._case, self._context.folder)
        for command in self._commands[:-1]:
            self._run(command)

    def sample(self) -> float:
        command = self._commands[-1]
        outcome = self._run(command)
        if self._timer is None:
            self.is_cpu_time = self.is_cpu_time and outcome.cpu_seconds is not None
            return outcome.cpu_seconds or 0 if self.is_cpu_time else outcome.seconds
        milliseconds = self._timer.milliseconds(outcome.output)
        if milliseconds is None:
            raise _Failed(self._side, command, outcome)
        return milliseconds / 1000

    def _run(self, command: Command) -> Outcome:
        outcome = self._side.toolchain.run(command, self._context, Mode(fast=True, backtrace=False))
        if not outcome.ok:
            raise _Failed(self._side, command, outcome)
        return outcome
