"""One look at the original, and the record of what it showed."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from reducer.core import Case, Program
from reducer.core.commands import Mode
from reducer.errors import BadInput
from reducer.failures.failure import Cause, Failure, Observation
from reducer.failures.runner import Runner
from reducer.failures.timeouts import second_chance
from reducer.inputs.compiled_reference import CompiledReference
from reducer.job import Job
from reducer.numerics.figures import Compared
from reducer.oracle import flakiness
from reducer.oracle.cache import Cache
from reducer.stages import (
    COMPILATION,
    FALLBACK,
    FURTHER_STAGES,
    INFERENCE,
    NATIVE,
    NUMERICS,
    RUN_STAGES,
    TIMED_STAGES,
)
from reducer.system import folders
from reducer.system.process import Cancel

FIRST_LOOK = Mode(fast=True, find_phase=True, find_kernel=True)


@dataclass(frozen=True)
class Baseline:
    job: Job  # on the tool that fails, which may be the format's native one
    case: Case
    runner: Runner
    observation: Observation
    rate: float = 1.0  # the share of runs that show the failure
    not_run: str | None = None  # why the later stages could not run here
    has_no_target: bool = False  # that is only that this machine has nothing to run, or to run it on
    compared: Sequence[Compared] = ()
    too_large: str | None = None  # the evidence that only the model's size stops the importer
    dims: Mapping[str, int] = field(default_factory=dict)
    timings: Mapping[str, float] = field(default_factory=dict)
    cause: Cause | None = None  # of the failure, or of what was not run
    objection: str | None = None  # what is wrong with the model, where that is the cause
    witness: str | None = None  # the reference that runs the model, although the format's checker objects
    disagreements: Sequence[str] = ()  # between the references

    @classmethod
    def of(
        cls, job: Job, case: Case, runner: Runner, observation: Observation, rate: float = 1.0
    ) -> Baseline:
        """Return the baseline of one observation. After a failure, its runner stops at the failing stage."""
        if failure := observation.failure:
            job = replace(job, toolchain=job.toolchain.for_failure(str(failure.signature)))
            runner = replace(runner, toolchain=job.toolchain, stage=failure.stage)
        return cls(job, case, runner, observation, rate)

    @property
    def failure(self) -> Failure | None:
        return self.observation.failure

    @property
    def is_inconclusive(self) -> bool:
        """Whether nothing failed, but the numbers should have been compared and were not."""
        return self.failure is None and self.not_run is not None and not self.has_no_target

    @property
    def reference_is_same_compiler(self) -> bool:
        """Whether the numbers were held against the tool's own, so that a fault on both sides is hidden."""
        job, reference, runtime = self.job, self.runner.reference, self.job.toolchain.runtime
        if self.runner.stage != NUMERICS or runtime is None:
            return False
        is_its_interpreter = job.is_on_native_tool and reference in job.interpreters[:1]
        return runtime.judges_itself or is_its_interpreter or isinstance(reference, CompiledReference)

    @property
    def stages(self) -> dict[str, str]:
        """Each stage as passes, fails or not run."""
        order = self.job.toolchain.stages
        if self.runner.stage in FURTHER_STAGES:
            reached = INFERENCE if self.case.needs_execution else COMPILATION
            order = (*self.job.toolchain.upto(reached), self.runner.stage)
        last = order.index(self.failure.stage if self.failure else self.runner.stage)
        states = {stage: "passes" if index <= last else "not run" for index, stage in enumerate(order)}
        lacks_reference = self.case.needs_execution and self.runner.reference is None
        if NATIVE in states and self.runner.stage != NATIVE and lacks_reference:
            states[NATIVE] = "not run"
        if self.observation.unresolved:
            states[self.runner.stage] = "not run"
        if self.failure:
            states[self.failure.stage] = "fails"
        return states


