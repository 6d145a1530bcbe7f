"""Compile a reproducer by other ways: without a pass, or with another release for the rest."""

from __future__ import annotations

import difflib
import re
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from reducer.core import Array, Case
from reducer.core.commands import Attachment, Command, Mode
from reducer.core.flags import words_of
from reducer.core.pipeline import PassRun, Pipeline
from reducer.core.toolchain import Toolchain
from reducer.stages import COMPILATION, RUN_STAGES
from reducer.system import text
from reducer.system.process import Outcome, RunContext
from reducer.toolchains.iree import installation, pass_tests, passes, replaying, tracing
from reducer.toolchains.iree.help import read_help
from reducer.toolchains.iree.replaying import Opt, PassFailed, Plan
from reducer.toolchains.iree.targets import chooses_phases

_DUMP, _DUMPS = "--dump-compilation-phases-to", "traced"
_QUICK = Mode(fast=True, backtrace=False)
# By a word that only such a program has. With the type given, its passes are in the printed pipeline.
_INPUT_TYPES = {"torch.onnx_meta": "onnx", "!torch.": "torch", "stablehlo.": "stablehlo", "tosa.": "tosa"}
_SLOWER, _LEAST_SECONDS = 10, 5  # a pass may loop on IR that it was not made for

MakeIr = Callable[[RunContext], str]


def traced(toolchain: Toolchain, case: Case, context: RunContext) -> IreePipeline | None:
    """Compile the case in `context.folder`, and return its passes. The folder has to outlive them."""
    *earlier, compiling = toolchain.commands(case, COMPILATION)
    help_ = read_help(installation.binary(toolchain.environment, "iree-compile"), "--help-hidden")
    can_resume = _DUMP in help_.flags and not chooses_phases(compiling)
    if not can_resume or toolchain.environment.find("iree-opt") is None:
        return None
    if not all(toolchain.run(command, context, _QUICK).ok for command in earlier):
        return None
    # The flags of the trace change the dumps too, so those are written again by a plain compile.
    (context.folder / _DUMPS).mkdir()
    dumping = compiling.with_flags(f"{_DUMP}={_DUMPS}")
    toolchain.run(dumping.with_flags(*tracing.FLAGS), context, _QUICK)
    by_phase = tracing.read_phases(text.decode(context.log.read_bytes()))
    outcome = toolchain.run(dumping, context, replace(_QUICK, one_thread=True))
    dumps = sorted((context.folder / _DUMPS).iterdir(), key=lambda file: int(file.name.split(".")[-3]))
    names = [file.name.split(".")[-2] for file in dumps]
    if not dumps or len(by_phase) != len(dumps) or outcome.timed_out:
        return None
    texts = [text.decode(file.read_bytes()) for file in (context.folder / compiling.argv[1], *dumps)]
    limits = replace(context.limits, seconds=max(_SLOWER * outcome.seconds, _LEAST_SECONDS))
    passes_by_phase = dict(zip(names, by_phase, strict=True))
    return IreePipeline(toolchain, case, replace(context, limits=limits), passes_by_phase, texts)


