"""Turn the best case into a result and a bundle, with or without verifying it."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import msgspec

from reducer.case import Case
from reducer.case.patterns import pattern_of
from reducer.engine.explain import Fact, explain
from reducer.jobs import results
from reducer.jobs.contents import Contents
from reducer.jobs.job import Job
from reducer.jobs.replay import replay, write_reproducer
from reducer.oracle.oracle import Oracle, Verdict
from reducer.oracle.records import Failure
from reducer.oracle.reference import Unrunnable
from reducer.report import bundle, drawing, issue, script
from reducer.report.result import Result
from reducer.system import folders, text
from reducer.system.process import Cancel, Outcome, Setting
from reducer.toolchains.base import Command, Place
from reducer.toolchains.files import write_case

T = TypeVar("T")
_SMALL_NODES = 200  # past this a reproducer is not explained or drawn; the search was cut short


@dataclass
class Publication:
    job: Job
    oracle: Oracle
    best: Verdict
    status: str
    timings: dict[str, float] = field(default_factory=dict)
    dims: dict[str, int] = field(default_factory=dict)

    @property
    def case(self) -> Case:
        return self.best.case

    @property
    def failure(self) -> Failure:
        """As the reproducer shows it, under the signature that was locked."""
        return replace(self.best.failure or self.oracle.failure, signature=self.oracle.failure.signature)

    def unverified(self, folder: Path, interrupted: bool = False) -> Result:
        """At once, and without running anything."""
        home = bundle.unfinished_home(folder)
        with bundle.staging(home) as new:
            recipe = write_reproducer(
                self.job, self.oracle, self.case, self.failure, new, (), self.oracle.rate
            )
            result = self._result(recipe, Place(), [], self.oracle.rate)
            result.interrupted = interrupted
            Contents(self.job, self.case, new).write_summary(
                result, recipe, self.failure.log, Place(), quick=True
            )
        return replace(result, bundle=str(home))

    def verified(self, folder: Path, cancel: Cancel, confirm: Callable[[], None] = lambda: None) -> Result:
        """A bundle that does not replay is written too, marked so, but never over a verified one.

        `confirm` is called when all has been run and nothing written; it may wait, or raise.
        """
        started, oracle, case = time.monotonic(), self.oracle, self.case
        rate = max(oracle.measure_rate(case, cancel), 0.02) if oracle.rate < 1 else 1.0
        try:
            expected = oracle.runner.expected(case, cancel)
        except Unrunnable:
            expected = []
        looks_closer = self.status == "reduced" and case.program.nodes <= _SMALL_NODES
        with folders.scratch() as new, folders.scratch() as work, ThreadPoolExecutor(2) as pool:
            side = Cancel(cancel)

            def beside(task: Callable[[], T], default: T) -> Future[T]:
                """Looking closer goes on during the replay, unless only one thing may run at a time."""
                future = pool.submit(task if looks_closer else lambda: default)
                if self.job.jobs == 1:
                    wait([future])
                return future

            try:
                recipe = write_reproducer(
                    self.job, oracle, case, self.failure, new, expected, min(rate, oracle.rate)
                )
                facts: Future[list[Fact]] = beside(lambda: explain(oracle, case, self.job.jobs, side), [])
                place = beside(lambda: self._locate(side), Place())
                is_same, log = replay(oracle, case, recipe, new, work, cancel)
                wait([facts])
                wait([place])
                seconds = time.monotonic() - started
                confirm()
                result = self._result(recipe, place.result(), facts.result(), rate)
            finally:
                side.set()
            result.verified = is_same
            extra = {**place.result().files, **self.job.toolchain.regression_test(case, expected, work)}
            contents = Contents(self.job, case, new)
            contents.write_files(work, extra)
            contents.write_passing(facts.result())
            result.others = contents.write_others(oracle.others)
            result.timings["verification"] = round(seconds, 2)
            contents.write_summary(result, recipe, log, place.result())
            home = folder if is_same else bundle.unfinished_home(folder)
            with bundle.staging(home) as staged:
                shutil.copytree(new, staged, dirs_exist_ok=True)
        return replace(result, bundle=str(home))

    def _locate(self, cancel: Cancel) -> Place:
        failure, runner, case = self.failure, self.oracle.runner, self.case
        if failure.signature.kind in ("hang", "memory"):  # every look would cost a whole time-out
            return Place(phase=self.oracle.phase)

        def is_same(command: Command, outcome: Outcome) -> bool:
            other = runner.failure(case, command, outcome)
            return other is not None and failure.signature.matches(other.signature)

        with folders.scratch() as folder:
            write_case(runner.toolchain, case, folder)
            setting = Setting(folder, runner.limits, cancel, runner.toolchain.variables(case))
            return runner.toolchain.locate(case, failure.stage, setting, is_same)

    def _result(self, recipe: script.Recipe, place: Place, facts: Sequence[Fact], rate: float) -> Result:
        job, case, failure = self.job, self.case, self.failure
        result = results.describe(job, self.status, failure, case)
        small = case.program.nodes <= _SMALL_NODES
        result.repository = job.toolchain.repository(failure.stage, place)
        result.title = results.clean(
            job, issue.title(case, failure, job.toolchain.backend, result.repository)
        )
        result.commands = [results.clean(job, line) for line in recipe.lines()]
        result.needs = [fact.sentence for fact in facts]
        result.origin = [op.label for op in case.graph.ops.values()] if small else []
        found = {"phase": place.phase, "pass": place.compiler_pass, "dispatch": place.dispatch}
        result.place = {key: value for key, value in found.items() if value}
        result.probes, result.failure_rate = self.oracle.probes + 1, round(rate, 2)
        result.timings, result.dims, result.model = dict(self.timings), self.dims, job.identity
        result.notes = [results.clean(job, note) for note in result.notes]
        result.message = f"reduced to {text.counted(case.program.nodes, case.program.noun)}"
        signature = failure.signature
        parts = tuple(
            part if signature.kind == "match" else results.clean(job, part) for part in signature.parts
        )
        result.replay = {
            "options": results.replay_options(job, case),
            "signature": msgspec.to_builtins(replace(signature, parts=parts)),
            "digest": case.program.digest,
            "pattern": pattern_of(case.program) if small else [],
            "sketch": drawing.sketch(case.graph) if small else [],
            "function": not job.toolchain.has_script,
        }
        return result
