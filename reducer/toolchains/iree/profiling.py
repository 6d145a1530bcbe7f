"""Find the dispatches, and for a slow compile the pass, that take the most time."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from reducer.core import Case, Hint
from reducer.core.commands import Command, Kernel, Mode, Place
from reducer.core.toolchain import Toolchain
from reducer.stages import BENCHMARK, COMPILATION, INFERENCE
from reducer.system.process import Outcome, RunContext
from reducer.toolchains.iree import diagnostics, locating

_BENCHMARKS, _OUTPUT = "benchmarks", "profiled.vmfb"
_MOST_TIMED = 8  # dispatches; the largest are taken, since each costs a compile
_BUSY = 0.1  # of the slowest dispatch's time
# A benchmark is dumped with its tile sizes chosen, and choosing them again can fail.
_CONFIGURED = "--compile-from=executable-configurations"
_TIMING = ("--mlir-timing", "--mlir-timing-display=list", "--mlir-disable-threading")
_TIMING_ROW = r"^ +[\d.]+ \( *[\d.]+%\) +(?:[\d.]+ \( *[\d.]+%\) +)?(?:\S*::)?(\S.*)"
_WITHOUT_WEIGHTS = ("--mlir-elide-elementsattrs-if-larger=8", "--mlir-elide-resource-strings-if-larger=8")
# Rows that only sum up others.
_CONTAINER = re.compile(
    r"Pipeline|^root|^Total|^Rest|Translate\w*Executable|LowerExecutableTarget|AllExecutables"
)


def kernels(toolchain: Toolchain, case: Case, context: RunContext) -> list[Kernel]:
    """The runtime counts each dispatch's time where it can. Else the largest are compiled and run alone."""
    profiler = _Profiler(toolchain, case, context)
    if not (context.folder / "repro.vmfb").exists():
        profiler.run(profiler.compiling)
    counted = profiler.counted()
    if counted:
        profiler.dump("--compile-to=executable-configurations", *_WITHOUT_WEIGHTS)
        numbered = {_number(source.name): source for source in profiler.sources()}
        times = {numbered[number]: seconds for number, seconds in counted.items() if number in numbered}
        return profiler.kernels(times)
    profiler.dump(
        f"--iree-hal-dump-executable-benchmarks-to={_BENCHMARKS}", "--compile-to=executable-targets"
    )
    return profiler.each_alone(profiler.run_time)


def slowest_place(
    toolchain: Toolchain, case: Case, stage: str, context: RunContext
) -> tuple[Place, Hint | None]:
    slowest_pass = None
    if stage == BENCHMARK:
        found = kernels(toolchain, case, context)
    else:
        profiler = _Profiler(toolchain, case, context)
        rows = re.findall(_TIMING_ROW, profiler.dump(*_TIMING).output, re.M)
        slowest_pass = next((name for name in rows if not _CONTAINER.search(name)), None)
        found = profiler.each_alone(profiler.compile_time)
    if not found:
        return Place(compiler_pass=slowest_pass), None
    # One that could not be timed may be the slowest. It will do as a hint, but then none is named.
    slowest, is_known = found[0], not found[1:] or all(one.seconds is not None for one in found)
    least = _BUSY * max(filter(None, (one.seconds for one in found)), default=0)
    busiest = [one for one in found if one is slowest or (one.seconds and one.seconds >= least)]
    busy = tuple(op for one in busiest for op in one.fused) if busiest[1:] else ()
    hint = replace(diagnostics.hint_in_name(slowest.name) or Hint(), fused=slowest.fused, busy=busy)
    return Place(compiler_pass=slowest_pass, dispatch=slowest.name if is_known else None), hint


class _Profiler:
    """Works in a folder that holds the imported program, and leaves its compiled module as it is."""

    def __init__(self, toolchain: Toolchain, case: Case, context: RunContext) -> None:
        self._toolchain, self._case, self._context, self._folder = toolchain, case, context, context.folder
        self._timer = toolchain.runtime.timer(case) if toolchain.runtime else None
        self.compiling = toolchain.commands(case, COMPILATION)[-1]

    def run(self, command: Command, *flags: str) -> Outcome:
        return self._toolchain.run(
            command.with_flags(*flags), self._context, Mode(fast=True, backtrace=False)
        )

    def dump(self, *flags: str) -> Outcome:
        """Compile, and keep the source of each dispatch."""
        elsewhere = replace(self.compiling, argv=(*self.compiling.argv[:-1], _OUTPUT))
        return self.run(elsewhere, *diagnostics.DUMP_SOURCES, *flags)

    def sources(self) -> list[Path]:
        return sorted((self._folder / diagnostics.SOURCES).glob("*.mlir"))

    def counted(self) -> dict[str, float]:
        """Return the seconds of each dispatch in a run, by its number, or nothing if the runtime has none."""
        output = self.run(self._timer.command, "--dispatch_statistics").output if self._timer else ""
        rows = re.findall(r'"name": "[^"]*/([^"/]*dispatch_\d+)[^{}]*?"real_time": ([-+.\de]+)', output)
        return {_number(name): float(milliseconds) / 1000 for name, milliseconds in rows}

    def each_alone(self, seconds: Callable[[Path], float | None]) -> list[Kernel]:
        largest = sorted(self.sources(), key=_work, reverse=True)[:_MOST_TIMED]
        found = self.kernels({source: seconds(source) if largest[1:] else None for source in largest})
        return [replace(one, is_estimate=True) for one in found]

    def kernels(self, times: Mapping[Path, float | None]) -> list[Kernel]:
        ops, found = diagnostics.LocatedOps(self._folder, self._case.program.filename), []
        for source, seconds in times.items():
            content = source.read_text(errors="replace")
            name = diagnostics.dispatch_name(content) or ""
            found.append(Kernel(name, seconds, ops.main_of(content), ops.named_in(content)))
        return sorted(found, key=lambda one: -math.inf if one.seconds is None else -one.seconds)

    def compile_time(self, source: Path) -> float | None:
        (self._folder / locating.DISPATCH_FILE).write_bytes(source.read_bytes())
        outcome = self.run(locating.dispatch_command(self._toolchain, self._case))
        if not (outcome.ok or outcome.timed_out):
            return None
        return outcome.cpu_seconds or outcome.seconds

    def run_time(self, source: Path) -> float | None:
        timer = self._timer
        file = next((self._folder / _BENCHMARKS).glob(f"{source.stem}_*benchmark.mlir"), None)
        if timer is None or file is None:
            return None
        building = ("iree-compile", str(file), _CONFIGURED, *self._toolchain.target_flags, "-o", _OUTPUT)
        if not self.run(Command(COMPILATION, building)).ok:
            return None
        argv = [
            word for word in timer.command.argv if not word.startswith(("--module=", "--function", "--input"))
        ]
        output = self.run(Command(INFERENCE, (*argv, f"--module={_OUTPUT}"), timer.command.prefix)).output
        return sum(map(float, re.findall(rf"{timer.label} *(\d[-+.\de]*)", output))) / 1000 or None


def _number(name: str) -> str:
    """Return the end of a dispatch's name or of its file's, which is the same in both."""
    found = re.search(r"(initializer\w*_)?dispatch_\d+", name)
    return found[0] if found else name


def _work(source: Path) -> int:
    """A dispatch's name has the sizes of its loops."""
    name = diagnostics.dispatch_name(source.read_text(errors="replace")) or ""
    sizes = re.search(r"dispatch_\d+_\D\w*?_((?:\d+|D)(?:x(?:\d+|D))*)", name)
    return math.prod(map(int, re.findall(r"\d+", sizes[1]))) if sizes else 0