class IreePipeline(Pipeline):
    backend_phases = ("executable-configurations", "executable-targets")

    def __init__(
        self,
        toolchain: Toolchain,
        case: Case,
        context: RunContext,
        passes_by_phase: Mapping[str, Sequence[tracing.TracedPass]],
        texts: Sequence[str],
    ) -> None:
        """`texts` has the IR at the start, and then at the end of each phase."""
        self.phases = list(passes_by_phase)
        self.toolchain, self.case, self.context = toolchain, case, context
        self._passes = passes_by_phase
        self._starts = dict(zip(self.phases, texts, strict=False))
        self._ends = dict(zip(self.phases, texts[1:], strict=True))
        self._plans: dict[str, list[Plan]] = {}
        self._coarseness = dict.fromkeys(self.phases, 0)  # the position of the plan that is in use
        self._modules: dict[tuple[str | None, str], bytes] = {}  # by the phase and the IR that they are from
        flags = passes.flags_for(passes.runner_beside(toolchain, "iree-opt"), toolchain, case)
        self._opt = Opt(
            installation.binary(toolchain.environment, "iree-opt"), tuple(words_of(flags, "compile"))
        )

    def runs_in(self, phase: str) -> list[PassRun]:
        at, plan = self.phases.index(phase), [one.traced for one in self._plan(phase)]
        known = tracing.kinds_in("".join(self._starts[one] for one in self.phases[: at + 1]))
        left = tracing.kinds_in(self._ends[phase])
        runs = []
        for position, one in enumerate(plan):
            later = left.union(*(other.removed for other in plan[position + 1 :]))
            if one.changes:
                brings, ends = one.added - known, one.removed - later
                runs.append(PassRun(phase, one.name, position, brings, ends, bool(one.inner)))
            known |= one.added
        return runs

    def without(self, phase: str, runs: Collection[PassRun]) -> Toolchain:
        return self._without(phase, sorted(run.position for run in runs))

    def without_any(self, phase: str, name: str) -> Toolchain:
        positions = [at for at, one in enumerate(self._plan(phase)) if one.traced.name == name]
        return self._without(phase, positions)

    def _without(self, phase: str, positions: list[int]) -> Toolchain:
        plan = [one for at, one in enumerate(self._plan(phase)) if at not in positions]

        def make(context: RunContext) -> str:
            return self._opt.replay(self._starts[phase], plan, context)

        return Detour(self, phase, make, f"{phase} {self._coarseness[phase]} without {positions}")

    def handed_to(self, other: Self, after: str | None) -> Toolchain:
        ir = self._ends[after] if after else self._starts[self.phases[0]]
        return Detour(other, after, lambda context: ir, f"after {after} of {self.toolchain.key}")

    def handed_within(self, other: Self, phase: str, after: PassRun | None) -> Toolchain:
        done = after.position + 1 if after else 0
        ours, theirs = self._plan(phase), self._plan_of(other, phase)

        def make(context: RunContext) -> str:
            ir = self._opt.replay(self._starts[phase], ours[:done], context)
            return other._opt.replay(ir, theirs[_same_place(ours, theirs, done) :], context)

        route = f"after {done} of {phase} {self._coarseness[phase]} of {self.toolchain.key}"
        return Detour(other, phase, make, route)

    def test_of(self, run: PassRun, other: Self | None = None) -> Attachment | None:
        plan, theirs = self._plan(run.phase), None
        if other:
            later = self._plan_of(other, run.phase)
            later = later[_same_place(plan, later, run.position) :]
            alike = (one.traced for one in later if one.traced.name == run.name)
            theirs = next((pass_tests.Runnable(other._opt, one) for one in alike), None)
        try:
            ir = self._opt.replay(self._starts[run.phase], plan[: run.position], self.context)
            if (number := plan[run.position].executable) is not None:
                module, at = replaying.executable_in(ir, number)
                ir = str(module.with_ops([module.ops[at]]))
            ours = pass_tests.Runnable(self._opt, plan[run.position].traced)
            return pass_tests.of_changes(ir, ours, theirs, self.toolchain, self.case, self.context)
        except PassFailed:
            return None

    def finish(self, command: Command, phase: str | None, make: MakeIr, context: RunContext) -> Outcome:
        """Compile the IR that `make` gives, from the end of a phase. Many passes leave no trace by then."""
        seconds = min(context.limits.seconds, self.context.limits.seconds)
        context = replace(context, limits=replace(context.limits, seconds=seconds))
        try:
            ir = make(context)
        except PassFailed as failed:
            return failed.outcome
        module = context.folder / command.argv[-1]
        if (phase, ir) in self._modules:
            module.write_bytes(self._modules[phase, ir])
            return Outcome(0)
        (context.folder / command.argv[1]).write_text(ir, encoding="utf-8")
        resumed = command.with_flags(f"--compile-from={phase or 'start'}")
        outcome = self.toolchain.run(resumed, context, replace(_QUICK, one_thread=True))
        if outcome.ok:
            self._modules[phase, ir] = module.read_bytes()
        return outcome

    def coarsen(self, phase: str) -> bool:
        plans, now = self._plans_of(phase), self._coarseness[phase]
        self._coarseness[phase] = next((at for at in range(now, len(plans)) if plans[at] != plans[now]), now)
        return self._coarseness[phase] != now

    def _plan(self, phase: str) -> Plan:
        return self._plans_of(phase)[self._coarseness[phase]]

    def _plan_of(self, other: Self, phase: str) -> Plan:
        """Return another release's plan for a phase, as fine as ours."""
        return other._plans_of(phase)[self._coarseness[phase]] if phase in other.phases else []

    def _plans_of(self, phase: str) -> list[Plan]:
        if phase not in self._plans:
            at = self.phases.index(phase)
            options = self._printed_options[at] if at < len(self._printed_options) else {}
            self._plans[phase] = replaying.plans_for(self._passes[phase], options, self._opt)
        return self._plans[phase]

    @cached_property
    def _printed_options(self) -> list[Mapping[tuple[str, str], list[str]]]:
        """The compiler prints its pipeline only for a crash reproducer, so a dump is made to fail."""
        if any(one.options is not None for phase in self._passes.values() for one in phase):
            return []
        command = self.toolchain.commands(self.case, COMPILATION)[-1]
        saved, source = self.context.folder / "printed.mlir", self._starts[self.phases[0]]
        flags = [f"{_DUMP}={command.argv[1]}", f"--mlir-pass-pipeline-crash-reproducer={saved.name}"]
        input_type = next((name for word, name in _INPUT_TYPES.items() if word in source), None)
        if input_type and not any(re.match("--iree-input-type=(?!auto)", word) for word in command.argv):
            flags.append(f"--iree-input-type={input_type}")
        self.toolchain.run(command.with_flags(*flags), self.context, _QUICK)
        return tracing.printed_options(passes.pipeline_in(saved) or "") if saved.is_file() else []


