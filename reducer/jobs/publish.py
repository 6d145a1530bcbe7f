"""Write a case out as a bundle, and verify that by replaying it from its zip."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import msgspec

from reducer.case import Array, Case
from reducer.case.flags import variables_of
from reducer.case.load import load_program
from reducer.case.patterns import pattern_of
from reducer.engine.explain import Fact, explain
from reducer.jobs import results
from reducer.jobs.job import Job
from reducer.oracle import flakiness
from reducer.oracle.oracle import Oracle, Verdict
from reducer.oracle.records import Failure
from reducer.oracle.reference import Unrunnable
from reducer.report import bundle, drawing, issue, markdown, script
from reducer.report.result import Result
from reducer.system import folders, process, text
from reducer.system.process import Cancel, Limits, Outcome, Setting
from reducer.toolchains.base import Command, Mode, Place
from reducer.toolchains.files import write_case

T = TypeVar("T")
_SMALL_NODES = 200  # past this a reproducer is not explained or drawn; the search was cut short
_TWIN_LENGTH = 40
_SHOWN_BYTES = 1 << 20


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

    @property
    def _has_twin(self) -> bool:
        """Whether the search met a failure that starts with the same words as this one."""
        start = str(self.failure.signature)[:_TWIN_LENGTH]
        others = (other.failure.signature for other in self.oracle.others if other.failure)
        return any(str(other).startswith(start) and len(other.parts) == 1 for other in others)

    def unverified(self, folder: Path, interrupted: bool = False) -> Result:
        """At once, and without running anything."""
        home = bundle.unfinished_home(folder)
        with bundle.staging(home) as new:
            recipe = self._write_reproducer(new, (), self.oracle.rate)
            result = self._result(recipe, Place(), [], self.oracle.rate)
            result.interrupted = interrupted
            self._write_summary(new, result, recipe, self.failure.log, Place(), quick=True)
        return replace(result, bundle=str(home))

    def verified(self, folder: Path, cancel: Cancel) -> Result:
        """A bundle that does not replay is written too, marked so, but never over a verified one."""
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
                """Looking closer goes on during the replay, unless that would slow it into a time-out."""
                future = pool.submit(task if looks_closer else lambda: default)
                if self.job.jobs == 1:
                    future.exception()
                return future

            try:
                recipe = self._write_reproducer(new, expected, min(rate, oracle.rate))
                facts: Future[list[Fact]] = beside(lambda: explain(oracle, case, self.job.jobs, side), [])
                place = beside(lambda: self._locate(side), Place())
                is_same, log = self._replay(new, work, recipe, cancel)
                result = self._result(recipe, place.result(), facts.result(), rate)
            finally:
                side.set()
            result.verified = is_same
            extra = {**place.result().files, **self.job.toolchain.regression_test(case, expected, work)}
            has_passing = self._write_extras(new, work, extra, facts.result(), result)
            result.timings["verification"] = round(time.monotonic() - started, 2)
            self._write_summary(new, result, recipe, log, place.result(), has_passing)
            home = folder if is_same else bundle.unfinished_home(folder)
            with bundle.staging(home) as staged:
                shutil.copytree(new, staged, dirs_exist_ok=True)
        return replace(result, bundle=str(home))

    def _write_reproducer(self, folder: Path, expected: Sequence[Array], rate: float) -> script.Recipe:
        job, case, failure, toolchain = self.job, self.case, self.failure, self.job.toolchain
        write_case(toolchain, case, folder, expected)
        commands, signature = toolchain.replay_commands(case, failure.stage), failure.signature
        if failure.mismatch and expected:
            comparison = toolchain.comparison(
                case, expected, job.options.rtol, job.options.atol, failure.mismatch.scale
            )
            commands = comparison.commands
            signature = replace(signature, pattern=comparison.patterns[failure.mismatch.kind])
        kept = variables_of(case.flags)
        recipe = script.Recipe(
            sorted(entry.name for entry in folder.iterdir()),
            commands,
            kept,
            [name for name in variables_of(job.case.flags) if name not in kept],
            signature,
            job.limits,
            max(flakiness.tries(rate), flakiness.SECOND_LOOKS if self._has_twin else 1),
            fails_with_zero=signature.kind == "match"
            or toolchain.failed(commands[-1], Outcome(0, failure.log)),
            inverted=job.options.interesting and signature.kind == "message",
            alarm=toolchain.alarm,
        )
        if toolchain.has_script:
            (folder / "repro.sh").write_text(script.render(recipe), encoding="utf-8", newline="\n")
            (folder / "repro.sh").chmod(0o755)
        return recipe

    def _replay(self, folder: Path, work: Path, recipe: script.Recipe, cancel: Cancel) -> tuple[bool, str]:
        """Unpack the zip elsewhere, and see whether what is in it fails alike with stock tools."""
        toolchain, limits = self.job.toolchain, self.job.limits
        bundle.pack(folder)
        with folders.scratch() as elsewhere:
            bundle.unpack(folder / bundle.ZIP, elsewhere)
            shell = shutil.which("sh")
            if shell is None or not toolchain.has_script:
                return self._replay_without_shell(elsewhere, work, recipe, cancel)
            env = toolchain.variables(replace(self.case, flags=()))
            env |= {"PATH": toolchain.environment.search_path(), script.WORK_VARIABLE: str(work)}
            seconds = limits.seconds * (len(recipe.commands) + recipe.tries) + 30
            memory = (
                limits.memory * 2 if recipe.signature.runaway else limits.memory
            )  # the script has its own
            with folders.scratch() as unrelated:
                outcome = process.run(
                    [shell, elsewhere / "repro.sh"], Setting(unrelated, Limits(seconds, memory), cancel, env)
                )
        return outcome.status == 1 or (outcome.out_of_memory and recipe.signature.runaway), outcome.output

    def _replay_without_shell(
        self, folder: Path, work: Path, recipe: script.Recipe, cancel: Cancel
    ) -> tuple[bool, str]:
        python = self.job.toolchain.environment.with_own_tools().require("python")
        case = replace(self.case, program=load_program(folder / self.case.program.filename, lambda: python))
        with self.oracle.runner.trials(case, Mode(), cancel, folder=work) as trials:
            for _, observation in zip(range(recipe.tries), trials, strict=False):
                if observation.failure and self.oracle.failure.matches(observation.failure):
                    return True, observation.failure.log
        return False, ""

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
        result.replay = {
            "options": results.replay_options(job, case),
            "signature": msgspec.to_builtins(
                replace(
                    failure.signature, parts=tuple(results.clean(job, p) for p in failure.signature.parts)
                )
                if failure.signature.kind != "match"
                else failure.signature
            ),
            "digest": case.program.digest,
            "pattern": pattern_of(case.program) if small else [],
            "sketch": drawing.sketch(case.graph) if small else [],
            "function": not job.toolchain.has_script,
        }
        return result

    def _write_extras(
        self, folder: Path, work: Path, files: dict[str, bytes], facts: Sequence[Fact], result: Result
    ) -> bool:
        """Returns whether there is a passing program."""
        imported = work / "repro.mlir"
        if imported.is_file() and imported.stat().st_size:
            shutil.copyfile(imported, folder / imported.name)
        for name, content in files.items():
            folders.write_whole(folder / name, content)
        for number, other in enumerate(sorted(self.oracle.others, key=lambda one: one.case.size), 1):
            assert other.failure is not None
            home = folder / "others" / str(number)
            home.mkdir(parents=True)
            write_case(self.job.toolchain, other.case, home)
            commands = self.job.toolchain.replay_commands(other.case, other.failure.stage)
            log = "".join(f"+ {text.pasteable(command.argv)}\n" for command in commands) + (
                other.failure.log or other.failure.headline
            )
            folders.write_whole(home / "error.log", results.clean(self.job, log))
            signature = results.clean(self.job, str(other.failure.signature))
            result.others.append(
                {"stage": other.failure.stage, "signature": signature, "folder": f"others/{number}"}
            )
        passing = next(
            (
                fact.passing.program
                for fact in facts
                if fact.passing.flags == self.case.flags
                and fact.passing.program.digest != self.case.program.digest
            ),
            None,
        )
        if passing is None or passing.bytes > _SHOWN_BYTES:
            return False
        with folders.scratch() as other_folder:
            passing.write(other_folder)
            shutil.copyfile(
                other_folder / passing.filename, folder / passing.filename.replace("repro", "passing")
            )
        return True

    def _write_summary(
        self,
        folder: Path,
        result: Result,
        recipe: script.Recipe,
        log: str,
        place: Place,
        has_passing: bool = False,
        quick: bool = False,
    ) -> None:
        job, program = self.job, self.case.program
        log = results.clean(job, log)
        folders.write_whole(folder / "error.log", log)
        if not job.is_mlir:
            folders.write_whole(folder / "repro.onnxtxt", program.text())
        listings = {}
        for file in (folder / name for name in ("repro.onnxtxt", "repro.mlir", "repro.py")):
            if file.is_file():
                with file.open("rb") as content:
                    listings[file.name] = results.clean(
                        job, content.read(_SHOWN_BYTES).decode(errors="replace")
                    )
        extras: list[str] = []
        for name in program.rankless_outputs if not quick else ():
            extras.append(
                f"Shape inference finds no rank for {markdown.code(name)}. It is declared with no dims, which is how an importer reads that."
            )
        if place.command is not None:
            extras.append(
                f"`dispatch.mlir` fails alike on its own: {markdown.code(text.pasteable(place.command.argv))}"
            )
        if (folder / "mlir_dump").is_dir():
            extras.append("`mlir_dump/` has the rocMLIR modules, from `MIGRAPHX_MLIR_DUMP`.")
        if (folder / "onnx_ops").is_dir():
            extras.append(
                "`onnx_ops/` has the case in the layout of iree-test-suites, ready to be a regression test."
            )
        variables = {name: results.clean(job, value) for name, value in recipe.all_variables().items()}
        exhibits = issue.Exhibits(
            self.case,
            job.toolchain.backend,
            job.original.opset,
            log,
            variables,
            listings,
            has_passing,
            extras,
        )
        result.seconds = round(time.monotonic() - job.started, 2)
        if beside := bundle.write_summary(folder, result, issue.render(result, exhibits), quick):
            bundle.write_summary(
                folder, result, issue.render(result, replace(exhibits, beside_zip=beside)), quick
            )
