"""Take a whole model through every stage that can run here, against the original's outputs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from reducer.core import Case
from reducer.core.commands import Mode
from reducer.diagnose.baseline import run_baseline
from reducer.diagnose.causes import VersionTooNew
from reducer.diagnose.observing import FIRST_LOOK, Baseline
from reducer.failures.failure import Failure
from reducer.job import Job, on_backend
from reducer.oracle.budget import Budget
from reducer.oracle.cache import Cache
from reducer.progress import Reporter
from reducer.repairs.meaning import Meaning
from reducer.stages import RUN_STAGES
from reducer.system import folders
from reducer.system.process import Cancel
from reducer.workflows.fix.record import Bug

_STOCK = Mode()


@dataclass(frozen=True)
class Checked:
    target: Baseline
    stand_in: Baseline | None = None  # on the CPU, where the target cannot run here

    @property
    def baseline(self) -> Baseline:
        """The run that decides. What only the stand-in's own compilation has against a model does not."""
        failure = self.stand_in.failure if self.stand_in else None
        is_its_own = failure is not None and failure.stage not in RUN_STAGES
        return self.target if self.stand_in is None or is_its_own else self.stand_in

    @property
    def failure(self) -> Failure | None:
        return self.baseline.failure

    @property
    def obstacle(self) -> str | None:
        """Why a model that compiles cannot be run, although there is a device to run it on."""
        baseline = self.baseline
        return baseline.not_run if baseline.cause == "environment" else None

    @property
    def passes(self) -> bool:
        return self.failure is None and self.obstacle is None

    def stage_of(self, bug: Bug) -> str:
        """Return how the stage of a bug went where the bug was seen: passes, fails or not run."""
        baseline = self.stand_in if bug.on_stand_in and self.stand_in else self.target
        return baseline.stages.get(bug.stage, "not run" if baseline.failure or baseline.not_run else "passes")

    def hides_failure_of(self, before: Checked) -> bool:
        """Return whether a run failed before, and that stage can now not be run at all.

        Outputs that were compared hide nothing, even if the samples are too weak to show them right.
        """
        failure = before.failure
        if failure is None or failure.stage not in RUN_STAGES or self.failure or self.obstacle:
            return False
        if self.baseline.compared and self.is_on_stand_in == before.is_on_stand_in:
            return False
        return self.stage_of(Bug("", failure.stage, on_stand_in=before.is_on_stand_in)) == "not run"

    @property
    def is_on_stand_in(self) -> bool:
        return self.baseline is self.stand_in


class Checker:
    """Each check raises Cancelled if the budget has no room for it.

    A whole model is checked with stock commands, so that a pass needs no second compile.
    """

    def __init__(self, job: Job, meaning: Meaning, cache: Cache, cancel: Cancel, mode: Mode = _STOCK) -> None:
        self._job = job
        self._mode = mode
        self._meaning = meaning
        self._cache = cache
        self._cancel = cancel
        self._budget = Budget(job, cache, cancel)
        self._known: dict[str, Checked] = {}
        self._built: dict[str, folders.Temporary] = {}  # for the last case that passed, by its digest
        self._flaky: dict[str, float] = {}  # the lowest rate of failure that each stage has had
        self._last: list[float] = []  # the seconds of each run of a tool in the last check

    def for_part(self, job: Job, meaning: Meaning) -> Checker:
        return Checker(job, meaning, self._cache, self._cancel, FIRST_LOOK)

    def check(self, case: Case, is_due: bool = False) -> Checked:
        """One that `is_due` is made whatever the budget."""
        if case.digest not in self._known:
            cache, built = self._cache.part(repr((case.digest, self._mode))), folders.Temporary()
            in_time = self._budget.for_each_compile(max(self._last, default=0))
            self._known[case.digest] = self._run(case, built.path, cache, self._cancel if is_due else in_time)
            self._last = cache.seconds
            if self._known[case.digest].passes:
                self._built = {case.digest: built}
        return self._known[case.digest]

    def keep_only(self, case: Case) -> None:
        """Forget the other cases, whose weights may fill the disk."""
        self._known = {digest: one for digest, one in self._known.items() if digest == case.digest}

    def built(self, case: Case) -> folders.Temporary | None:
        """Return the folder in which the case has been compiled for the target, if that is still there."""
        return self._built.get(case.digest)

    def _run(self, case: Case, folder: Path, cache: Cache, cancel: Cancel) -> Checked:
        target = self._baseline(self._job, case, cache, cancel, folder)
        if target.failure or self._stand_in is None or not self._meaning.samples:
            return Checked(target)
        stand_in = self._baseline(self._stand_in, case, cache, cancel)
        bare = replace(case, flags=tuple(flag for flag in case.flags if flag.kind != "compile"))
        if stand_in.failure and stand_in.failure.stage not in RUN_STAGES and bare.flags != case.flags:
            # The flags are meant for the target.
            stand_in = self._baseline(self._stand_in, bare, cache, cancel)
        return Checked(target, stand_in)

    def _baseline(
        self, job: Job, case: Case, cache: Cache, cancel: Cancel, folder: Path | None = None
    ) -> Baseline:
        # Notes on the many models in between would only mislead.
        quiet = Reporter(lambda progress: None if progress.note else self._job.reporter.show(progress))
        job = replace(job, case=case, original=case.program, reporter=quiet, log=None, model=None)
        samples = self._meaning.samples_for(case)
        run = partial(run_baseline, job, cancel, cache, mode=self._mode, samples=samples, flaky=self._flaky)
        try:
            baseline = run(folder=folder)
        except VersionTooNew:  # another opset may repair that
            baseline = run(controls=False)
        if baseline.failure and baseline.rate < self._flaky.get(baseline.failure.stage, 1):
            self._flaky[baseline.failure.stage] = baseline.rate
        return baseline

    @cached_property
    def _stand_in(self) -> Job | None:
        job, toolchain = self._job, self._job.toolchain
        default = toolchain.backends.default
        cannot_run = toolchain.runtime is not None and toolchain.runtime.cannot_run()
        if default is None or default == toolchain.backend or not cannot_run:
            return None
        return on_backend(job, default)