def _same_place(ours: Plan, theirs: Plan, position: int) -> int:
    """Return where the other release's plan goes on after what it has for our first `position` passes."""
    old, new = ([(one.executable, one.traced.name) for one in plan] for plan in (ours, theirs))
    blocks = difflib.SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    ends = [start + min(size, position - at) for at, start, size in blocks if size and at < position]
    return max(ends, default=0)


class Detour(Toolchain):
    """It compiles by `make` up to the end of a phase, and by a pipeline's stock compiler from there."""

    name = "iree"

    def __init__(self, pipeline: IreePipeline, phase: str | None, make: MakeIr, route: str) -> None:
        stock = self._stock = pipeline.toolchain
        super().__init__(stock.setup)
        self._pipeline, self._phase, self._make, self._route = pipeline, phase, make, route
        self.stages, self.backend, self.target_flags = stock.stages, stock.backend, stock.target_flags
        self.diagnostics, self.runtime = stock.diagnostics, stock.runtime

    @property
    def key(self) -> object:
        return self._stock.key, self._route

    def versions(self) -> dict[str, str]:
        return self._stock.versions()

    def variables(self, case: Case) -> dict[str, str]:
        return self._stock.variables(case)

    def commands(self, case: Case, stage: str) -> list[Command]:
        commands = self._stock.commands(replace(case, flags=self._pipeline.case.flags), stage)
        return [command for command in commands if command.stage in (COMPILATION, *RUN_STAGES)]

    def write(self, case: Case, folder: Path, expected: Sequence[Array] = ()) -> None:
        self._stock.write(case, folder, expected)
        for archive in self._pipeline.context.folder.glob("*.irpa"):  # the importer may have made one
            shutil.copy(archive, folder)

    def run(self, command: Command, context: RunContext, mode: Mode) -> Outcome:
        if command.stage != COMPILATION:
            return self._stock.run(command, context, mode)
        return self._pipeline.finish(command, self._phase, self._make, context)