@dataclass(frozen=True)
class Look:
    """How the original is run. In `folder`, later stages find what the earlier ones made."""

    mode: Mode
    cancel: Cancel
    folder: Path | None = None
    cache: Cache | None = None
    controls: bool = True  # it has to be shown that a failure is the tool's; a bundle's is known to be
    repeats_a_pass: bool = True  # to see whether it is flaky; once is enough for one program
    adds_samples: bool = True  # of our own, beside those that it is given
    flaky: Mapping[str, float] = field(default_factory=dict)  # by stage: the rates of failures seen earlier
    _further: dict[str, folders.Temporary] = field(default_factory=dict)  # by program

    def for_other(self, program: Program) -> Look:
        """Return the look for a program that is made from the original. It too is compiled only once."""
        if program.digest not in self._further:
            self._further[program.digest] = folders.Temporary()
        return replace(self, folder=self._further[program.digest].path)

    def compile_other(self, job: Job, case: Case, runner: Runner) -> None:
        """Compile ahead what `for_other` will be asked for. Only a compile that succeeds is kept."""
        built, cache = folders.Temporary(), self.cache and self.cache.ahead()
        if not replace(self, folder=built.path, cache=cache, controls=False).at(job, case, runner).failure:
            self._further[case.program.digest] = built

    def at(self, job: Job, case: Case, runner: Runner) -> Baseline:
        runner = replace(runner, record=self.cache.recorded if self.cache else None)
        observation, rate = self._observe(job, case, runner)
        if observation.unresolved and observation.placement:
            reason = f"{observation.unresolved}; `--stage {FALLBACK}` finds out why"
            return Baseline(job, case, runner, observation, not_run=reason)
        if observation.unresolved:
            raise BadInput(f"{observation.unresolved.rstrip('.')}; check the flags and the toolchain")
        if observation.note:
            job.reporter.note(observation.note)
        if observation.failure and rate < 1:
            job.reporter.note(
                f"the failure is flaky: it showed in {rate:.0%} of the runs, so probes are repeated"
            )
        is_timed = runner.stage in TIMED_STAGES  # its seconds are those of many commands
        if observation.seconds > runner.limits.seconds and not _hangs(observation) and not is_timed:
            longer = job.options.but(timeout=second_chance(runner.limits.seconds))
            job = replace(job, options=longer)
            runner = replace(runner, limits=job.limits)
        return Baseline.of(job, case, runner, observation, rate)

    def _observe(self, job: Job, case: Case, runner: Runner) -> tuple[Observation, float]:
        runs = runner.stage in RUN_STAGES  # a repeat is either a run or a compile
        rate = min((rate for stage, rate in self.flaky.items() if (stage in RUN_STAGES) == runs), default=1)
        # An unsteady tool is run again whatever it shows.
        is_paired = job.may_overlap_original and not runner.toolchain.is_steady and not runs
        start = runner.paired_trials if is_paired else runner.trials
        with start(case, self.mode, self.cancel, folder=self.folder) as trials:
            observation = flakiness.past_stray_hang(flakiness.first_failure(trials, rate), trials)
            if flakiness.needs_replays(runner, observation) and (observation.failure or self.repeats_a_pass):
                return flakiness.replay(observation, trials)
        if _hangs(observation) and self.controls:
            observation = self._for_longer(job, case, runner, observation)
        return observation, 1.0

    def _for_longer(self, job: Job, case: Case, runner: Runner, hang: Observation) -> Observation:
        """Return the outcome under a longer limit, if that shows the tool to be slow and not hung."""
        assert hang.failure is not None
        stage, limit = hang.failure.stage, runner.limits.seconds
        job.reporter.note(f"{stage} timed out after {limit:g} s, and is tried for {second_chance(limit):g} s")
        folder = self.folder if stage in RUN_STAGES else self._emptied()
        with runner.trials(case, self.mode, self.cancel, second_chance(limit), folder) as trials:
            again = next(trials)
        if again.failure and again.failure.stage == stage and again.failure.meets_limit:
            return hang
        job.reporter.note(f"{stage} is slow, but does not hang: it ends within {again.seconds:.0f} s")
        return again

    def _emptied(self) -> Path | None:
        if self.folder is not None:
            shutil.rmtree(self.folder)
            self.folder.mkdir()
        return self.folder


def first_look(job: Job, case: Case, runner: Runner, mode: Mode, cancel: Cancel) -> Baseline:
    """Return the baseline of one run, with no repeat and no control."""
    return Baseline.of(job, case, runner, runner.observe(case, mode, cancel))


def looked_again(baseline: Baseline, wanted: Failure, runs: int, mode: Mode, cancel: Cancel) -> Baseline:
    """Return the baseline of the first further run that shows a known failure, or else as it is."""
    with baseline.runner.trials(baseline.case, mode, cancel) as trials:
        same = (one for one in islice(trials, runs) if wanted.matches(one.failure))
        return replace(baseline, observation=next(same, baseline.observation))


def _hangs(observation: Observation) -> bool:
    return observation.failure is not None and observation.failure.timed_out
