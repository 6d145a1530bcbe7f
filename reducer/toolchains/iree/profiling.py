"""Find the dispatch, and for a slow compile the pass, that takes the most time."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from pathlib import Path

from reducer.core import Case, Hint
from reducer.core.commands import Command, Mode, Place
from reducer.core.toolchain import Toolchain
from reducer.stages import BENCHMARK, COMPILATION, INFERENCE
from reducer.system.process import Outcome, RunContext
from reducer.toolchains.iree import diagnostics, locating

_BENCHMARKS = "benchmarks"
_MOST_TIMED = 8  # dispatches; the largest are taken, since each costs a compile
_BUSY = 0.1  # of the slowest dispatch's time
# A benchmark is dumped with its tile sizes chosen, and choosing them again can fail.
_CONFIGURED = "--compile-from=executable-configurations"
_TIMING = ("--mlir-timing", "--mlir-timing-display=list", "--mlir-disable-threading")
# Rows that only sum up others.
_CONTAINER = re.compile(
    r"Pipeline|^root|^Total|^Rest|Translate\w*Executable|LowerExecutableTarget|AllExecutables"
)


def slowest_place(
    toolchain: Toolchain, case: Case, stage: str, context: RunContext
) -> tuple[Place, Hint | None]:
    def run(command: Command, *flags: str) -> Outcome:
        return toolchain.run(command.with_flags(*flags), context, Mode(fast=True, backtrace=False))

    def compile_time(source: Path) -> float | None:
        (context.folder / locating.DISPATCH_FILE).write_bytes(source.read_bytes())
        outcome = run(locating.dispatch_command(toolchain, case))
        if not (outcome.ok or outcome.timed_out):
            return None
        return outcome.cpu_seconds or outcome.seconds

    def run_time(source: Path) -> float | None:
        timer = toolchain.runtime.timer(case) if toolchain.runtime else None
        file = next((context.folder / _BENCHMARKS).glob(f"{source.stem}_*benchmark.mlir"), None)
        if timer is None or file is None:
            return None
        building = ("iree-compile", str(file), _CONFIGURED, *toolchain.target_flags, "-o", "repro.vmfb")
        if not run(Command(COMPILATION, building)).ok:
            return None
        argv = tuple(word for word in timer.command.argv if not word.startswith(("--function", "--input")))
        output = run(Command(INFERENCE, argv, timer.command.prefix)).output
        return sum(map(float, re.findall(rf"{timer.label} *(\d[-+.\de]*)", output))) or None

    compiling, is_run = toolchain.commands(case, COMPILATION)[-1], stage == BENCHMARK
    if is_run:
        more = [f"--iree-hal-dump-executable-benchmarks-to={_BENCHMARKS}", "--compile-to=executable-targets"]
    else:
        more = list(_TIMING)
    output = run(compiling, *diagnostics.DUMP_SOURCES, *more).output
    rows = re.findall(r"^ +[\d.]+ \( *[\d.]+%\) +(?:[\d.]+ \( *[\d.]+%\) +)?(?:\S*::)?(\S.*)", output, re.M)
    slowest = next((name for name in rows if not _CONTAINER.search(name)), None)
    sources = sorted((context.folder / diagnostics.SOURCES).glob("*.mlir"), key=_work, reverse=True)
    if not sources:
        return Place(compiler_pass=slowest), None
    timed = sources[:_MOST_TIMED] if sources[1:] else []
    times = {source: (run_time if is_run else compile_time)(source) for source in timed}
    # One that could not be timed may be the slowest. It will do as a hint, but then none is named.
    source = max(times, key=lambda one: times[one] or math.inf, default=sources[0])
    name = diagnostics.dispatch_name(source.read_text(errors="replace"))
    least = _BUSY * max(filter(None, times.values()), default=0)
    busiest = {source, *(one for one, time in times.items() if time and time >= least)}
    ops = {one: diagnostics.fused_ops(one, context.folder, case.program.filename) for one in sorted(busiest)}
    busy = tuple(op for some in ops.values() for op in some) if len(ops) > 1 else ()
    place = Place(compiler_pass=slowest, dispatch=name if all(times.values()) else None)
    return place, replace(diagnostics.hint_in_name(name or "") or Hint(), fused=ops[source], busy=busy)


def _work(source: Path) -> int:
    """A dispatch's name has the sizes of its loops."""
    name = diagnostics.dispatch_name(source.read_text(errors="replace")) or ""
    sizes = re.search(r"dispatch_\d+_\D\w*?_((?:\d+|D)(?:x(?:\d+|D))*)", name)
    return math.prod(map(int, re.findall(r"\d+", sizes[1]))) if sizes else 0
