"""Run one phase of a traced compile again with iree-opt, so that its passes can be changed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from reducer.system import folders, process, text
from reducer.system.process import Outcome, RunContext
from reducer.toolchains.iree import help_types, tracing
from reducer.toolchains.iree.modules import ModuleText
from reducer.toolchains.iree.tracing import TracedPass

_DEPTHS = (3, 2, 0)  # an executable's passes run those of its variant, which run those chosen for a function


class PassFailed(Exception):
    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.output)
        self.outcome = outcome


@dataclass(frozen=True)
class PlannedPass:
    traced: TracedPass
    executable: int | None = None  # the number of the only one that it runs on


Plan = Sequence[PlannedPass]


@dataclass(frozen=True)
class Opt:
    """One release's iree-opt, with the flags of the compile that it takes."""

    binary: Path
    flags: tuple[str, ...]

    def run(self, ir: str, pipeline: str, context: RunContext, *flags: str) -> str:
        """Return the IR after a pipeline, or raise PassFailed."""
        with folders.scratch() as folder:
            (folder / "before.mlir").write_text(ir, encoding="utf-8")
            words = ["before.mlir", f"--pass-pipeline={pipeline}", "--mlir-disable-threading", *flags]
            env = {**context.env, "LLVM_DISABLE_SYMBOLIZATION": "1"}
            argv: list[str | Path] = [self.binary, *words, *self.flags, "-o", "after.mlir"]
            outcome = process.run(argv, replace(context, folder=folder, env=env))
            if not outcome.ok:
                raise PassFailed(outcome)
            return text.decode((folder / "after.mlir").read_bytes())

    def printed(self, ir: str, context: RunContext, *flags: str) -> str:
        return self.run(ir, tracing.pipeline_of([]), context, *flags)

    def replay(self, ir: str, plan: Plan, context: RunContext) -> str:
        """Each executable has a pipeline of its own, so it is taken out of the module for that."""
        for number, planned in groupby(plan, lambda one: one.executable):
            pipeline = tracing.pipeline_of([one.traced for one in planned])
            if number is None:
                ir = self.run(ir, pipeline, context)
                continue
            module, at = executable_in(ir, number)
            alone = str(module.with_ops([module.ops[at]]))
            after = ModuleText.of(self.run(alone, pipeline, context, "--mlir-print-local-scope"))
            ir = str(module.with_ops([*module.ops[:at], *after.ops, *module.ops[at + 1 :]]))
        return ir


def executable_in(ir: str, number: int) -> tuple[ModuleText, int]:
    """Return a module, and the position of one of its executables."""
    module = ModuleText.of(ir)
    if number >= len(module.executables):
        raise PassFailed(Outcome(1, "error: the module has fewer executables than were traced"))
    return module, module.executables[number]


def plans_for(
    passes: Sequence[TracedPass], options: Mapping[tuple[str, str], list[str]], opt: Opt
) -> list[Plan]:
    """Return the ways to run a phase, the finest first.

    A fine one may give another result: old releases do not print the options of code generation's passes,
    and some passes are given callbacks.
    """
    return [_plan(passes, options, depth, opt) for depth in _DEPTHS]


def _plan(
    passes: Sequence[TracedPass], options: Mapping[tuple[str, str], list[str]], depth: int, opt: Opt
) -> Plan:
    def flat(some: Sequence[TracedPass]) -> list[TracedPass]:
        return tracing.with_options(tracing.flattened(some, depth, help_types.of_passes(opt.binary)), options)

    if not all(one.scopes[-1] == tracing.EXECUTABLE for one in passes if one.changes):
        return [PlannedPass(one) for one in flat(passes)]
    by_executable = groupby((one for one in passes if one.scopes[-1] == tracing.EXECUTABLE), _symbol)
    return [
        PlannedPass(one, number) for number, (_, some) in enumerate(by_executable) for one in flat(list(some))
    ]


def _symbol(traced: TracedPass) -> str:
    return traced.symbol
